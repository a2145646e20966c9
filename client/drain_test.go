package client_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"haul/client"
	"haul/internal/lab/check"
)

func fill(t *testing.T, dir string, files map[string]string) {
	t.Helper()
	for name, text := range files {
		check.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
		check.Must(t, os.Chtimes(filepath.Join(dir, name), time.Time{}, time.Unix(1e9, 1)))
	}
}

func wantNames(t *testing.T, dir string, want ...string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	check.Must(t, err)
	if !slices.EqualFunc(entries, want, func(e os.DirEntry, name string) bool { return e.Name() == name }) {
		t.Errorf("it holds %v, want %v", entries, want)
	}
}

func TestOnlyWhatEveryReplicaHoldsIsRemoved(t *testing.T) {
	source, near, far := t.TempDir(), t.TempDir(), t.TempDir()
	for _, dir := range []string{source, near, far} {
		fill(t, dir, map[string]string{
			"both": "1", "near": "2", "far": "3", "rotten": "4",
			"a.visit": "a0\nmesh\n", "a0": "5", "b.visit": "b0\nb1\nmesh\n", "b0": "6", "b1": "7", "mesh": "8",
		})
	}
	check.Must(t, os.Remove(filepath.Join(near, "far")))
	check.Must(t, os.Remove(filepath.Join(far, "near")))
	fill(t, far, map[string]string{"rotten": "x", "b1": "x"})
	remote, o := serve(t, far)
	replicas := []client.Replica{{Dest: client.Location{Path: near}}, {Dest: remote, Options: o}}

	down := append(slices.Clone(replicas), client.Replica{Dest: remote})
	if summary, err := client.RemoveSynced(t.Context(), client.Location{Path: source}, down, client.Options{}); err == nil || summary.Removed > 0 {
		t.Fatalf("with a replica that does not answer: %+v, %v", summary, err)
	}
	summary, err := client.RemoveSynced(t.Context(), client.Location{Path: source}, replicas, client.Options{})
	if err != nil || summary.Removed != 3 {
		t.Errorf("%+v, %v", summary, err)
	}
	wantNames(t, source, "b.visit", "b0", "b1", "far", "mesh", "near", "rotten")
}
