package posix

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

// prober is a storage.Prober that tries things out under staging names. In a job that does not write, it only looks.
type prober struct {
	tree *destTree

	mu sync.Mutex
	// resolutions has the unit of time of each device that has been probed.
	resolutions map[uint64]time.Duration
}

func (p *prober) SameName(_ context.Context, dirPath, a, b string) (same bool, err error) {
	writes := p.tree.spec.Writes()
	err = p.tree.dirs.with(dirPath, func(dir *directory) (err error) {
		first, errA := lookAt(dir.fd, a)
		second, errB := lookAt(dir.fd, b)
		bothExist := errA == nil && errB == nil
		oneFile := bothExist && first.ID == second.ID
		if !writes || (bothExist && !oneFile && p.tree.class != sharedStorage) {
			same = oneFile && (first.Kind == job.Dir || first.Links == 1)
			return nil
		}
		same, err = probeNames(dir, a, b)
		return err
	})
	if isErrno(err, unix.ENOENT, unix.ENOTDIR, unix.ELOOP) && !writes { // A real run would have made the directory.
		return false, nil
	}
	return same, p.tree.fail(job.Join(dirPath, b), "find out how names are compared", err)
}

// probeNames is for names of which either may still be on its way.
// It tries them in an empty directory, which inherits how names are compared.
func probeNames(dir *directory, a, b string) (same bool, err error) {
	probe := staging.NewMarker(dir.id)
	if err := makeDir(dir.fd, probe, ownerRWX); err != nil {
		return false, err
	}
	defer func() { _ = removeHiddenDir(dir.fd, probe) }() // What stays is swept by the next job.
	fd, err := openAt(dir.fd, probe, searchOnly|unix.O_NOFOLLOW, 0)
	if err != nil {
		return false, err
	}
	defer closeQuietly(fd)
	if err := touch(fd, a); err != nil {
		return false, err
	}
	_, err = lookAt(fd, b)
	return err == nil, nil
}

func (p *prober) TimeResolution(_ context.Context, file *storage.Info) time.Duration {
	if !p.tree.spec.Writes() {
		return min(storage.TimeUnit(file.ModTime), storage.TimeUnit(file.ChangeTime))
	}
	resolution := time.Nanosecond
	_ = p.tree.at(file.Path, func(dir *directory, _ string) error {
		resolution = p.resolutionIn(dir)
		return nil
	})
	return resolution
}

// resolutionIn sets an awkward time on a file of its own, once for each device, and sees what became of that time.
func (p *prober) resolutionIn(dir *directory) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if resolution, probed := p.resolutions[dir.id.Device]; probed {
		return resolution
	}
	name := staging.NewName(dir.id, &job.Entry{}, staging.DataSuffix)
	if err := touch(dir.fd, name); err != nil {
		return time.Nanosecond
	}
	defer func() { _ = unlinkAt(dir.fd, name, 0) }()
	awkward := job.Time{Sec: 1_234_567_891, Nsec: 123_456_789}
	resolution := storage.TimesNotKept
	if err := setModTime(dir.fd, name, awkward); err == nil {
		if kept, err := lookAt(dir.fd, name); err == nil && kept.ModTime.Std().Sub(awkward.Std()).Abs() < 2*time.Second {
			resolution = storage.TimeUnit(kept.ModTime)
		}
	}
	p.resolutions[dir.id.Device] = resolution
	return resolution
}
