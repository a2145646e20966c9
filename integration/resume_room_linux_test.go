package integration

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"haul/internal/lab"
	"haul/internal/lab/faultfs"
)

// mountSmallDisk makes the destination a file system of so many MiB, and returns a way to resize it.
func (s *storageRig) mountSmallDisk(size int) (resize func(int)) {
	lab.NeedRoot(s.t)
	must(s.t, unix.Mount("tmpfs", s.dest, "tmpfs", 0, fmt.Sprintf("size=%dm", size)))
	s.t.Cleanup(func() { must(s.t, unix.Unmount(s.dest, unix.MNT_DETACH)) })
	return func(size int) { must(s.t, unix.Mount("", s.dest, "", unix.MS_REMOUNT, fmt.Sprintf("size=%dm", size))) }
}

// mountQuota makes the destination refuse the writes that would take it over a limit, as shared storage does.
func (s *storageRig) mountQuota(size int) (resize func(int)) {
	var limit atomic.Int64
	resize = func(size int) { limit.Store(int64(size) << 20) }
	resize(size)
	s.mountDest(faultfs.Faults{ShowHoles: true, BeforeIO: func(op faultfs.Op, _ string, _ int64, length int) syscall.Errno {
		used := int64(length)
		_ = filepath.Walk(s.dest, func(_ string, info fs.FileInfo, err error) error {
			if err == nil && info.Mode().IsRegular() {
				used += info.Sys().(*syscall.Stat_t).Blocks * 512
			}
			return nil
		})
		if op == faultfs.OpWrite && used > limit.Load() {
			return syscall.EDQUOT
		}
		return 0
	}})
	return resize
}

// putSeveral writes files of one size into a directory of the source, and returns a check that they have arrived.
func (s *storageRig) putSeveral(dir string, count, size int) (wantArrived func()) {
	name := func(i int) string { return fmt.Sprintf("%s/%d", dir, i) }
	for i := range count {
		s.put(s.source, name(i), randomBytes(byte(i), size))
	}
	return func() {
		s.t.Helper()
		for i := range count {
			s.wantFile(name(i), randomBytes(byte(i), size))
		}
	}
}

func TestAFileThatDoesNotFitKeepsItsDataAndStarvesNoOther(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		route route
		mount func(*storageRig, int) func(int)
	}{
		"disk, push":  {push, (*storageRig).mountSmallDisk},
		"disk, local": {local, (*storageRig).mountSmallDisk},
		"quota, pull": {pull, (*storageRig).mountQuota},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStorageRig(t, c.route)
			resize := c.mount(s, 11)
			s.put(s.source, "big", randomBytes(1, 15<<20))
			wantFirst := s.putSeveral("first", 10, 100<<10)
			s.connect(direct)
			storageWantFailedAlone(s.sync(), "big", "destination")
			wantFirst()
			// What the first run has kept fills the disk.
			wantLater := s.putSeveral("later/deeper", 10, 100<<10)
			storageWantFailedAlone(s.sync(), "big", "destination")
			wantLater()
			resize(32)
			wantSentAtMost(s.sync().want(0), 11<<20)
			wantMirror(t, s.source, s.dest)
		})
	}
}

func TestAsManyFilesAsFitArriveOnAFullDisk(t *testing.T) {
	t.Parallel()
	s := newStorageRig(t, push)
	s.mountSmallDisk(10)
	s.putSeveral("files", 6, 3<<20)
	s.connect(direct)
	if got := s.sync().want(3); got.Files != 3 || got.Failed != 3 {
		t.Errorf("%d files arrived and %d failed, want 3 of each", got.Files, got.Failed)
	}
}

func TestFilesAreReplacedOnADiskThatIsNearlyFull(t *testing.T) {
	t.Parallel()
	s := newStorageRig(t, local)
	s.mountSmallDisk(14)
	s.putSeveral("files", 40, 200<<10)
	s.connect(direct)
	s.sync().want(0)
	s.putSeveral("files", 40, 201<<10)
	s.wantRerunMirrors()
}

func TestManyFilesOnAFullDiskAreCountedAndNotAllNamed(t *testing.T) {
	t.Parallel()
	const files, size = 600, 8 << 10
	s := newStorageRig(t, local)
	s.mountDest(storageFailing(faultfs.OpWrite, syscall.ENOSPC, storageIsStaged))
	s.putSeveral("files", files, size)
	s.connect(direct)
	got := s.sync().want(3)
	if named := len(got.ofType("error")); got.Failed != files || named > 101 {
		t.Errorf("%d files failed, and there are %d errors", got.Failed, named)
	}
	wantNoticeOf(got, "500 more entries did not fit")
	s.wantNothingStaged()
}

func TestAWatchOutlastsAFullDisk(t *testing.T) {
	t.Parallel()
	s := newStorageRig(t, local)
	resize := s.mountSmallDisk(2)
	s.put(s.source, "big", randomBytes(1, 3<<20))
	s.connect(direct)
	job := s.startWatch()
	job.awaitWholePass(s.source, s.dest)
	resize(8)
	job.awaitWholePass(s.source, s.dest)
	job.awaitFile(filepath.Join(s.dest, "big"))
}

func TestAFailedRerunKeepsWhatAnEarlierOneHadStaged(t *testing.T) {
	t.Parallel()
	for name, spoil := range map[string]func(*halfDone){
		"read-only destination": func(h *halfDone) { h.mountDest(storageFailing(faultfs.OpWrite, syscall.EROFS, storageAimed)) },
		"quota at the flush":    func(h *halfDone) { h.mountDest(storageFailing(faultfs.OpFsync, syscall.EDQUOT, storageIsStaged)) },
		"limit on size":         func(h *halfDone) { h.mountDest(storageFailing(faultfs.OpWrite, syscall.EFBIG, storageAimed)) },
		"unreadable source":     func(h *halfDone) { h.mountSource(storageFailing(faultfs.OpRead, syscall.EIO, storageAimed)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := startHalfDone(t, local)
			h.end(syscall.SIGKILL, h.job)
			spoil(h)
			h.connect(direct)
			if h.sync("--delete").code == 0 {
				t.Fatal("the job met no fault")
			}
			h.sourceView, h.destView = h.source, h.dest
			h.connect(direct)
			h.wantRerunToSend(0, resumeSize/2)
		})
	}
}

func TestAFullDiskSparesWhatWouldBeDeleted(t *testing.T) {
	t.Parallel()
	s := newStorageRig(t, local)
	s.mountDest(storageFailing(faultfs.OpWrite, syscall.ENOSPC, storageIsStaged))
	s.put(s.source, "new name", storageOld())
	s.put(s.dest, "old name", storageOld())
	s.connect(direct)
	wantNoticeOf(s.sync("--delete", "--max-delete=1").want(3), "nothing is deleted")
	_, err := os.Stat(filepath.Join(s.dest, "old name"))
	must(t, err)
}

// A disk can be too full to rename a file, which is how a job says that it has let go of one.
func TestWhatALiveServerCouldNotRenameIsTakenUpByAnotherProcess(t *testing.T) {
	t.Parallel()
	source, dest := tempDir(t), tempDir(t)
	write(t, source+"/file", randomBytes(1, 2<<20))
	var freed atomic.Bool
	mount := faultfs.Mount(t, dest, storageFailing(faultfs.OpRename, syscall.ENOSPC, func(string) bool { return !freed.Load() }))
	push.connect(t, direct, source, mount).sync().want(3, "no space left")
	freed.Store(true)
	if rerun := run(t, direct, "sync", source, mount).want(0); rerun.BytesSent > 0 {
		t.Errorf("the rerun sent %d bytes", rerun.BytesSent)
	}
	wantMirror(t, source, dest)
}
