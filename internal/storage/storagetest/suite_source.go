package storagetest

import (
	"errors"
	"maps"
	"slices"

	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/storage"
)

// sourceCases are the rules of Source, and of its optional abilities.
var sourceCases = []testCase{
	{name: "Scan lists a directory before what it holds", run: func(f *fixture, d *dest) {
		d.fillSample()
		hidden := d.stage(d.sealed(fileEntry("dir/hidden", 1), []byte("x")))
		defer d.Discard(f.Context(), hidden)
		source := f.source(nil)
		if caps, origins := source.Caps(), source.Origins(); caps.IO < 1 || caps.Metadata < 1 || len(origins) != 1 || !origins[0].Dir {
			f.Errorf("%+v, %+v", caps, origins)
		}
		found := f.wantScan(source, ".", "top", "dir", "dir/file", "dir/empty")
		scanned, now := found["dir/file"], source.Stat(f.Context(), "dir/file")
		if scanned.Kind != job.File || scanned.Size != 5 || found["dir/empty"].Kind != job.Dir || !scanned.SameVersion(now) || now.Path != "dir/file" {
			f.Errorf("the scan has found %+v, and Stat %+v", scanned, now)
		}
	}},
	{name: "Scan lists operands under their names at the destination", run: func(f *fixture, d *dest) {
		d.fillSample()
		source := f.source(func(spec *job.Spec) {
			spec.Mode, spec.Operands = job.Copy, []job.Operand{{Path: f.Dir + "/top", Name: "a"}, {Path: f.Dir + "/dir", Name: "b"}}
		})
		if origins := source.Origins(); len(origins) != 2 || origins[0].Dir || !origins[1].Dir {
			f.Errorf("%+v", origins)
		}
		found := f.wantScan(source, "a", "b", "b/file", "b/empty")
		for path, want := range map[string]string{"a": "top", "b/file": "first"} {
			if got, err := f.read(source, found[path]); string(got) != want || err != nil {
				f.Errorf("%s holds %q: %v", path, got, err)
			}
		}
	}},
	{name: "Scan leaves out what the rules exclude", run: func(f *fixture, d *dest) {
		d.fillSample()
		f.wantScan(f.source(func(spec *job.Spec) { spec.Rules = []job.Rule{{Pattern: "dir/"}} }), ".", "top")
	}},
	{name: "Scan follows no symlink", run: func(f *fixture, d *dest) {
		if f.NoSymlinks {
			return
		}
		d.fillSample()
		d.symlink("link", "dir")
		link := f.wantScan(f.source(nil), ".", "top", "dir", "dir/file", "dir/empty", "link")["link"]
		if link.Kind != job.Symlink || link.Target != "dir" {
			f.Errorf("got %+v", link)
		}
	}},
	{name: "Scan stops at the first error of its callback", run: func(f *fixture, d *dest) {
		d.fillSample()
		calls := 0
		err := f.source(nil).Scan(f.Context(), func(*storage.Info) error {
			calls++
			return errStop
		})
		if !errors.Is(err, errStop) || calls != 1 {
			f.Errorf("got %v after %d calls", err, calls)
		}
	}},
	{name: "An operand that is missing is refused", run: func(f *fixture, _ *dest) {
		_, err := f.backend().OpenSource(f.Context(), f.spec(func(spec *job.Spec) { spec.Operands[0].Path += "/missing" }), nil)
		check.Error(f, err, job.ErrNoSource, "missing")
	}},
	{name: "Stat of a source describes a file as it is now", run: func(f *fixture, d *dest) {
		d.fillSample()
		source := f.source(nil)
		f.wantScan(source, ".", "top", "dir", "dir/file", "dir/empty")
		d.put("top", "longer")
		check.Must(f, d.Remove(f.Context(), "dir/file", job.File))
		if info := source.Stat(f.Context(), "top"); info.Size != 6 {
			f.Errorf("got %+v", info)
		}
		if info := source.Stat(f.Context(), "dir/file"); info.Kind != job.Unreadable || info.Path != "dir/file" || info.Cause == "" || !info.Missing {
			f.Errorf("got %+v", info)
		}
	}},
	{name: "A source reads any part", run: func(f *fixture, d *dest) {
		data := Random(7, 3*part+7)
		d.put("file", string(data))
		source := f.source(nil)
		f.wantParts(source, f.wantScan(source, ".", "file")["file"], data)
	}},
	{name: "A source gives only the version that was scanned", run: func(f *fixture, d *dest) {
		d.fillSample()
		source := f.source(nil)
		found := f.wantScan(source, ".", "top", "dir", "dir/file", "dir/empty")
		f.wantChangesNoticed(source, found["dir/file"], found["top"])
	}},
	{name: "BatchStater answers in the order of the paths", run: func(f *fixture, d *dest) {
		d.fillSample()
		stater := f.source(nil).Optional().BatchStater
		if stater == nil {
			return
		}
		infos := stater.StatAll(f.Context(), []string{"dir/file", "missing", "top"})
		if len(infos) != 3 || infos[0] == nil || infos[0].Size != 5 || infos[1] != nil || infos[2] == nil || infos[2].Size != 3 {
			f.Errorf("got %+v", infos)
		}
	}},
}

func (d *dest) fillSample() {
	d.f.Helper()
	d.mkdir("dir")
	d.mkdir("dir/empty")
	d.put("top", "top")
	d.put("dir/file", "first")
}

// source opens the place as the source of a sync. Adjust may be nil.
func (f *fixture) source(adjust func(*job.Spec)) storage.Source {
	f.Helper()
	source, err := f.backend().OpenSource(f.Context(), f.spec(adjust), nil)
	check.Must(f, err)
	f.Cleanup(source.Close)
	return source
}

// wantScan checks the paths that a scan finds and their order, and returns the entries.
func (f *fixture) wantScan(source storage.Source, want ...string) map[string]*storage.Info {
	f.Helper()
	found := make(map[string]*storage.Info)
	check.Must(f, source.Scan(f.Context(), func(info *storage.Info) error {
		dir, _ := job.Split(info.Path)
		if found[info.Path] != nil || info.Path != "." && slices.Contains(want, dir) && found[dir] == nil {
			f.Errorf("%s comes twice, or before its directory", info.Path)
		}
		found[info.Path] = info
		return nil
	}))
	if got := slices.Sorted(maps.Keys(found)); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		f.Fatalf("the scan has found %q, want %q", got, want)
	}
	return found
}
