package posix

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"strings"
	"sync"
	"time"

	"haul/internal/job"
	"haul/internal/storage"
)

// A lease is a lifeLock in the destination's top, by which other hosts and containers tell whether
// the job that owns a staged file runs. It has a staging name with linkSuffix, and these fields:
//
//	4 bytes  leaseMark, whose last byte is the version
//	2        a hash of the names that the job writes in the top
//	2        a serial number
//	10       the owner
//	4        the lock's scope
//	4        the usual check
const (
	leaseMark = "lse\x01"
	// renewLeaseEvery keeps a lease's change time fresh, for hosts that cannot see its lock.
	renewLeaseEvery = time.Minute
)

// leaseFields are those that a lease's name adds to its owner.
type leaseFields struct {
	target uint16
	scope  lockScope
}

func leaseName(dir storage.FileID, lease leaseFields, serial uint16) string {
	owner := thisProcess()
	fields := binary.BigEndian.AppendUint16([]byte(leaseMark), lease.target)
	fields = binary.BigEndian.AppendUint16(fields, serial)
	fields = append(fields, owner[:]...)
	fields = binary.BigEndian.AppendUint32(fields, uint32(lease.scope))
	fields = binary.BigEndian.AppendUint32(fields, stagingCheck(dir, fields))
	return stagingPrefix + hex.EncodeToString(fields) + linkSuffix
}

// parseLease takes a staging name, and reports whether it is a lease's.
func parseLease(name string) (lease leaseFields, ok bool) {
	digits, isLink := strings.CutSuffix(strings.TrimPrefix(name, stagingPrefix), linkSuffix)
	fields, err := hex.DecodeString(digits)
	if !isLink || err != nil || len(fields) != stagingBytes || string(fields[:len(leaseMark)]) != leaseMark {
		return lease, false
	}
	return leaseFields{binary.BigEndian.Uint16(fields[len(leaseMark):]), lockScope(binary.BigEndian.Uint32(fields[ownerEnd:]))}, true
}

// ownLease is a job's, from its first staged file until it lets go of them all.
type ownLease struct {
	taking sync.Once
	lock   lifeLock
	// stopRenewing returns once the goroutine that renews the lease has ended. It is nil without a lease.
	stopRenewing func()
	// followsCutRun says that the job has met the lease of an earlier one, which did not finish, for the same names.
	followsCutRun bool
}

// takeLease comes before anything is staged. A job that cannot have one goes on without, and its death is never proved.
func (d *Dest) takeLease() {
	l := &d.lease
	l.taking.Do(func() {
		serial := uint16(stagingSerial.Add(1))
		_ = d.dirs.with(".", func(top *directory) error {
			return unnoticed(top.fd, func() (err error) {
				l.lock, err = holdLifeLock(top.fd, func(scope lockScope) string {
					return leaseName(top.id, leaseFields{uint16(d.target()), scope}, serial)
				})
				if err != nil {
					return errNoLease // whatever the cause, it is no reason to unlock the directory
				}
				return nil
			})
		})
		if l.lock.name == "" {
			return
		}
		ctx, cancel := context.WithCancel(context.Background())
		var renewing sync.WaitGroup
		renewing.Go(func() { d.renewLease(ctx, l.lock.name) })
		l.stopRenewing = func() { cancel(); renewing.Wait() }
	})
}

var errNoLease = errors.New("no lease could be made")

func (d *Dest) renewLease(ctx context.Context, name string) {
	ticker := time.NewTicker(renewLeaseEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case now := <-ticker.C:
			// If this fails, the lock still shows that the job runs.
			_ = d.dirs.with(".", func(top *directory) error { return setModTime(top.fd, name, job.Time{Sec: now.Unix()}) })
		}
	}
}

// EndStaging hands the files that did not fit over to a rerun, and ends the job's lease. It must
// not overlap with other calls, and comes before the directories get their times. Close calls it too.
func (d *Dest) EndStaging(ctx context.Context) {
	for _, f := range d.room.takeStranded() {
		f.letGo()
	}
	l := &d.lease
	if l.stopRenewing == nil {
		return
	}
	l.stopRenewing()
	l.stopRenewing = nil
	leavesFiles := d.leavesFilesBelow()
	l.lock.release(func(name string) error {
		return d.dirs.with(".", func(top *directory) error {
			return unnoticed(top.fd, func() error {
				if leavesFiles && renameAt(top.fd, name, disowned(top.id, name)) == nil {
					return nil
				}
				return unlinkAt(top.fd, name, 0)
			})
		})
	})
}

// leavesFilesBelow reports whether files below the top wait for a rerun. The lease then
// stays, without an owner, so that the rerun looks for them even if the source has changed.
func (d *Dest) leavesFilesBelow() (found bool) {
	d.leftovers.each(func(l leftover) {
		if !found && l.state == spared && l.dir != "." {
			_, found = d.inspect(l)
		}
	})
	return found
}
