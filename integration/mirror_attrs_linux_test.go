package integration

import (
	byteorder "encoding/binary"
	"errors"
	"maps"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"haul/internal/lab"
)

const (
	mirrorAccessACL  = "system.posix_acl_access"
	mirrorDefaultACL = "system.posix_acl_default"
	// These ids belong to no account.
	mirrorUID, mirrorGID = 54321, 54322
)

// mirrorACL is u::rwx,u:UID:r-x,g::r-x,m::r-x,o::r-x as Linux stores it.
func mirrorACL(uid uint32) string {
	type aclLine struct {
		Tag, Perm uint16
		ID        uint32
	}
	const version, noID = 2, ^uint32(0)
	lines := []aclLine{{0x01, 7, noID}, {0x02, 5, uid}, {0x04, 5, noID}, {0x10, 5, noID}, {0x20, 5, noID}}
	value, _ := byteorder.Append(byteorder.LittleEndian.AppendUint32(nil, version), byteorder.LittleEndian, lines)
	return string(value)
}

func (d mirrorDir) setAttr(name, attr, value string) {
	d.t.Helper()
	err := unix.Lsetxattr(d.at(name), attr, []byte(value), 0)
	if errors.Is(err, unix.ENOTSUP) && os.Getenv("CI") == "" {
		d.t.Skipf("the temporary directory cannot hold %s", attr)
	}
	must(d.t, err)
}

func (d mirrorDir) attrs(name string) map[string]string {
	d.t.Helper()
	buf := make([]byte, 64<<10)
	n, err := unix.Llistxattr(d.at(name), buf)
	must(d.t, err)
	attrs := make(map[string]string)
	for attr := range strings.SplitSeq(string(buf[:n]), "\x00") {
		if attr != "" && attr != "security.selinux" {
			n, err := unix.Lgetxattr(d.at(name), attr, buf)
			must(d.t, err)
			attrs[attr] = string(buf[:n])
		}
	}
	return attrs
}

func (d mirrorDir) wantAttrs(name string, want map[string]string) {
	d.t.Helper()
	if got := d.attrs(name); !maps.Equal(got, want) {
		d.t.Errorf("%s has attributes %q, want %q", name, got, want)
	}
}

func (d mirrorDir) wantAttrsOf(source mirrorDir) {
	d.t.Helper()
	for name := range snapshot(d.t, source.top, false) {
		d.wantAttrs(name, source.attrs(name))
	}
}

func (d mirrorDir) wantOwner(name string, uid, gid int) {
	d.t.Helper()
	if stat := d.stat(name); int(stat.Uid) != uid || int(stat.Gid) != gid {
		d.t.Errorf("%s belongs to %d:%d, want %d:%d", name, stat.Uid, stat.Gid, uid, gid)
	}
}

func TestMirrorKeepsExtendedAttributes(t *testing.T) {
	eachMirror(t, unprivileged, func(t *testing.T, source, dest mirrorDir, l *link) {
		source.file("dir/file", "text")
		source.file("dir/empty", "")
		for _, name := range []string{".", "dir", "dir/file", "dir/empty"} {
			source.setAttr(name, "user.binary", "\x00\xff")
			source.setAttr(name, "user.empty", "")
		}
		source.chmod("dir/file", 0o444) // setting an attribute takes write permission
		source.chmod("dir", 0o555)
		l.run("sync", l.from, l.to+"plain").want(0)
		dest.wantAttrs("plain/dir/file", nil)
		mirrorExactly(source, dest, l, "--xattrs", "--delete")
		dest.wantAttrsOf(source)

		source.chmod("dir/file", 0o644)
		source.setAttr("dir/file", "user.binary", "changed")
		must(t, unix.Removexattr(source.at("dir/file"), "user.empty"))
		source.chmod("dir/file", 0o444)
		mirrorExactly(source, dest, l, "--xattrs").wantBytesSent(0)
		dest.wantAttrsOf(source)
	})
}

func TestMirrorKeepsACLs(t *testing.T) {
	eachMirror(t, unprivileged, func(t *testing.T, source, dest mirrorDir, l *link) {
		source.file("dir/shared", "text")
		source.file("dir/private", "text")
		source.setAttr("dir/shared", mirrorAccessACL, mirrorACL(mirrorUID))
		source.setAttr("dir", mirrorAccessACL, mirrorACL(mirrorUID))
		source.setAttr("dir", mirrorDefaultACL, mirrorACL(mirrorUID+1))
		l.sync("--xattrs").want(0)
		dest.wantAttrs("dir/shared", nil)
		mirrorExactly(source, dest, l, "--acls").wantBytesSent(0)
		dest.wantAttrsOf(source)

		// The new version of a file must not keep what it inherits from the directory.
		source.file("dir/private", "longer")
		source.file("dir/new/inherits", "text")
		must(t, unix.Removexattr(source.at("dir/shared"), mirrorAccessACL))
		mirrorExactly(source, dest, l, "--acls")
		dest.wantAttrsOf(source)
	})
}

// Sites share a project directory through its default ACL.
func TestMirrorLetsNewFilesInheritTheDestinationsACL(t *testing.T) {
	eachMirror(t, unprivileged, func(t *testing.T, source, dest mirrorDir, l *link) {
		source.file("dir/file", "text")
		source.chmod("dir/file", 0o755)
		dest.setAttr(".", mirrorDefaultACL, mirrorACL(mirrorUID))
		mirrorExactly(source, dest, l)
		dest.wantAttrs("dir/file", map[string]string{mirrorAccessACL: mirrorACL(mirrorUID)})
	})
}

// mirrorPrivilegedTree holds all that only root can set.
func mirrorPrivilegedTree(source mirrorDir) (names []string) {
	source.file("dir/program", "text")
	source.file("dir/empty", "")
	source.symlink("dir/link", "nowhere")
	names = []string{"dir", "dir/program", "dir/empty", "dir/link"}
	for _, name := range names {
		must(source.t, os.Lchown(source.at(name), mirrorUID, mirrorGID))
	}
	source.chmod("dir/program", 0o6755)
	source.setAttr("dir/program", "user.note", "plain")
	source.setAttr("dir/program", "trusted.note", "privileged")
	// Revision 2 of the format, permitting CAP_NET_RAW. A change of owner clears it.
	source.setAttr("dir/program", "security.capability", "\x00\x00\x00\x02\x00\x20"+strings.Repeat("\x00", 14))
	return names
}

func TestMirrorDropsPrivilegesUnlessTheReceiverAllowsThem(t *testing.T) {
	lab.NeedRoot(t)
	for uid, launch := range map[int]launcher{0: direct, lab.Nobody: unprivileged} {
		t.Run(map[int]string{0: "root", lab.Nobody: "nobody"}[uid], func(t *testing.T) {
			eachMirror(t, launch, func(t *testing.T, source, dest mirrorDir, l *link) {
				names := mirrorPrivilegedTree(source)
				for _, sent := range []int64{4, 0} {
					r := l.sync("--owner", "--group", "--xattrs").want(0)
					r.wantBytesSent(sent)
					r.wantNotices(1, "owners")
					r.wantNotices(1, "setuid")
					for _, name := range names {
						dest.wantOwner(name, uid, uid)
					}
					dest.wantMode("dir/program", 0o755)
					dest.wantAttrs("dir/program", map[string]string{"user.note": "plain"})
				}
			})
		})
	}
}

func TestMirrorKeepsPrivilegesWhereTheReceiverAllowsThem(t *testing.T) {
	lab.NeedRoot(t)
	t.Parallel()
	eachRoute(t, func(t *testing.T, r route) {
		source, dest := newMirrorDirs(t)
		names := mirrorPrivilegedTree(source)
		l := r.connect(t, direct, source.top, dest.top, "--allow-privileged")
		var allow []string
		if r == push {
			l.sync("--allow-privileged").want(2, "haul serve")
		} else {
			// That the sending server allows it counts for nothing.
			l.run("cp", "--owner", l.from+"dir/program", l.to+"unasked").want(0)
			dest.wantMode("unasked", 0o755)
			dest.remove("unasked")
			allow = []string{"--allow-privileged"}
		}

		mirrorExactly(source, dest, l, append(allow, "--group")...)
		dest.wantOwner("dir/program", 0, mirrorGID)
		dest.remove("dir")

		// First as new files, then as a change to files that are there.
		for i, flags := range [][]string{{"-ogX"}, {"-ogX", "--numeric-ids"}} {
			mirrorExactly(source, dest, l, append(flags, allow...)...).wantBytesSent(int64(4 * (1 - i)))
			dest.wantAttrsOf(source)
			for _, name := range names {
				stat := source.stat(name)
				dest.wantOwner(name, int(stat.Uid), int(stat.Gid))
			}
			capability := source.attrs("dir/program")["security.capability"]
			for _, name := range names {
				must(t, os.Lchown(source.at(name), lab.Nobody, lab.Nobody))
			}
			source.chmod("dir/program", 0o6755)
			source.setAttr("dir/program", "security.capability", capability)
		}
	})
}

func TestMirrorKeepsAGroupThatTheReceiverIsIn(t *testing.T) {
	lab.NeedRoot(t)
	member := func(args ...string) *exec.Cmd {
		cmd := unprivileged(args...)
		cmd.SysProcAttr.Credential.Groups = []uint32{mirrorGID}
		return cmd
	}
	eachMirror(t, member, func(t *testing.T, source, dest mirrorDir, l *link) {
		source.file("file", "text")
		must(t, os.Chown(source.at("file"), mirrorUID, mirrorGID))
		l.sync().want(0)
		dest.wantOwner("file", lab.Nobody, lab.Nobody)
		l.sync("--group").want(0).wantBytesSent(0)
		dest.wantOwner("file", lab.Nobody, mirrorGID)
	})
}
