package posix

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"haul/internal/lab/check"
)

// In random mazes of symlinks, an export reaches nothing outside itself, and
// otherwise what the kernel reaches.
func TestResolveAgreesWithTheKernelAndStaysInside(t *testing.T) {
	var reached, escaped int
	for seed := range uint64(40) {
		rng := rand.New(rand.NewPCG(seed, 0))
		outer := t.TempDir()
		top := filepath.Join(outer, "top")
		check.Must(t, os.MkdirAll(filepath.Join(top, "d", "d"), 0o755))
		check.Must(t, os.WriteFile(filepath.Join(outer, "f"), nil, 0o644))
		randomPath := func() string {
			names := make([]string, 1+rng.IntN(3))
			for i := range names {
				names[i] = []string{"d", "d", "f", "a", "b", ".", "..", "top"}[rng.IntN(8)]
			}
			return strings.Join(names, "/")
		}
		for _, dir := range []string{".", "d", "d/d"} {
			check.Must(t, os.WriteFile(filepath.Join(top, dir, "f"), nil, 0o644))
			for _, name := range []string{"a", "b"} {
				prefix := []string{"", "", top + "/", outer + "/"}[rng.IntN(4)]
				check.Must(t, os.Symlink(prefix+randomPath(), filepath.Join(top, dir, name)))
			}
		}
		export, err := OpenExport(top)
		check.Must(t, err)
		for range 200 {
			path := randomPath()
			got, err := export.stat(export.fd, path)
			want, wantErr := statAt(unix.AT_FDCWD, top+"/"+path, 0)
			switch {
			case errors.Is(err, errEscapes):
				escaped++
			case (err == nil) != (wantErr == nil) || (err == nil && got.ID != want.ID):
				t.Fatalf("seed %d: %s gives %v, and the kernel %v", seed, path, err, wantErr)
			case err == nil:
				reached++
				physical, err := filepath.EvalSymlinks(top + "/" + path)
				if realTop, _ := filepath.EvalSymlinks(top); err != nil || !strings.HasPrefix(physical+"/", realTop+"/") {
					t.Fatalf("seed %d: %s reached %s, %v", seed, path, physical, err)
				}
			}
		}
		export.Close()
	}
	if reached < 500 || escaped < 500 {
		t.Errorf("only %d paths were reached and %d refused", reached, escaped)
	}
}
