package backends

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/lab"
	"haul/internal/lab/check"
	"haul/internal/run"
)

func TestOneFileSystem(t *testing.T) {
	lab.NeedRoot(t)
	top := t.TempDir()
	t.Chdir(top)
	for _, dir := range []string{"src/disk", "dst/extra/mounted", "dst/sub"} {
		dir = filepath.Join(top, dir)
		check.Must(t, os.MkdirAll(dir, 0o755))
		if err := unix.Mount("tmpfs", dir, "tmpfs", 0, "size=1m"); err != nil {
			lab.Lacking(t, "the right to mount")
		}
		t.Cleanup(func() { check.Must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	}
	for _, file := range []string{"src/f", "src/sub/g", "src/disk/far", "dst/disk/kept", "dst/extra/gone", "dst/extra/mounted/kept", "dst/sub/kept"} {
		check.Must(t, os.MkdirAll(filepath.Dir(file), 0o755))
		check.Must(t, os.WriteFile(file, nil, 0o644))
	}
	runner := &run.Runner{Backends: All()}
	j := run.Job{Mode: job.Sync, Sources: []run.Location{{Path: "src"}}, OneFileSystem: true, Delete: true}
	for dest, want := range map[string]string{
		"dst":             " /disk /disk/kept /extra /extra/mounted /extra/mounted/kept /f /sub /sub/g /sub/kept",
		"src/disk/backup": " /disk /f /sub /sub/g", // The scan stops short of it.
	} {
		j.Dest = run.Location{Path: dest}
		_, err := runner.Run(t.Context(), j, run.Caller{})
		check.Must(t, err)
		if got := strings.Join(slices.Sorted(maps.Keys(describeTree(t, dest))), " "); got != want {
			t.Errorf("%s holds %s", dest, got)
		}
	}

	// A listed path that the walk of another would not reach is not passed over in silence.
	j.Dest, j.Selected = run.Location{Path: "listed"}, true
	_, err := runner.Run(t.Context(), j, run.Caller{List: strings.NewReader(".\ndisk/far\n")})
	check.Error(t, err, job.ErrPartial)

	j.Dest, j.Selected, j.OneFileSystem = run.Location{Path: "src/disk/backup"}, false, false
	_, err = runner.Run(t.Context(), j, run.Caller{})
	check.Error(t, err, job.ErrUsage, "inside the other")
}
