package posix

import (
	"cmp"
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

// What shards leave for each other has a staging name that no process owns. In
// place of the owner it has shardMark, a kind and five bytes of a hash of the
// source's version. The kinds are never 0, which would read as let go.
const (
	shardMark = "shrd"

	// A held file is whole and flushed. A split one is whole once the records cover it.
	heldKind, splitKind, shelfKind = 'h', 's', 'j'

	// maxSplitFiles bounds those of earlier jobs that a shard keeps in mind.
	maxSplitFiles = 4 * job.MaxShards
)

func shardName(dir storage.FileID, e *job.Entry, kind byte, version uint64, serial uint32) string {
	var owner stagingOwner
	binary.BigEndian.PutUint64(owner[2:], version)
	copy(owner[:], shardMark+string(kind))
	suffix := dataSuffix
	if kind == shelfKind {
		suffix = linkSuffix
	}
	return ownedName(dir, e, owner, serial, suffix)
}

func (o stagingOwner) ofShards() bool { return string(o[:len(shardMark)]) == shardMark }

// isSplitName cannot check the last field, which depends on the directory.
func isSplitName(name string) bool {
	fields, err := hex.DecodeString(strings.TrimSuffix(strings.TrimPrefix(name, stagingPrefix), dataSuffix))
	return err == nil && len(name) == stagingNameLen && len(fields) == stagingBytes && strings.HasPrefix(string(fields[ownerStart:]), shardMark+string(splitKind))
}

// withoutSerial is the same for all split files of one name and version.
func withoutSerial(name string) string { return name[:len(stagingPrefix)+2*ownerEnd] }

// versionOf takes in whether files are flushed, so that a job which flushes trusts none that was not.
func (s *Shards) versionOf(e *job.Entry) xxh3.Uint128 {
	_, name := job.Split(s.dest.stagedAs(e).Path)
	return xxh3.HashString128(fmt.Sprint(e.Size, e.ModTime, e.Stamp, s.dest.spec.NoFsync, "/", name))
}

func (s *Shards) heldName(dir *directory, e *job.Entry) string {
	version := s.versionOf(e)
	return shardName(dir.id, s.dest.stagedAs(e), heldKind, version.Hi, uint32(version.Lo))
}

func (s *Shards) pieceKey(e *job.Entry) string {
	return fmt.Sprintf("%x", xxh3.HashString128Seed(e.Path, s.versionOf(e).Lo).Bytes())
}

// Hold leaves a parked file to the last pass, which gives it its metadata anew.
func (s *Shards) Hold(p storage.Staged, e *job.Entry) error {
	d := s.dest
	return d.fail(e.Path, "set it aside", d.change(e.Path, func(dir *directory, _ string) error {
		if d.privileged && d.spec.Preserve.Owner { // only a file of one's own is taken up
			_ = unix.Fchownat(dir.fd, p.Name, os.Geteuid(), keepID, unix.AT_SYMLINK_NOFOLLOW)
		}
		return renameAt(dir.fd, p.Name, s.heldName(dir, e))
	}))
}

// Holds reports whether a shard has left this version of a file whole, and nothing has written to it since.
func (s *Shards) Holds(e *job.Entry) (held bool) {
	_ = s.dest.at(e.Path, func(dir *directory, _ string) error {
		have, err := lookAt(dir.fd, s.heldName(dir, e))
		held = err == nil && adoptable(have) && have.Size == e.Size && s.dest.timeIsRight(dir, e, have)
		return nil
	})
	return held
}

// Take returns a file that the shards have left whole, ready to be sealed, or else nil.
func (s *Shards) Take(e *job.Entry, pieces map[string][]storage.Piece) storage.Writer {
	d, name := s.dest, ""
	if len(pieces) > 0 {
		name = covering(pieces[s.pieceKey(e)], e.Size)
	}
	if name == "" && !s.Holds(e) {
		return nil
	}
	d.takeLease()
	f := &stagedFile{dest: d, entry: e, fd: -1, resumed: true}
	f.written.Store(e.Size)
	d.changed.Store(true)
	err := d.change(e.Path, func(dir *directory, _ string) error {
		own := stagingName(dir.id, d.stagedAs(e), dataSuffix)
		if err := renameAt(dir.fd, cmp.Or(name, s.heldName(dir, e)), own); err != nil {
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
	} else if f.name != "" {
		f.Discard()
	}
	return nil
}

// covering returns the one staged file of which the pieces make up the whole, if there is one.
func covering(pieces []storage.Piece, size int64) (staged string) {
	lacking := ranges.Whole(size)
	for _, piece := range pieces {
		if staged = piece.Staged; staged != pieces[0].Staged {
			return ""
		}
		lacking.Remove(ranges.Range{Start: piece.Start, End: piece.End})
	}
	if len(lacking) > 0 {
		return ""
	}
	return staged
}

// splitFile is a shard's way into a staged file that all share. It never removes it.
type splitFile struct{ *stagedFile }

// StagePart opens the shared file for an entry's Part. It returns the piece to
// record once that is sealed, and the ranges in it that may be right already.
func (s *Shards) StagePart(e *job.Entry) (_ storage.Writer, piece storage.Piece, kept ranges.Set, err error) {
	d := s.dest
	f := &stagedFile{dest: d, entry: e, fd: -1}
	piece = storage.Piece{File: s.pieceKey(e), Start: e.Part.Start, End: e.Part.End}
	d.changed.Store(true)
	err = d.change(e.Path, func(dir *directory, name string) (err error) {
		if err := refuseStagingName(dir, name); err != nil {
			return err
		}
		f.volume = d.volumeOf(dir)
		if f.name, err = s.agreeOnFile(dir, e, "split-"+piece.File); err != nil {
			return err
		}
		if err := f.reopen(); err != nil {
			return err
		}
		if have, err := statOpen(f.fd); err != nil || !adoptable(&have) || have.Size != e.Size {
			return cmp.Or(err, errDiscarded)
		}
		// The cache may hold pages that failed to reach storage, and that no flush would write again.
		if kept = reportedData(f.fd, *e.Part, keptGap); len(kept) > 0 && d.needsFlush(f.volume) {
			err = f.flush()
			dropCached(f.fd)
		}
		return err
	})
	if err != nil {
		_ = f.close()
		return nil, piece, nil, d.fail(e.Path, "share it with the other shards", err)
	}
	f.resumed, piece.Staged = len(kept) > 0 || !f.volume.reportsHoles, f.name
	return splitFile{f}, piece, kept, nil
}

// agreeOnFile returns the name that the first shard to come has chosen. A name is
// made once, at random, so a record never vouches for a file that was made anew.
func (s *Shards) agreeOnFile(dir *directory, e *job.Entry, pointer string) (string, error) {
	fresh := shardName(dir.id, s.dest.stagedAs(e), splitKind, s.versionOf(e).Hi, rand.Uint32())
	name, err := readLink(s.fd, pointer)
	if isAny(err, unix.ENOENT) {
		s.mu.Lock()
		name = cmp.Or(s.splitFiles[job.Join(dir.path, withoutSerial(fresh))], fresh)
		s.mu.Unlock()
		if err = nil; name == fresh {
			err = createSized(dir, name, e.Size)
		}
		if err == nil {
			err = uninterrupted(func() error { return unix.Symlinkat(name, s.fd, pointer) })
		}
		if isAny(err, unix.EEXIST) {
			name, err = readLink(s.fd, pointer)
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

// Seal flushes the part, and leaves the metadata to the last pass.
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
	_ = f.close() // a rerun checks what is there
}

func (f splitFile) KeepForResume()                { f.Discard() }
func (splitFile) Checkpoint() error               { return nil }
func (splitFile) Contents(func(fileset.Contents)) {}
