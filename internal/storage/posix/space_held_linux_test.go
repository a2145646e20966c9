package posix

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/lab"
	"haul/internal/lab/check"
)

// oneHeldFile is a storage.RoomHolder that has the file at this path.
type oneHeldFile string

func (oneHeldFile) Offers(string) int64 { return 1 << 20 }
func (f oneHeldFile) GiveUp(int64)      { _ = os.Remove(string(f)) }

func TestHeldFilesMakeRoomForNewNames(t *testing.T) {
	lab.NeedRoot(t)
	for _, kind := range []job.Kind{job.Dir, job.File} {
		dir := t.TempDir()
		check.Must(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "nr_inodes=2"))
		t.Cleanup(func() { check.Must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
		check.Must(t, os.WriteFile(dir+"/held", nil, 0o644))
		d := beginDest(t, dir)
		e := &job.Entry{Path: "new", Kind: kind, Mode: 0o755}
		create := func() error {
			if kind == job.Dir {
				_, err := d.Mkdir(t.Context(), e, nil)
				return err
			}
			file, err := d.Create(t.Context(), e)
			if err == nil {
				file.Discard()
			}
			return err
		}
		if create() == nil {
			t.Fatal("the disk is not full")
		}
		d.Optional().Space.UseHolder(oneHeldFile(dir + "/held"))
		check.Must(t, create())
	}
}
