package posix

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"io"
	"os"
	"sync"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"haul/internal/ranges"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

// docs/dev/formats.md gives the journal's format.
const (
	journalMagic   = "haul-jnl"
	journalVersion = 1
	journalHeader  = len(journalMagic) + 4 + 8
	// minJournalled is the least size for which a journal is worth its syncs.
	minJournalled = 16 << 20
	maxJournal    = 4 << 20
)

func encodeJournal(size int64, synced ranges.Set) []byte {
	b := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32([]byte(journalMagic), journalVersion), uint64(size))
	for _, r := range synced {
		b = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(b, uint64(r.Start)), uint64(r.End))
	}
	return binary.BigEndian.AppendUint64(b, xxh3.Hash(b))
}

// decodeJournal returns nothing of a journal that is damaged, or of another version or file.
func decodeJournal(b []byte, size int64) (synced ranges.Set) {
	if len(b) < journalHeader+8 {
		return nil
	}
	for rest := b[journalHeader : len(b)-8]; len(rest) >= 16; rest = rest[16:] {
		synced = append(synced, ranges.Range{Start: int64(binary.BigEndian.Uint64(rest)), End: int64(binary.BigEndian.Uint64(rest[8:]))})
	}
	if !synced.Within(size) || !bytes.Equal(b, encodeJournal(size, synced)) {
		return nil
	}
	return synced
}

// readRecord returns the contents of a small file of haul's own, and closes it. The caller must detect contents that are cut short.
func readRecord(fd int, limit int64) []byte {
	file := os.NewFile(uintptr(fd), "record")
	defer file.Close()
	contents, _ := io.ReadAll(io.LimitReader(file, limit))
	return contents
}

func readJournal(dir int, staged string, size int64) ranges.Set {
	fd, err := openAt(dir, staging.JournalName(staged), forReading|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil
	}
	return decodeJournal(readRecord(fd, maxJournal), size)
}

// journalState is what a staged file knows of its journal. Its lock is held during a checkpoint.
type journalState struct {
	mu            sync.Mutex
	exists, ended bool
	// recorded is how many bytes the journal vouches for.
	recorded int64
	// err is a checkpoint's failure. It is kept, since storage may report a lost write to one sync only.
	err error
}

// Checkpoint syncs through a descriptor of its own, so that writes go on meanwhile.
func (f *stagedFile) Checkpoint() error {
	j := &f.journal
	j.mu.Lock()
	defer j.mu.Unlock()
	written := f.progress.worthChecking(f.entry.Size)
	if j.err != nil || j.ended || f.entry.Size < minJournalled || f.tree.spec.NoFsync || written.Len() == j.recorded {
		return j.err
	}
	err := f.inDir(func(dir *directory) error {
		fd, err := openAt(dir.fd, f.name, forWriting, 0)
		if err != nil {
			return nil // The file is none the worse without a checkpoint.
		}
		synced, err := syncData(fd)
		if err := cmp.Or(err, unix.Close(fd)); err != nil || !synced {
			return err
		}
		// A journal that is lost or torn only costs time, so it is not synced and its errors do not count.
		if fd, err := openAt(dir.fd, staging.JournalName(f.name), forWriting|unix.O_CREAT, 0o600); err == nil {
			journal := encodeJournal(f.entry.Size, written)
			_ = writeFull(fd, journal, 0)
			_ = unix.Ftruncate(fd, int64(len(journal))) // This comes last, so that a kill does not leave it empty.
			closeQuietly(fd)
			j.exists, j.recorded = true, written.Len()
		}
		return nil
	})
	j.err = f.tree.fail(f.entry.Path, "flush", err)
	f.tree.space.noteIfFull(f, j.err)
	return j.err
}

// dropFromJournal makes sure, on stable storage, that the journal vouches for nothing from an offset on.
func (f *stagedFile) dropFromJournal(dir *directory, from int64) error {
	f.journal.mu.Lock()
	defer f.journal.mu.Unlock()
	f.journal.ended = true
	if !f.journal.exists {
		return nil
	}
	synced := readJournal(dir.fd, f.name, f.entry.Size)
	dropped := synced.Remove(ranges.Range{Start: from, End: f.entry.Size})
	if dropped == 0 {
		return nil
	}
	fd, err := openAt(dir.fd, staging.JournalName(f.name), forWriting, 0)
	if err != nil {
		return err
	}
	defer closeQuietly(fd)
	journal := encodeJournal(f.entry.Size, synced)
	if err := writeFull(fd, journal, 0); err != nil {
		journal = nil
	}
	return cmp.Or(unix.Ftruncate(fd, int64(len(journal))), fsync(fd))
}

// endJournal waits for a checkpoint that is under way, allows no further one, and returns the error of any.
func (f *stagedFile) endJournal(remove bool) error {
	j := &f.journal
	j.mu.Lock()
	defer j.mu.Unlock()
	j.ended = true
	if j.exists && remove {
		j.exists = false
		f.tree.discard(storage.Staged{Path: f.entry.Path, Name: staging.JournalName(f.name)})
	}
	return j.err
}
