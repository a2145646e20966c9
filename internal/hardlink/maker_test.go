package hardlink

import (
	"context"
	"maps"
	"slices"
	"testing"

	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/listing"
	"haul/internal/storage/storagetest"
)

// away is a Guard for the files that are under hidden names.
type away map[string]bool

func (away) Keeps(string) (why, err error)      { return nil, nil }
func (a away) IsAway(path string) (bool, error) { return a[path], nil }
func (away) NeedsDurableLinks() bool            { return true }

func TestALinkWaitsForItsFileAndIsNeverMadeToAnUnusableOne(t *testing.T) {
	disk := storagetest.NewMemory().Put(1, storagetest.Files{"here": "1", "late": "2", "bad": "3"})
	spec := &job.Spec{Mode: job.Sync, Dest: ".", Operands: []job.Operand{{Path: ".", Name: "."}}}
	dest, err := disk.OpenDest(t.Context(), spec, false)
	check.Must(t, err)
	defer dest.Close()
	check.Must(t, dest.Begin(t.Context(), []job.Origin{{Dir: true}}, func(string, string) {}))

	var made, failed []string
	guard := away{"late": true}
	m := &Maker{
		Dest: dest, Table: new(Table), Guard: guard,
		Done: func(_ context.Context, e *job.Entry, _ bool) { made = append(made, e.Path) },
		Fail: func(_ context.Context, e *job.Entry, err error) error {
			if err != nil {
				failed = append(failed, e.Path)
			}
			return nil
		},
	}
	defer m.Close()
	check.Must(t, m.Table.Mark(&job.Entry{Path: "bad", Linked: true}, Unusable))
	var names listing.Log
	for _, first := range []string{"late", "bad", "here"} {
		_, err := names.Add(&job.Entry{Path: first + " too", Kind: job.File, LinkTo: first})
		check.Must(t, err)
	}

	check.Must(t, m.Make(t.Context(), &names))
	clear(guard)
	check.Must(t, m.Retry(t.Context()))
	if !slices.Equal(made, []string{"here too", "late too"}) || !slices.Equal(failed, []string{"bad too"}) {
		t.Errorf("%q are made, and %q have failed", made, failed)
	}
	want := storagetest.Files{"here": "1", "here too": "1", "late": "2", "late too": "2", "bad": "3"}
	if got := disk.AfterPowerCut(storagetest.PowerCut{}).Files(); !maps.Equal(got, want) {
		t.Errorf("after a power cut the destination holds %v", got)
	}
}
