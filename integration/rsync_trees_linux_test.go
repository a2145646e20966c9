package integration

import (
	"cmp"
	"crypto/sha256"
	encoding "encoding/binary"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"haul/internal/lab"
)

// This file makes and describes the random trees on which haul rsync is compared with rsync.

// node is one entry of such a tree. The letters for its kind are those of rsync's -i, and h is a hard link.
type node struct {
	Kind byte
	// Seed and Size give a file's contents. A Size of sparseSize is mostly a hole.
	Seed, Size int
	Mode       uint32
	// Day is the time, which is long before the test.
	Day      int
	UID, GID int
	// Target is a symlink's text, or the path of a hard link's first name.
	Target, Attr string
	// Reader, unless 0, is a user whom an ACL lets read.
	Reader uint32
}

const sparseSize = 300_000

// nodes holds trees by their paths. A directory sorts before what it holds.
type nodes map[string]node

func (n nodes) paths() []string { return slices.Sorted(maps.Keys(n)) }

func (n nodes) GoString() string {
	var text strings.Builder
	for _, p := range n.paths() {
		e := n[p]
		fmt.Fprintf(&text, "\n%c %q %o size=%d seed=%d day=%d %d:%d %q %q acl=%d",
			e.Kind, p, e.Mode, e.Size, e.Seed, e.Day, e.UID, e.GID, e.Target, e.Attr, e.Reader)
	}
	return text.String()
}

// nodeNames are few, so that two trees often have the same one.
var nodeNames = []string{"a", "b", "c.log", "d.tmp", "sub", "x y", "é\n\\#012", "-z"}

// treeMaker draws trees.
type treeMaker struct {
	*rapid.T
	// asRoot allows devices and several owners. Otherwise all belongs to nobody.
	asRoot bool
	// noLinks draws no hard links.
	acls, noLinks bool
	nodes         nodes
}

func pick[T any](t *rapid.T, label string, choices ...T) T {
	return rapid.SampledFrom(choices).Draw(t, label)
}

// oneIn is true about once in so many draws. It shrinks to false.
func oneIn(t *rapid.T, times int, label string) bool {
	spread := rapid.Uint64().Draw(t, label) * 0x9e3779b97f4a7c15 >> 32 // rapid prefers small numbers.
	return spread%uint64(times) == uint64(times-1)
}

func (m treeMaker) node(kind byte) node {
	n := node{Kind: kind, Day: pick(m.T, "day", 1, 2, 3), UID: lab.Nobody, GID: lab.Nobody}
	if m.asRoot {
		n.UID, n.GID = pick(m.T, "uid", 0, 0, 1), pick(m.T, "gid", 0, 0, 2)
	}
	n.Mode = pick[uint32](m.T, "mode", 0o644, 0o600, 0o755, 0o666, 0o444, 0o4755)
	switch kind {
	case 'd':
		n.Mode = pick[uint32](m.T, "mode", 0o755, 0o700, 0o777, 0o2775, 0o555)
	case 'f':
		n.Seed, n.Size = pick(m.T, "seed", 0, 1), pick(m.T, "size", 10, 0, 2000, sparseSize)
	case 'S', 'D':
		n.Mode &= 0o777
	case 'L':
		n.Target = pick(m.T, "target", "a", "missing", "sub")
	}
	if kind == 'd' || kind == 'f' {
		n.Attr = pick(m.T, "attr", "", "", "one", "two")
		if m.acls {
			n.Reader = pick[uint32](m.T, "reader", 0, 1, 2)
		}
	}
	return n
}

// fill adds up to so many entries at or below the directory top, which it makes if need be.
func (m treeMaker) fill(top string, most int) {
	if _, exists := m.nodes[top]; !exists {
		m.nodes[top] = m.node('d')
	}
	for range rapid.IntRange(0, most).Draw(m.T, "entries") {
		dirs, files := m.below(top, 'd'), m.below(top, 'f')
		p := pick(m.T, "dir", dirs...) + "/" + pick(m.T, "name", nodeNames...)
		kind := pick[byte](m.T, "kind", 'f', 'd', 'f', 'L', 'f', 'h', 'd', 'S', 'D')
		switch _, exists := m.nodes[p]; {
		case exists, kind == 'D' && !m.asRoot, kind == 'h' && (len(files) == 0 || m.noLinks):
		case kind == 'h':
			m.nodes[p] = node{Kind: 'h', Target: pick(m.T, "first name", files...)}
		default:
			m.nodes[p] = m.node(kind)
		}
	}
}

func (m treeMaker) below(top string, kind byte) []string {
	return slices.DeleteFunc(m.nodes.paths(), func(p string) bool {
		return m.nodes[p].Kind != kind || p != top && !strings.HasPrefix(p, top+"/")
	})
}

// olderCopy adds a copy of the tree at from, in which entries are missing, changed, of another kind or extra.
func (m treeMaker) olderCopy(from, to string) {
	for _, p := range m.nodes.paths() {
		rest, inside := strings.CutPrefix(p+"/", from+"/")
		n, copied := m.nodes[p], path.Join(to, rest)
		if !inside || p != from && m.nodes[path.Dir(copied)].Kind != 'd' {
			continue
		}
		if n.Kind == 'h' {
			n = m.nodes[n.Target]
		}
		switch fate := pick(m.T, "fate", "same", "changed", "missing", "same", "other kind", "other mode", "other time"); {
		case fate == "changed":
			n = m.node(n.Kind)
		case fate == "other mode":
			n.Mode ^= 0o040
		case fate == "other time":
			n.Day = pick(m.T, "day", 0, 4)
		case p == from:
		case fate == "missing":
			continue
		case fate == "other kind":
			n = m.node(pick[byte](m.T, "kind", 'f', 'd', 'L', 'S'))
		}
		m.nodes[copied] = n
	}
	m.noLinks = true // Where such names need different metadata, haul separates them, and rsync changes one through the other.
	m.fill(to, 3)
}

// longAgo is before the test, and after each node's Day.
var longAgo = time.Date(2020, 2, 1, 0, 0, 0, 0, time.UTC)

func (n nodes) make(t testing.TB, top string) {
	paths := n.paths()
	for _, p := range paths {
		switch e, full := n[p], filepath.Join(top, p); e.Kind {
		case 'd':
			must(t, os.Mkdir(full, 0o700))
		case 'f':
			must(t, os.WriteFile(full, randomBytes(byte(e.Seed), min(e.Size, 2000)), 0o600))
			must(t, os.Truncate(full, int64(e.Size)))
		case 'L':
			must(t, os.Symlink(e.Target, full))
		case 'S':
			must(t, unix.Mkfifo(full, 0o600))
		case 'D':
			must(t, unix.Mknod(full, unix.S_IFCHR|0o600, int(unix.Mkdev(1, 3)))) // It is /dev/null.
		}
	}
	for _, p := range paths {
		if n[p].Kind == 'h' {
			must(t, os.Link(filepath.Join(top, n[p].Target), filepath.Join(top, p)))
		}
	}
	for _, p := range paths {
		e, full := n[p], filepath.Join(top, p)
		if e.Kind == 'h' {
			continue
		}
		must(t, os.Lchown(full, e.UID, e.GID))
		if e.Attr != "" {
			must(t, unix.Setxattr(full, "user.note", []byte(e.Attr), 0))
		}
		if e.Reader != 0 {
			must(t, unix.Setxattr(full, aclAttr, aclFor(e.Reader), 0))
		}
		if e.Kind != 'L' {
			must(t, unix.Chmod(full, e.Mode))
		}
		when := unix.NsecToTimespec(time.Date(2020, 1, 1+e.Day, 0, e.Day*7, 0, 123456789, time.UTC).UnixNano())
		must(t, unix.UtimesNanoAt(unix.AT_FDCWD, full, []unix.Timespec{when, when}, unix.AT_SYMLINK_NOFOLLOW))
	}
}

const aclAttr = "system.posix_acl_access"

// aclFor returns an ACL, in Linux's form, that lets a user read. A later chmod sets the rights of the others in it.
func aclFor(reader uint32) []byte {
	const owner, user, group, mask, others, nobody = 0x01, 0x02, 0x04, 0x10, 0x20, 1<<32 - 1
	acl := encoding.LittleEndian.AppendUint32(nil, 2) // It begins with its version.
	for _, line := range [][3]uint32{{owner, 6, nobody}, {user, 4, reader}, {group, 4, nobody}, {mask, 4, nobody}, {others, 0, nobody}} {
		acl = encoding.LittleEndian.AppendUint32(acl, line[1]<<16|line[0])
		acl = encoding.LittleEndian.AppendUint32(acl, line[2])
	}
	return acl
}

// found is what is compared of an entry.
type found struct {
	Mode     fs.FileMode
	UID, GID uint32
	// Time is "recent" for one that the run has given.
	Time                string
	Contents, Attr, ACL string
	// FirstName is the first of all the names that a regular file has.
	FirstName string
}

func (f found) GoString() string {
	if f == (found{}) {
		return "nothing"
	}
	return fmt.Sprintf("{%v %d:%d %s %q %q %s %q}", f.Mode, f.UID, f.GID, f.Time, f.Contents, f.Attr, f.ACL, f.FirstName)
}

func describeTree(t testing.TB, top string) map[string]found {
	all, firstNames := make(map[string]found), make(map[uint64]string)
	must(t, filepath.Walk(top, func(full string, info fs.FileInfo, err error) error {
		if err != nil || full == top {
			return err
		}
		p, stat := full[len(top)+1:], info.Sys().(*syscall.Stat_t)
		f := found{Mode: info.Mode(), UID: stat.Uid, GID: stat.Gid, Time: "recent"}
		if info.ModTime().Before(longAgo) {
			f.Time = info.ModTime().UTC().Format(time.RFC3339Nano)
		}
		value := make([]byte, 64)
		if size, err := unix.Lgetxattr(full, "user.note", value); err == nil {
			f.Attr = string(value[:size])
		}
		if size, err := unix.Lgetxattr(full, aclAttr, value); err == nil {
			f.ACL = fmt.Sprintf("%.4x", sha256.Sum256(value[:size]))
		}
		switch {
		case info.Mode().IsRegular():
			data, err := os.ReadFile(full)
			must(t, err)
			f.Contents = fmt.Sprintf("%d bytes, %.4x", len(data), sha256.Sum256(data))
			firstNames[stat.Ino] = cmp.Or(firstNames[stat.Ino], p)
			f.FirstName = firstNames[stat.Ino]
		case info.Mode()&fs.ModeSymlink != 0:
			f.Contents, err = os.Readlink(full)
		case info.Mode()&fs.ModeDevice != 0:
			f.Contents = fmt.Sprint(stat.Rdev)
		}
		all[p] = f
		return err
	}))
	return all
}
