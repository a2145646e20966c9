package integration

import (
	"fmt"
	"io/fs"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestMirrorTakesAnyBytesInNames(t *testing.T) {
	eachMirror(t, unprivileged, func(t *testing.T, source, dest mirrorDir, l *link) {
		names := []string{
			"...", ".. ", " ", "-rf", `..\up`, "*", "a:b", "%2e%2e", "crlf\r\n", "case", "CASE", "\u00e9", "e\u0301",
			strings.Repeat("n", unix.NAME_MAX), strings.Repeat("€", unix.NAME_MAX/3),
		}
		var every []byte
		for b := 1; b < 256; b++ {
			if b != '/' {
				every = append(every, byte(b))
			}
		}
		names = append(names, string(every))
		source.mkdir("symlinks")
		for _, name := range names {
			source.file("files/"+name, name)
			source.hardLink("dirs/"+name+"/"+name, "files/"+name)
			source.symlink("symlinks/"+name, name)
		}
		mirrorExactly(source, dest, l)
		l.run("verify", l.from, l.to).want(0)

		l.run("cp", l.from+"files/"+string(every), l.to+"dirs/"+string(every)+"/\xff").want(0)
		dest.wantText("dirs/"+string(every)+"/\xff", string(every))
		source.remove("dirs")
		mirrorExactly(source, dest, l, "--delete")
	})
}

func TestMirrorTakesPathsBeyondPathMax(t *testing.T) {
	eachMirror(t, direct, func(t *testing.T, source, dest mirrorDir, l *link) {
		level := strings.Repeat("d", 250)
		deep := strings.Repeat(level+"/", 2*unix.PathMax/len(level))
		// A Root resolves one name at a time, so it has no such limit.
		from, err := os.OpenRoot(source.top)
		must(t, err)
		defer from.Close()
		to, err := os.OpenRoot(dest.top)
		must(t, err)
		defer to.Close()
		must(t, from.MkdirAll(deep, 0o750))
		must(t, from.WriteFile(deep+"file", []byte("text"), 0o640))
		must(t, from.Symlink("file", deep+"symlink"))
		must(t, from.Link(deep+"file", deep+"linked"))
		source.file("shallow", "text")

		l.sync("--xattrs", "--acls").want(0)
		for _, name := range []string{".", "file", "symlink", "linked"} {
			want, err := from.Lstat(deep + name)
			must(t, err)
			got, err := to.Lstat(deep + name)
			must(t, err)
			if got.Mode() != want.Mode() || !got.ModTime().Equal(want.ModTime()) {
				t.Errorf("got %s, want %s", fs.FormatFileInfo(got), fs.FormatFileInfo(want))
			}
		}
		if text, err := to.ReadFile(deep + "symlink"); string(text) != "text" {
			t.Errorf("read %q, %v", text, err)
		}
		l.sync().want(0).wantBytesSent(0)
		l.run("verify", l.from, l.to).want(0)

		must(t, from.RemoveAll(level))
		mirrorExactly(source, dest, l, "--delete")
	})
}

func TestMirrorTreatsStagingLikeNamesAsTheUsers(t *testing.T) {
	eachMirror(t, unprivileged, func(t *testing.T, source, dest mirrorDir, l *link) {
		like := func(digit, suffix string) string { return ".haul-" + strings.Repeat(digit, 52) + suffix }
		source.file(like("0", ".part"), "file")
		source.file(like("1", ".part")+"/.haul-notes.part", "in a directory")
		source.symlink(like("2", ".link"), "target")
		mirrorExactly(source, dest, l, "--delete")

		// At the destination alone it is an extra like any other, not litter.
		dest.file(like("3", ".part"), "mine")
		dest.disown()
		l.sync().want(0)
		dest.wantText(like("3", ".part"), "mine")
		l.run("verify", l.from, l.to).want(7)
		mirrorExactly(source, dest, l, "--delete")
	})
}

// The tree is both wider and deeper than the limit.
func TestMirrorNeedsFewFileDescriptors(t *testing.T) {
	eachMirror(t, mirrorAfterShell("ulimit -n 64"), func(t *testing.T, source, dest mirrorDir, l *link) {
		for i := range 150 {
			source.file(fmt.Sprint("wide/", i, "/file"), "text")
			source.file(fmt.Sprint("flat/", i), "text")
		}
		for depth := range 80 {
			source.file(strings.Repeat("deep/", depth)+"file", "text")
		}
		mirrorExactly(source, dest, l)
		l.run("verify", l.from, l.to).want(0)
		source.remove("deep")
		mirrorExactly(source, dest, l, "--delete")
	})
}
