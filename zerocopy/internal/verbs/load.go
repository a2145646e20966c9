//go:build linux && !nordma

package verbs

import "github.com/ebitengine/purego"

func resolve(name string, functions []*function) error {
	library, err := purego.Dlopen(name, purego.RTLD_NOW|purego.RTLD_GLOBAL)
	for _, f := range functions {
		if err == nil {
			f.address, err = purego.Dlsym(library, f.name)
		}
	}
	return err
}

//go:uintptrescapes
func call(address uintptr, args ...uintptr) uintptr {
	if len(args) > 0 {
		Calls.Add(1)
	}
	result, _, _ := purego.SyscallN(address, args...)
	return result
}
