package posix

import (
	"context"
	"encoding/binary"
	"strings"

	"github.com/fxamacker/cbor/v2"
	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

// uploadNote tells other sessions, in any process, of an unfinished upload. It lies
// beside the final name, under a staging name that follows from that name and the account.
type uploadNote struct {
	// Staged is the name of the file with the data.
	Staged, Client string
	// Replaces is the contentsID of the file that had the final name. If another file has it now, the note is stale.
	Replaces uint64
	Stream   bool
	Size     int64
	// Synced has the ranges that are durable. The keys of the stored note are those of the release.
	Synced ranges.Set `cbor:"Flushed"`
}

// contentsID identifies a file in a way that outlasts a change of mode or time, and is the same on every host. It is 0 for nil.
func contentsID(file *storage.Info) uint64 {
	if file == nil {
		return 0
	}
	return xxh3.HashSeed(binary.BigEndian.AppendUint64(nil, uint64(file.Size)), file.ID.Inode)
}

func (n *uploadNote) encode() []byte {
	b, _ := cbor.Marshal(n) // No type in a note can fail.
	return binary.BigEndian.AppendUint64(b, xxh3.Hash(b))
}

// readNote returns nil if this user has no note for the name, and an empty one if it is damaged or cannot be read.
func readNote(dir *directory, name string) *uploadNote {
	fd, _, err := openRegularAt(dir.fd, staging.UploadNoteName(dir.id, name), unix.O_RDONLY)
	if isErrno(err, unix.ENOENT) {
		return nil
	} else if err != nil {
		return &uploadNote{}
	}
	b := readRecord(fd, maxJournal)
	var n uploadNote
	end := len(b) - 8
	if end < 0 || binary.BigEndian.Uint64(b[end:]) != xxh3.Hash(b[:end]) {
		return &uploadNote{}
	}
	if err := cbor.Unmarshal(b[:end], &n); err != nil {
		return &uploadNote{}
	}
	return &n
}

// pendingNote is readNote, but returns nil for a stale note. A damaged note counts as that of a stream of which nothing is kept.
func pendingNote(dir *directory, name string, old *storage.Info) *uploadNote {
	n := readNote(dir, name)
	if n != nil && n.Staged == "" {
		return &uploadNote{Stream: true}
	} else if n == nil || n.Replaces != contentsID(old) {
		return nil
	}
	return n
}

// removeUpload removes a name's note, and its data unless a session still writes that.
func removeUpload(dir *directory, name string) {
	if n := readNote(dir, name); n != nil {
		_ = unlinkAt(dir.fd, staging.UploadNoteName(dir.id, name), 0) // What stays is for `haul clean`.
		n.dropData(dir)
	}
}

func (n *uploadNote) dropData(dir *directory) {
	if n != nil && isAbandoned(dir, n.Staged) {
		_ = unlinkAt(dir.fd, n.Staged, 0) // What stays is for `haul clean`.
	}
}

// BeingReplaced implements storage.Files.
func (e *Export) BeingReplaced(_ context.Context, path string, file *storage.Info) (pending bool) {
	_ = e.withTarget(path, func(dir *directory, name string) error { // The file's next use reports an error.
		n := pendingNote(dir, name, file)
		pending = n != nil && n.Stream
		return nil
	})
	return pending
}

// takeNoteOver ends the claim of an earlier upload. A stream's note takes the place of
// that one's in one step, since without a note its client would resume on the old version.
func (u *upload) takeNoteOver() error {
	if !u.spec.Stream || u.old == nil {
		removeUpload(u.dir, u.name)
		return nil
	}
	earlier, fresh := readNote(u.dir, u.name), staging.NewName(u.dir.id, &job.Entry{Path: u.name}, staging.JournalSuffix)
	if err := u.createNote(fresh); err != nil {
		return err
	}
	if err := renameAt(u.dir.fd, fresh, staging.UploadNoteName(u.dir.id, u.name)); err != nil {
		_ = unlinkAt(u.dir.fd, fresh, 0) // What stays is for `haul clean`.
		return err
	}
	earlier.dropData(u.dir)
	u.writeNote(nil) // If this fails, the empty note still guards the old version.
	return nil
}

func (u *upload) createNote(name string) (err error) {
	u.noteFD, err = openAt(u.dir.fd, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, 0o600)
	return err
}

// writeNote reports whether the note is there. It writes through a descriptor that it keeps,
// so that an upload which another has superseded never overwrites that one's note.
func (u *upload) writeNote(synced ranges.Set) bool {
	if u.noteFD < 0 {
		if err := u.createNote(staging.UploadNoteName(u.dir.id, u.name)); err != nil {
			return false
		}
	}
	b := (&uploadNote{u.staged, u.spec.Client, contentsID(u.old), u.spec.Stream, u.spec.Size, synced}).encode()
	return writeFull(u.noteFD, b, 0) == nil && unix.Ftruncate(u.noteFD, int64(len(b))) == nil && u.ownsNote()
}

func (u *upload) ownsNote() bool {
	if u.noteFD < 0 {
		return false
	}
	own, err := identify(u.noteFD)
	there, lookErr := lookAt(u.dir.fd, staging.UploadNoteName(u.dir.id, u.name))
	return err == nil && lookErr == nil && there.ID == own
}

func (u *upload) removeNote() {
	if u.ownsNote() {
		_ = unlinkAt(u.dir.fd, staging.UploadNoteName(u.dir.id, u.name), 0) // If it stays, it is stale.
	}
}

// guardsOldVersion reports whether a staging name is the note of a stream that has begun to replace a file
// which is still there. Without the note, that stream's client would resume on the old version and mix the two.
func guardsOldVersion(dir *directory, staged string) (guards bool) {
	if !strings.HasSuffix(staged, staging.JournalSuffix) {
		return false
	}
	if _, err := lookAt(dir.fd, strings.TrimSuffix(staged, staging.JournalSuffix)+staging.DataSuffix); err == nil {
		return false // It is that file's journal.
	}
	_ = eachName(dir.fd, func(name string) { // A failure ends the search.
		if staging.UploadNoteName(dir.id, name) != staged {
			return
		}
		if old, err := lookAt(dir.fd, name); err == nil {
			note := pendingNote(dir, name, old)
			guards = note != nil && note.Stream
		}
	})
	return guards
}
