package integration

import (
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestFTPClientLeavesNothingPrivateOpen(t *testing.T) {
	t.Parallel()
	eachForeign(t, "globus haul pure-ftpd proftpd", func(t *testing.T, f *foreign) {
		write(t, f.near+"/closed/note", []byte("open to all who get here"))
		write(t, f.near+"/secret", make([]byte, 64<<20))
		for name, mode := range map[string]os.FileMode{"": 0o750, "closed": 0o700, "closed/note": 0o644, "secret": 0o600} {
			must(t, os.Chmod(filepath.Join(f.near, name), mode))
		}
		f.settle(f.far)
		hasMode := func(pattern string, mode os.FileMode) bool {
			paths, _ := filepath.Glob(filepath.Join(f.far, pattern))
			for _, path := range paths {
				if info, err := os.Stat(path); err == nil && info.Mode().Perm() == mode && info.Size() > 0 && info.Size() < 64<<20 {
					return true
				}
			}
			return false
		}
		slow := f.launch("sync", "--bwlimit", "2MB/s", f.near, f.url("copy"))
		must(t, slow.Start())
		ended := make(chan error, 1)
		go func() { ended <- slow.Wait() }()
		for !hasMode("copy/.haul-*.part", 0o600) || !hasMode("copy/closed", 0o700) {
			select {
			case err := <-ended:
				t.Fatalf("the unfinished file or the directory lay open until the job ended (%v)", err)
			case <-time.After(10 * time.Millisecond):
			}
		}
		must(t, slow.Process.Kill())
		<-ended

		must(t, os.Remove(f.near+"/secret"))
		must(t, f.launch("sync", f.near, f.url("second")).Run())
		if !hasMode("second", 0o750) {
			t.Error("a destination that the job has made lacks the source's mode")
		}
	})
}
