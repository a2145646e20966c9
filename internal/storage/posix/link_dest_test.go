package posix

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/storage"
)

// afterEarlierCopy begins a job beside an earlier copy that holds "file", with an attribute.
func afterEarlierCopy(t *testing.T) (_ *Dest, _ storage.Snapshot, file *storage.Info, path string) {
	top := t.TempDir()
	path = top + "/old/file"
	check.Must(t, os.Mkdir(top+"/old", 0o755))
	check.Must(t, os.WriteFile(path, []byte("data"), 0o644))
	check.Must(t, unix.Setxattr(path, "user.run", []byte("1"), 0))
	d := Local().NewDest(&job.Spec{Mode: job.Sync, Operands: []job.Operand{{Name: "."}}, Dest: top + "/new", LinkDest: []string{"../old"}, Preserve: job.Preserve{Xattrs: true}}, false)
	t.Cleanup(d.Close)
	check.Must(t, d.Begin(t.Context(), []job.Origin{{Dir: true}}, func(string, string) {}))
	snapshot := d.Optional().Snapshots.Snapshots()[0]
	file, err := snapshot.Stat(t.Context(), "file")
	check.Must(t, err)
	return d, snapshot, file, path
}

func TestAnEarlierFileIsLinkedOnlyWithTheSameAttributes(t *testing.T) {
	_, snapshot, file, _ := afterEarlierCopy(t)
	for value, want := range map[string]bool{"1": true, "2": false} {
		e := file.Entry
		e.Extra = &job.Extra{Attrs: []job.Attr{{Name: "user.run", Value: []byte(value)}}}
		if got := snapshot.MayLink(t.Context(), &e, file); got != want {
			t.Errorf("with the value %s, MayLink is %v", value, got)
		}
	}
}

func TestAStagedLinkGivesUpNoRoom(t *testing.T) {
	d, snapshot, file, path := afterEarlierCopy(t)
	link, err := snapshot.Link(t.Context(), &file.Entry, file)
	check.Must(t, err)
	staged, errs := d.Stage(t.Context(), []storage.Writer{link})
	check.Must(t, errs[0])
	err = d.Optional().Space.Shorten(t.Context(), staged[0], 1)
	if data, _ := os.ReadFile(path); err == nil || string(data) != "data" {
		t.Errorf("Shorten has returned %v, and the earlier copy holds %q", err, data)
	}
}
