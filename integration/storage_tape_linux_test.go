package integration

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"haul/internal/lab"
	"haul/internal/lab/faultfs"
)

// tapeArchive is storage on which some files are offline. It notes those that are read.
type tapeArchive struct {
	mu       sync.Mutex
	offline  []string
	recalled []string
}

// release puts these files on tape, and forgets earlier recalls.
func (a *tapeArchive) release(paths ...string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.offline, a.recalled = paths, nil
}

func (a *tapeArchive) faults() faultfs.Faults {
	return faultfs.Faults{
		ShowHoles: true,
		Offline: func(path string) bool {
			a.mu.Lock()
			defer a.mu.Unlock()
			return slices.Contains(a.offline, path)
		},
		Before: func(op faultfs.Op, path string) syscall.Errno {
			a.mu.Lock()
			defer a.mu.Unlock()
			if op == faultfs.OpRead && slices.Contains(a.offline, path) && !slices.Contains(a.recalled, path) {
				a.recalled = append(a.recalled, path)
			}
			return 0
		},
	}
}

func (a *tapeArchive) wantRecalled(t *testing.T, want ...string) {
	t.Helper()
	a.mu.Lock()
	defer a.mu.Unlock()
	slices.Sort(a.recalled)
	if !slices.Equal(a.recalled, want) {
		t.Errorf("it recalled %q, want %q", a.recalled, want)
	}
}

// The files claim to be holes as well, so this also covers a SEEK_DATA that is wrong.
func TestFilesOnTapeAreCopiedAndCompared(t *testing.T) {
	eachStorageRig(t, func(t *testing.T, s *storageRig) {
		var tape tapeArchive
		tape.release(storageVictim, "first")
		s.mountSource(tape.faults())
		s.mountDest(tape.faults())
		s.connect(direct)
		s.wantRerunMirrors()
		s.run("verify", s.from, s.to).want(0)
		s.put(s.dest, storageVictim, make([]byte, storageSize))
		s.sync("--checksum").want(0)
		wantMirror(t, s.source, s.dest)
	})
}

func TestFilesOnTapeAreSummedAndServedAndSentAsSets(t *testing.T) {
	t.Parallel()
	s := newStorageRig(t, local)
	writeCollection(t, s.source+"/flow.pvd", "mesh.vtu")
	s.put(s.source, "mesh.vtu", storageNew())
	var tape tapeArchive
	tape.release("flow.pvd", "mesh.vtu")
	s.mountSource(tape.faults())
	s.connect(direct)
	s.run("cp", "--set", s.from+"flow.pvd", s.to).want(0)
	wantContents(t, s.source, s.dest)

	want, _ := direct("sum", s.source).Output()
	if got, err := direct("sum", s.sourceView).Output(); err != nil || !bytes.Equal(got, want) {
		t.Errorf("the sums are %q (%v), want %q", got, err, want)
	}
	lab.NeedProgram(t, "curl")
	site := serveFTP(t, s.sourceView, false)
	if got := site.must(site.curl(site.ftpURL("mesh.vtu"))); got != string(storageNew()) {
		t.Errorf("FTP gave %d other bytes", len(got))
	}
}

func TestHolesThatMustBeReadAreNotSentAndStayHoles(t *testing.T) {
	t.Parallel()
	const size = 32 << 20
	s := newStorageRig(t, push)
	s.put(s.source, "sparse", storageNew())
	must(t, os.Truncate(filepath.Join(s.source, "sparse"), size))
	s.mountSource(faultfs.Faults{ShowHoles: true})
	s.connect(direct)
	sent := s.sync().want(0).BytesSent
	wantContents(t, s.source, s.dest)
	var copied syscall.Stat_t
	must(t, syscall.Stat(filepath.Join(s.dest, "sparse"), &copied))
	if sent > 2*storageSize || copied.Blocks*512 > 2*storageSize {
		t.Errorf("%d bytes were sent and %d stored, for %d of data", sent, copied.Blocks*512, storageSize)
	}
}

func TestNothingOnTapeAtTheDestinationIsRecalled(t *testing.T) {
	eachStorageRig(t, func(t *testing.T, s *storageRig) {
		writeCollection(t, s.source+"/flow.pvd", "mesh.vtu")
		writeCollection(t, s.source+"/old.pvd", "mesh.vtu")
		s.put(s.source, "mesh.vtu", storageNew())
		s.put(s.source, "data.h5", storageNew())
		var tape tapeArchive
		s.mountDest(tape.faults())
		s.connect(direct)
		s.sync().want(0)

		tape.release("data.h5", "mesh.vtu", "old.pvd")
		s.put(s.source, "other/second", []byte("a new version"))
		writeCollection(t, s.source+"/new.pvd", "mesh.vtu")
		s.sync().want(0).wantNotices(1, "not recalled")
		tape.wantRecalled(t)
		wantContents(t, s.source, s.dest)
	})
}

func TestAnOldVersionOnTapeIsRecalledForADeltaOnlyIfAsked(t *testing.T) {
	t.Parallel()
	s := newStorageRig(t, local)
	var tape tapeArchive
	s.mountDest(tape.faults())
	s.connect(direct)
	data := randomBytes(2, 17<<20)
	for flag, recalled := range map[string][]string{"--bwlimit=10GB/s": nil, "--delta": {"large"}} { // a limit makes a delta seem worth trying
		s.put(s.dest, "large", data[:len(data)-1])
		s.put(s.source, "large", data)
		tape.release("large")
		s.sync(flag).want(0)
		tape.wantRecalled(t, recalled...)
		s.wantFile("large", data)
	}
}

func TestNothingOnTapeAtTheSourceIsRecalledUnlessItIsMoved(t *testing.T) {
	t.Parallel()
	s := newStorageRig(t, local)
	writeCollection(t, s.source+"/flow.pvd", "mesh.vtu")
	writeCollection(t, s.source+"/old.pvd", "mesh.vtu")
	for _, name := range []string{"mesh.vtu", "data.h5", "new.dat"} {
		s.put(s.source, name, storageNew())
	}
	var tape tapeArchive
	s.mountSource(tape.faults())
	s.connect(direct)
	s.sync("--exclude", "new.dat").want(0)
	tape.release("data.h5", "mesh.vtu", "old.pvd", "new.dat")

	listing, err := direct("ls", "--sets", s.from).Output()
	if err != nil || !strings.Contains(string(listing), "old.pvd") || strings.Contains(string(listing), "mesh.vtu") {
		t.Errorf("ls --sets gave %q (%v)", listing, err)
	}
	s.sync("--settle", "1ms", "--exclude", "new.dat").want(0)
	s.run("cp", s.from+"data.h5", s.to, "--dry-run").want(0)
	tape.wantRecalled(t)

	s.run("cp", "--remove-source-files", s.from+"new.dat", s.to).want(0).wantNotices(1, "not recalled")
	tape.wantRecalled(t, "new.dat")
	wantFiles(t, s.source, "data.h5", "flow.pvd", "mesh.vtu", "old.pvd")
}

func TestARefusedAllocationFailsNoFileThatFits(t *testing.T) {
	t.Parallel()
	s := newStorageRig(t, local)
	s.put(s.source, "large", randomBytes(3, 17<<20))
	s.mountDest(faultfs.Faults{RefuseAllocate: true})
	s.connect(direct)
	s.wantRerunMirrors()
}

func TestASetsMembersOnTapeAreRecalledOnlyIfTheyAreMovedOrAreRoots(t *testing.T) {
	t.Parallel()
	s := newStorageRig(t, local)
	s.put(s.source, "all.visit", []byte("flow.pvd\nfirst.vtu\nsecond.vtu\n"))
	writeCollection(t, s.source+"/flow.pvd", "mesh.vtu")
	members := []string{"first.vtu", "flow.pvd", "mesh.vtu", "second.vtu"}
	for _, name := range []string{"first.vtu", "mesh.vtu", "second.vtu"} {
		s.put(s.source, name, storageNew())
	}
	var tape tapeArchive
	s.mountSource(tape.faults())
	s.connect(direct)

	tape.release(members...)
	s.run("cp", "--set", s.from+"all.visit", s.to, "--exclude", "second.vtu").want(0)
	tape.wantRecalled(t, "first.vtu", "flow.pvd", "mesh.vtu")

	tape.release(members...)
	s.run("cp", "--set", s.from+"all.visit", s.to).want(0)
	tape.wantRecalled(t, "flow.pvd", "second.vtu")
	wantContents(t, s.source, s.dest)
}

func TestAMemberOnTapeThatProvesToBeARootHoldsItsSetBack(t *testing.T) {
	t.Parallel()
	s := newStorageRig(t, local)
	writeCollection(t, s.source+"/flow.pvd", "inner.xml")
	writeCollection(t, s.source+"/inner.xml", "mesh.vtu")
	s.put(s.source, "mesh.vtu", storageNew())
	var tape tapeArchive
	tape.release("inner.xml")
	s.mountSource(tape.faults())
	s.connect(direct)
	s.run("cp", "--set", s.from+"flow.pvd", s.to).want(3)
	if _, err := os.Lstat(filepath.Join(s.dest, "flow.pvd")); !os.IsNotExist(err) {
		t.Errorf("looking for the root gave %v", err)
	}

	tape.release()
	s.run("cp", "--set", s.from+"flow.pvd", s.to).want(0)
	wantContents(t, s.source, s.dest)
}

func TestRemovingASetRecallsNoFileInAnotherDirectory(t *testing.T) {
	t.Parallel()
	s := newStorageRig(t, local)
	others := []string{"above.h5", "run/data/beside", "run/data/beside.h5", "run/views/far.h5"}
	for _, name := range others {
		s.put(s.source, name, storageNew())
	}
	var tape tapeArchive
	s.mountSource(tape.faults())
	s.connect(direct)
	for _, command := range [][]string{{"set", "rm", s.from + "run/all.visit"}, {"cp", "--set", "--remove-source-files", s.from + "run/all.visit", s.to}} {
		s.put(s.source, "run/data/mesh.vtu", storageNew())
		s.put(s.source, "run/all.visit", []byte("data/mesh.vtu\n"))
		tape.release(others...)
		s.run(command...).want(0).wantNotices(1, "not recalled")
		tape.wantRecalled(t)
		left, err := filepath.Glob(s.source + "/run/*/*")
		must(t, err)
		if len(left) != 3 || slices.Contains(left, s.source+"/run/data/mesh.vtu") {
			t.Errorf("%q leaves %q, want all but the member", command, left)
		}
	}
}

func TestAnEarlierCopyOnTapeIsNotRecalled(t *testing.T) {
	t.Parallel()
	source, volume := t.TempDir(), t.TempDir()
	// Only a file of some size can be seen to be on tape.
	write(t, filepath.Join(source, "data"), randomBytes(1, 1<<20))
	write(t, filepath.Join(source, "likely-root.h5"), randomBytes(2, 1<<20))
	run(t, direct, "sync", source, filepath.Join(volume, "old")).want(0)
	var tape tapeArchive
	tape.release("old/data", "old/likely-root.h5")
	run(t, direct, "sync", "--link-dest=../old", source, filepath.Join(faultfs.Mount(t, volume, tape.faults()), "new")).want(0)
	tape.wantRecalled(t)
	wantMirror(t, source, filepath.Join(volume, "new"))
	old := mirrorDir{t, filepath.Join(volume, "old")}
	if data, root := old.stat("data").Nlink, old.stat("likely-root.h5").Nlink; data != 2 || root != 1 {
		t.Errorf("the earlier files have %d and %d names", data, root)
	}
}
