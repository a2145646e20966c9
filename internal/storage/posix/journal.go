package posix

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"io"
	"os"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"haul/internal/ranges"
	"haul/internal/storage"
)

// docs/resume.md gives the journal's format.
const (
	journalMagic   = "haul-jnl"
	journalVersion = 1
	journalHeader  = len(journalMagic) + 4 + 8
	// journalled is the least size for which a journal is worth its flushes.
	journalled = 16 << 20
	maxJournal = 4 << 20
)

func encodeJournal(size int64, flushed ranges.Set) []byte {
	b := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32([]byte(journalMagic), journalVersion), uint64(size))
	for _, r := range flushed {
		b = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(b, uint64(r.Start)), uint64(r.End))
	}
	return binary.BigEndian.AppendUint64(b, xxh3.Hash(b))
}

// decodeJournal returns nothing of a journal that is damaged, or of another version or file.
func decodeJournal(b []byte, size int64) (flushed ranges.Set) {
	if len(b) < journalHeader+8 {
		return nil
	}
	for rest := b[journalHeader : len(b)-8]; len(rest) >= 16; rest = rest[16:] {
		flushed = append(flushed, ranges.Range{Start: int64(binary.BigEndian.Uint64(rest)), End: int64(binary.BigEndian.Uint64(rest[8:]))})
	}
	if !flushed.Within(size) || !bytes.Equal(b, encodeJournal(size, flushed)) {
		return nil
	}
	return flushed
}

func journalName(staged string) string { return staged[:len(staged)-len(dataSuffix)] + journalSuffix }

func readJournal(dir int, staged string, size int64) ranges.Set {
	fd, err := openAt(dir, journalName(staged), forReading|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil
	}
	file := os.NewFile(uintptr(fd), staged)
	defer file.Close()
	b, _ := io.ReadAll(io.LimitReader(file, maxJournal)) // what is cut short fails its check
	return decodeJournal(b, size)
}

// Checkpoint flushes through a descriptor of its own, so that writes go on meanwhile.
func (f *stagedFile) Checkpoint() error {
	f.journal.Lock()
	defer f.journal.Unlock()
	written := f.writtenRanges()
	if f.checkpointErr != nil || f.journalOver || f.entry.Size < journalled || f.dest.spec.NoFsync || written.Len() == f.journalClaims {
		return f.checkpointErr
	}
	f.checkpointErr = f.dest.fail(f.entry.Path, "flush", f.dest.at(f.entry.Path, func(dir *directory, _ string) error {
		fd, err := openAt(dir.fd, f.name, unix.O_WRONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
		if err != nil {
			return nil // the file is none the worse for it
		}
		flushErr, closeErr := flushFile(fd), unix.Close(fd)
		if cannotFlush(flushErr) {
			return closeErr
		} else if err := cmp.Or(flushErr, closeErr); err != nil {
			return err
		}
		// A journal that is lost or torn only costs time, so it is not flushed and its errors do not count.
		if fd, err := openAt(dir.fd, journalName(f.name), unix.O_WRONLY|unix.O_CREAT|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0o600); err == nil {
			journal := encodeJournal(f.entry.Size, written)
			_ = writeFull(fd, journal, 0)
			_ = unix.Ftruncate(fd, int64(len(journal))) // last, so that a kill does not find it empty
			closeQuietly(fd)
			f.hasJournal, f.journalClaims = true, written.Len()
		}
		return nil
	}))
	f.noteOverflow(f.checkpointErr)
	return f.checkpointErr
}

// dropFromJournal makes sure, on stable storage, that the journal claims nothing from an offset on.
func (f *stagedFile) dropFromJournal(dir *directory, from int64) error {
	f.journal.Lock()
	defer f.journal.Unlock()
	f.journalOver = true
	if !f.hasJournal {
		return nil
	}
	flushed := readJournal(dir.fd, f.name, f.entry.Size)
	if flushed.Remove(ranges.Range{Start: from, End: f.entry.Size}) == 0 {
		return nil
	}
	fd, err := openAt(dir.fd, journalName(f.name), unix.O_WRONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer closeQuietly(fd)
	journal := encodeJournal(f.entry.Size, flushed)
	if writeFull(fd, journal, 0) != nil {
		journal = nil
	}
	return cmp.Or(unix.Ftruncate(fd, int64(len(journal))), flushFile(fd))
}

func (f *stagedFile) writtenRanges() ranges.Set {
	f.tracking.Lock()
	defer f.tracking.Unlock()
	return f.unwritten.Complement(f.entry.Size)
}

func (f *stagedFile) noteWritten(r ranges.Range) {
	if f.entry.Size >= resumable {
		f.tracking.Lock()
		defer f.tracking.Unlock()
		f.unwritten.Remove(r)
	}
}

// endJournal waits for a checkpoint that is under way, allows no further one, and returns the error of any.
func (f *stagedFile) endJournal(remove bool) error {
	f.journal.Lock()
	defer f.journal.Unlock()
	if f.journalOver = true; f.hasJournal && remove {
		f.hasJournal = false
		f.dest.discard(storage.Staged{Path: f.entry.Path, Name: journalName(f.name)})
	}
	return f.checkpointErr
}
