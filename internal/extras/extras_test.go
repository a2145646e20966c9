package extras

import (
	"context"
	"errors"
	"maps"
	"slices"
	"testing"

	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/listing"
	"haul/internal/overlap"
	"haul/internal/storage/storagetest"
)

var before = storagetest.Files{"listed": "x", "extra": "x", "old/a/guarded": "x", "old/a/extra": "x", "old/b/extra": "x"}

// newDeleter has a source that holds only the file "listed".
func newDeleter(t *testing.T, m *storagetest.Memory, spec *job.Spec) *Deleter {
	spec.Mode, spec.Dest, spec.Operands = job.Sync, ".", []job.Operand{{Path: ".", Name: "."}}
	dest, err := m.OpenDest(t.Context(), spec, false)
	check.Must(t, err)
	t.Cleanup(dest.Close)
	check.Must(t, dest.Begin(t.Context(), []job.Origin{{Dir: true}}, func(string, string) {}))

	names, top := new(listing.Listing), &job.Entry{Path: ".", Kind: job.Dir}
	t.Cleanup(names.Close)
	claim, _, err := names.Claim(t.Context(), top)
	check.Must(t, errors.Join(err, names.Ready(claim, top, false)))
	_, _, err = names.Claim(t.Context(), &job.Entry{Path: "listed", Kind: job.File})
	check.Must(t, err)
	d := &Deleter{
		Spec: spec, Dest: dest, Listing: names, Overlap: overlap.NewGuard(t.Context(), spec, nil, false),
		Fail: func(_ context.Context, _ *job.Entry, err error) error { return err },
	}
	t.Cleanup(d.Close)
	return d
}

// keeping is a Guard for one path.
type keeping string

func (keeping) Deleting(context.Context, string) {}

func (k keeping) Keeps(path string) (why, err error) {
	if path == string(k) {
		return errors.New("it is needed"), nil
	}
	return nil, nil
}

func deleteAll(t *testing.T, d *Deleter, guard Guard) (deleted []string) {
	check.Must(t, d.Delete(t.Context(), guard, func(e *job.Entry) { deleted = append(deleted, e.Path) }))
	slices.Sort(deleted)
	return deleted
}

func TestWhatTheGuardKeepsSavesTheDirectoriesAboveIt(t *testing.T) {
	m := storagetest.NewMemory().Put(1, before)
	d := newDeleter(t, m, new(job.Spec))
	refusal, err := d.FindAll(t.Context(), 1)
	if refusal != nil || err != nil {
		t.Fatal(refusal, err)
	}
	deleted := deleteAll(t, d, keeping("old/a/guarded"))
	if !slices.Equal(deleted, []string{"extra", "old/a/extra", "old/b", "old/b/extra"}) || len(m.Files()) != 2 {
		t.Errorf("%q are deleted, and the destination holds %v", deleted, m.Files())
	}
	// The job itself syncs only the directories that the source has.
	check.Must(t, errors.Join(d.Dest.SyncDir(t.Context(), "."), d.Dest.Sync(t.Context())))
	if after := m.AfterPowerCut(storagetest.PowerCut{}).Files(); !maps.Equal(after, m.Files()) {
		t.Errorf("after a power cut the destination holds %v", after)
	}
}

func TestARefusalLeavesNothingToDelete(t *testing.T) {
	m := storagetest.NewMemory().Put(1, before)
	d := newDeleter(t, m, &job.Spec{MaxDelete: new(int64(3))})
	refusal, err := d.FindAll(t.Context(), 1)
	check.Must(t, err)
	deleted := deleteAll(t, d, keeping(""))
	if refusal == nil || len(deleted) > 0 || !maps.Equal(m.Files(), before) {
		t.Errorf("%q are deleted, with the refusal %v", deleted, refusal)
	}
}
