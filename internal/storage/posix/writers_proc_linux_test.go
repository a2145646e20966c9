package posix

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"haul/internal/lab/check"
	"haul/internal/lab/faultfs"
	"haul/internal/storage"
)

func TestAWriterOnThisHostKeepsItsFileWhereNoLeaseShowsIt(t *testing.T) {
	below := t.TempDir()
	dir := faultfs.Mount(t, below, faultfs.Faults{})
	for name, flags := range map[string]int{"written": unix.O_WRONLY, "updated": unix.O_RDWR, "read": unix.O_RDONLY} {
		check.Must(t, os.WriteFile(below+"/"+name, []byte("data"), 0o644))
		fd, err := unix.Open(dir+"/"+name, flags|unix.O_CLOEXEC, 0)
		check.Must(t, err)
		defer closeQuietly(fd)
	}
	trees := Local().OpenTree(t.Context(), storage.TreeOptions{})
	defer trees.Close()
	tree := trees.In(dir)
	for name, want := range map[string]error{"written": storage.ErrInUse, "updated": storage.ErrInUse, "read": nil} {
		item, err := tree.Lstat(name)
		check.Must(t, err)
		if _, err := tree.RemoveVersion(name, item.Version(), false); !errors.Is(err, want) {
			t.Errorf("%s: want %v, got %v", name, want, err)
		}
	}
}

func TestProcShowsAWriterThatHasOnlyAMapLeft(t *testing.T) {
	for flags, want := range map[int]bool{unix.MAP_SHARED: true, unix.MAP_PRIVATE: false} {
		path := t.TempDir() + "/a file"
		check.Must(t, os.WriteFile(path, []byte("data"), 0o644))
		writer, err := os.OpenFile(path, os.O_RDWR, 0)
		check.Must(t, err)
		mapped, err := unix.Mmap(int(writer.Fd()), 0, 4, unix.PROT_READ|unix.PROT_WRITE, flags)
		check.Must(t, errors.Join(err, writer.Close()))
		reader, err := os.Open(path)
		check.Must(t, err)
		if got := new(hostWriters).include(int(reader.Fd())); got != want {
			t.Errorf("a map with the flags %d counts as a writer: %v", flags, got)
		}
		check.Must(t, errors.Join(reader.Close(), unix.Munmap(mapped)))
	}
}
