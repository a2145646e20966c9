//go:build linux

package faultfs

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func lstat(t *testing.T, path string) (st syscall.Stat_t) {
	t.Helper()
	must(t, syscall.Lstat(path, &st))
	return st
}

func withFile(path string, flags int, use func(*os.File) error) error {
	f, err := os.OpenFile(path, flags, 0o644)
	if err != nil {
		return err
	}
	return errors.Join(use(f), f.Close())
}

func nothing(*os.File) error { return nil }

func TestEachRequestCanFail(t *testing.T) {
	var failing atomic.Value
	failing.Store("")
	m := Mount(t, t.TempDir(), Faults{Before: func(op Op, path string) syscall.Errno {
		if failing.Load() == string(op)+" "+path {
			return syscall.EDQUOT
		}
		return 0
	}}) + "/"
	f := m + "d/f"
	steps := []struct {
		op   Op
		path string
		call func() error
	}{
		{OpMkdir, "d", func() error { return os.Mkdir(m+"d", 0o755) }},
		{OpCreate, "d/f", func() error { return withFile(f, os.O_CREATE|os.O_EXCL, nothing) }},
		{OpOpen, "d/f", func() error { return withFile(f, os.O_RDONLY, nothing) }},
		{OpWrite, "d/f", func() error { return os.WriteFile(f, []byte("data"), 0o644) }},
		{OpRead, "d/f", func() error { _, err := os.ReadFile(f); return err }},
		{OpTruncate, "d/f", func() error { return os.Truncate(f, 1) }},
		{OpFsync, "d/f", func() error { return withFile(f, os.O_WRONLY, (*os.File).Sync) }},
		{OpFsyncDir, ".", func() error { return withFile(m, os.O_RDONLY, (*os.File).Sync) }},
		{OpFlush, "d/f", func() error { return withFile(f, os.O_WRONLY, nothing) }},
		{OpChmod, "d/f", func() error { return os.Chmod(f, 0o600) }},
		{OpChown, "d/f", func() error { return os.Chown(f, 7, -1) }},
		{OpUtimens, "d/f", func() error { return os.Chtimes(f, time.Time{}, time.Unix(1, 0)) }},
		{OpSetxattr, "d/f", func() error { return unix.Setxattr(f, "user.a", []byte("b"), unix.XATTR_CREATE) }},
		{OpReaddir, "d", func() error { _, err := os.ReadDir(m + "d"); return err }},
		{OpLink, "hard", func() error { return os.Link(f, m+"hard") }},
		{OpSymlink, "soft", func() error { return os.Symlink("nowhere", m+"soft") }},
		{OpRename, "new", func() error { return os.Rename(f, m+"new") }},
		{OpRemove, "new", func() error { return syscall.Unlink(m + "new") }},
	}
	for _, step := range steps {
		failing.Store(string(step.op) + " " + step.path)
		if err := step.call(); !errors.Is(err, syscall.EDQUOT) {
			t.Errorf("%s with its fault: %v", step.op, err)
		}
		failing.Store("")
		if err := step.call(); err != nil {
			t.Fatalf("%s without its fault: %v", step.op, err)
		}
	}
}

func TestEveryReadAndWriteIsSeen(t *testing.T) {
	var mu sync.Mutex
	var seen []string
	m := Mount(t, t.TempDir(), Faults{BeforeIO: func(op Op, path string, offset int64, length int) syscall.Errno {
		mu.Lock()
		defer mu.Unlock()
		seen = append(seen, fmt.Sprint(op, " ", path, " ", offset, length))
		if offset >= 1000 {
			return syscall.EFBIG
		}
		return 0
	}})
	err := withFile(m+"/f", os.O_CREATE|os.O_RDWR, func(f *os.File) error {
		buf := make([]byte, 3)
		_, wrote := f.WriteAt([]byte("hello"), 10)
		_, read := f.ReadAt(buf, 11)
		_, reread := f.ReadAt(buf, 11)
		if err := errors.Join(wrote, read, reread); err != nil || string(buf) != "ell" {
			t.Errorf("read %q, %v", buf, err)
		}
		_, err := f.WriteAt(buf, 1000)
		return err
	})
	mu.Lock()
	defer mu.Unlock()
	want := []string{"write f 10 5", "read f 11 3", "read f 11 3", "write f 1000 3"}
	if !errors.Is(err, syscall.EFBIG) || !slices.Equal(seen, want) {
		t.Errorf("saw %q and %v, want %q and EFBIG", seen, err, want)
	}
}

func TestFoldCase(t *testing.T) {
	backing := t.TempDir()
	m := Mount(t, backing, Faults{FoldCase: true})
	must(t, os.Mkdir(m+"/Dir", 0o755))
	must(t, os.WriteFile(m+"/DIR/File", []byte("old"), 0o644))
	if err := withFile(m+"/dir/file", os.O_CREATE|os.O_EXCL, nothing); !errors.Is(err, os.ErrExist) {
		t.Errorf("creating another spelling: %v", err)
	}
	if lstat(t, m+"/dir/FILE").Ino != lstat(t, m+"/Dir/File").Ino {
		t.Error("two spellings are two files")
	}
	must(t, os.WriteFile(m+"/staged", []byte("new"), 0o644))
	must(t, os.Rename(m+"/STAGED", m+"/dIR/fILE"))
	if data, err := os.ReadFile(backing + "/Dir/File"); string(data) != "new" {
		t.Errorf("the first spelling holds %q, %v", data, err)
	}
	must(t, os.Remove(m+"/dir/file"))
	must(t, os.Remove(m+"/dir"))
}

func TestTimeGranularity(t *testing.T) {
	backing := t.TempDir()
	m := Mount(t, backing, Faults{TimeGranularity: 2 * time.Second})
	for _, path := range []string{m + "/set", backing + "/reported"} {
		must(t, os.WriteFile(path, nil, 0o644))
		must(t, os.Chtimes(path, time.Time{}, time.Unix(1001, 5)))
	}
	for _, path := range []string{backing + "/set", m + "/reported"} {
		if got := lstat(t, path).Mtim; got != (syscall.Timespec{Sec: 1000}) {
			t.Errorf("%s has time %v", path, got)
		}
	}
}

func TestMetadataPassesThrough(t *testing.T) {
	backing := t.TempDir()
	m := Mount(t, backing, Faults{})
	must(t, os.Symlink("nowhere", m+"/soft"))
	when := unix.Timespec{Sec: 1001, Nsec: 5}
	must(t, unix.UtimesNanoAt(unix.AT_FDCWD, m+"/soft", []unix.Timespec{when, when}, unix.AT_SYMLINK_NOFOLLOW))
	if got := lstat(t, m+"/soft").Mtim; got != syscall.Timespec(when) {
		t.Errorf("the symlink has time %v", got)
	}

	must(t, os.WriteFile(m+"/a", nil, 0o644))
	must(t, os.Link(m+"/a", m+"/b"))
	must(t, os.Chown(m+"/a", -1, 7))
	if b := lstat(t, m+"/b"); b.Nlink != 2 || b.Uid != 0 || b.Gid != 7 || b.Ino != lstat(t, backing+"/a").Ino {
		t.Errorf("the hard link is %+v", b)
	}

	must(t, unix.Setxattr(m+"/a", "user.colour", []byte("red"), 0))
	buf := make([]byte, 256)
	if n, err := unix.Getxattr(m+"/b", "user.colour", buf); err != nil || string(buf[:n]) != "red" {
		t.Errorf("the attribute is %q, %v", buf, err)
	}
	if n, err := unix.Listxattr(m+"/b", buf); err != nil || !strings.Contains(string(buf[:n]), "user.colour\x00") {
		t.Errorf("the attributes are %q, %v", buf, err)
	}

	must(t, withFile(m+"/gone", os.O_CREATE|os.O_RDWR, func(f *os.File) error {
		must(t, os.Remove(m+"/gone"))
		_, err := f.Stat()
		return err
	}))
}

func TestOrdinaryUser(t *testing.T) {
	m := Mount(t, t.TempDir(), Faults{})
	must(t, os.Chmod(m, 0o777))
	must(t, os.WriteFile(m+"/private", nil, 0o600))
	cmd := exec.Command("sh", "-c", `umask 0 && echo >"$0/mine" && ! cat "$0/private"`, m)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	if st := lstat(t, m+"/mine"); st.Uid != 65534 || st.Gid != 65534 || st.Mode&0o777 != 0o666 {
		t.Errorf("the user's file is %+v", st)
	}
}
