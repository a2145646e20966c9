package posix

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

func cannotResume(format string, args ...any) error {
	return fmt.Errorf("%w: %s; send the whole file", storage.ErrCannotResume, fmt.Sprintf(format, args...))
}

// Upload implements storage.Files.
func (e *Export) Upload(_ context.Context, path string, spec storage.UploadSpec) (storage.Upload, error) {
	u := &upload{path: path, spec: spec, dir: &directory{fd: -1}, fd: -1, noteFD: -1}
	err := e.withTarget(path, func(dir *directory, name string) (err error) {
		u.name, u.dir.id = name, dir.id
		u.dir.fd, err = openAt(dir.fd, ".", searchOnly, 0)
		if err != nil {
			return err
		}
		u.old, err = lookAt(dir.fd, name)
		if err != nil && !isErrno(err, unix.ENOENT) {
			return err
		} else if u.old != nil && u.old.Kind != job.File {
			return errNotRegular
		}
		return u.begin()
	})
	if err == nil {
		u.prepareWrites(e.history())
		return u, nil
	}
	u.closeAll()
	if errors.Is(err, storage.ErrCannotResume) || errors.Is(err, storage.ErrBusy) {
		return nil, err
	}
	return nil, filesError(path, "write", err)
}

func (u *upload) begin() error {
	if u.spec.Kind == storage.UploadReplace {
		return u.stage()
	}
	if n := len(u.spec.Have); n > 0 {
		u.offset = u.spec.Have[n-1].End
	}
	note := pendingNote(u.dir, u.name, u.old)
	switch {
	case note != nil && u.spec.Kind == storage.UploadPatch && note.Size == 0:
		return cannotResume("an unfinished upload of this file gave no size, so a part cannot complete it")
	case note != nil && u.spec.Kind != storage.UploadAppend:
		return u.adopt(note)
	case note != nil && note.Stream && u.old != nil:
		return cannotResume("the file is the version from before an unfinished upload, and appending would mix the two")
	case u.spec.Kind != storage.UploadRestart:
	case !u.spec.Stream:
		return cannotResume("nothing is left of the earlier attempt")
	case u.old == nil || u.old.Size < u.offset:
		return cannotResume("the server does not have the first %d bytes", u.offset)
	}
	return u.openInPlace()
}

func (u *upload) stage() (err error) {
	mode := uint32(0o666) // The umask or a default ACL narrows this.
	if u.old != nil {
		mode = 0o600
	}
	u.staged = staging.NewName(u.dir.id, &job.Entry{Path: u.name}, staging.DataSuffix)
	u.fd, err = createFile(u.dir.fd, u.staged, unix.O_WRONLY, mode, u.spec.Size)
	if err != nil {
		return err
	}
	err = u.takeNoteOver()
	if err != nil {
		u.discard()
	}
	return err
}

// adopt carries on with an unfinished upload's data. Its session may not yet have
// noticed that it was cut, and can publish nothing once the file has been renamed.
func (u *upload) adopt(note *uploadNote) (err error) {
	lacking := slices.Clone(u.spec.Have)
	for _, r := range note.Synced {
		lacking.Remove(r)
	}
	if len(lacking) > 0 {
		return cannotResume("an unfinished upload of this file has not stored byte %d", lacking[0].Start)
	}
	if data, err := lookAt(u.dir.fd, note.Staged); err != nil || !staging.IsName(u.dir.id, note.Staged) || !isAdoptable(data) || note.Client != u.spec.Client {
		return cannotResume("an unfinished upload of this file came from another address, or has been cleaned away")
	}
	u.stored = slices.Clone(u.spec.Have)
	if u.spec.Kind == storage.UploadPatch { // Each of the gaps comes in an upload of its own.
		u.stored, u.spec.Size = note.Synced, note.Size
	}
	u.staged, err = adoptStaged(u.dir, note.Staged, &job.Entry{Path: u.name})
	if err != nil {
		return err
	}
	var data storage.Info
	err = u.takeNoteOver()
	if err == nil {
		u.fd, data, err = openRegularAt(u.dir.fd, u.staged, unix.O_WRONLY)
	}
	if err == nil && data.Size < u.end() {
		err = cannotResume("what the earlier attempt stored is damaged")
	} else if err == nil {
		err = truncate(u.fd, u.end())
	}
	if err != nil {
		u.discard()
		return err
	}
	u.writeNote(u.stored)
	return nil
}

func (u *upload) openInPlace() (err error) {
	if u.old != nil && u.old.Links > 1 { // The other names may lie in snapshots, or where the client may not write.
		return cannotResume("the file has other hard links, which would change with it")
	}
	flags := unix.O_WRONLY
	if u.old == nil {
		flags |= unix.O_CREAT
	}
	if u.spec.Kind == storage.UploadAppend { // On Linux this spares what a program that takes no lock appends meanwhile.
		flags |= unix.O_APPEND
	}
	u.fd, _, err = openRegularAt(u.dir.fd, u.name, flags)
	if err != nil {
		return err
	}
	if u.spec.Kind == storage.UploadAppend {
		if err := u.excludeOtherAppends(); err != nil {
			return err
		}
	}
	file, err := statOpen(u.fd)
	if u.spec.Kind == storage.UploadAppend {
		u.offset = file.Size
	}
	u.stored = ranges.Whole(u.offset)
	if err == nil && file.Mode&setIDBits != 0 && !u.spec.Privileged && os.Geteuid() == 0 { // The kernel leaves these bits when root writes.
		err = unix.Fchmod(u.fd, file.Mode&^setIDBits)
	}
	return err
}

func (u *upload) OldSize() int64 {
	if u.old == nil {
		return 0
	}
	return u.old.Size
}
