package integration

import (
	byteorder "encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"haul/internal/engine/enginetest"
	"haul/internal/lab"
)

// Two users share a project's group. The ids belong to no account.
const annID, bobID, projectID = 54331, 54332, 54330

// projectACL is u::OWNER,u:54321:rwx,g::rwx,m::MASK,o::--- as Linux stores it.
func projectACL(owner, mask uint16) string {
	type aclLine struct {
		Tag, Perm uint16
		ID        uint32
	}
	const version, noID = 2, ^uint32(0)
	lines := []aclLine{{0x01, owner, noID}, {0x02, 7, mirrorUID}, {0x04, 7, noID}, {0x10, mask, noID}, {0x20, 0, noID}}
	value, _ := byteorder.Append(byteorder.LittleEndian.AppendUint32(nil, version), byteorder.LittleEndian, lines)
	return string(value)
}

// projectMember runs haul with a umask that would shut the group out.
func projectMember(id uint32) launcher {
	return func(args ...string) *exec.Cmd {
		cmd := mirrorAfterShell("umask 077")(args...)
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: id, Gid: id, Groups: []uint32{projectID}}
		return cmd
	}
}

// projectRoutes each return a link along which a member of the project writes to dest.
var projectRoutes = map[string]func(t *testing.T, id uint32, source, dest string) *link{
	"local": func(t *testing.T, id uint32, source, dest string) *link {
		return local.connect(t, projectMember(id), source, dest)
	},
	"worker": func(t *testing.T, id uint32, source, dest string) *link {
		settings := fmt.Sprintf("[users.member]\naccount = \"%d:%d\"\n[exports.project]\npath = %q\nwrite = [\"*\"]\n", id, projectID, dest)
		s := newSite(t).start(t, direct, settings).token("--user", "member")
		return &link{t: t, launch: s.client(direct), from: source, to: s.url("project")}
	},
	"ssh": func(t *testing.T, id uint32, source, dest string) *link {
		lab.NeedProgram(t, "setpriv")
		become := fmt.Sprintf(`cd /; umask 077; exec setpriv --reuid %d --regid %[1]d --groups %d sh -c "exec $SSH_ORIGINAL_COMMAND"`, id, projectID)
		return &link{t: t, launch: newSSHRig(t, lab.SSHDOptions{Startup: become}).launch, from: source, to: farHost + dest}
	},
}

func TestTwoUsersShareAProjectDirectory(t *testing.T) {
	t.Parallel()
	lab.NeedRoot(t)
	for name, connect := range projectRoutes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			source, dest := mirrorDir{t, tempDir(t)}, mirrorDir{t, tempDir(t)}
			must(t, os.Chown(dest.top, 0, projectID))
			dest.chmod(".", 0o2770)
			dest.setAttr(".", mirrorDefaultACL, projectACL(7, 7))
			ann, bob := connect(t, annID, source.top, dest.top), connect(t, bobID, source.top, dest.top)
			sync := func(l *link, wantFiles int64, flags ...string) {
				t.Helper()
				r := l.sync(append(flags, "--no-perms", "--chmod=Dg+s", "--chmod=ug+rw", "--delete")...).want(0)
				if r.Files != wantFiles || r.stderr != "" || len(r.ofType("notice")) > 0 {
					t.Fatalf("want %d files and no notice: %+v\n%s", wantFiles, r.lines, r.stderr)
				}
				wantContents(t, source.top, dest.top)
			}
			source.file("run/flow.pvd", enginetest.Root(1, "kept.vtu", "changed.vtu"))
			for _, name := range []string{"run/kept.vtu", "run/changed.vtu", "run/gone", "run/tool"} {
				source.file(name, "first")
			}
			source.file("run/empty", "")
			source.chmod("run/tool", 0o755)
			source.symlink("run/link", "tool")
			sync(ann, 7)
			dest.wantMode("run", 0o2770)
			dest.wantMode("run/tool", 0o770)
			dest.wantMode("run/kept.vtu", 0o660)
			dest.wantOwner("run/kept.vtu", annID, projectID)
			dest.wantAttrs("run/kept.vtu", map[string]string{mirrorAccessACL: projectACL(6, 6)})

			dest.setAttr("run/changed.vtu", mirrorAccessACL, mirrorACL(7))
			dest.chmod("run/kept.vtu", 0o640)
			source.file("run/changed.vtu", "second")
			source.file("run/new/file", "second")
			source.remove("run/gone")
			for _, name := range []string{"run/kept.vtu", "run/empty", "run/link"} {
				source.touch(name, time.Unix(1e9, 1))
			}
			sync(bob, 2, "--checksum")
			dest.wantOwner("run/changed.vtu", bobID, projectID)
			dest.wantMode("run/changed.vtu", 0o755)
			dest.wantAttrs("run/changed.vtu", map[string]string{mirrorAccessACL: mirrorACL(7)})
			dest.wantMode("run/kept.vtu", 0o640)
			dest.wantOwner("run/new", bobID, projectID)

			source.file("run/new/file", "the third")
			sync(ann, 1, "--checksum")
			sync(bob, 0)
			for _, change := range bob.sync("--no-perms", "--dry-run").want(0).ofType("updated") {
				t.Errorf("a dry run would update %s", change.Path)
			}
			dest.wantMode("run/new/file", 0o660)
			dest.wantMode(".", 0o2770)
			dest.wantAttrs(".", map[string]string{mirrorDefaultACL: projectACL(7, 7)})
		})
	}
}

func TestWithoutPermsTheUmaskLimitsNewModesAndOldOnesStay(t *testing.T) {
	eachMirror(t, mirrorAfterShell("umask 027"), func(t *testing.T, source, dest mirrorDir, l *link) {
		source.file("top/sealed/file", "first")
		source.disown()
		source.chmod("top/sealed/file", 0o4777)
		source.chmod("top/sealed", 0o1555)
		source.chmod("top", 0o700)
		l.run("sync", l.from+"top", l.to+"top", "--no-perms").want(0)
		dest.wantMode("top", 0o700)
		dest.wantMode("top/sealed", 0o550)
		dest.wantMode("top/sealed/file", 0o750)

		dest.chmod("top", 0o511)
		dest.chmod("top/sealed/file", 0o406)
		source.file("top/sealed/file", "second")
		l.run("sync", l.from+"top", l.to+"top", "--no-perms").want(0)
		dest.wantText("top/sealed/file", "second")
		dest.wantMode("top", 0o511)
		dest.wantMode("top/sealed", 0o550)
		dest.wantMode("top/sealed/file", 0o406)
	})
}

func TestWithoutPermsAnUnfinishedFileIsPrivateAndACutJobRestoresModes(t *testing.T) {
	t.Parallel()
	source, dest := mirrorDir{t, tempDir(t)}, mirrorDir{t, tempDir(t)}
	write(t, source.at("dir/large"), randomBytes(1, 4<<20))
	dest.mkdir("dir")
	dest.chmod("dir", 0o555)
	p := start(t, direct("sync", source.top, dest.top, "--no-perms", "--bwlimit=10kB/s", "--json"))
	eventually(t, "a staged file has data", func() bool {
		names, _ := os.ReadDir(dest.at("dir"))
		for _, name := range names {
			if info, err := name.Info(); err == nil && info.Size() > 0 {
				dest.wantMode("dir/"+name.Name(), 0o600)
				return true
			}
		}
		return false
	})
	must(t, p.cmd.Process.Signal(syscall.SIGTERM))
	<-p.exited
	dest.wantMode("dir", 0o555)
}
