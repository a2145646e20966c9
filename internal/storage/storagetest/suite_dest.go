package storagetest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"haul/internal/async"
	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/ranges"
	"haul/internal/storage"
)

// destCases are the rules of FS and WriteFS.
var destCases = []testCase{
	{name: "Caps allow at least one request", run: func(f *fixture, d *dest) {
		if caps := d.Caps(); caps.IO < 1 || caps.Metadata < 1 {
			f.Errorf("%+v", caps)
		}
	}},
	{name: "Begin makes the top only in a job that writes", run: func(f *fixture, _ *dest) {
		f.look().mustStat(".", job.Dir)
		dry := f.begin(func(spec *job.Spec) { spec.DryRun, spec.Dest = true, f.Dir+"/below" })
		if info := dry.stat("file"); info != nil {
			f.Errorf("found %+v", info)
		}
		f.look().wantNames(".")
	}},
	{name: "Stat of nothing is no error", run: func(f *fixture, d *dest) {
		for _, path := range []string{"missing", "missing/below"} {
			if info := d.stat(path); info != nil {
				f.Errorf("found %+v", info)
			}
		}
	}},
	{name: "List has every name", run: func(f *fixture, d *dest) {
		names := []string{"plain", "two words", "-rf", ".dotted", "é世", "a;b=c", "*", `"quoted"`}
		for _, name := range names {
			d.put(name, name)
		}
		d.mkdir("dir")
		f.look().wantNames(".", append(names, "dir")...)
		for _, name := range names {
			f.wantFile(name, name)
		}
	}},
	{name: "List returns the first error of its callback", run: func(f *fixture, d *dest) {
		d.put("a", "a")
		d.put("b", "b")
		calls := 0
		err := f.look().List(f.Context(), ".", func(string) error {
			calls++
			return errStop
		})
		if err != errStop || calls != 1 { //nolint:errorlint // The error must not be wrapped.
			f.Errorf("got %v after %d calls", err, calls)
		}
	}},
	{name: "A name keeps its old version until Commit", run: func(f *fixture, d *dest) {
		d.put("old", "first")
		writers := []storage.Writer{d.sealed(fileEntry("old", 6), []byte("second")), d.sealed(fileEntry("new", 0), nil)}
		staged, errs := d.Stage(f.Context(), writers)
		check.Must(f, errors.Join(errs...))
		f.wantFile("old", "first")
		f.look().wantNames(".", "old")
		d.wantNames(".", "old")
		if hidden := d.mustStat(staged[0].HiddenPath(), job.File); hidden.Size != 6 || staged[0].Path != "old" {
			f.Errorf("%+v was staged as %+v", hidden, staged[0])
		}
		check.Must(f, errors.Join(d.Commit(f.Context(), staged)...))
		f.wantFile("old", "second")
		f.wantFile("new", "")
		if info := d.mustStat("old", job.File); info.Size != 6 {
			f.Errorf("the job does not see its own file: %+v", info)
		}
	}},
	{name: "Commit replaces only a directory that is empty", run: func(f *fixture, d *dest) {
		d.mkdir("full")
		d.mkdir("empty")
		d.put("full/file", "kept")
		errs := storage.Publish(f.Context(), d, []storage.Writer{d.sealed(fileEntry("full", 1), []byte("x")), d.sealed(fileEntry("empty", 1), []byte("y"))})
		if errs[0] == nil || !strings.Contains(errs[0].Error(), storage.ErrDirInTheWay.Cause) || storage.IsFatal(errs[0]) || errs[1] != nil {
			f.Errorf("got %v", errs)
		}
		f.wantFile("full/file", "kept")
		f.wantFile("empty", "y")
	}},
	{name: "Discard leaves the old version", run: func(f *fixture, d *dest) {
		d.put("file", "first")
		d.Discard(f.Context(), d.stage(d.sealed(fileEntry("file", 6), []byte("second"))))
		f.wantFile("file", "first")
	}},
	{name: "Mkdir says whether the directory is new", run: func(f *fixture, d *dest) {
		d.put("file", "x")
		if got := []bool{d.mkdir("dir"), d.mkdir("dir"), d.mkdir("file")}; !slices.Equal(got, []bool{true, false, true}) {
			f.Errorf("got %v", got)
		}
		f.look().mustStat("file", job.Dir)
	}},
	{name: "Mkdir accepts a directory that another job has just made", run: func(f *fixture, d *dest) {
		d.mkdir("dir")
		d.put("dir/file", "x")
		if made, err := f.begin(nil).Mkdir(f.Context(), dirEntry("dir"), nil); made || err != nil {
			f.Errorf("made %v, %v", made, err)
		}
		f.wantFile("dir/file", "x")
	}},
	{name: "A directory is writable until FinishDir", run: func(f *fixture, d *dest) {
		e := dirEntry("dir")
		e.Mode = 0o550
		_, err := d.Mkdir(f.Context(), e, nil)
		check.Must(f, err)
		d.put("dir/file", "first")
		check.Must(f, errors.Join(d.FinishDir(f.Context(), e), d.SyncDir(f.Context(), "."), d.Sync(f.Context())))
		f.wantMeta(e)
		next := f.begin(nil)
		next.mkdir("dir")
		next.put("dir/file", "second")
		f.wantFile("dir/file", "second")
	}},
	{name: "SetMeta keeps the contents", run: func(f *fixture, d *dest) {
		d.put("file", "text")
		e := &job.Entry{Path: "file", Size: 4, Mode: 0o604, ModTime: later}
		check.Must(f, d.SetMeta(f.Context(), e, d.stat("file"), true))
		f.wantMeta(e)
		f.wantFile("file", "text")

		before := f.look().stat("file")
		awaitNextTick(before)
		check.Must(f, d.SetMeta(f.Context(), e, before, true))
		if after := f.look().stat("file"); before.ChangeTime != (job.Time{}) && after.ChangeTime == before.ChangeTime {
			f.Error("touching the file has not renewed its change time")
		}
	}},
	{name: "Remove spares a directory that is not empty", run: func(f *fixture, d *dest) {
		d.mkdir("dir")
		d.put("dir/file", "x")
		if err := d.Remove(f.Context(), "dir", job.Dir); err == nil || storage.IsFatal(err) {
			f.Errorf("got %v", err)
		}
		f.wantFile("dir/file", "x")
		for range 2 {
			check.Must(f, errors.Join(d.Remove(f.Context(), "dir/file", job.File), d.Remove(f.Context(), "dir", job.Dir)))
		}
		f.look().wantNames(".")
	}},
	{name: "Symlinks are not followed", run: func(f *fixture, d *dest) {
		if f.NoSymlinks {
			return
		}
		d.mkdir("dir")
		d.put("dir/file", "x")
		d.symlink("link", "dir")
		if link := d.mustStat("link", job.Symlink); link.Target != "dir" {
			f.Errorf("got %+v", link)
		}
		if behind, _ := d.Stat(f.Context(), "link/file"); behind != nil {
			f.Errorf("found %+v", behind)
		}
		_ = d.List(f.Context(), "link", func(name string) error {
			f.Errorf("listed %q", name)
			return nil
		})
		_ = d.Remove(f.Context(), "link/file", job.File)
		check.Must(f, d.Remove(f.Context(), "link", job.Symlink))
		f.look().wantNames(".", "dir")
		f.wantFile("dir/file", "x")
	}},
	{name: "A Reader reads any part", run: func(f *fixture, d *dest) {
		data := Random(1, 3*storage.StreamPart+7)
		d.put("file", string(data))
		f.wantParts(d, d.stat("file"), data)
	}},
	{name: "Open gives only the version that was described", run: func(f *fixture, d *dest) {
		d.put("file", "first")
		d.put("gone", "first")
		reading := f.look()
		f.wantChangesNoticed(reading, reading.stat("file"), reading.stat("gone"))
	}},
	{name: "Names change after the context has ended", run: func(f *fixture, d *dest) {
		d.put("gone", "x")
		kept, dropped := d.stage(d.sealed(fileEntry("kept", 1), []byte("x"))), d.stage(d.sealed(fileEntry("dropped", 1), []byte("x")))
		ended, cancel := context.WithCancel(f.Context())
		cancel()
		d.Discard(ended, dropped)
		check.Must(f, errors.Join(d.Commit(ended, []storage.Staged{kept})[0], d.Remove(ended, "gone", job.File)))
		f.look().wantNames(".", "kept")
	}},
	{name: "Many calls may run at once", run: func(f *fixture, d *dest) {
		writers, errs := make([]storage.Writer, 16), make([]error, 16)
		async.Each(len(writers), len(writers), func(i int) { writers[i], errs[i] = fillNewDir(f.Context(), d, fmt.Sprint("dir", i)) })
		check.Must(f, errors.Join(errs...))
		check.Must(f, errors.Join(storage.Publish(f.Context(), d, writers)...))
		for i := range writers {
			f.wantFile(fmt.Sprint("dir", i, "/file"), fmt.Sprint("dir", i))
		}
	}},
}

var errStop = errors.New("the test's callback has failed")

// fillNewDir makes a directory, and seals a file in it that holds the directory's name.
func fillNewDir(ctx context.Context, d storage.WriteFS, dir string) (storage.Writer, error) {
	if _, err := d.Mkdir(ctx, dirEntry(dir), nil); err != nil {
		return nil, err
	}
	w, err := d.Create(ctx, fileEntry(dir+"/file", len(dir)))
	if err != nil {
		return nil, err
	}
	_, err = fill(ctx, d, w, []byte(dir))
	return w, errors.Join(err, w.Seal())
}

// awaitNextTick returns once a further change to a file would give it another change time.
func awaitNextTick(file *storage.Info) {
	for !file.Final() {
		time.Sleep(time.Millisecond)
	}
}

// wantParts reads the parts of a file at once, and the last ones first.
func (f *fixture) wantParts(from storage.Opener, file *storage.Info, want []byte) {
	f.Helper()
	reader, err := from.Open(f.Context(), file)
	check.Must(f, err)
	defer reader.Close()
	got := make([]byte, len(want))
	parts := slices.Collect(slices.Chunk(got, storage.StreamPart))
	errs := make([]error, len(parts))
	async.Each(len(parts), 2, func(turn int) {
		i := len(parts) - 1 - turn
		_, errs[i] = reader.ReadAt(parts[i], int64(i)*storage.StreamPart)
	})
	if err := errors.Join(errs...); err != nil || !slices.Equal(got, want) {
		f.Errorf("the parts do not make up the file: %v", err)
	}
	within := ranges.Range{Start: 5, End: file.Size - 5}
	if data, err := reader.DataIn(within); err != nil || !slices.Equal(data, ranges.Set{within}) {
		f.Errorf("the data in %v of a file without holes is %v: %v", within, data, err)
	}
}

// wantChangesNoticed has another job replace one file, which holds "first", and remove another.
func (f *fixture) wantChangesNoticed(from storage.Opener, file, gone *storage.Info) {
	f.Helper()
	opened, err := from.Open(f.Context(), file)
	check.Must(f, err)
	defer opened.Close()
	other := f.begin(nil)
	other.put(file.Path, "the second")
	check.Must(f, other.Remove(f.Context(), gone.Path, job.File))

	if data, err := f.read(from, file); !errors.Is(err, storage.ErrChanged) {
		f.Errorf("the file that was replaced gave %q and %v, want ErrChanged", data, err)
	}
	if data, err := f.read(from, gone); err == nil || storage.IsFatal(err) {
		f.Errorf("the file that was removed gave %q and %v", data, err)
	}
	data := make([]byte, file.Size)
	_, err = opened.ReadAt(data, 0)
	if !errors.Is(err, storage.ErrChanged) && (err != nil || string(data) != "first") {
		f.Errorf("a Reader that was open gave %q and %v", data, err)
	}
	if now := f.look().stat(file.Path); now.SameVersion(file) || now.Version() == file.Version() {
		f.Errorf("%+v passes for the version %+v", now, file)
	}
}
