package integration

import (
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"

	"haul/internal/lab/faultfs"
)

func TestStorageUnreadableFileFailsAlone(t *testing.T) {
	eachStorageRig(t, func(t *testing.T, s *storageRig) {
		s.put(s.dest, "extra", nil)
		s.connectUnprivileged()
		victim := filepath.Join(s.source, storageVictim)
		must(t, os.Chmod(victim, 0))
		storageWantFailedAlone(s.sync("--delete"), storageVictim, "source", "permission denied")
		must(t, os.Chmod(victim, 0o644))
		s.wantOnlyVictimBehind()
		s.wantRerunMirrors()
	})
}

func TestStorageDeleteSparesWhatIsBelowAnUnreadableDirectory(t *testing.T) {
	eachStorageRig(t, func(t *testing.T, s *storageRig) {
		s.put(s.source, "aimed/deep/file", storageOld())
		s.put(s.dest, "aimed/deep/file", storageOld())
		s.put(s.dest, "aimed/deep/unknown", storageOld())
		s.connectUnprivileged()
		dir := filepath.Join(s.source, storageVictimDir)
		// Closed, searchable but not listable, and listable but not searchable.
		for _, mode := range []os.FileMode{0, 0o111, 0o444} {
			s.put(s.dest, "extra", nil)
			before := snapshot(t, filepath.Join(s.dest, storageVictimDir), false)
			must(t, os.Chmod(dir, mode))
			r := s.sync("--delete").want(3, storageVictimDir)
			storageWantError(r, "", "source", "permission denied")
			must(t, os.Chmod(dir, 0o755))
			must(t, os.Chmod(filepath.Join(s.dest, storageVictimDir), 0o755))
			wantSnapshot(t, snapshot(t, filepath.Join(s.dest, storageVictimDir), false), before)
			wantContents(t, s.source+"/other", s.dest+"/other")
			if r.Deleted != 1 {
				t.Fatalf("with mode %v, %d files were deleted, want only the extra one", mode, r.Deleted)
			}
		}
		s.sync("--delete").want(0)
		wantMirror(t, s.source, s.dest)
	})
}

func TestStorageDeleteSparesWhatIsBelowAFailedListing(t *testing.T) {
	for _, errno := range []syscall.Errno{syscall.EIO, syscall.ESTALE} {
		t.Run(errno.Error(), func(t *testing.T) {
			eachStorageRig(t, func(_ *testing.T, s *storageRig) {
				s.mountSource(storageFailing(faultfs.OpReaddir, errno, storageAimed))
				s.connect(direct)
				storageWantFailedAlone(s.sync("--delete"), storageVictimDir, "source", errno.Error())
				s.wantOnlyVictimBehind()
			})
		})
	}
}

func TestStorageUnreadableOperandIsRefused(t *testing.T) {
	eachStorageRig(t, func(t *testing.T, s *storageRig) {
		s.connectUnprivileged()
		before := snapshot(t, s.dest, true)
		must(t, os.Chmod(filepath.Join(s.source, storageVictim), 0))
		must(t, os.Chmod(filepath.Join(s.source, "other"), 0))
		r := s.run("cp", s.from+storageVictim, s.to+storageVictim).want(5)
		storageWantError(r, storageVictim, "source", "permission denied")
		storageWantError(s.run("cp", "-r", s.from+"other", s.to).want(5), "other", "source", "permission denied")
		r = s.run("sync", "--delete", s.from+"other", s.to+storageVictimDir).want(5)
		storageWantError(r, "other", "source", "permission denied")
		wantSnapshot(t, snapshot(t, s.dest, true), before)
	})
}

func TestStorageUnwritableDestinationIsRefused(t *testing.T) {
	eachStorageRig(t, func(t *testing.T, s *storageRig) {
		s.connectUnprivileged()
		must(t, os.Chmod(filepath.Join(s.dest, storageVictimDir), 0o555))
		before := snapshot(t, s.dest, true)
		for _, args := range [][]string{
			{"cp", s.from + storageVictim, s.to + storageVictim},
			{"cp", "-r", s.from + "other", s.to + storageVictimDir},
			{"sync", s.from + "other", s.to + storageVictimDir + "/new"},
		} {
			storageWantError(s.run(args...).want(5, storageVictimDir), "", "destination", "permission denied")
			wantSnapshot(t, snapshot(t, s.dest, true), before)
		}
	})
}

func TestStorageSourceErrorFailsOneFile(t *testing.T) {
	eachStorageRig(t, func(_ *testing.T, s *storageRig) {
		var badOpen, badSector atomic.Bool
		faults := storageFailing(faultfs.OpOpen, syscall.EIO, func(path string) bool { return badOpen.Load() && storageAimed(path) })
		faults.BeforeIO = func(_ faultfs.Op, path string, offset int64, length int) syscall.Errno {
			// The last byte, so that most of the file has been staged.
			if badSector.Load() && storageAimed(path) && offset+int64(length) >= storageSize {
				return syscall.EIO
			}
			return 0
		}
		s.mountSource(faults)
		s.connect(direct)
		for _, fault := range []*atomic.Bool{&badSector, &badOpen} {
			fault.Store(true)
			storageWantFailedAlone(s.sync("--delete"), storageVictim, "source", "input/output error")
			s.wantOnlyVictimBehind()
			fault.Store(false)
		}
		s.wantRerunMirrors()
	})
}

// Small files share a block, which must close up over the one that is missing.
func TestStorageSourceErrorSparesTheRestOfItsBlock(t *testing.T) {
	eachStorageRig(t, func(t *testing.T, s *storageRig) {
		for i := range byte(26) {
			s.put(s.source, "packed/"+string('a'+i), randomBytes(i, 100+int(i)))
		}
		s.mountSource(storageFailing(faultfs.OpRead, syscall.EIO, func(path string) bool { return path == "packed/m" }))
		s.connect(direct)
		storageWantFailedAlone(s.sync(), "packed/m", "source", "input/output error")
		must(t, os.Remove(s.source+"/packed/m"))
		wantContents(t, s.source, s.dest)
	})
}

func TestStorageDestinationErrorFailsOneFile(t *testing.T) {
	storageRigsOn(t, []route{push}, func(t *testing.T, s *storageRig) {
		var failing atomic.Value
		s.mountDest(faultfs.Faults{Before: func(op faultfs.Op, path string) syscall.Errno {
			if op == failing.Load() && filepath.Dir(path) == storageVictimDir {
				return syscall.EIO
			}
			return 0
		}})
		s.connect(direct)
		for _, op := range []faultfs.Op{
			faultfs.OpWrite, faultfs.OpCreate, faultfs.OpChmod, faultfs.OpUtimens, faultfs.OpFsync, faultfs.OpFlush, faultfs.OpRename,
		} {
			t.Log("failing", op)
			failing.Store(op)
			storageWantFailedAlone(s.sync("--delete"), storageVictim, "destination", "input/output error")
			s.wantOnlyVictimBehind()
		}
		failing.Store(faultfs.Op(""))
		s.wantRerunMirrors()
	})
}

// Two ends that both cannot read a file have not found it equal.
func TestStorageVerifyDoesNotPassWhatItCannotRead(t *testing.T) {
	storageRigsOn(t, []route{push}, func(_ *testing.T, s *storageRig) {
		var badSource, badDest atomic.Bool
		s.mountSource(storageFailing(faultfs.OpRead, syscall.EIO, func(path string) bool { return badSource.Load() && storageAimed(path) }))
		s.mountDest(storageFailing(faultfs.OpRead, syscall.EIO, func(path string) bool { return badDest.Load() && storageAimed(path) }))
		s.connect(direct)
		s.wantRerunMirrors()
		badDest.Store(true)
		storageWantFailedAlone(s.run("verify", s.from, s.to), storageVictim, "destination", "input/output error")
		badSource.Store(true)
		storageWantFailedAlone(s.run("verify", s.from, s.to), storageVictim, "input/output error")
		badDest.Store(false)
		storageWantFailedAlone(s.run("verify", s.from, s.to), storageVictim, "source", "input/output error")
	})
}
