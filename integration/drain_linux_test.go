package integration

import (
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"haul/internal/lab/faultfs"
)

// failingFlushOnce fails one flush in "deep" once that has its file, as a kernel reports a failure only once.
func failingFlushOnce(dest string, failing faultfs.Op) faultfs.Faults {
	var struck atomic.Bool
	return storageFailing(failing, syscall.EIO, func(path string) bool {
		_, err := os.Stat(dest + "/deep/file")
		return strings.Contains(path, "deep") && err == nil && !struck.Swap(true)
	})
}

func TestASourceStaysIfOneFlushOfItsCopyHasFailed(t *testing.T) {
	t.Parallel()
	for _, op := range []faultfs.Op{faultfs.OpFsync, faultfs.OpFsyncDir} {
		s := newStorageRig(t, push)
		s.put(s.source, "deep/file", []byte("data"))
		s.put(s.source, "other", []byte("goes"))
		if op == faultfs.OpFsync {
			run(t, direct, "sync", "--no-fsync", s.source, s.dest).want(0)
		}
		s.mountDest(failingFlushOnce(s.dest, op))
		s.connect(direct)
		s.sync("--remove-source-files").want(3)
		must(t, os.Remove(s.dest+"/other"))
		wantContents(t, s.dest, s.source)
	}
}

func TestAPlanKeepsASourceIfOneFlushOfItsCopyHasFailed(t *testing.T) {
	t.Parallel()
	r, dest := newPlanRig(t, nil), tempDir(t)
	write(t, r.source+"/deep/file", []byte("data"))
	r.hosts = []*server{serve(t, direct, faultfs.Mount(t, dest, failingFlushOnce(dest+"/run", faultfs.OpFsyncDir)))}
	r.write("", "")
	r.begin("--remove-source-files").copies(3, "partial")
	wantContents(t, dest+"/run", r.source)
}

func TestTheMembersOfARootThatCannotBeReadStay(t *testing.T) {
	t.Parallel()
	for _, op := range []faultfs.Op{faultfs.OpOpen, faultfs.OpRead} {
		s := newStorageRig(t, local)
		writeCollection(t, s.source+"/flow.pvd", "mesh.vtu")
		s.put(s.source, "mesh.vtu", []byte("mesh"))
		s.mountSource(storageFailing(op, syscall.EIO, func(path string) bool { return path == "flow.pvd" }))
		s.connect(direct)
		s.sync("--remove-source-files").want(3)
		wantFiles(t, s.source, "flow.pvd", "mesh.vtu")
	}
}
