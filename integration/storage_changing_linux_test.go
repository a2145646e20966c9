package integration

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"haul/internal/lab/faultfs"
)

// storageTwin is a second name that a test may give the victim.
const storageTwin = "other/deep/twin"

// storageRewrite changes every byte of a file in place, differently each time.
func storageRewrite(path string) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.Write(bytes.Repeat([]byte{data[0] + 1}, len(data)))
	return errors.Join(err, f.Close())
}

func storageRewriteUnderOldTime(path string) error {
	return errors.Join(storageRewrite(path), os.Chtimes(path, time.Time{}, storageLongAgo))
}

// storageResize also rewrites, so that any block of an earlier attempt shows.
func storageResize(by int64) func(path string) error {
	return func(path string) error {
		info, err := os.Stat(path)
		if err != nil {
			return err
		}
		return errors.Join(os.Truncate(path, info.Size()+by), storageRewrite(path))
	}
}

// changeWhileRead calls change in the middle of each pass over the victim: some
// of it has been read, and more is about to be.
func (s *storageRig) changeWhileRead(granularity time.Duration, change func(path string) error) {
	var mu sync.Mutex
	var reads int
	s.mountSource(faultfs.Faults{TimeGranularity: granularity, Before: func(op faultfs.Op, path string) syscall.Errno {
		// The mount knows a file with two names by whichever was looked up last.
		if path != storageVictim && path != storageTwin {
			return 0
		}
		mu.Lock()
		defer mu.Unlock()
		switch op {
		case faultfs.OpOpen:
			reads = 0
		case faultfs.OpRead:
			reads++
			if reads == 3 {
				if err := change(filepath.Join(s.source, path)); err != nil {
					s.t.Errorf("changing the source: %v", err)
				}
			}
		}
		return 0
	}})
	s.connect(direct)
}

// changeOnceWhileRead is changeWhileRead for the first pass, which must happen.
func (s *storageRig) changeOnceWhileRead(granularity time.Duration, change func(path string) error) {
	var changed atomic.Bool
	s.changeWhileRead(granularity, func(path string) error {
		if changed.Swap(true) {
			return nil
		}
		return change(path)
	})
	s.t.Cleanup(func() {
		if !changed.Load() {
			s.t.Error("the source was never changed")
		}
	})
}

func TestStorageFileThatChangesOnceArrivesWhole(t *testing.T) {
	for name, change := range map[string]func(path string) error{
		"grows":          storageResize(storageBlock),
		"shrinks":        storageResize(-2 * storageBlock),
		"is emptied":     func(path string) error { return os.Truncate(path, 0) },
		"in place":       storageRewrite,
		"under old time": storageRewriteUnderOldTime,
	} {
		t.Run(name, func(t *testing.T) {
			eachStorageRig(t, func(t *testing.T, s *storageRig) {
				s.changeOnceWhileRead(0, change)
				r := s.sync("--delete").want(0)
				wantMirror(t, s.source, s.dest)
				if r.Files != 4 || r.Failed != 0 {
					t.Errorf("each of 4 files should count once: %+v", r.line)
				}
			})
		})
	}
}

func TestStorageChangedFileArrivesUnderAllItsNames(t *testing.T) {
	eachStorageRig(t, func(t *testing.T, s *storageRig) {
		// The deeper name is listed later, so the victim is the one that is read.
		must(t, os.Mkdir(s.source+"/other/deep", 0o755))
		must(t, os.Link(filepath.Join(s.source, storageVictim), filepath.Join(s.source, storageTwin)))
		s.changeOnceWhileRead(0, storageResize(10))
		s.wantRerunMirrors()
	})
}

// Where times are coarse, a change soon after the last one moves none of them.
func TestStorageChangeWithinOneTickOfTheSourceIsSeen(t *testing.T) {
	for _, tick := range []time.Duration{time.Second, 2 * time.Second} {
		t.Run(tick.String(), func(t *testing.T) {
			t.Parallel()
			s := newStorageRig(t, local)
			s.changeOnceWhileRead(tick, storageRewrite)
			// The start of a tick leaves the most time for the change to hide in.
			time.Sleep(time.Until(time.Now().Truncate(tick).Add(tick + 20*time.Millisecond)))
			write(t, filepath.Join(s.source, storageVictim), storageNew())
			s.sync().want(0)
			wantContents(t, s.source, s.dest)
		})
	}
}

func TestStorageFileThatKeepsChangingFailsAlone(t *testing.T) {
	eachStorageRig(t, func(t *testing.T, s *storageRig) {
		changes := []func(path string) error{storageRewriteUnderOldTime, storageResize(1), storageResize(-1), storageRewrite}
		var attempts atomic.Int32
		var quiet atomic.Bool
		s.changeWhileRead(0, func(path string) error {
			if quiet.Load() {
				return nil
			}
			if data, err := os.ReadFile(filepath.Join(s.dest, storageVictim)); !bytes.Equal(data, storageOld()) {
				t.Errorf("between attempts the final name held %d bytes (%v)", len(data), err)
			}
			return changes[int(attempts.Add(1)-1)%len(changes)](path)
		})
		storageWantFailedAlone(s.sync("--delete"), storageVictim, "changed", "source")
		s.wantOnlyVictimBehind()
		if attempts.Load() < 2 {
			t.Error("the file was not tried again")
		}
		quiet.Store(true)
		s.wantRerunMirrors()
	})
}

func TestStorageFileThatVanishesFailsAlone(t *testing.T) {
	eachStorageRig(t, func(_ *testing.T, s *storageRig) {
		s.changeOnceWhileRead(0, os.Remove)
		storageWantFailedAlone(s.sync("--delete"), storageVictim, "source")
		s.wantOnlyVictimBehind()
	})
}

func TestStorageFileThatIsReplacedArrivesWhole(t *testing.T) {
	eachStorageRig(t, func(t *testing.T, s *storageRig) {
		spare := unclonedDir(t)
		s.put(spare, "next", randomBytes(2, storageSize)) // the same size and time
		s.changeOnceWhileRead(0, func(path string) error { return os.Rename(spare+"/next", path) })
		s.sync().want(0)
		wantContents(t, s.source, s.dest)
	})
}

// A hash of a mixture must not decide anything either.
func TestStorageFileThatChangesWhileItIsHashedIsSent(t *testing.T) {
	eachStorageRig(t, func(t *testing.T, s *storageRig) {
		s.put(s.dest, storageVictim, storageNew())
		s.changeOnceWhileRead(0, func(path string) error {
			// Only what has been hashed already, so the sums agree.
			return errors.Join(os.WriteFile(path, append([]byte("late"), storageNew()[4:]...), 0o644),
				os.Chtimes(path, time.Time{}, storageLongAgo))
		})
		s.sync("--checksum").want(0)
		wantMirror(t, s.source, s.dest)
	})
}
