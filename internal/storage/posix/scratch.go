package posix

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

const (
	// A scratch file is written in requests of a block's size, and synced after
	// each round. Rounds grow, so that slow storage is not kept long.
	scratchRequest = 256 << 10
	firstRound     = 4 << 20
	maxScratch     = 4 << 30
)

// MeasureStorage writes and syncs a scratch file in a directory for about so
// long, and reads it back past the cache. The file has no name meanwhile, and
// takes at most 4 GiB and a quarter of the free space.
func (e *Export) MeasureStorage(ctx context.Context, path string, limit time.Duration) (storage.Speed, error) {
	path = orDot(path)
	if err := e.checkOperand(path); err != nil {
		return storage.Speed{}, err
	}
	dir, err := e.open(e.fd, path, searchOnly)
	if isErrno(err, unix.ENOENT, unix.ENOTDIR) {
		return storage.Speed{}, &job.Error{Code: job.ErrUsage, Path: path, Cause: "there is no such directory", Remedy: "name one on the storage that is to be measured"}
	} else if err != nil {
		return storage.Speed{}, destError(path, "write", err)
	}
	defer closeQuietly(dir)
	fd, err := openScratch(dir)
	if err != nil {
		return storage.Speed{}, destError(path, "write", err)
	}
	defer closeQuietly(fd)
	speed, err := timeScratch(ctx, fd, classify(dir), limit)
	if err != nil {
		return storage.Speed{}, cmp.Or(context.Cause(ctx), destError(path, "write", err))
	}
	return speed, nil
}

func openScratch(dir int) (int, error) {
	before, err := statOpen(dir)
	if err != nil {
		return -1, err
	}
	name := staging.NewName(before.ID, &job.Entry{Path: rand.Text()}, staging.DataSuffix)
	fd, err := openAt(dir, name, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL, 0o600)
	if err != nil {
		return -1, err
	}
	if err := unlinkAt(dir, name, 0); err != nil {
		closeQuietly(fd)
		return -1, err
	}
	_ = setModTime(dir, ".", before.ModTime) // Only the owner of the directory may do so.
	return fd, nil
}

func timeScratch(ctx context.Context, fd int, class storageClass, limit time.Duration) (speed storage.Speed, err error) {
	var volume unix.Statfs_t
	if err := unix.Fstatfs(fd, &volume); err != nil {
		return speed, err
	}
	room := int64(min(widen(volume.Bavail)*uint64(volume.Bsize)/4, maxScratch)) / scratchRequest * scratchRequest
	if room == 0 {
		return speed, unix.ENOSPC
	}
	writers := parallelismForFile(fd)
	var size int64
	started := time.Now()
	for size == 0 || size < room && time.Since(started) < limit/2 {
		end := min(max(2*size, firstRound), room)
		err := eachRequest(ctx, writers, size, end, func(p []byte, offset int64) error {
			if offset%writebackEvery == 0 {
				startWriteback(fd)
			}
			return writeFull(fd, p, offset)
		})
		err = errors.Join(err, fsync(fd))
		if err != nil {
			return speed, err
		}
		size = end
	}
	speed.Write = int64(float64(size) / time.Since(started).Seconds())
	dropCached(fd)
	started = time.Now()
	err = eachRequest(ctx, class.parallelism(), 0, size, func(p []byte, offset int64) error { return readFull(fd, p, offset) })
	speed.Read = int64(float64(size) / time.Since(started).Seconds())
	return speed, err
}

// eachRequest covers a range in order. Its buffers are random, so that storage cannot compress them.
func eachRequest(ctx context.Context, workers int, start, end int64, do func(p []byte, offset int64) error) error {
	var taken atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for range workers {
		group.Go(func() error {
			buffer := make([]byte, scratchRequest)
			_, _ = rand.Read(buffer)
			for ctx.Err() == nil {
				offset := start + taken.Add(scratchRequest) - scratchRequest
				if offset >= end {
					return nil
				}
				if err := do(buffer, offset); err != nil {
					return err
				}
			}
			return ctx.Err()
		})
	}
	return group.Wait()
}
