package posix

import (
	"errors"
	"io"
	"io/fs"
	"iter"
	"os"
	"slices"

	"haul/internal/storage/staging"
)

// namesPerRead bounds the memory that a huge directory takes.
const namesPerRead = 1024

// listing is a directory that is open for reading, which the descriptors that this package keeps are not.
// It is read once, and has staging names too. As with a bufio.Scanner, a failure ends the loop and is then found in err.
type listing struct {
	fd   int
	file *os.File
	err  error
}

// openListing opens a directory by its name in another, or with "." that one itself.
func openListing(dir int, name string) (*listing, error) {
	fd, err := openSubdir(dir, name)
	if err != nil {
		return nil, err
	}
	return &listing{fd: fd, file: os.NewFile(uintptr(fd), name)}, nil
}

func (l *listing) Close() { _ = l.file.Close() }

// first returns up to n names, as far as they can be read.
func (l *listing) first(n int) []string {
	names, _ := l.file.Readdirnames(n)
	return names
}

// batches yields the names, each batch in order.
func (l *listing) batches(yield func([]string) bool) {
	for l.err == nil {
		names, err := l.file.Readdirnames(namesPerRead)
		slices.Sort(names)
		if len(names) > 0 && !yield(names) || errors.Is(err, io.EOF) {
			return
		}
		l.err = err
	}
}

// names is batches, one name at a time.
func (l *listing) names(yield func(string) bool) {
	for names := range l.batches {
		for _, name := range names {
			if !yield(name) {
				return
			}
		}
	}
}

// eachName visits the names in a directory that is not yet open for reading.
func eachName(dir int, visit func(name string)) error {
	l, err := openListing(dir, ".")
	if err != nil {
		return err
	}
	defer l.Close()
	for name := range l.names {
		visit(name)
	}
	return l.err
}

// eachStagingName is eachName for the names that haul has given.
func eachStagingName(dir *directory, visit func(name string)) error {
	return eachName(dir.fd, func(name string) {
		if staging.IsName(dir.id, name) {
			visit(name)
		}
	})
}

// entriesIn yields a directory's names and their types, as far as they can be read.
func entriesIn(dir int) iter.Seq[fs.DirEntry] {
	return func(yield func(fs.DirEntry) bool) {
		l, err := openListing(dir, ".")
		if err != nil {
			return
		}
		defer l.Close()
		for err == nil {
			var entries []fs.DirEntry
			entries, err = l.file.ReadDir(namesPerRead)
			for _, entry := range entries {
				if !yield(entry) {
					return
				}
			}
		}
	}
}

// namesIn returns all the names in a directory that is known to be small.
func namesIn(dir int) (names []string, err error) {
	err = eachName(dir, func(name string) { names = append(names, name) })
	return names, err
}
