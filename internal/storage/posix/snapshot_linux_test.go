package posix

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"haul/internal/lab/check"
	"haul/internal/ranges"
	"haul/internal/storage"
)

// fileInMemory returns the path of a file on tmpfs, and the source that has it as "file". Its second chunk is a hole.
func fileInMemory(t *testing.T) (string, *Source) {
	dir, err := os.MkdirTemp("/dev/shm", "haul-test") //nolint:usetesting // It must be on tmpfs.
	if err != nil {
		t.Skip("there is no tmpfs:", err)
	}
	t.Cleanup(func() { check.Must(t, os.RemoveAll(dir)) })
	file, err := os.Create(filepath.Join(dir, "file"))
	check.Must(t, err)
	defer file.Close()
	for _, offset := range []int64{0, 2 * snapshotChunk, 3*snapshotChunk - pageSize} {
		_, err = file.WriteAt(bytes.Repeat([]byte{1, 2, 3, 4}, snapshotChunk/4), offset)
		check.Must(t, err)
	}
	return file.Name(), sourceIn(t, dir)
}

// mapQuietly maps a file, and reads each page so that no later store faults.
func mapQuietly(t *testing.T, path string) (mapped []byte, unmap func()) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	check.Must(t, err)
	defer file.Close()
	info, err := file.Stat()
	check.Must(t, err)
	mapped, err = unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_POPULATE)
	check.Must(t, err)
	unmap = func() { _ = unix.Munmap(mapped) } // A second call does nothing.
	t.Cleanup(unmap)
	return mapped, unmap
}

// readOnce reads through a reader of its own, as a sender may for each block.
func readOnce(t *testing.T, source *Source, item *storage.Info, p []byte, offset int64) error {
	reader, err := source.Open(t.Context(), item)
	check.Must(t, err)
	defer reader.Close()
	_, err = reader.ReadAt(p, offset)
	return err
}

func TestAStoreThatLeavesNoTraceInTheTimesIsAChange(t *testing.T) {
	for _, offset := range []int64{1, snapshotChunk + 1, 3 * snapshotChunk} {
		path, source := fileInMemory(t)
		mapped, unmap := mapQuietly(t, path)
		item := source.Stat(t.Context(), "file")
		check.Must(t, readOnce(t, source, item, make([]byte, 1), 0))
		mapped[offset] = 9
		unmap()
		if err := readOnce(t, source, item, make([]byte, 1), offset); !errors.Is(err, storage.ErrChanged) {
			t.Errorf("the read after a store at %d gave %v", offset, err)
		}
	}
}

func TestAMappedFileAtRestIsReadRightly(t *testing.T) {
	path, source := fileInMemory(t)
	mapped, _ := mapQuietly(t, path)
	item := source.Stat(t.Context(), "file")
	for _, part := range []ranges.Range{{End: item.Size}, {Start: 3, End: 10}, {Start: snapshotChunk - 5, End: 2*snapshotChunk + 7}, {Start: item.Size - 1, End: item.Size}} {
		got := make([]byte, part.Len())
		check.Must(t, readOnce(t, source, item, got, part.Start))
		if !bytes.Equal(got, mapped[part.Start:part.End]) {
			t.Errorf("it read other bytes in %v", part)
		}
	}
	item.Part = &ranges.Range{End: snapshotChunk}
	if err := readOnce(t, source, item, make([]byte, 1), 0); !errors.Is(err, storage.ErrChanged) {
		t.Errorf("a shard's read of its part gave %v", err)
	}
}

func TestAFileIsReadOnceUntilAWriterMapsIt(t *testing.T) {
	path, source := fileInMemory(t)
	item := source.Stat(t.Context(), "file")
	reader, err := source.Open(t.Context(), item)
	check.Must(t, err)
	defer reader.Close()
	_, err = reader.ReadAt(make([]byte, 1), 0)
	check.Must(t, err)
	if snapshotOf(item, false) != nil {
		t.Error("a file without a writer got a snapshot")
	}
	mapQuietly(t, path)
	if _, err := reader.ReadAt(make([]byte, 1), item.Size-1); !errors.Is(err, storage.ErrChanged) {
		t.Errorf("the last read gave %v", err)
	}
}

func TestAMapThatComesAndGoesBetweenReadsIsAChange(t *testing.T) {
	for _, sameReader := range []bool{true, false} {
		path, source := fileInMemory(t)
		item := source.Stat(t.Context(), "file")
		item.Sparse = false
		reader, err := source.Open(t.Context(), item)
		check.Must(t, err)
		t.Cleanup(func() { check.Must(t, reader.Close()) })
		_, err = reader.ReadAt(make([]byte, 1), 0)
		check.Must(t, err)
		_, err = os.ReadFile(path) // Another reader is no change.
		check.Must(t, err)
		check.Must(t, readOnce(t, source, item, make([]byte, 1), 1))

		mapped, unmap := mapQuietly(t, path)
		mapped[0], mapped[2], mapped[item.Size-1] = 9, 9, 9
		unmap()
		if sameReader {
			_, err = reader.ReadAt(make([]byte, 1), item.Size-1)
		} else {
			err = readOnce(t, source, item, make([]byte, 1), 2)
		}
		if !errors.Is(err, storage.ErrChanged) {
			t.Errorf("the read after the stores gave %v (same reader: %v)", err, sameReader)
		}
		check.Must(t, readOnce(t, source, source.Stat(t.Context(), "file"), make([]byte, 1), item.Size-1))
	}
}

func TestNoWriterOpensASmallFileDuringItsOneRead(t *testing.T) {
	path, source := fileInMemory(t)
	check.Must(t, os.Truncate(path, pageSize))
	reader, err := source.Open(t.Context(), source.Stat(t.Context(), "file"))
	check.Must(t, err)
	defer reader.Close()
	check.Must(t, reader.(*fileReader).exposeWrites(pageSize))
	if _, err := unix.Open(path, unix.O_RDWR|unix.O_NONBLOCK, 0); !errors.Is(err, unix.EWOULDBLOCK) {
		t.Fatalf("opening it during the read gave %v", err)
	}
	_, err = reader.ReadAt(make([]byte, pageSize), 0)
	check.Must(t, err)
	fd, err := unix.Open(path, unix.O_RDWR|unix.O_NONBLOCK, 0)
	check.Must(t, err)
	defer closeQuietly(fd)
	if _, err := reader.ReadAt(make([]byte, pageSize), 0); !errors.Is(err, storage.ErrChanged) {
		t.Errorf("a further read beside the writer gave %v", err)
	}
}

func mountOverlay(t *testing.T) string {
	dir := t.TempDir()
	for _, name := range []string{"lower", "upper", "work", "merged"} {
		check.Must(t, os.Mkdir(filepath.Join(dir, name), 0o700))
	}
	merged := filepath.Join(dir, "merged")
	if err := unix.Mount("overlay", merged, "overlay", 0, "lowerdir="+dir+"/lower,upperdir="+dir+"/upper,workdir="+dir+"/work"); err != nil {
		t.Skip("no overlay can be mounted:", err)
	}
	t.Cleanup(func() { check.Must(t, unix.Unmount(merged, unix.MNT_DETACH)) })
	return merged
}

func TestAStoreThroughAMapInAnOverlayIsAChange(t *testing.T) {
	merged := mountOverlay(t)
	check.Must(t, os.WriteFile(merged+"/file", bytes.Repeat([]byte{1}, pageSize), 0o600))
	mapped, _ := mapQuietly(t, merged+"/file")
	mapped[1] = 2 // The page is now dirty, and further stores do not fault.
	source := sourceIn(t, merged)
	item := source.Stat(t.Context(), "file")
	check.Must(t, readOnce(t, source, item, make([]byte, 1), 0))
	mapped[1] = 3
	if err := readOnce(t, source, item, make([]byte, 1), 1); !errors.Is(err, storage.ErrChanged) {
		t.Errorf("the read after a store gave %v", err)
	}
}
