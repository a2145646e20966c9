// Package h5test holds files in memory for the tests of the HDF5 readers.
package h5test

import (
	"bytes"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"haul/fileset/internal/formattest"
)

// File is a format.File that is also an hdf5.Memory.
type File struct {
	*bytes.Reader
	data []byte
}

// NewFile returns a File with the given contents.
func NewFile(data []byte) *File { return &File{bytes.NewReader(data), data} }

// Bytes returns the contents.
func (f *File) Bytes() []byte { return f.data }

// Close does nothing.
func (*File) Close() error { return nil }

// Archives returns what each NAME.tar.bz2 in testdata holds, under the directory NAME.
func Archives(tb testing.TB) fstest.MapFS {
	tb.Helper()
	paths, err := filepath.Glob("testdata/*.tar.bz2")
	if len(paths) == 0 {
		tb.Fatalf("no archives: %v", err)
	}
	files := fstest.MapFS{}
	for _, path := range paths {
		for name, data := range formattest.Unpack(tb, path) {
			files[strings.TrimSuffix(filepath.Base(path), ".tar.bz2")+"/"+name] = &fstest.MapFile{Data: []byte(data)}
		}
	}
	return files
}
