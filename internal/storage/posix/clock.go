package posix

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
)

// ClockLag returns how far the clock that sets a source's change times is behind this host's. By the
// host's clock, a file on such storage would seem to have settled while its writer is still at work.
//
// The only way to read that clock is to change something. So the lag is measured only for a job that
// removes its sources, and is zero for any other, for a local disk, and where it cannot be measured.
func (e *Export) ClockLag(_ context.Context, spec *job.Spec) (lag time.Duration) {
	if spec.Settle == 0 || !spec.RemovesSources || !spec.Writes() && !spec.Confirm {
		return 0
	}
	measured := make(map[uint64]bool)
	for _, operand := range sourcePaths(spec) {
		dir, err := e.openDirOf(operand)
		if err != nil {
			continue // The job reports it.
		}
		id, err := identify(dir)
		if err == nil && !measured[id.Device] && !fileSystemOf(dir).showsWriters {
			lag = max(lag, measureLag(dir))
		}
		measured[id.Device] = true
		closeQuietly(dir)
	}
	return lag
}

// WritersSetTimes implements storage.Trees.
func (e *Export) WritersSetTimes(_ context.Context, spec *job.Spec) bool {
	return slices.ContainsFunc(sourcePaths(spec), func(operand string) bool {
		dir, err := e.openDirOf(operand)
		if err != nil {
			return false // The job reports it.
		}
		defer closeQuietly(dir)
		return fileSystemOf(dir).writersSetTimes
	})
}

// openDirOf opens an operand that is a directory, or else the directory that holds it.
func (e *Export) openDirOf(operand string) (int, error) {
	if err := e.checkOperand(operand); err != nil {
		return -1, err
	}
	dir, err := e.open(e.fd, operand, searchOnly)
	if err == nil {
		return dir, nil
	}
	parent, _ := splitOperand(operand)
	return e.open(e.fd, parent, searchOnly)
}

// measureLag touches a directory, and compares its new change time with the host's clock.
// It returns zero if the storage does not move that time.
func measureLag(dir int) time.Duration {
	before, err := statOpen(dir)
	if err != nil {
		return 0
	}
	tick := storage.ClockTick(before.ChangeTime)
	for _, pause := range []time.Duration{0, tick} { // The first touch may fall into the tick of the last change.
		time.Sleep(pause)
		touched := time.Now()
		if err := touchDir(dir); err != nil {
			return 0
		}
		after, err := statOpen(dir)
		if err != nil {
			return 0
		}
		if after.ChangeTime != before.ChangeTime {
			return max(touched.Sub(after.ChangeTime.Std())-storage.ClockTick(after.ChangeTime), 0)
		}
	}
	return 0
}

// touchDir sets a directory's access time, which only its owner may. Anyone who can write to it may set both times.
func touchDir(dir int) error {
	set := func(modTime int64) error {
		times := []unix.Timespec{{Nsec: currentTime}, {Nsec: modTime}}
		return ignoringEINTR(func() error { return unix.UtimesNanoAt(dir, ".", times, 0) })
	}
	err := set(keepTime)
	if isErrno(err, unix.EPERM, unix.EACCES) {
		return set(currentTime)
	}
	return err
}
