package storagetest

import (
	"errors"
	"io"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/storage"
)

var snapshotCases = []testCase{
	{"an earlier copy is found, or gets a notice", hasSnapshots, testFindSnapshots},
	{"a link to an earlier copy is staged, and leaves that as it is", hasSnapshots, testLinkToSnapshot},
	{"a link to an earlier copy needs the version that was described", hasSnapshots, testLinkToChanged},
}

func hasSnapshots(o storage.Optional) bool { return o.Snapshots != nil }

// beginAfter writes earlier/file, and begins a job that has that directory as its last snapshot.
func (f *fixture) beginAfter(first *dest, others ...string) (*dest, storage.Snapshot, *storage.Info) {
	first.mkdir("earlier")
	first.put("earlier/file", "data")
	d := f.begin(func(spec *job.Spec) { spec.LinkDest = append(others, "earlier") })
	snapshot := d.Optional().Snapshots.Snapshots()[len(others)]
	file, err := snapshot.Stat(f.Context(), "file")
	if file == nil || file.Path != "file" || file.Size != 4 {
		f.Fatalf("the earlier file is %+v (%v)", file, err)
	}
	return d, snapshot, file
}

func testFindSnapshots(f *fixture, first *dest) {
	d, snapshot, _ := f.beginAfter(first, "missing", ".")
	snapshots := d.Optional().Snapshots
	if all := snapshots.Snapshots(); all[0] != nil || all[1] != nil || d.notices.Load() != 1 {
		f.Errorf("the snapshots are %v, after %d notices", all, d.notices.Load())
	}
	if file, err := snapshot.Stat(f.Context(), "no/file"); file != nil || err != nil {
		f.Errorf("a missing file is %+v (%v)", file, err)
	}
	d.mkdir("other")
	if !snapshots.HoldsSnapshot(d.mustStat("earlier", job.Dir)) || snapshots.HoldsSnapshot(d.mustStat("other", job.Dir)) {
		f.Error("HoldsSnapshot is wrong")
	}
}

func testLinkToSnapshot(f *fixture, first *dest) {
	d, snapshot, file := f.beginAfter(first)
	e, otherMode, otherTime := fileEntry("file", 4), fileEntry("file", 4), fileEntry("file", 4)
	otherMode.Mode, otherTime.ModTime = 0o600, later
	if !snapshot.MayLink(f.Context(), e, file) || snapshot.MayLink(f.Context(), otherMode, file) || snapshot.MayLink(f.Context(), otherTime, file) {
		f.Error("MayLink is wrong")
	}
	// The second commit finds the name taken by the same file.
	for _, end := range []string{"discard", "keep", "commit", "commit"} {
		file, _ = snapshot.Stat(f.Context(), "file")
		w, err := snapshot.Link(f.Context(), otherMode, file)
		check.Must(f, err)
		if _, err := w.WriteAt([]byte("x"), 0); err == nil {
			f.Error("the link can be written")
		}
		var seen []byte
		w.Contents(func(c fileset.Contents) { seen, _ = io.ReadAll(io.NewSectionReader(c, 0, c.Size())) })
		if string(seen) != "data" || w.ID() != file.ID {
			f.Errorf("the link holds %q, and has the id %v", seen, w.ID())
		}
		check.Must(f, w.Seal())
		switch end {
		case "discard":
			w.Discard()
		case "keep":
			w.KeepForResume()
			f.look().wantNames(".", "earlier")
		default:
			check.Must(f, storage.Publish(f.Context(), d, []storage.Writer{w})[0])
		}
	}
	f.wantFile("earlier/file", "data")
	if now := d.mustStat("file", job.File); now.ID != file.ID || now.Mode != e.Mode || now.ModTime != e.ModTime || now.Links != 2 {
		f.Errorf("the new name has %+v", now)
	}
}

func testLinkToChanged(f *fixture, first *dest) {
	_, snapshot, file := f.beginAfter(first)
	first.put("earlier/file", "other data")
	if _, err := snapshot.Link(f.Context(), fileEntry("file", 4), file); !errors.Is(err, storage.ErrChanged) {
		f.Errorf("want ErrChanged, and got %v", err)
	}
}
