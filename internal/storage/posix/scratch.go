package posix

import (
	"cmp"
	"context"
	"crypto/rand"
	"time"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
	"haul/pipeline"
)

// Each scratch file is as large as all before it together, so that slow storage is not kept long.
const firstScratch, maxScratch = 4 << 20, 4 << 30

// scratch is the files of one measurement. They are a job's staged files, but have no names.
type scratch struct {
	dest  *Dest
	pool  *pipeline.Pool
	files []*stagedFile
	// size is that of all files together.
	size int64
}

// MeasureStorage writes and syncs scratch files in a directory for about so long, and reads them back from
// storage, both as a job would. They take at most 4 GiB and a quarter of the free space.
func (e *Export) MeasureStorage(ctx context.Context, path string, limit time.Duration, pool *pipeline.Pool) (storage.Speed, error) {
	path = orDot(path)
	if err := e.checkScratchDir(path); err != nil {
		return storage.Speed{}, err
	}
	s := &scratch{dest: e.NewDest(&job.Spec{Dest: path}, false), pool: pool}
	defer s.close()
	s.dest.stager.lease.forgo()
	speed, err := s.measure(ctx, limit)
	if err != nil {
		return storage.Speed{}, cmp.Or(context.Cause(ctx), destError(path, "write", err))
	}
	return speed, nil
}

// checkScratchDir refuses a missing directory, which a job would make.
func (e *Export) checkScratchDir(path string) error {
	if err := e.checkOperand(path); err != nil {
		return err
	}
	dir, err := e.open(e.fd, path, searchOnly)
	if isErrno(err, unix.ENOENT, unix.ENOTDIR) {
		return &job.Error{Code: job.ErrUsage, Path: path, Cause: "there is no such directory", Remedy: "name one on the storage that is to be measured"}
	} else if err != nil {
		return destError(path, "write", err)
	}
	closeQuietly(dir)
	return nil
}

func (s *scratch) close() {
	for _, f := range s.files {
		f.Discard()
	}
	s.dest.Close()
}

func (s *scratch) measure(ctx context.Context, limit time.Duration) (speed storage.Speed, err error) {
	if err := s.dest.Begin(ctx, nil, func(_, _ string) {}); err != nil {
		return speed, err
	}
	caps := s.dest.Caps()
	speed.Method.Request, speed.Method.InFlight = max(caps.Request, pipeline.Payload), caps.IO
	speed.Write, speed.Method.Write, err = s.timeWrites(ctx, limit/2)
	if err != nil {
		return speed, err
	}
	speed.Read, speed.Method.Read, err = s.timeReads(ctx)
	return speed, err
}

// room returns how much the files may take, in whole blocks.
func (s *scratch) room() (int64, error) {
	var volume unix.Statfs_t
	if err := unix.Fstatfs(s.dest.tree.top, &volume); err != nil {
		return 0, err
	}
	room := int64(min(widen(volume.Bavail)*uint64(volume.Bsize)/4, maxScratch))
	if room < pipeline.Payload {
		return 0, unix.ENOSPC
	}
	return room - room%pipeline.Payload, nil
}

// timeWrites begins further files until so much time has passed.
func (s *scratch) timeWrites(ctx context.Context, limit time.Duration) (rate int64, route storage.Route, err error) {
	room, err := s.room()
	if err != nil {
		return 0, "", err
	}
	noise := make([]byte, pipeline.Payload) // Storage cannot compress it.
	_, _ = rand.Read(noise)
	var direct int64
	started := time.Now()
	for s.size == 0 || s.size < room && time.Since(started) < limit {
		f, err := s.create(min(max(s.size, firstScratch), room-s.size))
		if err != nil {
			return 0, "", err
		}
		if err := s.fill(ctx, f, noise); err != nil {
			return 0, "", err
		}
		direct += f.direct.moved.Load()
	}
	return s.rateSince(started), s.routeOfMost(direct), nil
}

// create adds a file and removes its name, so that not even a killed measurement leaves data behind.
func (s *scratch) create(size int64) (*stagedFile, error) {
	top := s.dest.tree.top
	before, err := statOpen(top)
	if err != nil {
		return nil, err
	}
	defer func() { _ = setModTime(top, ".", before.ModTime) }() // Only the owner of the directory may do so.
	f, err := s.dest.stager.create(&job.Entry{Path: rand.Text(), Kind: job.File, Size: size})
	if err != nil {
		return nil, err
	}
	s.files = append(s.files, f)
	s.size += size
	if err := unlinkAt(top, f.name, 0); err != nil {
		return nil, err
	}
	if !f.keepsOpen { // It would have to be opened again by its name.
		return nil, unix.EMFILE
	}
	return f, nil
}

func (s *scratch) fill(ctx context.Context, f *stagedFile, noise []byte) error {
	err := eachRequest(ctx, s.pool, s.dest.Caps(), f.entry.Size, func(parts [][]byte, offset int64) error {
		for _, part := range parts {
			copy(part, noise)
		}
		return storage.WriteBatch(f, parts, offset)
	})
	if err != nil {
		return err
	}
	return f.sync()
}

func (s *scratch) timeReads(ctx context.Context) (rate int64, route storage.Route, err error) {
	var source sourceReaders
	var readers []*fileReader
	for _, f := range s.files { // Opening waits for the clock if a file is new, so it is not timed.
		r, err := openUncached(ctx, &source, f)
		if err != nil {
			return 0, "", err
		}
		defer r.Close()
		readers = append(readers, r)
	}
	var direct int64
	started := time.Now()
	for _, r := range readers {
		err := eachRequest(ctx, s.pool, s.dest.Caps(), r.version.Size, func(parts [][]byte, offset int64) error {
			return storage.ReadBatch(r, parts, offset)
		})
		if err != nil {
			return 0, "", err
		}
		direct += r.direct.moved.Load()
	}
	return s.rateSince(started), s.routeOfMost(direct), nil
}

// openUncached drops a synced scratch file from the cache, and opens it as a job opens its source.
func openUncached(ctx context.Context, source *sourceReaders, f *stagedFile) (*fileReader, error) {
	version, err := statOpen(f.fd)
	if err != nil {
		return nil, err
	}
	fd, err := unix.FcntlInt(uintptr(f.fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	dropCached(fd)
	r := source.open(ctx, fd, &version, "source")
	r.isSource = false // It would take f for a hidden writer, and read the file twice.
	return r, nil
}

func (s *scratch) rateSince(start time.Time) int64 {
	return int64(float64(s.size) / time.Since(start).Seconds())
}

// routeOfMost returns the route that most of the data has taken, if so many bytes have gone round the cache.
func (s *scratch) routeOfMost(direct int64) storage.Route {
	if 2*direct > s.size {
		return storage.Direct
	}
	return storage.Cached
}
