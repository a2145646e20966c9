// Package storagetest has the conformance suite that every back end must pass, and Memory, a
// back end for tests that can inject faults and lose power.
package storagetest

import (
	"bytes"
	"io/fs"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

// Place is a directory of a back end for one test. It does not exist yet, but its parent does.
type Place struct {
	// Dir names the directory in a job.Spec.
	Dir string
	// Open is called for each job. The suite closes the result.
	Open func() storage.Backend
	// Paths returns all paths below the directory as another program sees them, hidden ones too.
	Paths func() []string
	// NoSymlinks and NoModes say that the storage has no symlinks, or does not keep permissions.
	NoSymlinks, NoModes bool
	// NoLiveJobs says that Resumer.StagedByLiveJob never knows a job to run.
	NoLiveJobs bool
}

// PathsOnDisk is Place.Paths for storage that lies in a local directory.
func PathsOnDisk(t *testing.T, dir string) func() []string {
	return func() (paths []string) {
		check.Must(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, _ fs.DirEntry, err error) error {
			if path == "." { // The directory need not exist.
				return nil
			}
			paths = append(paths, path)
			return err
		}))
		return paths
	}
}

// Run checks a back end against the comments of package storage. It checks each optional ability that the back end states.
func Run(t *testing.T, newPlace func(*testing.T) Place) {
	dataCases := randomAccessCases
	probe := &fixture{T: t, Place: newPlace(t)}
	if probe.begin(nil).Caps().Streaming.Streams > 0 {
		dataCases = streamingCases
	}
	for _, c := range slices.Concat(destCases, writerCases, dataCases, sourceCases, optionalCases, snapshotCases, groupCases, nameCases) {
		t.Run(c.name, func(t *testing.T) {
			f := &fixture{T: t, Place: newPlace(t)}
			f.first = f.begin(nil)
			if c.needs != nil && !c.needs(f.first.Optional()) {
				t.Log("the back end does not state this ability")
				return
			}
			c.run(f, f.first)
			f.closeAll()
			f.wantNothingHidden()
		})
	}
}

// testCase checks one rule. It must end each Writer and Staged that it makes.
type testCase struct {
	name string
	// needs, unless nil, reports whether the rule applies to a back end.
	needs func(storage.Optional) bool
	// run gets a job that writes, and has begun.
	run func(*fixture, *dest)
}

// fixture is the place of one test, and the jobs that it has begun there.
type fixture struct {
	*testing.T
	Place
	first *dest
	dests []*dest
}

// dest is the destination of one job, with short forms of its calls that end the test on an error.
type dest struct {
	storage.WriteFS
	f *fixture
	// group is nil unless the job has joined one.
	group  storage.Group
	closed bool
	// notices counts those that the back end has given.
	notices atomic.Int32
}

func (f *fixture) spec(adjust func(*job.Spec)) *job.Spec {
	spec := &job.Spec{ID: uint64(len(f.dests) + 1), Mode: job.Sync, Recursive: true, Operands: []job.Operand{{Path: f.Dir, Name: "."}}, Dest: f.Dir}
	if adjust != nil {
		adjust(spec)
	}
	return spec
}

func (f *fixture) backend() storage.Backend {
	backend := f.Open()
	f.Cleanup(backend.Close)
	return backend
}

// begin starts a sync to the place. Adjust may be nil.
func (f *fixture) begin(adjust func(*job.Spec)) *dest {
	f.Helper()
	opened, err := f.backend().OpenDest(f.Context(), f.spec(adjust), false)
	check.Must(f, err)
	d := &dest{WriteFS: opened, f: f}
	f.dests = append(f.dests, d)
	f.Cleanup(d.end)
	check.Must(f, d.Begin(f.Context(), []job.Origin{{Dir: true}}, func(_, _ string) { d.notices.Add(1) }))
	return d
}

// look starts a job that only reads. A back end may answer from earlier listings, so only a new job is sure to see what others have done.
func (f *fixture) look() *dest { return f.begin(func(spec *job.Spec) { spec.DryRun = true }) }

func (d *dest) end() {
	if d.closed {
		return
	}
	d.closed = true
	if d.group != nil {
		d.group.Close()
	}
	d.Close()
}

func (f *fixture) closeAll() {
	for _, d := range f.dests {
		d.end()
	}
}

func (f *fixture) wantNothingHidden() {
	f.Helper()
	for _, p := range f.Paths() {
		if strings.HasPrefix(path.Base(p), staging.Prefix) {
			f.Errorf("%s was left behind", p)
		}
	}
}

// The times are even seconds, which all storage can keep.
var (
	earlier = job.Time{Sec: 1_600_000_000}
	later   = job.Time{Sec: 1_700_000_000}
)

// Random returns bytes that depend only on the seed.
func Random(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data) // It cannot fail.
	return data
}

func fileEntry(path string, size int) *job.Entry {
	return &job.Entry{Path: path, Size: int64(size), Mode: 0o640, ModTime: earlier}
}

func dirEntry(path string) *job.Entry {
	return &job.Entry{Path: path, Kind: job.Dir, Mode: 0o750, ModTime: earlier}
}

func (d *dest) create(e *job.Entry) storage.Writer {
	d.f.Helper()
	w, err := d.Create(d.f.Context(), e)
	check.Must(d.f, err)
	return w
}

func (f *fixture) writeAt(w storage.Writer, data []byte, offset int) {
	f.Helper()
	n, err := w.WriteAt(data, int64(offset))
	if n != len(data) || err != nil {
		f.Fatalf("wrote %d of %d bytes: %v", n, len(data), err)
	}
}

func (d *dest) fill(w storage.Writer, data []byte) (needed int) {
	d.f.Helper()
	needed, err := fill(d.f.Context(), d, w, data)
	check.Must(d.f, err)
	return needed
}

func (d *dest) sealed(e *job.Entry, data []byte) storage.Writer {
	d.f.Helper()
	w := d.create(e)
	d.fill(w, data)
	check.Must(d.f, w.Seal())
	return w
}

func (d *dest) stage(w storage.Writer) storage.Staged {
	d.f.Helper()
	staged, errs := d.Stage(d.f.Context(), []storage.Writer{w})
	check.Must(d.f, errs[0])
	return staged[0]
}

func (d *dest) commit(staged storage.Staged) {
	d.f.Helper()
	check.Must(d.f, d.Commit(d.f.Context(), []storage.Staged{staged})[0])
}

// publish seals a file, and gives it its name.
func (d *dest) publish(w storage.Writer) {
	d.f.Helper()
	check.Must(d.f, w.Seal())
	d.commit(d.stage(w))
}

func (d *dest) put(path, text string) {
	d.f.Helper()
	d.commit(d.stage(d.sealed(fileEntry(path, len(text)), []byte(text))))
}

func (d *dest) symlink(path, target string) {
	d.f.Helper()
	d.publish(d.create(&job.Entry{Path: path, Kind: job.Symlink, Target: target, Mode: 0o777, ModTime: earlier}))
}

func (d *dest) mkdir(path string) (made bool) {
	d.f.Helper()
	made, err := d.Mkdir(d.f.Context(), dirEntry(path), d.stat(path))
	check.Must(d.f, err)
	return made
}

func (d *dest) stat(path string) *storage.Info {
	d.f.Helper()
	info, err := d.Stat(d.f.Context(), path)
	check.Must(d.f, err)
	return info
}

func (d *dest) mustStat(path string, kind job.Kind) *storage.Info {
	d.f.Helper()
	info := d.stat(path)
	if info == nil || info.Kind != kind || info.Path != path {
		d.f.Fatalf("want a %v at %q, and found %+v", kind, path, info)
	}
	return info
}

func (d *dest) wantNames(dir string, want ...string) {
	d.f.Helper()
	var names []string
	check.Must(d.f, d.List(d.f.Context(), dir, func(name string) error {
		names = append(names, name)
		return nil
	}))
	slices.Sort(names)
	if !slices.Equal(names, slices.Sorted(slices.Values(want))) {
		d.f.Errorf("%s lists %q, want %q", dir, names, want)
	}
}

func (f *fixture) read(from storage.Opener, file *storage.Info) ([]byte, error) {
	reader, err := from.Open(f.Context(), file)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	data := make([]byte, file.Size)
	if len(data) > 0 {
		_, err = reader.ReadAt(data, 0)
	}
	return data, err
}

// wantFile checks what a new job finds at a path.
func (f *fixture) wantFile(path, want string) {
	f.Helper()
	d := f.look()
	defer d.end()
	got, err := f.read(d, d.mustStat(path, job.File))
	if err != nil || !bytes.Equal(got, []byte(want)) {
		f.Errorf("%s holds %.20q (%d bytes), want %.20q (%d bytes): %v", path, got, len(got), want, len(want), err)
	}
}

// wantMeta checks the mode and the time that a new job finds, as far as the storage keeps them.
func (f *fixture) wantMeta(want *job.Entry) {
	f.Helper()
	d := f.look()
	defer d.end()
	got := d.mustStat(want.Path, want.Kind)
	if !f.NoModes && got.Mode != want.Mode {
		f.Errorf("%s has the mode %o, want %o", want.Path, got.Mode, want.Mode)
	}
	unit := f.first.Optional().TimeResolution(f.Context(), got)
	if unit != storage.TimesNotKept && got.ModTime.Distance(want.ModTime) >= unit {
		f.Errorf("%s has the time %v, want %v within %v", want.Path, got.ModTime.Std().Format(time.RFC3339Nano), want.ModTime.Std(), unit)
	}
}
