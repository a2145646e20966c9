package integration

import (
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"haul/internal/lab/faultfs"
)

// directCounts are the direct requests that the mounts of all rounds have served.
type directCounts struct{ reads, writes atomic.Int64 }

// chaosDirect is how a round's mounts answer direct I/O.
type chaosDirect struct {
	counts *directCounts
	// They refuse all direct requests from the refusedFrom-th on, unless that is 0. Opening a file counts as one.
	refusedFrom int64
	passed      atomic.Int64
}

// newChaosDirect makes every fifth round fall back to the cache, at its first request or in the middle of a file.
func newChaosDirect(seed uint64, counts *directCounts) *chaosDirect {
	d := &chaosDirect{counts: counts}
	if seed%5 == 0 {
		d.refusedFrom = int64(1 + seed/5%7)
	}
	return d
}

func (d *chaosDirect) beforeRequest(op faultfs.Op) syscall.Errno {
	n := d.passed.Add(1)
	switch {
	case d.refusedFrom > 0 && n >= d.refusedFrom:
		return syscall.EINVAL
	case op == faultfs.OpRead:
		d.counts.reads.Add(1)
	case op == faultfs.OpWrite:
		d.counts.writes.Add(1)
	}
	return 0
}

// coolSource takes the first large file out of the page cache, so that a job on a real disk reads it by direct I/O.
func (c *chaosRound) coolSource() {
	if len(c.large) == 0 {
		return
	}
	file, err := os.Open(filepath.Join(c.source, c.large[0]))
	if os.IsNotExist(err) { // It has been drained.
		return
	}
	must(c.t, err)
	defer file.Close()
	must(c.t, unix.SyncFileRange(int(file.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE_AND_WAIT))
	must(c.t, unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED))
}
