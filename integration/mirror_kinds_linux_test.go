package integration

import (
	byteorder "encoding/binary"
	"errors"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestMirrorChangesEveryKindIntoEveryOther(t *testing.T) {
	eachMirror(t, unprivileged, func(t *testing.T, source, dest mirrorDir, l *link) {
		// Links lead here, so that a write through one would show.
		outside := mirrorDir{t, tempDir(t)}
		outside.file("inside", "untouched")
		outside.disown()
		untouched := snapshot(t, outside.top, true)
		kinds := map[string]func(name string){
			"file":      func(name string) { source.file(name, "text") },
			"emptyfile": func(name string) { source.file(name, "") },
			"hardlink":  func(name string) { source.hardLink(name, "anchor") },
			"emptydir":  source.mkdir,
			"tree":      func(name string) { source.file(name+"/inside", "text") },
			"dangling":  func(name string) { source.symlink(name, "nowhere") },
			"filelink":  func(name string) { source.symlink(name, outside.at("inside")) },
			"dirlink":   func(name string) { source.symlink(name, outside.top) },
		}
		source.file("anchor", "anchor")
		for from, create := range kinds {
			for to := range kinds {
				create(from + "-" + to)
			}
		}
		mirrorExactly(source, dest, l)

		var blocked []string
		for from := range kinds {
			for to, create := range kinds {
				name := from + "-" + to
				source.remove(name)
				create(name)
				if from == "tree" && to != "tree" && to != "emptydir" {
					blocked = append(blocked, name)
				}
			}
		}

		// Without --delete, a directory with contents stays and its name fails alone.
		want := snapshot(t, source.top, false)
		for name, description := range snapshot(t, dest.top, false) {
			if top, _, _ := strings.Cut(name, "/"); slices.Contains(blocked, top) || top == "tree-emptydir" {
				want[name] = description
			}
		}
		var failed []string
		for _, failure := range l.sync().want(3).ofType("error") {
			failed = append(failed, failure.Path)
			if !strings.Contains(failure.Cause, "--delete") {
				t.Errorf("no remedy: %+v", failure)
			}
		}
		slices.Sort(blocked)
		slices.Sort(failed)
		if !slices.Equal(failed, blocked) {
			t.Errorf("failed: %q, want %q", failed, blocked)
		}
		wantSnapshot(t, snapshot(t, dest.top, false), want)

		mirrorExactly(source, dest, l, "--delete")
		wantSnapshot(t, snapshot(t, outside.top, true), untouched)
	})
}

// Opening a pipe would wake its writer, and opening a tape would rewind it.
func TestMirrorSkipsSpecialFilesWithoutOpeningThem(t *testing.T) {
	eachMirror(t, direct, func(t *testing.T, source, dest mirrorDir, l *link) {
		specials := map[string]uint32{"pipe": unix.S_IFIFO, "socket": unix.S_IFSOCK}
		if os.Geteuid() == 0 {
			specials["device"] = unix.S_IFCHR
		}
		watcher, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
		must(t, err)
		defer unix.Close(watcher)
		makeWatched := func(path string, kind uint32) {
			must(t, unix.Mknod(path, kind|0o666, int(unix.Mkdev(1, 3)))) // the null device
			_, err := unix.InotifyAddWatch(watcher, path, unix.IN_OPEN)
			must(t, err)
		}
		for name, kind := range specials {
			makeWatched(source.at(name), kind)
		}
		source.file("file", "text")
		makeWatched(dest.at("file"), unix.S_IFIFO)
		makeWatched(dest.at("extra"), unix.S_IFIFO)

		l.run("verify", l.from, l.to).want(7)
		for _, flags := range [][]string{{"--checksum", "--xattrs", "--acls"}, {"-L", "--delete"}} {
			l.sync(flags...).want(0).wantNotices(len(specials), "skipped")
		}
		l.run("cp", l.from+"pipe", l.to).want(2, "device, socket or pipe")
		l.run("ls", "-lr", l.from).want(0)

		dest.wantText("file", "text")
		if names := slices.Sorted(maps.Keys(snapshot(t, dest.top, false))); !slices.Equal(names, []string{".", "file"}) {
			t.Errorf("the destination holds %q", names)
		}
		// A watch on a file reports no names, so its events are all of one size.
		for buf := make([]byte, unix.SizeofInotifyEvent); ; {
			_, err = unix.Read(watcher, buf)
			if errors.Is(err, unix.EAGAIN) {
				break
			}
			must(t, err)
			if mask := byteorder.NativeEndian.Uint32(buf[4:]); mask&unix.IN_OPEN != 0 {
				t.Error("a special file was opened")
			}
		}
	})
}
