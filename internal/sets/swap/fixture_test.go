package swap

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"haul/internal/engine"
	"haul/internal/engine/enginetest"
	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/storage"
	"haul/internal/storage/posix"
)

const setMembers = 6

// writeVersion writes a file that begins with its version. All versions have one size, and differ in their times.
func writeVersion(t *testing.T, path string, version int) {
	t.Helper()
	writeTimed(t, path, fmt.Sprintf("v%d %s", version, filepath.Base(path)), version)
}

func writeTimed(t *testing.T, path, text string, version int) {
	t.Helper()
	check.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check.Must(t, os.WriteFile(path, []byte(text), 0o644))
	check.Must(t, os.Chtimes(path, time.Time{}, time.Unix(1_600_000_000+int64(version)*60, 123_456_789)))
}

func memberName(i int) string { return fmt.Sprintf("m%d.vtu", i) }

// writeRoot names each member behind a prefix.
func writeRoot(t *testing.T, path, prefix string, version int) {
	t.Helper()
	var names strings.Builder
	for i := range setMembers {
		fmt.Fprintf(&names, `<DataSet file="%s%s"/>`, prefix, memberName(i))
	}
	writeTimed(t, path, fmt.Sprintf(`<VTKFile type="Collection"><Collection>%s</Collection></VTKFile><!-- v%d -->`, &names, version), version)
}

func writeMembers(t *testing.T, dir string, version int) {
	t.Helper()
	for i := range setMembers {
		writeVersion(t, filepath.Join(dir, memberName(i)), version)
	}
}

// writeSet writes its root last.
func writeSet(t *testing.T, dir string, version int) {
	t.Helper()
	writeMembers(t, dir, version)
	writeRoot(t, filepath.Join(dir, "r.pvd"), "", version)
}

// versionsOf returns the versions that the members in a directory have, such as "v1 v2".
func versionsOf(t *testing.T, dir string) string {
	t.Helper()
	var versions []string
	for i := range setMembers {
		text, err := os.ReadFile(filepath.Join(dir, memberName(i)))
		if errors.Is(err, fs.ErrNotExist) {
			text = []byte("none")
		} else {
			check.Must(t, err)
		}
		versions = append(versions, strings.Fields(string(text))[0])
	}
	slices.Sort(versions)
	return strings.Join(slices.Compact(versions), " ")
}

// wantSet checks that a directory has one version of the set whole, or with version 0 no root.
func wantSet(t *testing.T, dir string, version int) {
	t.Helper()
	root, err := os.ReadFile(filepath.Join(dir, "r.pvd"))
	want := fmt.Sprint("v", version)
	if version == 0 && err == nil {
		t.Errorf("a root stands over %s", versionsOf(t, dir))
	} else if got := versionsOf(t, dir); version > 0 && (got != want || !strings.Contains(string(root), want)) {
		t.Errorf("want %s, and the members are %s under the root %q (%v)", want, got, root, err)
	}
}

func wantNothingHidden(t *testing.T, dir string) {
	t.Helper()
	hidden, err := filepath.Glob(filepath.Join(dir, ".haul-*"))
	if len(hidden) > 0 || err != nil {
		t.Errorf("left behind: %q (%v)", hidden, err)
	}
}

// hookedDest calls functions, which may be nil, at the steps of publishing.
type hookedDest struct {
	*posix.Dest
	// Locker is the destination's own, and is set by Optional.
	storage.Locker
	// staged is called after a file has been staged, committing before and committed after it gets its name.
	staged, committing, committed func(path string)
	// listingLocks is called before a directory is searched for other jobs.
	listingLocks func()
	// unlistable hides all locks, as a drop box does.
	unlistable bool
}

func callFor(hook func(string), batch []storage.Staged) {
	for i := 0; i < len(batch) && hook != nil; i++ {
		hook(batch[i].Path)
	}
}

func (d hookedDest) Stage(ctx context.Context, batch []storage.Writer) ([]storage.Staged, []error) {
	staged, errs := d.Dest.Stage(ctx, batch)
	callFor(d.staged, staged)
	return staged, errs
}

// Commit takes the files one by one, so that the hooks see each state.
func (d hookedDest) Commit(ctx context.Context, batch []storage.Staged) (errs []error) {
	for i := range batch {
		callFor(d.committing, batch[i:i+1])
		errs = append(errs, d.Dest.Commit(ctx, batch[i:i+1])...)
		callFor(d.committed, batch[i:i+1])
	}
	return errs
}

func (d hookedDest) Locks(ctx context.Context, dir string) ([]storage.Lock, error) {
	if d.listingLocks != nil {
		d.listingLocks()
	}
	if d.unlistable {
		return nil, fs.ErrPermission
	}
	return d.Locker.Locks(ctx, dir)
}

// setJob is a sync without flushes, through hooks.
func setJob(from, to string, hooks hookedDest) mirror {
	return mirror{from: from, to: to, options: func(spec *job.Spec) { spec.NoFsync = true }, dest: func(d *posix.Dest) storage.WriteFS {
		hooks.Dest = d
		return hooks
	}}
}

func (m mirror) mustSucceed(t *testing.T) job.Summary {
	t.Helper()
	summary, err := m.run(t)
	if err != nil || summary.Failed+summary.Waiting > 0 {
		t.Errorf("the job ended with %v, after %+v", err, summary)
	}
	return summary
}

func (m mirror) mustFail(t *testing.T) {
	t.Helper()
	if summary, err := m.run(t); err != nil || summary.Failed == 0 {
		t.Errorf("want failed files, and the job ended with %v, after %+v", err, summary)
	}
}

// afterAll returns a hook that acts once, when it has been called for so many files.
func afterAll(files int, act func()) func(string) {
	var calls atomic.Int64
	return func(string) {
		if calls.Add(1) == int64(files) {
			act()
		}
	}
}

func (d hookedDest) Optional() storage.Optional {
	optional := d.Dest.Optional()
	d.Locker = optional.Locker
	optional.Locker = d
	return optional
}

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// mirror is a sync between two directories. Its other fields are faults, and may be nil.
type mirror struct {
	from, to string
	dest     func(*posix.Dest) storage.WriteFS
	source   func(storage.Source) storage.Source
	// options adjusts the job.
	options func(*job.Spec)
	// rtt is what both ends take the round trip to be.
	rtt time.Duration
}

// run returns the sender's summary.
func (m mirror) run(t *testing.T) (job.Summary, error) {
	spec := &job.Spec{ID: 1, Mode: job.Sync, Recursive: true, Operands: []job.Operand{{Path: m.from, Name: "."}}, Dest: m.to}
	spec.NoFsync = m.dest == nil
	if m.options != nil {
		m.options(spec)
	}
	source, err := posix.Local().OpenSource(t.Context(), spec, nil)
	check.Must(t, err)
	defer source.Close()
	dest := posix.Local().NewDest(spec, false)
	defer dest.Close()
	j := enginetest.Job{Spec: spec, Source: source, Dest: engine.Destination{FS: dest, Publisher: NewPublisher}}
	if m.dest != nil {
		j.Dest.FS = m.dest(dest)
	}
	j.RTT = m.rtt
	if m.source != nil {
		j.Source = m.source(source)
	}
	return j.Run(t)
}
