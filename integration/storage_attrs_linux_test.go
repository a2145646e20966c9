package integration

import (
	byteorder "encoding/binary"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"haul/internal/lab"
	"haul/internal/lab/faultfs"
)

func TestAFileSystemsOwnAttributesAreNeitherCopiedNorRemoved(t *testing.T) {
	lab.NeedRoot(t)
	t.Parallel()
	source, dest := newMirrorDirs(t)
	source.file("dir/file", "text")
	dest.mkdir("dir")
	for _, attr := range []string{"trusted.lma", "trusted.link", "trusted.hsm", "trusted.gfid", "trusted.lovely"} {
		source.setAttr("dir/file", attr, "the source's")
	}
	source.setAttr("dir", "trusted.lmv", "the source's")
	own := map[string]string{"trusted.lov": "stripes", "trusted.lmv": "servers", "trusted.glusterfs.dht": "layout"}
	for attr, value := range own {
		dest.setAttr("dir", attr, value)
	}
	local.connect(t, direct, source.top, dest.top).sync("--xattrs", "--allow-privileged").want(0)
	dest.wantAttrs("dir", own)
	dest.wantAttrs("dir/file", map[string]string{"trusted.lovely": "the source's"})
}

// nfs4ACL lets one principal, whose name fills whole words, read.
func nfs4ACL(who string) string {
	head, _ := byteorder.Append(nil, byteorder.BigEndian, []uint32{1, 0, 0, 1, uint32(len(who))})
	return string(head) + who
}

func TestNFSv4ACLsAreKeptOrDroppedWithANotice(t *testing.T) {
	t.Parallel()
	const attr = "system.nfs4_acl"
	for name, c := range map[string]struct {
		who, flag, notice string
		destHasNone       bool
	}{
		"by name":          {who: "alice@site.x", flag: "--acls"},
		"by number":        {who: "1234", flag: "--acls", notice: "--numeric-ids"},
		"by number, asked": {who: "1234", flag: "--numeric-ids"},
		"to a local disk":  {who: "alice@site.x", flag: "--acls", notice: "NFSv4 ACLs", destHasNone: true},
	} {
		t.Run(name, func(t *testing.T) {
			source, dest := newMirrorDirs(t)
			source.file("dir/file", "text")
			source.top = faultfs.Mount(t, source.top, faultfs.Faults{NFS4ACLs: true})
			if !c.destHasNone {
				dest.top = faultfs.Mount(t, dest.top, faultfs.Faults{NFS4ACLs: true})
			}
			l := local.connect(t, direct, source.top, dest.top)
			for _, mode := range []uint32{0o700, 0o750} { // a new file, then one whose mode alone changes
				for _, path := range []string{"dir", "dir/file"} {
					source.chmod(path, mode)
					source.setAttr(path, attr, nfs4ACL(c.who))
				}
				r := l.sync("--acls", c.flag).want(0)
				if c.notice != "" {
					r.wantNotices(1, c.notice)
					dest.wantAttrs("dir/file", nil)
				} else {
					dest.wantAttrsOf(source)
				}
			}
		})
	}
}

// withDirectory launches haul on a host whose getent knows these entries, for users and
// groups alike, and otherwise ends with a status.
func withDirectory(t *testing.T, status string, entries ...string) launcher {
	bin := tempDir(t)
	script := "#!/bin/sh\ncase $2 in\n"
	for _, entry := range entries {
		fields := strings.Split(entry, ":")
		script += "'" + fields[0] + "'|" + fields[2] + ") echo '" + entry + "';;\n"
	}
	// Another process writes it: a descriptor of this one could pass to a child, and keep the script from running.
	install := exec.Command("install", "/dev/stdin", filepath.Join(bin, "getent"))
	install.Stdin = strings.NewReader(script + "*) exit " + status + ";;\nesac\n")
	must(t, install.Run())
	return func(args ...string) *exec.Cmd {
		cmd := direct(args...)
		cmd.Env = append(cmd.Environ(), "PATH="+bin)
		return cmd
	}
}

func TestOwnersAreMappedByTheSystemsDirectory(t *testing.T) {
	lab.NeedRoot(t)
	t.Parallel()
	const nobody, unknown, broken = "nobody:x:65534:", "2", "1"
	for name, c := range map[string]struct {
		sourceStatus, destStatus string
		sourceEntry, destEntry   string
		code, id                 int
		says                     string
	}{
		"another number there":       {unknown, unknown, "alice:x:5001:", "alice:x:6001:", 0, 6001, ""},
		"a name with a space":        {unknown, unknown, "domain users:x:5001:", "domain users:x:6001:", 0, 6001, ""},
		"unknown there":              {unknown, unknown, "alice:x:5001:", "bob:x:6001:", 0, 5001, ""},
		"its number is another's":    {unknown, unknown, "alice:x:5001:", "bob:x:5001:", 0, 0, `the user "alice" is dropped`},
		"a name that is a number":    {unknown, unknown, "6001:x:5001:", "bob:x:6001:", 0, 5001, ""},
		"a name that is an option":   {unknown, unknown, "--help:x:5001:", "--help:x:6001:", 0, 5001, ""},
		"the destination cannot ask": {unknown, broken, "alice:x:5001:", "bob:x:6001:", 3, 0, `cannot look up the user "alice"`},
		"the source cannot ask":      {broken, unknown, "bob:x:6001:", "bob:x:5001:", 3, 0, `cannot look up the user "5001"`},
	} {
		t.Run(name, func(t *testing.T) {
			source, dest := newMirrorDirs(t)
			source.file("file", "text")
			must(t, os.Chown(source.at("file"), 5001, 5001))
			source.setAttr("file", mirrorAccessACL, mirrorACL(5001))
			far := serve(t, withDirectory(t, c.destStatus, nobody, c.destEntry), dest.top, "--allow-privileged")
			near := far.client(withDirectory(t, c.sourceStatus, nobody, c.sourceEntry))
			r := run(t, near, "sync", "--owner", "--group", "--acls", source.top, far.url("")).want(c.code)
			if c.code != 0 {
				storageWantFailedAlone(r, "file", c.says)
				wantFiles(t, dest.top)
				return
			} else if c.says != "" {
				r.wantNotices(1, c.says)
			}
			dest.wantOwner("file", c.id, c.id)
			acl := dest.attrs("file")[mirrorAccessACL]
			if c.id != 0 && acl != mirrorACL(uint32(c.id)) || c.id == 0 && len(acl) >= len(mirrorACL(0)) {
				t.Errorf("the ACL is %q", acl)
			}
		})
	}
}

func TestALongListingNamesOwnersFromTheDirectoryOrElseByNumber(t *testing.T) {
	lab.NeedRoot(t)
	t.Parallel()
	source, _ := newMirrorDirs(t)
	source.file("file", "text")
	must(t, os.Chown(source.at("file"), 5001, 5002))
	out, err := withDirectory(t, "1", "alice:x:5001:")("ls", "-l", source.top).Output()
	if err != nil || !strings.Contains(string(out), "alice") || !strings.Contains(string(out), "5002") {
		t.Errorf("it listed %q (%v)", out, err)
	}
}
