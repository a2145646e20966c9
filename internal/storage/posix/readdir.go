package posix

import (
	"errors"
	"io"
	"io/fs"
	"iter"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"haul/internal/storage/staging"
)

// namesPerRead bounds the memory that a huge directory takes.
const namesPerRead = 1024

// openListing opens a directory for reading. The descriptors that this package keeps allow only lookups.
func openListing(dir int) (*os.File, error) {
	fd, err := openAt(dir, ".", unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "."), nil
}

// batches yields what one of a listing's read methods returns, up to the end. An error comes last, and alone.
func batches[T any](read func(n int) ([]T, error)) iter.Seq2[[]T, error] {
	return func(yield func([]T, error) bool) {
		for {
			batch, err := read(namesPerRead)
			if len(batch) > 0 && !yield(batch, nil) || errors.Is(err, io.EOF) {
				return
			}
			if err != nil {
				yield(nil, err)
				return
			}
		}
	}
}

// nameBatches yields the names in a directory, staging names too. Each batch is sorted.
func nameBatches(listing *os.File) iter.Seq2[[]string, error] {
	return batches(func(n int) ([]string, error) {
		names, err := listing.Readdirnames(n)
		slices.Sort(names)
		return names, err
	})
}

// namesOf is nameBatches, one name at a time.
func namesOf(listing *os.File) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for names, err := range nameBatches(listing) {
			for _, name := range names {
				if !yield(name, nil) {
					return
				}
			}
			if err != nil {
				yield("", err)
			}
		}
	}
}

// eachName visits the names in a directory that is not yet open for reading.
func eachName(dir int, visit func(name string)) error {
	listing, err := openListing(dir)
	if err != nil {
		return err
	}
	defer listing.Close()
	for name, err := range namesOf(listing) {
		if err != nil {
			return err
		}
		visit(name)
	}
	return nil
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
		listing, err := openListing(dir)
		if err != nil {
			return
		}
		defer listing.Close()
		for entries := range batches(listing.ReadDir) {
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
