package integration

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"haul/internal/lab"
)

// mirrorDir is a directory in which a test builds a tree by relative names.
type mirrorDir struct {
	t   testing.TB
	top string
}

func newMirrorDirs(t testing.TB) (source, dest mirrorDir) {
	source, dest = mirrorDir{t, tempDir(t)}, mirrorDir{t, tempDir(t)}
	source.disown()
	dest.disown()
	return source, dest
}

// eachMirror gives a test two empty directories and a link between them.
func eachMirror(t *testing.T, launch launcher, test func(t *testing.T, source, dest mirrorDir, l *link)) {
	t.Parallel()
	eachRoute(t, func(t *testing.T, r route) {
		source, dest := newMirrorDirs(t)
		test(t, source, dest, r.connect(t, launch, source.top, dest.top))
	})
}

func (d mirrorDir) at(name string) string { return filepath.Join(d.top, name) }

func (d mirrorDir) file(name, text string) {
	d.t.Helper()
	write(d.t, d.at(name), []byte(text))
}

func (d mirrorDir) mkdir(name string) {
	d.t.Helper()
	must(d.t, os.MkdirAll(d.at(name), 0o755))
}

func (d mirrorDir) symlink(name, target string) {
	d.t.Helper()
	must(d.t, os.Symlink(target, d.at(name)))
}

func (d mirrorDir) hardLink(name, existing string) {
	d.t.Helper()
	d.mkdir(filepath.Dir(name))
	d.remove(name)
	must(d.t, os.Link(d.at(existing), d.at(name)))
}

func (d mirrorDir) remove(name string) {
	d.t.Helper()
	must(d.t, os.RemoveAll(d.at(name)))
}

func (d mirrorDir) chmod(name string, mode uint32) {
	d.t.Helper()
	must(d.t, unix.Chmod(d.at(name), mode))
}

// touch sets the time of a name, and not of what it points to.
func (d mirrorDir) touch(name string, when time.Time) {
	d.t.Helper()
	stamp := unix.Timespec{Sec: when.Unix(), Nsec: int64(when.Nanosecond())}
	must(d.t, unix.UtimesNanoAt(unix.AT_FDCWD, d.at(name), []unix.Timespec{stamp, stamp}, unix.AT_SYMLINK_NOFOLLOW))
}

// disown gives the tree to the user that unprivileged runs haul as.
func (d mirrorDir) disown() {
	d.t.Helper()
	if os.Geteuid() == 0 {
		must(d.t, filepath.WalkDir(d.top, func(path string, _ fs.DirEntry, _ error) error {
			return os.Lchown(path, lab.Nobody, lab.Nobody)
		}))
	}
}

func (d mirrorDir) stat(name string) (stat syscall.Stat_t) {
	d.t.Helper()
	must(d.t, syscall.Lstat(d.at(name), &stat))
	return stat
}

func (d mirrorDir) wantMode(name string, want uint32) {
	d.t.Helper()
	if got := d.stat(name).Mode & 0o7777; got != want {
		d.t.Errorf("%s has mode %04o, want %04o", name, got, want)
	}
}

// wantText asserts that name is a regular file that holds text.
func (d mirrorDir) wantText(name, text string) {
	d.t.Helper()
	got, err := os.ReadFile(d.at(name))
	must(d.t, err)
	if mode := d.stat(name).Mode; string(got) != text || mode&unix.S_IFMT != unix.S_IFREG {
		d.t.Errorf("%s has mode %o and holds %q, want a file with %q", name, mode, got, text)
	}
}

// mirrorExactly syncs, and asserts an exact mirror to which a rerun adds nothing.
func mirrorExactly(source, dest mirrorDir, l *link, flags ...string) *result {
	t := l.t
	t.Helper()
	first := l.sync(flags...).want(0)
	wantMirror(t, source.top, dest.top)
	if again := l.sync(flags...).want(0); again.Files != 0 || again.BytesSent != 0 || again.Deleted != 0 {
		t.Errorf("rerun: %+v", again.line)
	}
	wantMirror(t, source.top, dest.top)
	return first
}

func (r *result) wantBytesSent(want int64) {
	r.t.Helper()
	if r.BytesSent != want {
		r.t.Errorf("sent %d bytes, want %d", r.BytesSent, want)
	}
}

// wantNotices asserts how many notices mention text.
func (r *result) wantNotices(want int, text string) {
	r.t.Helper()
	got := 0
	for _, notice := range r.ofType("notice") {
		if strings.Contains(notice.Message, text) {
			got++
		}
	}
	if got != want {
		r.t.Errorf("%d notices mention %q, want %d: %+v", got, text, want, r.ofType("notice"))
	}
}

// mirrorAfterShell runs haul after a shell command that sets a limit or a umask.
func mirrorAfterShell(command string) launcher {
	return func(args ...string) *exec.Cmd {
		cmd := unprivileged(args...)
		cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-ec", command + `; exec "$@"`, "sh"}, cmd.Args...)
		return cmd
	}
}
