package ftp_test

import (
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"haul/internal/lab/check"
)

func TestOnlyAnExposedFileTakesASecondTransfer(t *testing.T) {
	for name, c := range map[string]struct {
		dir, file os.FileMode
		transfers int32
	}{
		"ordinary":                 {0o755, 0o644, 1},
		"private":                  {0o755, 0o600, 2},
		"for the group":            {0o755, 0o640, 2},
		"in a private directory":   {0o700, 0o600, 1},
		"like its directory":       {0o750, 0o640, 1},
		"closer than the dir":      {0o750, 0o600, 2},
		"in an unlisted directory": {0o711, 0o600, 2},
	} {
		t.Run(name, func(t *testing.T) {
			served, login := serve(t)
			var transfers atomic.Int32
			watcher := &relay{mostBytes: 1 << 20, see: func(line string) {
				if strings.HasPrefix(line, "ESTO ") {
					transfers.Add(1)
				}
			}}
			j, from, to := jobWith(t, served, watcher.before(t, login), true)
			check.Must(t, os.MkdirAll(from+"/dir/below", 0o755))
			check.Must(t, os.WriteFile(from+"/dir/below/file", []byte("data"), 0o600))
			check.Must(t, os.Chmod(from+"/dir/below/file", c.file))
			check.Must(t, os.Chmod(from+"/dir", c.dir))
			_, err := j.Run(t)
			check.Must(t, err)
			got, err := os.ReadFile(filepath.Join(to, "dir/below/file"))
			if string(got) != "data" || transfers.Load() != c.transfers {
				t.Errorf("%q has arrived in %d transfers: %v", got, transfers.Load(), err)
			}
		})
	}
}
