package client_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"haul/client"
	"haul/internal/lab/check"
)

func TestOperationsOnFiles(t *testing.T) {
	top, ctx := t.TempDir(), t.Context()
	at := func(path string) []client.Location { return []client.Location{{Path: filepath.Join(top, path)}} }
	_, err := client.MakeDirs(ctx, at("a/b"), client.FileOptions{Parents: true})
	check.Must(t, err)
	check.Must(t, os.WriteFile(filepath.Join(top, "file"), []byte("data"), 0o644))
	_, err = client.Move(ctx, at("file"), at("a/b")[0], client.FileOptions{})
	check.Must(t, err)

	var counted []client.FileEvent
	_, err = client.DiskUsage(ctx, at("a"), client.FileOptions{OnFile: func(e client.FileEvent) error {
		counted = append(counted, e)
		return nil
	}})
	if want := (client.FileEvent{Type: client.FileCounted, Path: at("a")[0].Path, Kind: client.Dir, Size: 4, Files: 1}); err != nil || len(counted) != 1 || counted[0] != want {
		t.Errorf("counted %+v: %v", counted, err)
	}

	o := client.FileOptions{Options: client.Options{Recursive: true, Rules: []client.Rule{{Pattern: "file"}}}}
	if _, err := client.Remove(ctx, at("a"), o); !errors.Is(err, client.ErrUsage) {
		t.Errorf("a removal that would ignore its rules gives %v", err)
	}
	o.Rules = nil
	if totals, err := client.Remove(ctx, at("a"), o); err != nil || totals != (client.FileTotals{Files: 1, Dirs: 2, Bytes: 4, Durable: true}) {
		t.Errorf("removed %+v: %v", totals, err)
	}
}
