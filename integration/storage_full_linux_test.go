package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"haul/internal/lab"
	"haul/internal/lab/faultfs"
)

// wantNoPartialFile checks that each name at the destination is as it was before or as it is at the source.
func (s *storageRig) wantNoPartialFile(before map[string]string) {
	s.t.Helper()
	s.wantOldOrNew(before, snapshot(s.t, s.dest, false))
}

func (s *storageRig) wantOldOrNew(before, dest map[string]string) {
	s.t.Helper()
	source := snapshot(s.t, s.source, false)
	for name, got := range dest {
		if !storageIsStaged(name) && got != before[name] && got != source[name] {
			s.t.Fatalf("%q is [%s], which is neither the old version nor the new", name, got)
		}
	}
	for name := range before {
		if dest[name] == "" && !storageIsStaged(name) {
			s.t.Fatalf("%q is gone", name)
		}
	}
}

func TestStorageFullDestinationHarmsNothing(t *testing.T) {
	eachStorageRig(t, func(t *testing.T, s *storageRig) {
		type fault struct {
			op    faultfs.Op
			errno syscall.Errno
		}
		var current atomic.Pointer[fault]
		s.mountDest(faultfs.Faults{Before: func(op faultfs.Op, _ string) syscall.Errno {
			if f := current.Load(); f != nil && f.op == op {
				return f.errno
			}
			return 0
		}})
		s.connect(direct)
		s.put(s.dest, "extra", nil) // a job that runs out of room deletes nothing
		for _, f := range []fault{
			{faultfs.OpMkdir, syscall.ENOSPC},
			{faultfs.OpCreate, syscall.ENOSPC}, {faultfs.OpCreate, syscall.EDQUOT},
			{faultfs.OpWrite, syscall.ENOSPC}, {faultfs.OpWrite, syscall.EDQUOT},
			{faultfs.OpFsync, syscall.ENOSPC}, {faultfs.OpFsync, syscall.EDQUOT},
			{faultfs.OpFlush, syscall.ENOSPC}, {faultfs.OpFlush, syscall.EDQUOT},
			{faultfs.OpRename, syscall.ENOSPC},
			{faultfs.OpFsyncDir, syscall.ENOSPC},
		} {
			t.Log(f.op, "fails with", f.errno)
			before := snapshot(t, s.dest, false)
			current.Store(&f)
			r := s.sync("--delete")
			if f.op == faultfs.OpFsyncDir { // there is no telling which files that concerns
				r.want(1)
			} else {
				r.want(3)
			}
			storageWantError(r, "", "destination", f.errno.Error())
			s.wantNoPartialFile(before)
			if f.op != faultfs.OpMkdir && f.op != faultfs.OpFsyncDir {
				s.wantFile(storageVictim, storageOld())
			}
			if f.op != faultfs.OpMkdir && r.Files != 0 {
				t.Fatalf("%d files count as done", r.Files)
			}
			must(t, os.RemoveAll(s.dest+"/first")) // it may have been quicker than the first mkdir
			s.put(s.dest, storageVictim, storageOld())
		}
		current.Store(nil)
		s.sync("--delete").want(0)
		wantMirror(t, s.source, s.dest)
	})
}

// Without a flush, the close is all that tells of a quota on a network file system.
func TestStorageFailedCloseCountsWithoutFsync(t *testing.T) {
	eachStorageRig(t, func(_ *testing.T, s *storageRig) {
		s.mountDest(storageFailing(faultfs.OpFlush, syscall.EDQUOT, storageAimed))
		s.connect(direct)
		storageWantError(s.sync("--no-fsync").want(3), storageVictim, "destination", "quota")
		s.wantFile(storageVictim, storageOld())
		s.wantNothingStaged()
	})
}

func TestStorageReallyFullDisk(t *testing.T) {
	lab.NeedRoot(t)
	eachStorageRig(t, func(t *testing.T, s *storageRig) {
		must(t, unix.Mount("tmpfs", s.dest, "tmpfs", 0, "size=512k"))
		t.Cleanup(func() { must(t, unix.Unmount(s.dest, unix.MNT_DETACH)) })
		s.put(s.dest, storageVictim, storageOld())
		s.connect(direct)
		before := snapshot(t, s.dest, false)
		storageWantError(s.sync().want(3), "", "destination", "no space left")
		s.wantFile(storageVictim, storageOld())
		s.wantNoPartialFile(before)
		s.wantFile("other/third", []byte("other/third"))
		must(t, unix.Mount("", s.dest, "", unix.MS_REMOUNT, "size=16m"))
		s.wantRerunMirrors()
	})
}

func TestStorageFileAboveTheSizeLimitFailsAlone(t *testing.T) {
	eachStorageRig(t, func(t *testing.T, s *storageRig) {
		const limit = 1024 * 512 // ulimit counts in blocks of 512 bytes
		s.put(s.source, "at the limit", randomBytes(2, limit))
		s.connect(func(args ...string) *exec.Cmd {
			return exec.Command("sh", append([]string{"-c", `ulimit -f 1024 && exec "$0" "$@"`, binary}, args...)...)
		})
		for _, size := range []int64{storageSize, limit + 1} {
			must(t, os.Truncate(filepath.Join(s.source, storageVictim), size))
			storageWantFailedAlone(s.sync(), storageVictim, "destination", "too large")
			s.wantOnlyVictimBehind()
		}
	})
}
