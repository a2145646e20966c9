package posix

import (
	"cmp"
	"context"
	"crypto/rand"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
)

// reserved is the least size for which space is claimed ahead.
const reserved = 16 << 20

// reserve makes a full disk show before a large file has been sent.
func (f *stagedFile) reserve() error {
	size, room := f.entry.Size, &f.dest.room
	if size < reserved || f.entry.Sparse {
		return nil
	}
	err := f.claimSpace()
	for isFull(err) && room.relieved() {
		err = f.claimSpace()
	}
	if !isFull(err) {
		return err
	}
	// The file takes its chance if the job's other files may yet make room for it.
	free, _ := f.freeSpace()
	if isAny(err, unix.EDQUOT) || free >= size { // the free space is not what limits it
		free = 0
	}
	if size <= free+room.mayCome() {
		return nil
	}
	return err
}

// claimSpace takes all the room for a new file, or none. Only errors about room count.
func (f *stagedFile) claimSpace() error {
	// A server's free space may be out of date, or not count what it compresses.
	if f.volume.class != sharedStorage && f.lacksRoom() {
		return unix.ENOSPC
	}
	if f.volume.class == memoryStorage { // where allocating means clearing, which doubles the cost
		return nil
	}
	f.dest.room.reserving.RLock()
	defer f.dest.room.reserving.RUnlock()
	err := allocate(f.fd, f.entry.Size)
	if !isAny(err, unix.ENOSPC, unix.EDQUOT, unix.EFBIG) {
		return nil
	}
	_ = unix.Ftruncate(f.fd, 0) // a failed allocation may have taken a part
	// ZFS, also behind a server, refuses unless 110% of the uncompressed size is free.
	if isAny(err, unix.ENOSPC) && f.volume.class != localStorage && !f.lacksRoom() {
		return nil
	}
	return err
}

// lacksRoom reports whether the free space shows that a new file cannot fit.
func (f *stagedFile) lacksRoom() bool {
	free, known := f.freeSpace()
	return known && !f.volume.compresses && free < f.entry.Size
}

func (f *stagedFile) freeSpace() (free int64, known bool) {
	var volume unix.Statfs_t
	if unix.Fstatfs(f.fd, &volume) != nil || volume.Blocks == 0 {
		return 0, false
	}
	blocks := widen(volume.Bavail)
	if unix.Geteuid() == 0 { // root may use the blocks that are set aside
		blocks = max(blocks, widen(volume.Bfree))
	}
	return int64(min(blocks*uint64(volume.Bsize), 1<<62)), true
}

// refusal remembers the last file that CheckRoom turned away, so that a directory's others need no trial.
type refusal struct {
	mu   sync.Mutex
	dir  string
	size int64
	err  error
	at   time.Time
}

const refusalLasts = time.Second

// CheckRoom returns an error if a file cannot fit now, so that it need not be sent to find that out.
// It tries a file of its own, and so is for a destination that has proved full.
func (d *Dest) CheckRoom(ctx context.Context, e *job.Entry) error {
	size := e.Size
	if e.Sparse {
		size = min(size, pageSize)
	}
	if size <= d.room.spare() || len(d.leftoversOf(e)) > 0 {
		return nil
	}
	dir, _ := job.Split(e.Path)
	last := &d.refusal
	last.mu.Lock()
	defer last.mu.Unlock()
	if last.dir != dir || size < last.size || time.Since(last.at) > refusalLasts {
		err := d.tryRoom(&job.Entry{Path: job.Join(dir, rand.Text()), Size: size})
		if !isFull(err) {
			return nil
		}
		last.dir, last.size, last.err, last.at = dir, size, err, time.Now()
	}
	return d.fail(e.Path, "make room for it", last.err)
}

func (d *Dest) tryRoom(e *job.Entry) error {
	return d.at(e.Path, func(dir *directory, _ string) (err error) {
		trial := &stagedFile{dest: d, entry: e, volume: d.volumeOf(dir), name: stagingName(dir.id, e, dataSuffix)}
		trial.fd, err = openAt(dir.fd, trial.name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		defer d.discard(storage.Staged{Path: e.Path, Name: trial.name})
		err = trial.claimSpace()
		if err == nil {
			sample := make([]byte, min(e.Size, pageSize))
			_, _ = rand.Read(sample) // zeros may take no room
			err = writeFull(trial.fd, sample, 0)
		}
		return cmp.Or(err, trial.close())
	})
}
