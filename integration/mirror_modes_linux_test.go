package integration

import (
	"fmt"
	"testing"
	"time"

	"haul/internal/lab"
)

func TestMirrorKeepsModesWhateverTheUmask(t *testing.T) {
	eachMirror(t, mirrorAfterShell("umask 077"), func(t *testing.T, source, dest mirrorDir, l *link) {
		for _, mode := range []uint32{0o400, 0o444, 0o600, 0o640, 0o666, 0o755, 0o777} {
			for name, text := range map[string]string{"file": "text", "empty": ""} {
				name = fmt.Sprintf("%s-%o", name, mode)
				source.file(name, text)
				source.chmod(name, mode)
			}
		}
		for _, mode := range []uint32{0o500, 0o700, 0o750, 0o1777, 0o2775} {
			name := fmt.Sprintf("dir-%o", mode)
			source.mkdir(name)
			source.disown()
			source.chmod(name, mode)
		}
		mirrorExactly(source, dest, l)

		source.chmod("file-400", 0o644)
		source.chmod("file-777", 0o400)
		source.chmod("dir-1777", 0o700)
		source.chmod("dir-2775", 0o775)
		source.chmod(".", 0o751)
		mirrorExactly(source, dest, l).wantBytesSent(0)
	})
}

func TestMirrorKeepsNanosecondTimes(t *testing.T) {
	eachMirror(t, unprivileged, func(t *testing.T, source, dest mirrorDir, l *link) {
		times := []time.Time{
			time.Unix(1_600_000_000, 123_456_789),
			time.Unix(0, 0),
			time.Unix(-1, 999_999_999),
			time.Unix(-1_000_000_000, 1),
			time.Unix(1<<31-1, 0),
		}
		stamp := func(shift int) {
			for i := range times {
				for _, name := range []string{"/file", "/empty", "/link", ""} {
					source.touch(fmt.Sprint(i, name), times[(i+shift)%len(times)])
				}
			}
		}
		for i := range times {
			source.file(fmt.Sprint(i, "/file"), "text")
			source.file(fmt.Sprint(i, "/empty"), "")
			source.symlink(fmt.Sprint(i, "/link"), "file")
		}
		stamp(0)
		mirrorExactly(source, dest, l)
		stamp(1)
		mirrorExactly(source, dest, l)

		source.file("new", "old")
		source.touch("new", times[0])
		l.sync().want(0)
		source.file("new", "new")
		source.touch("new", times[0].Add(time.Nanosecond))
		mirrorExactly(source, dest, l).wantBytesSent(3)
	})
}

// Where times are whole seconds, size and time cannot show such a rewrite.
func TestMirrorSeesARewriteWithinTheSecondOfTheCopy(t *testing.T) {
	eachMirror(t, direct, func(t *testing.T, source, dest mirrorDir, l *link) {
		var second time.Time
		eventually(t, "a copy is made close to the file's time", func() bool {
			second = time.Now().Truncate(time.Second)
			source.file("file", "first")
			source.touch("file", second)
			l.sync().want(0)
			return dest.stat("file").Ctim.Sec-second.Unix() <= 2
		})
		source.file("file", "later")
		source.touch("file", second)
		mirrorExactly(source, dest, l).wantBytesSent(5)
	})
}

func TestMirrorChangesReadOnlyDirectories(t *testing.T) {
	eachMirror(t, unprivileged, func(t *testing.T, source, dest mirrorDir, l *link) {
		setModes := func(mode uint32, names ...string) {
			for _, name := range names {
				source.chmod(name, mode)
			}
		}
		for _, name := range []string{"a/changed", "a/deleted", "a/b/kept", "a/gone/deep/file", "a/retyped/file"} {
			source.file(name, "old")
			source.chmod(name, 0o444)
		}
		dirs := []string{".", "a", "a/b", "a/gone", "a/gone/deep", "a/retyped"}
		setModes(0o555, dirs...)
		mirrorExactly(source, dest, l)

		setModes(0o755, dirs...)
		for _, name := range []string{"a/changed", "a/deleted", "a/gone", "a/retyped"} {
			source.remove(name)
		}
		for _, name := range []string{"a/changed", "a/retyped", "a/b/new/file", "top"} {
			source.file(name, "newer")
		}
		source.symlink("a/b/symlink", "kept")
		source.hardLink("a/b/linked", "a/changed")
		setModes(0o555, ".", "a", "a/b", "a/b/new")
		if r := mirrorExactly(source, dest, l, "--delete"); r.Deleted != 3 {
			t.Errorf("deleted %d files, want 3", r.Deleted)
		}
	})
}

// The source is readable through the bits for others, but its copy belongs to
// the receiving user, whom the owner's bits shut out.
func TestMirrorKeepsModesThatShutOutTheOwner(t *testing.T) {
	lab.NeedRoot(t)
	eachMirror(t, unprivileged, func(t *testing.T, source, dest mirrorDir, l *link) {
		source.file("dir/sub/file", "text")
		source.chmod("dir/sub/file", 0o044)
		source.chmod("dir/sub", 0o055)
		source.chmod("dir", 0o055)
		mirrorExactly(source, dest, l)
		source.file("dir/sub/file", "longer")
		mirrorExactly(source, dest, l, "--delete")
		source.remove("dir/sub")
		mirrorExactly(source, dest, l, "--delete")
	})
}

func TestMirrorKeepsAnInheritedSetgidBit(t *testing.T) {
	eachMirror(t, unprivileged, func(t *testing.T, source, dest mirrorDir, l *link) {
		source.file("run/sub/file", "text")
		source.chmod("run", 0o755)
		source.chmod("run/sub", 0o555)
		dest.chmod(".", 0o2775)
		for range 2 {
			l.run("cp", "-r", l.from+"run", l.to).want(0)
			l.run("sync", l.from+"run", l.to+"synced").want(0)
			dest.wantMode(".", 0o2775)
			for _, top := range []string{"run", "synced"} {
				dest.wantMode(top, 0o2755)
				dest.wantMode(top+"/sub", 0o2555)
			}
		}
	})
}
