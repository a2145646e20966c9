package integration

import (
	"os"
	"path/filepath"
	"testing"
	"time"
)

// cutAtFirstData kills a slow upload once a staged file in dir has data, and returns that file's mode as it was then.
func cutAtFirstData(t *testing.T, f *foreign, dest, dir string) os.FileMode {
	slow := f.launch("sync", "--lanes", "1", "--bwlimit", "2MB/s", f.near, f.url(dest))
	must(t, slow.Start())
	ended := make(chan error, 1)
	go func() { ended <- slow.Wait() }()
	for {
		paths, _ := filepath.Glob(filepath.Join(f.far, dest, dir, ".haul-*.part"))
		for _, path := range paths {
			if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Size() > 0 {
				must(t, slow.Process.Kill())
				<-ended
				return info.Mode()
			}
		}
		select {
		case err := <-ended:
			t.Fatalf("the job has ended before it was cut (%v)", err)
		case <-time.After(10 * time.Millisecond):
		}
	}
}

func TestFTPClientLeavesNothingPrivateOpen(t *testing.T) {
	t.Parallel()
	eachForeign(t, "globus haul pure-ftpd proftpd", func(t *testing.T, f *foreign) {
		write(t, f.near+"/closed/secret", make([]byte, 16<<20))
		for name, mode := range map[string]os.FileMode{"": 0o751, "closed": 0o750, "closed/secret": 0o600} {
			must(t, os.Chmod(filepath.Join(f.near, name), mode))
		}
		must(t, os.MkdirAll(f.far+"/old/closed", 0o755))
		must(t, os.Mkdir(f.far+"/project", 0o755))
		f.settle(f.far)
		must(t, os.Chmod(f.far+"/project", 0o755|os.ModeSetgid))
		modeOf := func(name string) os.FileMode {
			info, err := os.Stat(filepath.Join(f.far, name))
			must(t, err)
			return info.Mode()
		}
		for dest, top := range map[string]os.FileMode{"new": 0o751, "old": 0o755} {
			file := cutAtFirstData(t, f, dest, "closed")
			if file != 0o600 || modeOf(dest+"/closed").Perm() != 0o750 || modeOf(dest).Perm() != top {
				t.Errorf("in %s (%v) a cut job leaves a directory %v and a file %v", dest, modeOf(dest), modeOf(dest+"/closed"), file)
			}
		}

		cutAtFirstData(t, f, "project/copy", "closed")
		mode := modeOf("project/copy/closed")
		if mode&os.ModeSetgid == 0 {
			t.Errorf("the directory no longer passes its group on: %v", mode)
		}
	})
}
