package integration

import (
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"haul/internal/lab/faultfs"
)

func wantFiles(t *testing.T, top string, want ...string) {
	t.Helper()
	slices.Sort(want)
	if got := slices.Sorted(maps.Keys(readOutput(t, top))); !slices.Equal(got, want) {
		t.Fatalf("the files are %q, want %q", got, want)
	}
}

func TestASetThatCannotAllBeRemovedIsLeftWhole(t *testing.T) {
	t.Parallel()
	s := newStorageRig(t, pull)
	o := newOutput(1, 2, false)
	o.save(t, s.source)
	must(t, os.Chmod(s.source+"/dump", 0o555))
	t.Cleanup(func() { must(t, os.Chmod(s.source+"/dump", 0o755)) })
	s.connectUnprivileged()
	s.run("set", "mv", s.from+"dump.root", s.from+"moved/").want(5, "nothing was moved", "dump/d_0000001.json: cannot remove")
	if _, err := os.Lstat(s.source + "/moved"); err == nil {
		t.Error("the move was begun")
	}
	s.run("set", "rm", s.from+"dump.root", s.from+"flow.pvd").
		want(3, "dump/d_0000000.json: cannot remove", "dump/d_0000001.json: cannot remove", "dump.root: the set is left whole")
	wantFiles(t, s.source, append(o.names["dump.root"], "dump.root")...)
}

func TestRemovalGoesOnPastWhatFails(t *testing.T) {
	t.Parallel()
	s := newStorageRig(t, local)
	o := newOutput(1, 3, false)
	o.save(t, s.source)
	stuck := []string{"dump/d_0000000.json", "dump/d_0000002.json", "step1/data.pvtu"}
	s.mountSource(storageFailing(faultfs.OpRemove, syscall.EPERM, func(name string) bool { return slices.Contains(stuck, name) }))
	s.connect(direct)
	failures := s.run("set", "rm", s.from+"dump.root", s.from+"flow.pvd").want(3).ofType("error")
	for _, name := range stuck {
		if !slices.ContainsFunc(failures, func(l line) bool { return strings.HasSuffix(l.Path, name) }) {
			t.Errorf("%s is not among %+v", name, failures)
		}
	}
	wantFiles(t, s.source, slices.Concat(stuck, o.names["step1/data.pvtu"])...) // a root that stays keeps its members
}

func TestARootThatCannotBeOpenedMayShareMembers(t *testing.T) {
	t.Parallel()
	s := newStorageRig(t, pull)
	newOutput(1, 1, false).save(t, s.source)
	s.put(s.source, "mesh.visit", []byte("mesh.vtu\n"))
	s.connectUnprivileged()
	for _, root := range []string{"flow.pvd", "step0/data.pvtu"} {
		must(t, os.Chmod(s.source+"/"+root, 0))
		s.run("set", "rm", s.from+"mesh.visit").want(7, root+": nothing was changed")
		must(t, os.Chmod(s.source+"/"+root, 0o644))
	}
}

func TestASetIsMovedAcrossFileSystemsRootLast(t *testing.T) {
	t.Parallel()
	s := newStorageRig(t, local)
	o := newOutput(1, 3, false)
	o.save(t, s.source)
	for _, dir := range outputDirs {
		must(t, os.MkdirAll(s.dest+"/"+dir, 0o755))
	}
	s.mountDest(faultfs.Faults{})
	s.connect(direct)
	w := watch(t, s.dest, o)
	s.run("set", "mv", s.from+"flow.pvd", s.from+"dump.root", s.to).want(0)
	w.finish()
	s.wantOutput(o)
	wantFiles(t, s.source)
}
