package posix

import (
	"context"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
)

// earlierCopies is a storage.Snapshots. It does not change once open has returned.
type earlierCopies struct {
	stager *stager
	all    []storage.Snapshot
	// lineages has the placeHash of each copy's top, and of each directory above it.
	lineages []uint64
}

// earlierCopy is a storage.Snapshot. It reads its tree as the destination of a dry run, which changes nothing.
type earlierCopy struct {
	reader *Dest
	// stager is that of the job's own destination.
	stager *stager
}

// open finds the directories, once the destination has its top.
func (c *earlierCopies) open() error {
	t := c.stager.tree
	for _, dir := range t.spec.LinkDest {
		fd, err := c.openDir(dir)
		if isErrno(err, unix.ENOENT, unix.ENOTDIR, unix.ELOOP, unix.EACCES) {
			t.notice("", storage.MissingSnapshot(dir, err))
			c.all = append(c.all, nil)
			continue
		}
		if err != nil {
			return destError(dir, "use the earlier copy", err)
		}
		c.all = append(c.all, c.newCopy(dir, fd))
	}
	return nil
}

func (c *earlierCopies) openDir(dir string) (fd int, err error) {
	t := c.stager.tree
	if inside := path.Clean(dir); job.ValidPath(inside) { // No symlink is followed here, as the sender may have put it there.
		err = t.dirs.with(inside, func(d *directory) (err error) {
			fd, err = openAt(d.fd, ".", searchOnly, 0)
			return err
		})
		return fd, err
	}
	operand, err := t.operandFromTop(dir)
	if err != nil {
		return -1, err
	}
	return t.export.open(t.export.fd, operand, searchOnly)
}

// newCopy takes over fd. It returns nil for the destination itself.
func (c *earlierCopies) newCopy(dir string, fd int) storage.Snapshot {
	t, metadata := c.stager.tree, c.stager.metadata
	id, _ := identify(fd)
	if own, err := identify(t.top); err == nil && own == id {
		closeQuietly(fd)
		return nil
	}
	spec := *t.spec
	spec.Dest, spec.DryRun, spec.LinkDest, spec.Backup = dir, true, nil, nil
	reader := t.export.NewDest(&spec, metadata.privileged)
	reader.tree.top, reader.tree.renamed, reader.tree.notice = fd, t.renamed, t.notice
	reader.tree.noticed = t.noticed
	reader.tree.class, _ = capsOf(fd)
	reader.metadata.prober = metadata.prober // What counts is the time that a new copy would get.
	c.lineages = append(c.lineages, lineage(spec.ID, fd)...)
	return earlierCopy{reader, c.stager}
}

func (c *earlierCopies) close() {
	for _, snapshot := range c.all {
		if snapshot != nil {
			snapshot.(earlierCopy).reader.Close()
		}
	}
}

func (c *earlierCopies) Snapshots() []storage.Snapshot { return c.all }

func (c *earlierCopies) HoldsSnapshot(dir *storage.Info) bool {
	return len(c.lineages) > 0 && dir.Kind == job.Dir && slices.Contains(c.lineages, placeHash(c.stager.tree.spec.ID, dir.ID, ""))
}

func (c earlierCopy) Stat(ctx context.Context, path string) (*storage.Info, error) {
	return c.reader.Stat(ctx, path)
}

func (c earlierCopy) Open(ctx context.Context, file *storage.Info) (storage.Reader, error) {
	return c.reader.Open(ctx, file)
}

// MayLink is false for another user's file, whose staged name no later job of this user would remove.
func (c earlierCopy) MayLink(ctx context.Context, e *job.Entry, file *storage.Info) bool {
	return mayRemove(file) && c.reader.metadata.MetaChanges(ctx, e, file) == 0 && c.showsAttrs(e)
}

// showsAttrs is false if the job keeps attributes and may not read those of a file. MetaChanges then finds no difference.
func (c earlierCopy) showsAttrs(e *job.Entry) bool {
	if kept := c.reader.metadata.preserve; !kept.Xattrs && !kept.ACLs {
		return true
	}
	err := c.reader.tree.at(e.Path, func(dir *directory, name string) error {
		return ignoringEINTR(func() error { return unix.Faccessat(dir.fd, name, unix.R_OK, 0) })
	})
	return err == nil
}
