package posix

import (
	"context"
	"errors"

	"golang.org/x/sys/unix"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

// stagedLink is a storage.Writer for a further name of a file in an earlier copy. It never opens the file for writing.
// Its name says that it holds no data, so no job resumes it, and the next one removes it if this one dies.
type stagedLink struct {
	tree   *destTree
	staged storage.Staged
	// file describes it under its new name.
	file *storage.Info
}

func (c earlierCopy) Link(_ context.Context, e *job.Entry, file *storage.Info) (storage.Writer, error) {
	t := c.stager.tree
	c.stager.lease.take(t)
	link := &stagedLink{tree: t, staged: storage.Staged{Path: e.Path}}
	err := c.reader.tree.at(e.Path, func(from *directory, fromName string) error {
		return t.change(e.Path, func(dir *directory, name string) (err error) {
			if err := refuseStagingName(dir, name); err != nil {
				return err
			}
			hidden := staging.NewName(dir.id, t.localEntry(e), staging.LinkSuffix)
			if err := linkAt(from.fd, fromName, dir.fd, hidden); err != nil {
				return err
			}
			link.staged.Name = hidden
			link.file, err = c.checkLink(dir, hidden, file)
			return err
		})
	})
	switch {
	case err == nil:
		return link, nil
	case link.staged.Name != "":
		link.Discard()
	case cannotLink(err):
		t.noticeOnce("link-dest", e.Path, "the destination refuses a hard link to the earlier copy ("+err.Error()+"), so such files are copied from there")
		return nil, storage.ErrNoHardLinks
	}
	if errors.Is(err, storage.ErrChanged) {
		return nil, err
	}
	return nil, t.fail(e.Path, "link it", err)
}

// checkLink describes the new name, and fails unless that has the very file. It has the file synced if its writer may not have done so.
func (c earlierCopy) checkLink(dir *directory, name string, file *storage.Info) (*storage.Info, error) {
	now, err := lookAt(dir.fd, name)
	if err != nil {
		return nil, err
	}
	hasNumber := now.ID == file.ID || fileSystemOf(dir.fd).inventsInodes
	if !hasNumber || now.Kind != job.File || now.Size != file.Size || now.ModTime != file.ModTime || now.Mode != file.Mode {
		return nil, storage.ErrChanged
	}
	now.Path, now.Offline = file.Path, file.Offline
	if file.MayBeUnsyncedAt(c.stager.tree.began) && !file.Offline {
		return now, c.stager.syncer.syncSoon(dir, name)
	}
	return now, nil
}

var errSharedFile = errors.New("a file that is shared with an earlier copy is never written")

func (*stagedLink) WriteAt([]byte, int64) (int, error)           { return 0, errSharedFile }
func (*stagedLink) Zero(ranges.Range) error                      { return errSharedFile }
func (*stagedLink) CopyFrom(storage.Reader, []byte, int64) error { return errSharedFile }
func (*stagedLink) Checkpoint() error                            { return nil }
func (*stagedLink) Seal() error                                  { return nil }
func (l *stagedLink) Discard()                                   { l.tree.discard(l.staged) }
func (l *stagedLink) KeepForResume()                             { l.Discard() }

func (l *stagedLink) ID() storage.FileID { return l.file.ID }

func (l *stagedLink) open() (fd int, err error) {
	err = l.tree.at(l.staged.Path, func(dir *directory, _ string) (err error) {
		fd, err = openAt(dir.fd, l.staged.Name, forReading|unix.O_NOFOLLOW, 0)
		return err
	})
	return fd, err
}

func (l *stagedLink) Open() (storage.Reader, error) {
	fd, err := l.open()
	if err != nil {
		return nil, err
	}
	return &fileReader{fd: fd, version: l.file, staged: true, end: "destination"}, nil
}

func (l *stagedLink) Contents(use func(fileset.Contents)) {
	if l.file.Offline {
		use(fileset.Bytes(nil))
		return
	}
	if fd, err := l.open(); err == nil {
		defer closeQuietly(fd)
		use(&openFile{fd, l.file})
	}
}
