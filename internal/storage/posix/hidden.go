package posix

import (
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

// This file has the steps in the life of a staging name. Jobs, shards and FTP uploads all take these.

func refuseStagingName(dir *directory, name string) error {
	if staging.IsName(dir.id, name) {
		return &job.Error{Code: job.ErrFailed, Cause: "haul keeps this name for its own unfinished files at the destination", Remedy: "rename it"}
	}
	return nil
}

// createStaged creates and opens an empty file of this process's for a version of a file.
func createStaged(dir *directory, e *job.Entry, access int, mode uint32) (name string, fd int, err error) {
	name = staging.NewName(dir.id, e, staging.DataSuffix)
	fd, err = createFile(dir.fd, name, access, mode, e.Size)
	return name, fd, err
}

// adoptStaged makes another job's staged file this process's, by renaming it. If
// several jobs try at once, the rename chooses one, and the others fail with ENOENT.
func adoptStaged(dir *directory, former string, e *job.Entry) (name string, err error) {
	name = staging.NewName(dir.id, e, staging.DataSuffix)
	if err := renameAt(dir.fd, former, name); err != nil {
		return "", err
	}
	staging.NoteRemoval(former, nil)
	return name, nil
}

// isAdoptable is false for another user's file, even for root, since that user could change it after its check.
func isAdoptable(info *storage.Info) bool {
	return info.Kind == job.File && info.Links == 1 && isMine(info)
}

func isMine(info *storage.Info) bool { return int(info.UID) == os.Geteuid() }

// mayRemove is true for root too, which may have given the file to its final owner already.
func mayRemove(info *storage.Info) bool { return isMine(info) || os.Geteuid() == 0 }

// isRemovable reports whether a staged file is this user's, and of the kind that its name says.
func isRemovable(name string, info *storage.Info) bool {
	holdsData := !strings.HasSuffix(name, staging.LinkSuffix)
	if holdsData && (info.Kind != job.File || info.Links != 1) {
		return false
	}
	return mayRemove(info)
}

// removeHidden removes what has a staging name, be it a file, a marker, a lock or a lease.
func removeHidden(dir int, name string) error {
	return preservingDir(dir, func() error {
		err := unlinkAt(dir, name, 0)
		if isErrno(err, unix.EISDIR, unix.EPERM) { // macOS says the latter of a directory.
			if dirErr := removeHiddenDir(dir, name); !isErrno(dirErr, unix.ENOTDIR) {
				return dirErr
			}
		}
		return err
	})
}

// removeHiddenDir removes a directory that is empty, or holds the one file of probeNames.
func removeHiddenDir(dir int, name string) error {
	return removeDirWith(dir, name, func(_ int, names []string) bool { return len(names) == 1 })
}

// removeDirWith removes a directory. If that is not empty, it shows the first batch of its
// names to mayClear, with the open directory, and removes those first if that returns true.
func removeDirWith(parent int, name string, mayClear func(dir int, names []string) bool) error {
	err := unlinkAt(parent, name, unix.AT_REMOVEDIR)
	if !isErrno(err, unix.ENOTEMPTY, unix.EEXIST) {
		return err
	}
	if l, err := openListing(parent, name); err == nil {
		if names := l.first(namesPerRead); mayClear(l.fd, names) {
			for _, name := range names {
				_ = unlinkAt(l.fd, name, 0) // The removal of the directory reports what stays.
			}
		}
		l.Close()
	}
	return unlinkAt(parent, name, unix.AT_REMOVEDIR)
}

// preservingDir makes a change to hidden names, and leaves the directory's mode and time as they
// were. A rerun may have finished the directory while the job that was cut still lingered.
func preservingDir(dir int, change func() error) error {
	before, err := statOpen(dir)
	if err != nil {
		return err
	}
	err = change()
	if isErrno(err, unix.EACCES) && isMine(&before) {
		makeWritable(dir, ".", &before)
		err = errors.Join(change(), chmodAt(dir, ".", before.Mode))
	}
	if err == nil {
		_ = setModTime(dir, ".", before.ModTime) // Only the directory's owner may set its time.
	}
	return err
}

// isAbandoned reports whether a name is that of a staged file which this user may remove, going by the name and the file's age alone.
func isAbandoned(dir *directory, name string) bool {
	if !staging.IsName(dir.id, name) {
		return false
	}
	info, err := lookAt(dir.fd, name)
	return err == nil && isRemovable(name, info) && staging.IsAbandoned(name, info.ChangeTime, staging.RemoveAfter)
}
