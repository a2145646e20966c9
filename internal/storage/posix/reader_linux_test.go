package posix

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/lab"
	"haul/internal/lab/check"
	"haul/internal/lab/faultfs"
	"haul/internal/storage"
)

func sourceIn(t *testing.T, dir string) *Source {
	source, err := Local().newSource(&job.Spec{Recursive: true, Operands: []job.Operand{{Path: dir, Name: "."}}}, nil)
	check.Must(t, err)
	t.Cleanup(source.Close)
	return source
}

// fileOnDisk returns a file of ones that is open for writing, and the source that has it as "file".
func fileOnDisk(t *testing.T, size int) (*os.File, *Source) {
	dir := t.TempDir()
	file, err := os.Create(filepath.Join(dir, "file"))
	check.Must(t, err)
	t.Cleanup(func() { file.Close() })
	if classify(int(file.Fd())) != localStorage {
		t.Skip("the temporary directory is not on a local disk")
	}
	_, err = file.Write(bytes.Repeat([]byte{1}, size))
	check.Must(t, err)
	return file, sourceIn(t, dir)
}

func TestAStoreThroughAMemoryMapIsAChange(t *testing.T) {
	t.Run("in one's own file", func(t *testing.T) { testStoresThroughAMap(t, os.Geteuid()) })
	t.Run("in another user's file", func(t *testing.T) {
		lab.NeedRoot(t)
		dropLeaseCapability(t)
		testStoresThroughAMap(t, 61001)
	})
}

func testStoresThroughAMap(t *testing.T, owner int) {
	for _, size := range []int{pageSize, 2 * largeFile} {
		file, source := fileOnDisk(t, size)
		check.Must(t, file.Chown(owner, -1))
		mapped, err := unix.Mmap(int(file.Fd()), 0, size, unix.PROT_WRITE, unix.MAP_SHARED)
		check.Must(t, err)
		check.Must(t, file.Close())
		mapped[size-1] = 2 // the page is now dirty, and further stores would not fault
		reader, err := source.Open(t.Context(), source.Stat(t.Context(), "file"))
		check.Must(t, err)
		_, err = reader.ReadAt(make([]byte, 1), 0)
		check.Must(t, err)
		mapped[size-1] = 3
		if _, err := reader.ReadAt(make([]byte, 1), int64(size-1)); !errors.Is(err, storage.ErrChanged) {
			t.Errorf("with %d bytes, the read after a store gave %v", size, err)
		}
		reader.Close()
		check.Must(t, unix.Munmap(mapped))
	}
}

func TestAWriteThatIsUnderWayIsNotReadInPart(t *testing.T) {
	const size = 16 << 20
	file, source := fileOnDisk(t, size)
	// The write stalls half way, because its buffer maps a file on storage that does.
	backing := t.TempDir()
	check.Must(t, os.WriteFile(filepath.Join(backing, "twos"), bytes.Repeat([]byte{2}, size), 0o600))
	stalled, resumed := make(chan struct{}), make(chan struct{})
	stall, resume := sync.OnceFunc(func() { close(stalled) }), sync.OnceFunc(func() { close(resumed) })
	defer resume()
	slow, err := os.Open(faultfs.Mount(t, backing, faultfs.Faults{BeforeIO: func(_ faultfs.Op, _ string, offset int64, _ int) syscall.Errno {
		if offset >= size/2 {
			stall()
			<-resumed
		}
		return 0
	}}) + "/twos")
	check.Must(t, err)
	defer slow.Close()
	buffer, err := unix.Mmap(int(slow.Fd()), 0, size, unix.PROT_READ, unix.MAP_PRIVATE)
	check.Must(t, err)
	written := make(chan error, 1)
	go func() {
		_, err := file.WriteAt(buffer, 0)
		written <- errors.Join(err, unix.Munmap(buffer))
	}()
	<-stalled

	reader, err := source.Open(t.Context(), source.Stat(t.Context(), "file"))
	check.Must(t, err)
	defer reader.Close()
	time.AfterFunc(300*time.Millisecond, resume) // a reader that does not wait is done by then
	got := make([]byte, size)
	_, err = reader.ReadAt(got, 0)
	if err == nil && got[0] != got[size-1] {
		t.Error("it read the file half written")
	}
	check.Must(t, <-written)
}

func TestAPipeInAFilesPlaceIsNotOpened(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "file")
	check.Must(t, os.WriteFile(path, []byte("text"), 0o600))
	source := sourceIn(t, dir)
	item := source.Stat(t.Context(), "file")
	check.Must(t, errors.Join(os.Remove(path), unix.Mkfifo(path, 0o600)))
	if _, err := source.Open(t.Context(), item); !errors.Is(err, storage.ErrChanged) {
		t.Errorf("opening it gave %v", err)
	}
}

func TestOnlyFilesWithoutBlocksOnOtherStorageAreOffline(t *testing.T) {
	dir := t.TempDir()
	check.Must(t, os.WriteFile(filepath.Join(dir, "empty"), nil, 0o600))
	check.Must(t, os.WriteFile(filepath.Join(dir, "online"), []byte("text"), 0o600))
	check.Must(t, os.WriteFile(filepath.Join(dir, "hole"), nil, 0o600))
	check.Must(t, os.Truncate(filepath.Join(dir, "hole"), largeFile))
	if sourceIn(t, dir).Stat(t.Context(), "hole").Offline {
		t.Error("a sparse file on a local disk is offline")
	}
	remote := sourceIn(t, faultfs.Mount(t, dir, faultfs.Faults{}))
	for name, want := range map[string]bool{"empty": false, "online": false, "hole": true} {
		if got := remote.Stat(t.Context(), name).Offline; got != want {
			t.Errorf("%s being offline is %v", name, got)
		}
	}
}

func FuzzNamesNumbers(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x01\x00\x00\x00\x041234"))
	f.Add([]byte("\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x01\xff\xff\xff\xffOWNER@"))
	f.Fuzz(func(t *testing.T, acl []byte) {
		if namesNumbers(acl) && !bytes.ContainsAny(acl, "0123456789\x00") {
			t.Errorf("it found a number in %q", acl)
		}
	})
}
