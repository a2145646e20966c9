package integration

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"haul/internal/lab"
	"haul/internal/lab/faultfs"
)

func storageRefusing(errno syscall.Errno, ops ...faultfs.Op) faultfs.Faults {
	return faultfs.Faults{Before: func(op faultfs.Op, _ string) syscall.Errno {
		if slices.Contains(ops, op) {
			return errno
		}
		return 0
	}}
}

// putRichTree makes a source with every kind of metadata, each more than once.
func (s *storageRig) putRichTree() {
	for _, name := range []string{"one", "dir/two", "dir/three"} {
		path := filepath.Join(s.source, name)
		s.put(s.source, name, []byte("first "+name))
		must(s.t, os.Chown(path, lab.Nobody, lab.Nobody))
		must(s.t, unix.Setxattr(path, "user.colour", []byte("red"), 0))
		if name != "dir/three" {
			must(s.t, os.Link(path, path+" again"))
			must(s.t, os.Symlink(filepath.Base(name), path+" by symlink"))
		}
	}
}

func TestStorageThatCannotKeepMetadata(t *testing.T) {
	lab.NeedRoot(t)
	for name, c := range map[string]struct {
		faults faultfs.Faults
		notice string
	}{
		"chmod":      {storageRefusing(syscall.EPERM, faultfs.OpChmod), "permissions"},
		"utimens":    {storageRefusing(syscall.EPERM, faultfs.OpUtimens), "times"},
		"chown":      {storageRefusing(syscall.EPERM, faultfs.OpChown), "owners"},
		"xattrs":     {storageRefusing(syscall.ENOTSUP, faultfs.OpSetxattr), "attributes"},
		"hard links": {storageRefusing(syscall.EPERM, faultfs.OpLink), "hard link"},
		"100ns":      {faultfs.Faults{TimeGranularity: 100 * time.Nanosecond}, "times"},
		"1s":         {faultfs.Faults{TimeGranularity: time.Second}, "times"},
		"2s":         {faultfs.Faults{TimeGranularity: 2 * time.Second}, "times"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eachRoute(t, func(t *testing.T, r route) {
				s := newStorageRig(t, r)
				s.putRichTree()
				s.mountDest(c.faults)
				flags := []string{"--delete", "--owner", "--group", "--xattrs"}
				if r == push {
					s.connect(direct, "--allow-privileged")
				} else {
					s.connect(direct)
					flags = append(flags, "--allow-privileged")
				}
				notices := s.sync(flags...).want(0).ofType("notice")
				if len(notices) != 1 || !strings.Contains(notices[0].Message, c.notice) {
					t.Errorf("want one notice about %s, got %+v", c.notice, notices)
				}
				wantContents(t, s.source, s.dest)

				if again := s.sync(flags...).want(0); again.BytesSent != 0 || again.Files != 0 || len(again.ofType("notice")) > 1 {
					t.Errorf("a rerun had work to do: %+v\n%s", again.line, again.stderr)
				}

				// The sizes stay, so only times or contents can tell.
				for _, name := range []string{"one", "dir/three"} {
					write(t, filepath.Join(s.source, name), []byte("later "+name))
				}
				s.sync(flags...).want(0)
				wantContents(t, s.source, s.dest)
			})
		})
	}
}

// rewriteWithinTheSecond gives the victim other contents of the same size, and a
// time that rounds to the same.
func (s *storageRig) rewriteWithinTheSecond(second time.Time, version byte) {
	path := filepath.Join(s.source, storageVictim)
	write(s.t, path, []byte{version})
	must(s.t, os.Chtimes(path, time.Time{}, second.Add(time.Duration(version)*time.Millisecond)))
}

func TestStorageThatRoundsTimesHidesNoRewrite(t *testing.T) {
	eachStorageRig(t, func(t *testing.T, s *storageRig) {
		// A separate copy must follow too, though its size and time look right.
		must(t, os.Link(filepath.Join(s.source, storageVictim), s.source+"/other/twin"))
		faults := storageRefusing(syscall.EPERM, faultfs.OpLink)
		faults.TimeGranularity = 2 * time.Second
		s.mountDest(faults)
		s.connect(direct)
		second := time.Now().Truncate(2 * time.Second)
		for version := range byte(2) {
			s.rewriteWithinTheSecond(second, version+1)
			s.sync().want(0)
			wantContents(t, s.source, s.dest)
		}
	})
}

// How long the copy took to be published says nothing about when it was read.
func TestStorageThatRoundsTimesHidesNoRewriteBehindASlowFlush(t *testing.T) {
	// A copy that appears within distrusted of its file's time is compared by hash.
	const tick, distrusted = 2 * time.Second, 10 * time.Second
	t.Parallel()
	s := newStorageRig(t, local)
	flush := newStorageGate(t)
	s.mountDest(faultfs.Faults{TimeGranularity: tick, Before: func(op faultfs.Op, _ string) syscall.Errno {
		if op == faultfs.OpFsync {
			flush.hold()
		}
		return 0
	}})
	s.connect(direct)
	// The start of a tick leaves the most time for both versions to fall in it.
	began := time.Now().Truncate(tick).Add(tick)
	time.Sleep(time.Until(began.Add(20 * time.Millisecond)))
	write(t, filepath.Join(s.source, storageVictim), []byte{1})
	job := s.startSync()
	flush.await(job)
	write(t, filepath.Join(s.source, storageVictim), []byte{2})
	time.Sleep(time.Until(began.Add(distrusted + tick + 100*time.Millisecond)))
	flush.open()
	job.wait().want(0)
	s.sync().want(0)
	wantContents(t, s.source, s.dest)
}
