package storagetest

import (
	"errors"
	"maps"
	"strings"
	"testing"

	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/storage"
)

func placeIn(m *Memory) Place {
	return Place{
		Dir:  "top",
		Open: func() storage.Backend { return m },
		Paths: func() (paths []string) {
			for path := range m.Files() {
				paths = append(paths, strings.TrimPrefix(path, "top/"))
			}
			return paths
		},
	}
}

func TestConformance(t *testing.T) {
	Run(t, func(*testing.T) Place { return placeIn(NewMemory()) })
}

// The tests of crash order are worth only as much as a power cut loses.
func TestAPowerCutLosesWhatWasNotSynced(t *testing.T) {
	m := NewMemory().Put(1, Files{"top/removed": "old", "top/committed": "old"})
	f := &fixture{T: t, Place: placeIn(m)}
	d := f.begin(nil)
	d.put("committed", "new")
	check.Must(t, d.Remove(t.Context(), "removed", job.File))
	d.mkdir("dir")
	d.put("dir/file", "new")
	unstaged := d.sealed(fileEntry("unstaged", 3), []byte("new")).(*memoryWriter)
	hidden := "top/" + unstaged.staged.Name
	check.Must(t, d.SyncDir(t.Context(), "."))

	want := func(cut PowerCut, want Files) {
		t.Helper()
		if got := m.AfterPowerCut(cut).Files(); !maps.Equal(got, want) {
			t.Errorf("%+v leaves %v\nwant %v", cut, got, want)
		}
	}
	want(PowerCut{Data: 1}, Files{"top/committed": "new", "top/removed": "old"})
	want(PowerCut{Data: 1, Names: 1}, Files{"top/committed": "new", "top/dir/file": "new", hidden: "new"})
	check.Must(t, d.Sync(t.Context()))
	want(PowerCut{}, Files{"top/committed": "new", "top/dir/file": "new", hidden: ""})

	outcomes := make(map[string]bool)
	for seed := range uint64(32) {
		outcomes[m.AfterPowerCut(PowerCut{Data: 0.5, Seed: seed}).Files()[hidden]] = true
	}
	if !maps.Equal(outcomes, map[string]bool{"": true, "\x00\x00\x00": true, "new": true}) {
		t.Errorf("the file that was not synced may hold %v", outcomes)
	}
}

func TestFaults(t *testing.T) {
	m := NewMemory()
	f := &fixture{T: t, Place: placeIn(m)}
	d := f.begin(nil)
	m.Before = FailNth(2, errStop)
	for _, want := range []error{nil, errStop, nil} {
		if _, err := d.Stat(t.Context(), "file"); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
	m.Capacity = 5
	d.put("fits", "1234")
	if _, err := d.Create(t.Context(), fileEntry("file", 2)); !storage.IsNoRoom(err) {
		t.Errorf("got %v", err)
	}
}
