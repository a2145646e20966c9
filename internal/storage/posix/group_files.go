package posix

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/storage"
)

// This file implements storage.SharedFiles.
//
// What the members of a group leave for each other has a staging name that no process owns. In
// place of the owner it has groupMark, a kind and five bytes of a hash of the source's version.
// No kind is 0, which would mark the name of a file that its job has given up.
const (
	groupMark = "shrd"

	// A held file is whole and durable. A split file is one that several members write.
	heldKind, splitKind, groupsDirKind = 'h', 's', 'j'

	// maxSplitFiles bounds those of earlier groups that a member remembers.
	maxSplitFiles = 16384
)

func groupOwnedName(dir storage.FileID, e *job.Entry, kind byte, version uint64, serial uint32) string {
	var owner stagingOwner
	binary.BigEndian.PutUint64(owner[2:], version)
	copy(owner[:], groupMark+string(kind))
	suffix := dataSuffix
	if kind == groupsDirKind {
		suffix = linkSuffix
	}
	return ownedName(dir, e, owner, serial, suffix)
}

func (o stagingOwner) ofShards() bool { return string(o[:len(groupMark)]) == groupMark }

// isSplitName cannot check the last field, which depends on the directory.
func isSplitName(name string) bool {
	fields, err := hex.DecodeString(strings.TrimSuffix(strings.TrimPrefix(name, stagingPrefix), dataSuffix))
	return err == nil && len(name) == stagingNameLen && len(fields) == stagingBytes && strings.HasPrefix(string(fields[ownerStart:]), groupMark+string(splitKind))
}

// withoutSerial is the same for all split files of one name and version.
func withoutSerial(name string) string { return name[:len(stagingPrefix)+2*ownerEnd] }

// versionOf includes whether files are synced, so that a job which syncs trusts no file that was not.
func (g *Shards) versionOf(e *job.Entry) xxh3.Uint128 {
	_, name := job.Split(g.dest.stagedAs(e).Path)
	return xxh3.HashString128(fmt.Sprint(e.Size, e.ModTime, e.ChangeStamp, g.dest.spec.NoFsync, "/", name))
}

func (g *Shards) heldName(dir *directory, e *job.Entry) string {
	version := g.versionOf(e)
	return groupOwnedName(dir.id, g.dest.stagedAs(e), heldKind, version.Hi, uint32(version.Lo))
}

func (g *Shards) Key(e *job.Entry) string {
	return fmt.Sprintf("%x", xxh3.HashString128Seed(e.Path, g.versionOf(e).Lo).Bytes())
}

// Hold may change the file's owner, since the finisher sets all metadata again.
func (g *Shards) Hold(_ context.Context, file storage.Staged, e *job.Entry) error {
	d := g.dest
	return d.fail(e.Path, "set it aside", d.change(e.Path, func(dir *directory, _ string) error {
		if d.privileged && d.spec.Preserve.Owner { // A job adopts only the files of its own user.
			_ = unix.Fchownat(dir.fd, file.Name, os.Geteuid(), keepID, unix.AT_SYMLINK_NOFOLLOW)
		}
		return renameAt(dir.fd, file.Name, g.heldName(dir, e))
	}))
}

func (g *Shards) Holds(_ context.Context, e *job.Entry) (held bool) {
	_ = g.dest.at(e.Path, func(dir *directory, _ string) error {
		have, err := lookAt(dir.fd, g.heldName(dir, e))
		held = err == nil && adoptable(have) && have.Size == e.Size && g.dest.timeIsRight(dir, e, have)
		return nil
	})
	return held
}

func (g *Shards) AbandonRest() { g.abandoned.Store(true) }

func (g *Shards) Take(ctx context.Context, e *job.Entry, name string) storage.Writer {
	d := g.dest
	if name == "" && !g.Holds(ctx, e) || name != "" && !isSplitName(name) {
		return nil
	}
	d.takeLease()
	f := &stagedFile{dest: d, entry: e, fd: -1, resumed: true}
	f.written.Store(e.Size)
	d.changed.Store(true)
	err := d.change(e.Path, func(dir *directory, _ string) error {
		own := stagingName(dir.id, d.stagedAs(e), dataSuffix)
		if err := renameAt(dir.fd, cmp.Or(name, g.heldName(dir, e)), own); err != nil {
			return err
		}
		f.name, f.volume = own, d.volumeOf(dir)
		if item, err := lookAt(dir.fd, own); err != nil || !adoptable(item) || item.Size != e.Size {
			return errDiscarded
		}
		return chmodAt(dir.fd, own, 0o600)
	})
	if err == nil || f.name != "" && refused(err) {
		return f
	}
	if f.name != "" {
		f.Discard()
	}
	return nil
}

// splitFile is the Writer of a storage.Part.
type splitFile struct{ *stagedFile }

func (g *Shards) OpenPart(_ context.Context, e *job.Entry) (storage.Part, error) {
	d := g.dest
	f := &stagedFile{dest: d, entry: e, fd: -1}
	var kept ranges.Set
	d.changed.Store(true)
	err := d.change(e.Path, func(dir *directory, name string) (err error) {
		if err := refuseStagingName(dir, name); err != nil {
			return err
		}
		f.volume = d.volumeOf(dir)
		f.name, err = g.agreeOnFile(dir, e, "split-"+g.Key(e))
		if err != nil {
			return err
		}
		if err := f.reopen(); err != nil {
			return err
		}
		if have, err := statOpen(f.fd); err != nil || !adoptable(&have) || have.Size != e.Size {
			return cmp.Or(err, errDiscarded)
		}
		// The cache may hold pages that failed to reach storage, and that no sync would write again.
		kept = reportedData(f.fd, *e.Part, keptGap)
		if len(kept) > 0 && d.needsFlush(f.volume) {
			err = f.flush()
			dropCached(f.fd)
		}
		return err
	})
	if err != nil {
		_ = f.close()
		return storage.Part{}, d.fail(e.Path, "share it with the other shards", err)
	}
	f.resumed = len(kept) > 0 || !f.volume.reportsHoles
	return storage.Part{Writer: splitFile{f}, Name: f.name, Kept: kept}, nil
}

// agreeOnFile returns the name that the first member to come has chosen, and has stored in a symlink
// named pointer. Each name has a random part, so a file that is made anew never gets an earlier name.
func (g *Shards) agreeOnFile(dir *directory, e *job.Entry, pointer string) (string, error) {
	fresh := groupOwnedName(dir.id, g.dest.stagedAs(e), splitKind, g.versionOf(e).Hi, rand.Uint32())
	name, err := readLink(g.fd, pointer)
	if isAny(err, unix.ENOENT) {
		g.mu.Lock()
		name = cmp.Or(g.splitFiles[job.Join(dir.path, withoutSerial(fresh))], fresh)
		g.mu.Unlock()
		err = nil
		if name == fresh {
			err = createSized(dir, name, e.Size)
		}
		if err == nil {
			err = uninterrupted(func() error { return unix.Symlinkat(name, g.fd, pointer) })
		}
		if isAny(err, unix.EEXIST) {
			name, err = readLink(g.fd, pointer)
		}
		if err != nil || name != fresh {
			_ = unlinkAt(dir.fd, fresh, 0)
		}
	}
	if err == nil && (!isSplitName(name) || withoutSerial(name) != withoutSerial(fresh)) {
		err = errDiscarded
	}
	return name, err
}

func createSized(dir *directory, name string, size int64) error {
	fd, err := openAt(dir.fd, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return cmp.Or(uninterrupted(func() error { return unix.Ftruncate(fd, size) }), unix.Close(fd))
}

// Seal syncs the part, and leaves the metadata to the finisher.
func (f splitFile) Seal() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	err := f.reopen()
	if err == nil && f.dest.needsFlush(f.volume) {
		err = f.flush()
	}
	return f.dest.fail(f.entry.Path, "flush", cmp.Or(f.overflowed(), err, f.close()))
}

func (f splitFile) Discard() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.discarded = true
	_ = f.close() // A rerun checks what is there.
}

func (f splitFile) KeepForResume()                { f.Discard() }
func (splitFile) Checkpoint() error               { return nil }
func (splitFile) Contents(func(fileset.Contents)) {}
