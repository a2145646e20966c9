package integration

import (
	"maps"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"haul/client"
	"haul/internal/engine/enginetest"
	"haul/internal/lab"
)

// wantUntouchedBy asserts that an action changes neither the contents nor the metadata of any name.
func (d mirrorDir) wantUntouchedBy(action func()) {
	d.t.Helper()
	changeTimes := func() map[string]int64 {
		times := make(map[string]int64)
		for name := range snapshot(d.t, d.top, false) {
			stat := d.stat(name)
			times[name] = stat.Ctim.Nano()
		}
		delete(times, ".") // A job tries out times and looks for overlaps there.
		return times
	}
	before := changeTimes()
	action()
	if after := changeTimes(); !maps.Equal(before, after) {
		d.t.Errorf("the change times were %v, and are %v", before, after)
	}
}

func TestChmodAndChownApplyOnceAndForAll(t *testing.T) {
	t.Parallel()
	lab.NeedRoot(t)
	source, dest := mirrorDir{t, tempDir(t)}, mirrorDir{t, tempDir(t)}
	source.file("dir/file", "text")
	source.hardLink("dir/twin", "dir/file")
	source.symlink("dir/link", "file")
	source.file("dir/listed", "text")
	source.setAttr("dir/listed", mirrorAccessACL, mirrorACL(mirrorUID))
	l := push.connect(t, direct, source.top, dest.top, "--allow-privileged")

	l.run("sync", l.from, l.to+"new", "--chown=root:no-such-group").want(2, `no group "no-such-group"`)
	l.sync("--chmod=u+q").want(2, "--chmod is malformed")
	l.sync("--no-perms", "--acls").want(2, "--no-perms and --acls conflict")
	if names, _ := os.ReadDir(dest.top); len(names) > 0 {
		t.Fatalf("the refused jobs have made %v", names)
	}

	flags := []string{"--chmod=Dg+s,g+w", "--chmod=o=", "--chown=nobody:54322", "--acls"}
	l.sync(flags...).want(0).wantNotices(0, "")
	for name, mode := range map[string]uint32{"dir": 0o2770, "dir/twin": 0o660, "dir/listed": 0o770, "dir/link": 0o777} {
		dest.wantMode(name, mode)
		dest.wantOwner(name, lab.Nobody, mirrorGID)
	}
	dest.wantUntouchedBy(func() { l.sync(flags...).want(0) })

	guarded := push.connect(t, direct, source.top, dest.top)
	guarded.run("sync", l.from, guarded.to+"unprivileged", "--chown=nobody").want(0).wantNotices(1, "owners are dropped")
	dest.wantOwner("unprivileged/dir/file", 0, mirrorGID) // The group comes from the setgid top.
}

func TestChmodNeverReachesTheSource(t *testing.T) {
	t.Parallel()
	source, dest := mirrorDir{t, tempDir(t)}, mirrorDir{t, tempDir(t)}
	source.file("dir/file", "text")
	dest.mkdir("dir")
	must(t, os.Link(source.at("dir/file"), dest.at("dir/file")))
	run(t, direct, "sync", source.top, dest.top, "--chmod=F600").want(0)
	dest.wantMode("dir/file", 0o600)
	source.wantMode("dir/file", 0o644)

	run(t, direct, "sync", source.top, fuseView(t, source.top), "--chmod=go=").want(2)
	source.wantMode("dir/file", 0o644)
	source.wantMode("dir", 0o755)
}

func (d mirrorDir) special(name string, format uint32, minor uint32) {
	d.t.Helper()
	d.remove(name)
	const memoryDevices = 1 // Number 3 is /dev/null, and 5 is /dev/zero.
	must(d.t, unix.Mknod(d.at(name), format|0o640, int(unix.Mkdev(memoryDevices, minor))))
}

func TestSpecialFilesAreMadeReplacedAndKept(t *testing.T) {
	t.Parallel()
	lab.NeedRoot(t)
	source, dest := mirrorDir{t, tempDir(t)}, mirrorDir{t, tempDir(t)}
	source.special("pipe", unix.S_IFIFO, 0)
	source.special("socket", unix.S_IFSOCK, 0)
	source.special("device", unix.S_IFCHR, 3)
	source.disown()
	flags := []string{"--specials", "--devices", "--owner", "--group", "--xattrs"}

	guarded := push.connect(t, direct, source.top, tempDir(t))
	r := guarded.sync(flags...).want(0)
	r.wantNotices(1, "devices need root with --allow-privileged")
	if made := snapshot(t, guarded.server.dir, false); r.Files != 2 || r.Skipped != 1 || made["device"] != "" {
		t.Errorf("a server without privileges has made %v: %+v", made, r.line)
	}
	guarded.run("cp", "--devices", source.at("device"), guarded.to).want(3)

	l := pull.connect(t, direct, source.top, dest.top)
	flags = append(flags, "--allow-privileged", "--delete")
	if r := mirrorExactly(source, dest, l, flags...); r.Files != 3 {
		t.Errorf("the first job: %+v", r.line)
	}
	dest.wantOwner("pipe", lab.Nobody, lab.Nobody)

	source.special("pipe", unix.S_IFSOCK, 0)
	source.special("device", unix.S_IFCHR, 5)
	source.remove("socket")
	l.run("verify", l.from, l.to, "--specials", "--devices").want(7)
	backups := mirrorDir{t, memoryDir(t)}
	if r := mirrorExactly(source, dest, l, append(flags, "--backup-dir", backups.top)...); r.Files != 2 || r.Deleted != 1 {
		t.Errorf("the second job: %+v", r.line)
	}
	if now, old := dest.stat("device").Rdev, backups.stat("device").Rdev; unix.Minor(now) != 5 || unix.Minor(old) != 3 {
		t.Errorf("the device has the number %x, and its backup %x", now, old)
	}
	if pipe, socket := backups.stat("pipe").Mode, backups.stat("socket").Mode; pipe != unix.S_IFIFO|0o640 || socket != unix.S_IFSOCK|0o640 {
		t.Errorf("the backups have the modes %o and %o", pipe, socket)
	}
}

func TestANamedPipeIsCopiedAndMoved(t *testing.T) {
	t.Parallel()
	source, dest := mirrorDir{t, tempDir(t)}, mirrorDir{t, tempDir(t)}
	source.special("pipe", unix.S_IFIFO, 0)
	source.file("file", "text")
	for _, want := range []int64{1, 0} {
		if r := run(t, direct, "cp", "--specials", source.at("pipe"), dest.at("copy")).want(0); r.Files != want {
			t.Errorf("want %d files: %+v", want, r.line)
		}
	}
	run(t, direct, "cp", "--specials", source.at("file"), dest.at("copy")).want(2, "the destination is a device")
	want := snapshot(t, source.top, false)
	run(t, direct, "sync", "--specials", "--remove-source-files", "--settle=0", source.top, dest.at("moved")).want(0)
	wantSnapshot(t, snapshot(t, dest.at("moved"), false), want)
	if left, _ := os.ReadDir(source.top); len(left) > 0 {
		t.Errorf("the source still has %v", left)
	}
}

func (d mirrorDir) syncOmitting(source mirrorDir, o client.Options) client.Summary {
	d.t.Helper()
	summary, err := client.Sync(d.t.Context(), client.Location{Path: source.top}, client.Location{Path: d.top}, o)
	must(d.t, err)
	return summary
}

func TestOmittedTimesAreLeftToTheDestination(t *testing.T) {
	t.Parallel()
	past := time.Unix(1e9, 1)
	for omit, wantSet := range map[client.Omit][]bool{
		{Times: true}: {false, false, false}, {DirTimes: true}: {true, false, true}, {LinkTimes: true}: {true, true, false},
	} {
		source, dest := mirrorDir{t, tempDir(t)}, mirrorDir{t, tempDir(t)}
		source.file("dir/file", "text")
		source.symlink("link", "dir")
		names := []string{"dir/file", "dir", "link"}
		for _, name := range names {
			source.touch(name, past)
		}
		dest.syncOmitting(source, client.Options{Omit: omit})
		dest.wantUntouchedBy(func() { dest.syncOmitting(source, client.Options{Omit: omit}) })
		for i, name := range names {
			if isSet := dest.stat(name).Mtim.Sec == past.Unix(); isSet != wantSet[i] {
				t.Errorf("with %+v, that %s has its time is %t", omit, name, isSet)
			}
		}
	}
}

// One member keeps the source's time from an earlier job, which must not make the others look like another job's.
func TestASetIsReplacedWithoutTimes(t *testing.T) {
	t.Parallel()
	source, dest := mirrorDir{t, tempDir(t)}, mirrorDir{t, tempDir(t)}
	source.file("flow.pvd", enginetest.Root(1, "mesh.vtu", "a.vtu", "b.vtu"))
	for _, name := range []string{"mesh.vtu", "a.vtu", "b.vtu"} {
		source.file(name, "v1")
		source.touch(name, time.Unix(1e9, 1))
	}
	dest.syncOmitting(source, client.Options{})
	for _, name := range []string{"a.vtu", "b.vtu"} {
		source.file(name, "v2")
		source.touch(name, time.Unix(1e9, 2))
	}
	for _, want := range []int64{2, 0} {
		if summary := dest.syncOmitting(source, client.Options{Omit: client.Omit{Times: true}}); summary.Files != want {
			t.Errorf("want %d files: %+v", want, summary)
		}
		wantContents(t, source.top, dest.top)
	}
}

func TestOmittedLinksAreSkippedOrCopied(t *testing.T) {
	t.Parallel()
	source, dest := mirrorDir{t, tempDir(t)}, mirrorDir{t, tempDir(t)}
	source.file("file", "text")
	source.hardLink("twin", "file")
	source.symlink("link", "file")
	dest.file("link", "older")
	o := client.Options{Omit: client.Omit{Symlinks: true, HardLinks: true}, Delete: true}
	if summary := dest.syncOmitting(source, o); summary.Files != 2 || summary.Skipped != 1 || dest.stat("twin").Nlink != 1 {
		t.Errorf("the file has %d names: %+v", dest.stat("twin").Nlink, summary)
	}
	dest.wantText("link", "older")
	dest.hardLink("twin", "file")
	dest.wantUntouchedBy(func() { dest.syncOmitting(source, o) })
}

func TestAnOmittedSymlinkMakesItsSetPartial(t *testing.T) {
	t.Parallel()
	source, dest := mirrorDir{t, tempDir(t)}, mirrorDir{t, tempDir(t)}
	source.file("flow.pvd", enginetest.Root(1, "link.vtu"))
	source.file("mesh.vtu", "v1")
	source.symlink("link.vtu", "mesh.vtu")
	o := client.Options{Omit: client.Omit{Symlinks: true}}
	if summary := dest.syncOmitting(source, o); !summary.Partial {
		t.Errorf("without the member: %+v", summary)
	}
	dest.file("link.vtu", "v0")
	source.file("flow.pvd", enginetest.Root(22, "link.vtu"))
	if summary := dest.syncOmitting(source, o); !summary.Partial {
		t.Errorf("with an older member: %+v", summary)
	}
}
