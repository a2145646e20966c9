package storagetest

import (
	"bytes"
	"errors"
	"io/fs"
	"slices"

	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/ranges"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

// optionalCases are the rules of the abilities in storage.Optional.
var optionalCases = []testCase{
	{"Resumer carries on with a file that was cut", hasResumer, testResume},
	{"Resumer takes up a staged file", hasResumer, testResumeStaged},
	{"Resumer vouches for nothing that was not written", hasResumer, testSynced},
	{"Resumer offers no other version", hasResumer, testResumeOtherVersion},
	{"Resumer drops only the leftovers that it is told to", hasResumer, testDropLeftovers},
	{"Resumer spares the files of a running job", hasResumer, testSpareRunningJob},
	{"Linker", func(o storage.Optional) bool { return o.Linker != nil }, testLinker},
	{"Prober", func(o storage.Optional) bool { return o.Prober != nil }, testProber},
	{"TimeSetter", func(o storage.Optional) bool { return o.TimeSetter != nil }, testTimeSetter},
	{"Refresher", func(o storage.Optional) bool { return o.Refresher != nil }, testRefresher},
	{"TopChecker", func(o storage.Optional) bool { return o.TopChecker != nil }, testTopChecker},
	{"Space", func(o storage.Optional) bool { return o.Space != nil }, testSpace},
	{"Backups", func(o storage.Optional) bool { return o.Backups != nil }, testBackups},
	{"Marker", func(o storage.Optional) bool { return o.Marker != nil }, testMarker},
	{"Confirmer", func(o storage.Optional) bool { return o.Confirmer != nil }, testConfirmer},
	{"Swapper withdraws a file and puts it back", hasSwapper, testWithdraw},
	{"Swapper shows the tree as a reader sees it", hasSwapper, testTree},
	{"Locker", func(o storage.Optional) bool { return o.Locker != nil }, testLocker},
}

func hasResumer(o storage.Optional) bool { return o.Resumer != nil }
func hasSwapper(o storage.Optional) bool { return o.Swapper != nil }

// resumable is large enough for any back end to keep half of it.
var resumable = Random(8, 16*part)

func everywhere(string) bool { return true }

// leaveHalf writes the first half of a file, and leaves it for a later job.
func (d *dest) leaveHalf(path string) {
	d.f.Helper()
	w := d.create(fileEntry(path, len(resumable)))
	if uploader, ok := w.(storage.Uploader); ok {
		d.uploadHalf(uploader, resumable)
	} else {
		d.f.writeAt(w, resumable[:len(resumable)/2], 0)
	}
	check.Must(d.f, w.Checkpoint())
	w.KeepForResume()
}

// rerun ends all jobs, and begins one that has found their leftovers.
func (f *fixture) rerun() (*dest, storage.Resumer) {
	f.closeAll()
	d := f.begin(nil)
	resumer := d.Optional().Resumer
	resumer.FindLeftovers(f.Context(), ".")
	return d, resumer
}

// resume completes and publishes a file as a receiver does, and returns how many bytes of its leftover were right.
func (d *dest) resume(path string) (reused int) {
	f, e, resumer := d.f, fileEntry(path, len(resumable)), d.Optional().Resumer
	f.Helper()
	w, kept := resumer.Resume(f.Context(), e)
	if w == nil {
		f.Fatalf("%s has no leftover", path)
	}
	if _, ok := w.(storage.Uploader); ok {
		reused = len(resumable) - d.fill(w, resumable)
	} else {
		reused = f.completeChunks(w, kept)
	}
	d.publish(w)
	resumer.DropLeftoversOf(f.Context(), e)
	f.wantFile(path, string(resumable))
	return reused
}

// completeChunks keeps the chunks of a leftover that are right, and writes the others.
func (f *fixture) completeChunks(w storage.Writer, kept ranges.Set) (reused int) {
	resumed := w.(storage.Resumed)
	reader, err := resumed.OpenKept()
	check.Must(f, err)
	for offset := 0; offset < len(resumable); offset += part {
		want, got := resumable[offset:offset+part], make([]byte, part)
		if kept.Overlaps(ranges.Range{Start: int64(offset), End: int64(offset + part)}) {
			_, err = reader.ReadAt(got, int64(offset))
		}
		if err == nil && bytes.Equal(got, want) {
			check.Must(f, resumed.Keep(reader, got, int64(offset)))
			reused += part
		} else {
			f.writeAt(w, want, offset)
		}
	}
	check.Must(f, reader.Close())
	return reused
}

func testResume(f *fixture, d *dest) {
	d.leaveHalf("file")
	next, _ := f.rerun()
	next.wantNames(".")
	if reused := next.resume("file"); reused != len(resumable)/2 {
		f.Errorf("%d bytes were reused", reused)
	}
}

func testResumeStaged(f *fixture, d *dest) {
	e := fileEntry("file", len(resumable))
	d.Optional().Resumer.KeepForResume(f.Context(), d.stage(d.sealed(e, resumable)), e.Size)
	next, _ := f.rerun()
	if reused := next.resume("file"); reused != len(resumable) {
		f.Errorf("%d bytes were reused", reused)
	}
}

func testSynced(f *fixture, d *dest) {
	if d.Caps().Streaming.Streams > 0 { // An Uploader finds out by itself what it holds.
		return
	}
	d.leaveHalf("file")
	_, resumer := f.rerun()
	w, _ := resumer.Resume(f.Context(), fileEntry("file", len(resumable)))
	defer w.Discard()
	if synced := w.(storage.Resumed).Synced(f.Context()); !synced.Within(int64(len(resumable) / 2)) {
		f.Errorf("got %v", synced)
	}
}

func testResumeOtherVersion(f *fixture, d *dest) {
	d.leaveHalf("newer")
	d.leaveHalf("longer")
	_, resumer := f.rerun()
	newer := fileEntry("newer", len(resumable))
	newer.ModTime = later
	for _, e := range []*job.Entry{newer, fileEntry("longer", len(resumable)+1), fileEntry("other", len(resumable))} {
		if w, _ := resumer.Resume(f.Context(), e); w != nil {
			f.Errorf("%s was resumed", e.Path)
			w.Discard()
		}
		resumer.DropLeftoversOf(f.Context(), e)
	}
}

func testDropLeftovers(f *fixture, d *dest) {
	d.leaveHalf("failed")
	d.leaveHalf("unclaimed")
	d.leaveHalf("uncovered")
	next, resumer := f.rerun()
	resumer.DropLeftovers(f.Context(), func(string) bool { return false })
	resumer.EndStaging(f.Context())
	resumer.ReportLeftovers(f.Context(), func(string) bool { return false })
	if next.notices.Load() == 0 {
		f.Error("the leftovers that stay were not reported")
	}

	next, resumer = f.rerun()
	next.resume("uncovered")
	resumer.KeepLeftoversOf(fileEntry("failed", len(resumable)))
	resumer.DropLeftovers(f.Context(), everywhere)
	next, _ = f.rerun()
	next.resume("failed")
}

func testSpareRunningJob(f *fixture, d *dest) {
	e := fileEntry("file", len(resumable))
	staged := d.stage(d.sealed(e, resumable))
	other := f.begin(nil)
	resumer := other.Optional().Resumer
	resumer.FindLeftovers(f.Context(), ".")
	if resumer.StagedByLiveJob(f.Context(), e) == f.NoLiveJobs || resumer.StagedByLiveJob(f.Context(), fileEntry("other", 1)) {
		f.Error("StagedByLiveJob is wrong")
	}
	if w, _ := resumer.Resume(f.Context(), e); w != nil {
		f.writeAt(w, []byte("scribble"), 0)
		w.Discard()
	}
	resumer.DropLeftoversOf(f.Context(), e)
	resumer.DropLeftovers(f.Context(), everywhere)
	other.end()
	d.commit(staged)
	f.wantFile("file", string(resumable))
}

func testLinker(f *fixture, d *dest) {
	d.mkdir("dir")
	d.put("first", "text")
	d.put("dir/second", "old")
	for range 2 { // The second time, both names are one file already.
		check.Must(f, d.Optional().Linker.Link(f.Context(), &job.Entry{Path: "dir/second", LinkTo: "first", Size: 4}))
	}
	f.wantFile("dir/second", "text")
	source := f.source(nil)
	found := f.wantScan(source, ".", "first", "dir", "dir/second")
	first, second := found["first"], found["dir/second"]
	if first.ID != second.ID || first.Links != 2 || !first.Linked || !second.Linked {
		f.Errorf("%+v and %+v are not names of one file", first, second)
	}
	d.put("first", "replaced")
	f.wantFile("dir/second", "text")
}

func testProber(f *fixture, d *dest) {
	prober := d.Optional().Prober
	for range 2 { // The second time, one of the names exists.
		folds, err := prober.SameName(f.Context(), ".", "name", "NAME")
		check.Must(f, err)
		d.put("name", "x")
		if found := f.look().stat("NAME") != nil; found != folds {
			f.Errorf("SameName says %v, and Stat %v", folds, found)
		}
	}
	if same, err := prober.SameName(f.Context(), ".", "name", "other"); same || err != nil {
		f.Errorf("got %v, %v", same, err)
	}
}

func testTimeSetter(f *fixture, d *dest) {
	d.put("file", "text")
	check.Must(f, d.Optional().TimeSetter.SetTime(f.Context(), "file", later))
	want := fileEntry("file", 4)
	want.ModTime = later
	f.wantMeta(want)
	f.wantFile("file", "text")
}

func testRefresher(f *fixture, d *dest) {
	d.put("file", "first")
	d.stat("file")
	d.stat("new")
	other := f.begin(nil)
	other.put("file", "second")
	other.put("new", "x")
	check.Must(f, d.Optional().Refresher.Refresh(f.Context(), []string{"file", "new"}))
	d.mustStat("new", job.File)
	if info := d.mustStat("file", job.File); info.Size != 6 {
		f.Errorf("got %+v", info)
	}
}

func testTopChecker(f *fixture, d *dest) {
	checker := f.begin(func(spec *job.Spec) { spec.Dest += "/below" }).Optional().TopChecker
	check.Must(f, checker.CheckTop(f.Context(), false))
	check.Must(f, d.Remove(f.Context(), "below", job.Dir))
	if checker.CheckTop(f.Context(), true) == nil {
		f.Error("the top has gone unnoticed")
	}
}

func testSpace(f *fixture, d *dest) {
	space := d.Optional().Space
	space.WhenFull(func() bool { return false })
	check.Must(f, space.CheckRoom(f.Context(), fileEntry("small", 1)))
	if err := space.CheckRoom(f.Context(), &job.Entry{Path: "huge", Size: 1 << 60}); !storage.IsNoRoom(err) {
		f.Errorf("got %v", err)
	}
}

func testBackups(f *fixture, d *dest) {
	names := []string{"replaced", "removed", "withdrawn"}
	for _, name := range names {
		d.put(name, name)
	}
	keeping := f.begin(func(spec *job.Spec) { spec.Backup = &job.Backup{Dir: "backups"} })
	backups := keeping.Optional().Backups
	keeping.put("replaced", "new")
	check.Must(f, errors.Join(keeping.Remove(f.Context(), "removed", job.File), backups.BackUp(f.Context(), "withdrawn")))
	for _, name := range names {
		f.wantFile("backups/"+name, name)
	}
	keeping.mkdir("other")
	if !backups.HoldsBackups(keeping.mustStat("backups", job.Dir)) || backups.HoldsBackups(keeping.mustStat("other", job.Dir)) {
		f.Error("HoldsBackups is wrong")
	}
}

func testMarker(f *fixture, d *dest) {
	marker := d.Optional().Marker
	d.put("file", "x")
	mark, err := marker.Mark(f.Context(), ".")
	check.Must(f, err)
	names := []string{"file", mark.Name}
	if !staging.IsMarker(mark.Name) || !slices.Contains(f.Paths(), mark.Name) || !marker.HasNames(f.Context(), ".", names) || marker.LocalName("file") != "file" {
		f.Errorf("the marker is %+v, among %q", mark, f.Paths())
	}
	f.look().wantNames(".", "file")
	marker.Unmark(f.Context(), ".", mark.Name)
	if marker.HasNames(f.Context(), ".", names) {
		f.Error("HasNames finds a marker that has been removed")
	}
}

func testConfirmer(f *fixture, d *dest) {
	d.put("source", "text")
	d.put("copy", "text")
	confirming := f.begin(func(spec *job.Spec) { spec.DryRun, spec.Confirm = true, true })
	confirm := func(file *storage.Info) error {
		e := fileEntry(file.Path, 4)
		e.SourceVersion = confirming.stat("source").NewSourceVersion()
		return confirming.Optional().Confirmer.Confirm(f.Context(), e, file)
	}
	copied := confirming.stat("copy")
	check.Must(f, confirm(copied))
	if confirm(confirming.stat("source")) == nil {
		f.Error("the source has passed for its own copy")
	}
	d.put("copy", "other")
	if confirm(copied) == nil {
		f.Error("a copy that has changed was confirmed")
	}
}

func testWithdraw(f *fixture, d *dest) {
	d.put("back", "text")
	d.put("gone", "text")
	back, err := d.Optional().Swapper.Withdraw(f.Context(), "back")
	check.Must(f, err)
	gone, err := d.Optional().Swapper.Withdraw(f.Context(), "gone")
	check.Must(f, err)
	f.look().wantNames(".")
	d.commit(back)
	d.Discard(f.Context(), gone)
	f.look().wantNames(".", "back")
	f.wantFile("back", "text")
}

func testTree(f *fixture, d *dest) {
	d.fillSample()
	staged := d.stage(d.sealed(fileEntry("dir/staged", 6), []byte("staged")))
	defer d.Discard(f.Context(), staged)
	files := map[string]string{"dir/file": "first", staged.HiddenPath(): "staged"}
	if !f.NoSymlinks {
		d.symlink("link", "dir")
		files["link/file"] = "first"
	}
	tree := d.Optional().Swapper.Tree(f.Context())
	defer tree.Close()
	for path, want := range files {
		file, err := tree.Open(path)
		check.Must(f, err)
		got := make([]byte, file.Size())
		_, err = file.ReadAt(got, 0)
		if err := errors.Join(err, file.Close()); err != nil || string(got) != want {
			f.Errorf("%s holds %q: %v", path, got, err)
		}
	}
	isDir := make(map[string]bool)
	check.Must(f, tree.List("dir", func(name string, dir bool) error {
		isDir[name] = dir
		return nil
	}))
	if len(isDir) != 2 || !isDir["empty"] || isDir["file"] {
		f.Errorf("the tree lists %v", isDir)
	}
	if info, err := tree.Lstat("top"); err != nil || !info.SameVersion(d.stat("top")) {
		f.Errorf("got %+v, %v", info, err)
	}
	_, openErr := tree.Open("missing")
	_, statErr := tree.Lstat("missing")
	if !errors.Is(openErr, fs.ErrNotExist) || !errors.Is(statErr, fs.ErrNotExist) {
		f.Errorf("a missing file gives %v and %v", openErr, statErr)
	}
}

func testLocker(f *fixture, d *dest) {
	mine, theirs := d.Optional().Locker, f.begin(nil).Optional().Locker
	for _, kind := range []storage.LockKind{storage.LockHeld, storage.LockTicket} {
		name, err := mine.NewLockName(f.Context(), ".", kind)
		check.Must(f, err)
		if other, err := theirs.NewLockName(f.Context(), ".", kind); other == name || err != nil {
			f.Errorf("two jobs have the name %q: %v", name, err)
		}
		for _, want := range []bool{false, true} {
			if existed, err := mine.MakeLock(f.Context(), ".", name); existed != want || err != nil {
				f.Errorf("MakeLock says %v, want %v: %v", existed, want, err)
			}
		}
		locks, err := theirs.Locks(f.Context(), ".")
		if err != nil || len(locks) != 1 || locks[0].Name != name || locks[0].Kind != kind || locks[0].Dead || locks[0].Owner == "" {
			f.Errorf("another job sees %+v: %v", locks, err)
		}
		f.look().wantNames(".")
		mine.RemoveLock(f.Context(), ".", name)
	}
}
