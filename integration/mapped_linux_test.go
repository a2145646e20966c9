package integration

import (
	"bytes"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"haul/internal/lab/faultfs"
)

// mapSource moves the source to tmpfs, and gives it one file, "state", which is mapped so that no store moves its times.
func (s *storageRig) mapSource(size int) (mapped []byte, unmap func()) {
	dir, err := os.MkdirTemp("/dev/shm", "haul-test") //nolint:usetesting // It must be on tmpfs.
	if err != nil {
		s.t.Skip("there is no tmpfs:", err)
	}
	s.t.Cleanup(func() { must(s.t, os.RemoveAll(dir)) })
	s.source, s.sourceView = dir, dir
	s.put(dir, "state", bytes.Repeat([]byte{1}, size))
	file, err := os.OpenFile(filepath.Join(dir, "state"), os.O_RDWR, 0)
	must(s.t, err)
	defer file.Close()
	mapped, err = unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_POPULATE)
	must(s.t, err)
	unmap = func() { _ = unix.Munmap(mapped) } // A second call does nothing.
	s.t.Cleanup(unmap)
	return mapped, unmap
}

func TestAFileThatIsRewrittenThroughAMapOnTmpfsArrivesInOneVersion(t *testing.T) {
	t.Parallel()
	const size = 8 << 20
	s := newStorageRig(t, local)
	mapped, _ := s.mapSource(size)
	rewritten := bytes.Repeat([]byte{2}, size)
	rewrite := sync.OnceFunc(func() { copy(mapped, rewritten) })
	s.mountDest(faultfs.Faults{BeforeIO: func(op faultfs.Op, _ string, _ int64, length int) syscall.Errno {
		if op == faultfs.OpWrite && length >= 4096 {
			rewrite()
		}
		return 0
	}})
	s.connect(direct)
	s.sync("--bwlimit=8MB/s").want(0)
	// A sender that has read all of it before the first write sends the first version.
	got, err := os.ReadFile(filepath.Join(s.dest, "state"))
	must(t, err)
	if len(got) != size || bytes.Count(got, got[:1]) != size {
		t.Errorf("the copy has %d bytes, of which %d are of the second version", len(got), bytes.Count(got, []byte{2}))
	}
}

func TestAMappedSourceOnTmpfsStaysUntilItsWriterHasGone(t *testing.T) {
	t.Parallel()
	s := newStorageRig(t, local)
	mapped, unmap := s.mapSource(4096)
	s.put(s.dest, "state", mapped)
	info, err := os.Stat(filepath.Join(s.source, "state"))
	must(t, err)
	must(t, os.Chtimes(filepath.Join(s.dest, "state"), info.ModTime(), info.ModTime()))
	s.connect(direct)
	s.sync("--remove-source-files").want(0).wantNotices(1, "open for writing")

	mapped[0] = 2
	unmap()
	s.sync("--remove-source-files", "--checksum", "--overwrite").want(0)
	s.wantFile("state", append([]byte{2}, bytes.Repeat([]byte{1}, 4095)...))
}
