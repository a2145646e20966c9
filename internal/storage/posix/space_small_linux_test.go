package posix

import (
	"testing"
	"testing/synctest"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/lab"
	"haul/internal/lab/check"
	"haul/internal/storage"
)

func TestASmallFileThatDoesNotFitStarvesNoSmallerOne(t *testing.T) {
	lab.NeedRoot(t)
	dir := t.TempDir()
	check.Must(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "size=256k"))
	t.Cleanup(func() { check.Must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	synctest.Test(t, func(t *testing.T) {
		dest := Local().NewDest(&job.Spec{Mode: job.Sync, Operands: []job.Operand{{Name: "."}}, Dest: dir}, false)
		defer dest.Close()
		check.Must(t, dest.Begin(t.Context(), []job.Origin{{Dir: true}}, func(string, string) {}))
		large, err := dest.Create(t.Context(), &job.Entry{Path: "large", Kind: job.File, Size: 512 << 10})
		check.Must(t, err)
		tiny, err := dest.Create(t.Context(), &job.Entry{Path: "tiny", Kind: job.File, Size: 4})
		check.Must(t, err)
		defer tiny.Discard()
		if _, err := large.WriteAt(make([]byte, 512<<10), 0); !storage.IsNoRoom(err) {
			t.Fatalf("the write that cannot fit ended with %v", err)
		}
		written := make(chan error, 1)
		go func() {
			_, err := tiny.WriteAt([]byte("tiny"), 0)
			written <- err
		}()
		synctest.Wait()
		large.KeepForResume()
		check.Must(t, <-written)
	})
}
