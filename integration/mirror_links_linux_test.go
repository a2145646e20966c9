package integration

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestMirrorKeepsSymlinksAsLinks(t *testing.T) {
	eachMirror(t, unprivileged, func(t *testing.T, source, dest mirrorDir, l *link) {
		source.file("dir/file", "text")
		for name, target := range map[string]string{
			"to-file": "dir/file", "to-dir": "dir", "dangling": "nowhere", "self": "self", "dir/up": "..",
			"absolute": source.at("dir"), "outside": "../outside", "untidy": "./dir//../dir/",
			"bytes": "\xff\n", "long": strings.Repeat("x", 1000),
		} {
			source.symlink(name, target)
		}
		mirrorExactly(source, dest, l).wantBytesSent(4)

		// Neither the length nor the time gives this change away.
		when := time.Unix(source.stat("dangling").Mtim.Sec, source.stat("dangling").Mtim.Nsec)
		source.remove("dangling")
		source.symlink("dangling", "NOWHERE")
		source.touch("dangling", when)
		source.remove("to-dir")
		mirrorExactly(source, dest, l, "--delete").wantBytesSent(0)
	})
}

func TestMirrorFollowsSymlinksOnRequest(t *testing.T) {
	eachMirror(t, unprivileged, func(t *testing.T, source, dest mirrorDir, l *link) {
		source.file("dir/file", "text")
		source.symlink("to-file", "dir/file")
		source.symlink("to-dir", "dir")
		source.symlink("chain", "to-dir/file")
		l.sync().want(0)

		l.sync("-L").want(0)
		for _, name := range []string{"dir/file", "to-file", "to-dir/file", "chain"} {
			dest.wantText(name, "text")
		}
		l.sync("-L").want(0).wantBytesSent(0)
		l.run("verify", "-L", l.from, l.to).want(0)
		l.run("verify", l.from, l.to).want(7)
		l.run("cp", "-L", l.from+"chain", l.to+"operand").want(0)
		dest.wantText("operand", "text")

		// What a broken link once led to must survive --delete.
		source.symlink("dir/up", "..")
		source.symlink("self", "self")
		source.remove("to-file")
		source.symlink("to-file", "nowhere")
		source.file("new", "new")
		var failed []string
		for _, failure := range l.sync("-L", "--delete").want(3).ofType("error") {
			failed = append(failed, failure.Path)
		}
		slices.Sort(failed)
		if !slices.Equal(failed, []string{"dir/up", "self", "to-dir/up", "to-file"}) {
			t.Errorf("failed: %q", failed)
		}
		dest.wantText("new", "new")
		dest.wantText("to-file", "text")
	})
}

func TestMirrorFollowsOperandsBelowUnlistableParents(t *testing.T) {
	eachMirror(t, unprivileged, func(t *testing.T, source, dest mirrorDir, l *link) {
		source.file("home/real/file", "text")
		dest.mkdir("home/real")
		for _, dir := range []mirrorDir{source, dest} {
			dir.symlink("home/alias", "real")
			dir.disown()
			dir.chmod("home", 0o111)
		}
		l.run("sync", "--delete", l.from+"home/alias", l.to+"home/alias").want(0)
		wantMirror(t, source.at("home/real"), dest.at("home/real"))
		l.run("verify", l.from+"home/alias", l.to+"home/alias").want(0)

		l.run("cp", "-r", l.from+"home/alias", l.to+"home/alias").want(0)
		wantMirror(t, source.at("home/real"), dest.at("home/real/alias"))
		l.run("cp", l.from+"home/alias/file", l.to+"home/alias/renamed").want(0)
		dest.wantText("home/real/renamed", "text")
		dest.wantMode("home", 0o111)
	})
}

func TestMirrorKeepsHardLinks(t *testing.T) {
	eachMirror(t, unprivileged, func(t *testing.T, source, dest mirrorDir, l *link) {
		const size = 300 << 10
		write(t, source.at("a"), randomBytes(1, size))
		source.hardLink("b", "a")
		source.hardLink("sub/c", "a")
		source.file("empty", "")
		source.hardLink("sub/empty", "empty")
		mirrorExactly(source, dest, l).wantBytesSent(size)

		write(t, source.at("a"), randomBytes(2, size+1))
		mirrorExactly(source, dest, l).wantBytesSent(size + 1)

		// Whichever name the scan meets first, the data is there already.
		for i := range 8 {
			source.hardLink(fmt.Sprint("sub/more", i), "a")
		}
		mirrorExactly(source, dest, l).wantBytesSent(0)

		source.remove("a")
		mirrorExactly(source, dest, l, "--delete").wantBytesSent(0)
	})
}

// Backups made with cp -al share their files with the mirror.
func TestMirrorLeavesAHardLinkedSnapshotAlone(t *testing.T) {
	eachMirror(t, unprivileged, func(t *testing.T, source, dest mirrorDir, l *link) {
		backup := mirrorDir{t, tempDir(t)}
		names := []string{"rewritten", "reprotected", "same"}
		for _, name := range names {
			source.file(name, "old")
		}
		l.sync().want(0)
		for _, name := range names {
			must(t, os.Link(dest.at(name), backup.at(name)))
		}
		before := snapshot(t, backup.top, true)

		source.file("rewritten", "newer")
		source.chmod("reprotected", 0o444)
		mirrorExactly(source, dest, l)
		wantSnapshot(t, snapshot(t, backup.top, true), before)
		if dest.stat("same").Ino != backup.stat("same").Ino {
			t.Error("an unchanged file was replaced")
		}
	})
}
