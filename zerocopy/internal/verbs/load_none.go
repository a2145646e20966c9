//go:build !linux || nordma

package verbs

func resolve(string, []*function) error { return ErrLeftOut }

func call(uintptr, ...uintptr) uintptr { panic(ErrLeftOut) }
