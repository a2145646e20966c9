package fileset_test

import (
	"errors"
	"testing"

	"haul/fileset"
)

func TestATinyFileIsNotTakenForACutHDF5File(t *testing.T) {
	for _, c := range []struct {
		name, contents string
		damaged        bool
	}{
		{"flag", "\x89", false},
		{"flag.bin", "\x89HD", false},
		{"dump.h5", "\x89", true},
		{"dump", "\x89HDF\r", true},
	} {
		if _, err := fileset.Inspect(c.name, fileset.Bytes(c.contents)); errors.Is(err, fileset.ErrBadRoot) != c.damaged {
			t.Errorf("%s holding %q: %v", c.name, c.contents, err)
		}
	}
}
