//go:build linux

package faultfs

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// volume applies one mount's faults.
type volume struct {
	Faults
	backing string
}

// locate returns where a path of the mount is, or would be, in the backing
// directory.
func (v *volume) locate(path string) string {
	if !v.FoldCase {
		return filepath.Join(v.backing, path)
	}
	at := v.backing
	for name := range strings.SplitSeq(path, "/") {
		at = filepath.Join(at, storedName(at, name))
	}
	return at
}

// storedName returns the spelling under which dir holds name, or else name.
func storedName(dir, name string) string {
	if _, err := os.Lstat(filepath.Join(dir, name)); err == nil {
		return name
	}
	entries, _ := os.ReadDir(dir) // The request itself will meet any error.
	for _, entry := range entries {
		if strings.EqualFold(entry.Name(), name) {
			return entry.Name()
		}
	}
	return name
}

// before runs the hook for a located path.
func (v *volume) before(op Op, at string) syscall.Errno {
	if v.Before == nil {
		return 0
	}
	return v.Before(op, v.relative(at))
}

func (v *volume) beforeIO(op Op, at string, offset int64, length int) syscall.Errno {
	if errno := v.before(op, at); errno != 0 || v.BeforeIO == nil {
		return errno
	}
	return v.BeforeIO(op, v.relative(at), offset, length)
}

func (v *volume) relative(at string) string {
	path, _ := filepath.Rel(v.backing, at) // Both are absolute.
	return path
}

// report turns a backing file's status into the mount's.
func (v *volume) report(at string, st syscall.Stat_t, out *fuse.Attr) {
	st.Ctim = syscall.NsecToTimespec(st.Ctim.Nano() - v.ClockLag.Nanoseconds())
	for _, ts := range []*syscall.Timespec{&st.Atim, &st.Mtim, &st.Ctim} {
		*ts = syscall.Timespec(v.timespec(time.Unix(ts.Unix()), true))
	}
	out.FromStat(&st)
	if kind(&st) == syscall.S_IFREG && v.offline(at) {
		out.Blocks = 0
	}
}

func (v *volume) offline(at string) bool { return v.Offline != nil && v.Offline(v.relative(at)) }

// nfs4ACL is stored under another name, since the backing file system does not know it.
const nfs4ACL, storedNFS4ACL = "system.nfs4_acl", "trusted.faultfs"

// storedAttr returns the name under which the backing file has an extended attribute.
func (v *volume) storedAttr(name string) string {
	if v.NFS4ACLs && name == nfs4ACL {
		return storedNFS4ACL
	}
	if v.Layouts && name == "lustre.lov" {
		return StoredLayout
	}
	return name
}

// timespec returns t as the mount keeps it or, if it is not given, the value
// that leaves a time as it is.
func (v *volume) timespec(t time.Time, given bool) unix.Timespec {
	ts, err := unix.TimeToTimespec(t.Truncate(v.TimeGranularity))
	if !given || err != nil {
		return unix.Timespec{Nsec: unix.UTIME_OMIT}
	}
	return ts
}
