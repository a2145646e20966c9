package posix

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/lab"
	"haul/internal/lab/check"
	"haul/internal/lab/faultfs"
	"haul/internal/storage"
)

// wantKeptUnlessWritersMayBeUnseen checks that dir's "file" is removed only by a job whose user has chosen a time to settle.
func wantKeptUnlessWritersMayBeUnseen(t *testing.T, dir string) {
	trees := Local().OpenTree(t.Context(), storage.TreeOptions{})
	defer trees.Close()
	tree := trees.In(dir)
	item, err := tree.Lstat("file")
	check.Must(t, err)
	if _, err := tree.RemoveVersion("file", item.Version(), true); !errors.Is(err, storage.ErrWritersUnseen) {
		t.Fatalf("a removal that must see writers gave %v", err)
	}
	_, err = tree.RemoveVersion("file", item.Version(), false)
	check.Must(t, err)
}

func TestStorageThatMayHideAWriterIsNotDrainedUnasked(t *testing.T) {
	for name, dirOf := range map[string]func(*testing.T) string{
		"an overlay":     mountOverlay,
		"shared storage": func(t *testing.T) string { return faultfs.Mount(t, t.TempDir(), faultfs.Faults{}) },
	} {
		t.Run(name, func(t *testing.T) {
			dir := dirOf(t)
			check.Must(t, os.WriteFile(filepath.Join(dir, "file"), []byte("data"), 0o600))
			spec := &job.Spec{MustSeeWriters: true, Recursive: true, Operands: []job.Operand{{Path: dir, Name: "."}}}
			source, err := Local().OpenSource(t.Context(), spec, nil)
			if err == nil {
				source.Close()
			}
			if !errors.Is(err, job.ErrUsage) {
				t.Errorf("opening it as a source gave %v", err)
			}
			wantKeptUnlessWritersMayBeUnseen(t, dir)
		})
	}
}

func TestAnotherUsersFileIsNotDrainedUnasked(t *testing.T) {
	lab.NeedRoot(t)
	for _, parent := range []string{"/dev/shm", "/tmp"} {
		t.Run(filepath.Base(parent), func(t *testing.T) {
			dir, err := os.MkdirTemp(parent, "haul-test") //nolint:usetesting // Another user must reach it.
			check.Must(t, err)
			t.Cleanup(func() { check.Must(t, os.RemoveAll(dir)) })
			check.Must(t, os.Chmod(dir, 0o777))
			check.Must(t, os.WriteFile(filepath.Join(dir, "file"), []byte("data"), 0o644))
			check.Must(t, os.Chown(filepath.Join(dir, "file"), 61001, 61001))
			dropLeaseCapability(t)
			wantKeptUnlessWritersMayBeUnseen(t, dir)
		})
	}
}

// dropLeaseCapability lets the test's goroutine have leases only on its own user's files. Its thread ends with it.
func dropLeaseCapability(t *testing.T) {
	runtime.LockOSThread()
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var capabilities [2]unix.CapUserData
	check.Must(t, unix.Capget(&header, &capabilities[0]))
	capabilities[0].Effective &^= 1 << unix.CAP_LEASE
	check.Must(t, unix.Capset(&header, &capabilities[0]))
}
