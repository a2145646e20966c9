package posix

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
)

type storageClass int

const (
	// sharedStorage is a network or parallel file system, or one that is unknown.
	sharedStorage storageClass = iota
	localStorage
	memoryStorage
)

// parallelism is how many requests to keep in flight: many where each waits for
// a server, and few for a local disk.
func (c storageClass) parallelism() int {
	switch c {
	case sharedStorage:
		return 32
	case localStorage:
		return min(max(runtime.GOMAXPROCS(0), 4), 16)
	default:
		return min(max(runtime.GOMAXPROCS(0), 2), 16)
	}
}

// metadataParallelism is the same for lookups and renames, which in memory only contend.
func (c storageClass) metadataParallelism() int {
	if c == memoryStorage {
		return 1
	}
	return c.parallelism()
}

// spareDescriptors are those that all jobs together may keep open on staged
// files. Without one, a file is opened again for each write.
var spareDescriptors = sync.OnceValue(func() *semaphore.Weighted {
	return semaphore.NewWeighted(int64(descriptorShare()))
})

// singleFlushes is how many small things a job flushes one by one before it
// flushes their whole volume instead. That is far cheaper for many files, but
// waits for everyone else's writes too.
const singleFlushes = 16

// volume is one file system below the destination.
type volume struct {
	fileSystem
	// fd is open if the volume can be flushed as a whole, and was opened before
	// the job's first write so that the flush reports all of its errors.
	fd      int
	flushes atomic.Int64
	// owed says that something relies on a flush of the whole volume.
	owed atomic.Bool

	probing    sync.Mutex
	probed     bool
	resolution time.Duration
}

func (d *Dest) volumeOf(dir *directory) *volume {
	d.mu.Lock()
	defer d.mu.Unlock()
	v := d.volumes[dir.id.Device]
	if v == nil {
		v = &volume{fileSystem: fileSystemOf(dir.fd), fd: -1}
		if v.class == localStorage && canFlushVolume() {
			if fd, err := openAt(dir.fd, ".", unix.O_RDONLY, 0); err == nil {
				v.fd = fd
			}
		}
		d.volumes[dir.id.Device] = v
	}
	return v
}

func (d *Dest) needsFlush(v *volume) bool { return !d.spec.NoFsync && v.class != memoryStorage }

// flushedWhole reports whether one more small thing is better left to a flush of the volume.
func (v *volume) flushedWhole() bool { return v.fd >= 0 && v.flushes.Add(1) > singleFlushes }

// flushSoon makes a name's metadata, or a directory's entries, durable by the
// time that Flush next returns.
func (d *Dest) flushSoon(dir *directory, name string) error {
	v := d.volumeOf(dir)
	if !d.needsFlush(v) {
		return nil
	}
	if v.flushedWhole() {
		v.owed.Store(true)
		return nil
	}
	fd, err := openAt(dir.fd, name, forReading|unix.O_NOFOLLOW, 0)
	if err == nil {
		err = flushOrForget(fd)
		closeQuietly(fd)
	}
	switch {
	case refused(err) && v.fd >= 0:
		v.owed.Store(true)
	case isAny(err, unix.EACCES):
		d.notDurable.Store(true)
		d.noticeOnce("flush", dir.path, "what cannot be read at the destination cannot be flushed there either, so a crash could undo the last changes")
	case refused(err):
		// This storage has no flush for directories: it changes them synchronously.
	case err != nil && d.shards.isContributor():
		// The finisher would find the name in place, and its own flush would not be told.
		return storage.Fatal(explain("destination", d.spec.Dest, "flush", err))
	default:
		return err
	}
	return nil
}

// Sync makes durable what has been left to a flush of its volume.
func (d *Dest) Sync(ctx context.Context) error {
	d.mu.Lock()
	var owed []*volume
	for _, v := range d.volumes {
		if v.owed.Swap(false) {
			owed = append(owed, v)
		}
	}
	d.mu.Unlock()
	for _, v := range owed {
		if err := flushVolume(v.fd); err != nil {
			// There is no telling which files this concerns, and the kernel
			// reports it only once, so no later flush may succeed.
			d.flushErr = storage.Fatal(explain("destination", d.spec.Dest, "flush", err))
		}
	}
	return d.flushErr
}

// TimeResolution is the unit to which the storage that holds have rounds times.
func (d *Dest) TimeResolution(ctx context.Context, have *storage.Info) (resolution time.Duration) {
	if !d.spec.Writes() {
		return min(storage.TimeUnit(have.ModTime), storage.TimeUnit(have.ChangeTime))
	}
	resolution = time.Nanosecond
	_ = d.at(have.Path, func(dir *directory, _ string) error {
		resolution = d.probeResolution(dir)
		return nil
	})
	return resolution
}

// probeResolution sets an awkward time on a file of its own, once a volume, and
// sees what became of it.
func (d *Dest) probeResolution(dir *directory) time.Duration {
	v := d.volumeOf(dir)
	v.probing.Lock()
	defer v.probing.Unlock()
	if v.probed {
		return v.resolution
	}
	name := stagingName(dir.id, &job.Entry{}, dataSuffix)
	if touch(dir.fd, name) != nil {
		return time.Nanosecond
	}
	defer func() { _ = unlinkAt(dir.fd, name, 0) }()
	awkward := job.Time{Sec: 1_234_567_891, Nsec: 123_456_789}
	v.probed, v.resolution = true, storage.TimesNotKept
	if setModTime(dir.fd, name, awkward) == nil {
		if kept, err := lookAt(dir.fd, name); err == nil && kept.ModTime.Std().Sub(awkward.Std()).Abs() < 2*time.Second {
			v.resolution = storage.TimeUnit(kept.ModTime)
		}
	}
	return v.resolution
}

func touch(dir int, name string) error {
	fd, err := openAt(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, 0o600)
	if err == nil {
		closeQuietly(fd)
	}
	return err
}

func (c storageClass) caps() storage.Caps {
	return storage.Caps{IO: c.parallelism(), Metadata: c.metadataParallelism()}
}
