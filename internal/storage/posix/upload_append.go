package posix

import (
	"errors"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

var errClaimLost = errors.New("this append stood still for so long that another may have begun; ask for the size and send the rest")

// excludeOtherAppends fails with ErrBusy while another session appends to the file.
// Where the storage has no locks, or keeps them on each host, a name beside the file serves as one.
func (u *upload) excludeOtherAppends() error {
	err := unix.Flock(u.fd, unix.LOCK_EX|unix.LOCK_NB)
	if isErrno(err, unix.EWOULDBLOCK) {
		return storage.ErrBusy
	}
	isLocked := err == nil
	if isLocked && classify(u.fd) != sharedStorage {
		return nil
	}
	err = u.claimByName()
	if isLocked && isErrno(err, unix.EACCES, unix.EPERM) { // The directory is closed to this user, so the lock has to do.
		return nil
	}
	return err
}

// claimByName makes its own name before it looks for others, so of two sessions at least one sees the other.
func (u *upload) claimByName() error {
	subject := &job.Entry{Path: "\x00append " + u.name} // No file has this name.
	claim := staging.NewName(u.dir.id, subject, staging.DataSuffix)
	fd, err := openAt(u.dir.fd, claim, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	closeQuietly(fd)
	u.claim = claim

	prefix, isBusy := staging.Prefix+staging.FileHash(claim), false
	err = eachName(u.dir.fd, func(name string) {
		if name == claim || len(name) != len(claim) || !strings.HasPrefix(name, prefix) {
			return
		}
		other, err := lookAt(u.dir.fd, name)
		if err == nil && staging.IsAbandoned(name, other.ModTime, staging.AdoptAfter) {
			_ = unlinkAt(u.dir.fd, name, 0) // What stays is for `haul clean`.
		} else if !isErrno(err, unix.ENOENT) {
			isBusy = true
		}
	})
	if isBusy {
		return storage.ErrBusy
	}
	return err
}

// renewClaim shows other hosts that the append goes on.
func (u *upload) renewClaim() error {
	if u.claim == "" {
		return nil
	}
	err := setModTime(u.dir.fd, u.claim, job.Time{Sec: time.Now().Unix()})
	if isErrno(err, unix.ENOENT) {
		return errClaimLost
	}
	return nil // Storage may refuse times, and the append is none the worse while it has its name.
}

func (u *upload) releaseClaim() {
	if u.claim != "" {
		staging.NoteRemoval(u.claim, unlinkAt(u.dir.fd, u.claim, 0))
		u.claim = ""
	}
}
