//go:build !linux || nordma

package verbs

func resolve(string, []*function) error { return ErrNotBuilt }

func call(uintptr, ...uintptr) uintptr { panic(ErrNotBuilt) }
