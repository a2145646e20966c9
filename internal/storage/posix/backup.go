package posix

import (
	"cmp"
	"context"
	"path"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"haul/internal/async"
	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/storage"
)

// backups is a storage.Backups. It keeps the versions that a job replaces or deletes, each under its own path
// below a backup directory. It is safe for concurrent use, and keeps nothing unless open has been called.
//
// A version gets its name in the backup directory, durably, before it loses the one at the
// destination. An earlier backup of the same name is never overwritten: it gets a suffix.
type backups struct {
	// tree and syncer are those of the destination whose files are kept.
	tree   *destTree
	syncer *syncer

	spec *job.Backup
	// dest takes the backups, and is nil in a job that keeps none. Its top
	// is the directory nearest to the backup directory that existed when the job began.
	dest *Dest
	// prefix leads from there to the backup directory, which is made when it is first needed.
	prefix string
	// inside says that dest and tree have the same top.
	inside bool
	// lineage has the placeHash of dest's top and of each directory above it.
	lineage []uint64
	// copying keeps the commits to dest apart.
	copying sync.Mutex

	// sharing guards shared, and is read-locked while a backup is given its name.
	sharing sync.RWMutex
	// shared says that the job also copies a directory of the source into the backup directory.
	// The plain names there are then the source's, and each backup gets a suffix.
	shared bool
}

func (b *backups) BackUp(_ context.Context, path string) error {
	_, errs := b.keepBatch([]storage.Staged{{Path: path}})
	return errs[0]
}

// keepBatch backs up what a batch will replace, with one sync. It returns what it found under
// each name, and an error for each file whose old version cannot be kept.
func (b *backups) keepBatch(batch []storage.Staged) (old []*storage.Info, errs []error) {
	old, errs = make([]*storage.Info, len(batch)), make([]error, len(batch))
	if b.dest == nil {
		return old, errs
	}
	async.Each(len(batch), b.tree.class.parallelism(), func(i int) {
		errs[i] = b.tree.at(batch[i].Path, func(dir *directory, name string) (err error) {
			old[i], err = b.keep(dir, name, batch[i].Name)
			return err
		})
	})
	syncErr := b.syncer.syncVolumes()
	for i, file := range batch {
		errs[i] = b.tree.fail(file.Path, "keep the old version", cmp.Or(errs[i], syncErr))
	}
	return old, errs
}

// keep links or copies the file that has a name into the backup directory. That is durable after the next
// syncVolumes. Staged, unless empty, names the new version. It returns what has the name, or nil if nothing has.
func (b *backups) keep(dir *directory, name, staged string) (*storage.Info, error) {
	old, err := dir.look(name)
	if isErrno(err, unix.ENOENT) {
		return nil, nil
	}
	if err != nil || old.Kind == job.Dir {
		return old, err
	}
	skipsExtended := b.spec.UnlessExtended || b.tree.spec.FollowEvery > 0
	if skipsExtended && staged != "" && extends(dir.fd, staged, name, old) {
		return old, nil
	}
	return old, b.store(dir, name, old, func(into *directory, keptAs string) error {
		return linkAt(dir.fd, name, into.fd, keptAs)
	})
}

// replace renames a staged file into place. Old is what keep has found there, or nil, and its backup has
// been synced. If the name has any other version by now, such as another job's, that is kept first.
func (b *backups) replace(dir *directory, staged, name string, old *storage.Info) error {
	if b.dest == nil {
		return replace(dir.fd, staged, name)
	}
	const attempts = 5
	for range attempts {
		now, err := dir.look(name)
		if isErrno(err, unix.ENOENT) || err == nil && (now.Kind == job.Dir || old != nil && sameContents(old, now)) {
			return replace(dir.fd, staged, name)
		}
		if err != nil {
			return err
		}
		old, err = b.keep(dir, name, staged)
		if err != nil {
			return err
		}
		if err := b.syncer.syncVolumes(); err != nil {
			return err
		}
	}
	return &job.Error{Code: job.ErrFailed, Cause: "the old version keeps changing at the destination, and so cannot be kept", Remedy: "run the same command again once nothing writes to it"}
}

// remove removes a file or symlink. In a job that keeps backups, it moves that into the backup directory.
func (b *backups) remove(dir *directory, name string) error {
	if b.dest == nil {
		return unlinkAt(dir.fd, name, 0)
	}
	old, err := dir.look(name)
	if err != nil {
		return err
	}
	if old.Kind == job.Dir {
		return unix.EISDIR
	}
	moved := false
	err = b.store(dir, name, old, func(into *directory, keptAs string) error {
		if _, err := lookAt(into.fd, keptAs); err == nil {
			return unix.EEXIST
		}
		err := ignoringEINTR(func() error { return unix.Renameat(dir.fd, name, into.fd, keptAs) })
		moved = err == nil
		return err
	})
	if err != nil || moved {
		return err
	}
	return unlinkAt(dir.fd, name, 0)
}

// store calls put with the backup's directory and name. If an earlier backup has the name, it renames
// that and calls put again. If put cannot work there, as on another file system, it copies the file.
func (b *backups) store(dir *directory, name string, old *storage.Info, put func(into *directory, keptAs string) error) error {
	b.sharing.RLock()
	defer b.sharing.RUnlock()
	keptAs := name
	if b.shared {
		keptAs = withTimeSuffix(name)
	}
	if err := b.makeDirs(dir.path); err != nil {
		return err
	}
	err := b.dest.tree.dirs.with(job.Join(b.prefix, dir.path), func(into *directory) error {
		if err := into.checkChange(keptAs); err != nil {
			return err
		}
		err := put(into, keptAs)
		if isErrno(err, unix.EEXIST) {
			if err := renameEarlier(into.fd, keptAs); err != nil {
				return err
			}
			err = put(into, keptAs)
		}
		if isRefusal(err) || isErrno(err, unix.EXDEV, unix.EMLINK) {
			return b.copy(dir, name, old, into, keptAs)
		}
		if err != nil {
			return err
		}
		return b.syncer.syncSoon(into, ".")
	})
	if err == nil && b.spec.UnlessExtended {
		backup := job.Printable(path.Join(b.spec.Dir, dir.path, keptAs))
		b.tree.notice(job.Join(dir.path, name), "the destination had another version, which is kept as "+backup)
	}
	return err
}

// withTimeSuffix returns a name like this one that no other file has.
func withTimeSuffix(name string) string {
	const longestName = 255
	suffix := ".~" + time.Now().UTC().Format("2006-01-02T15-04-05.000000000Z") + "~"
	return name[:min(len(name), longestName-len(suffix))] + suffix
}

// renameEarlier makes way for a backup by giving an earlier one a suffix.
func renameEarlier(dir int, name string) error {
	err := renameAt(dir, name, withTimeSuffix(name))
	if isErrno(err, unix.ENOENT) {
		return nil
	}
	return err
}

// copy is for a backup directory on another file system, and for storage without hard links.
func (b *backups) copy(dir *directory, name string, old *storage.Info, into *directory, keptAs string) error {
	if old.Kind == job.Special && !b.dest.metadata.CanMake(old.SpecialType) {
		return nil // It holds no data.
	}
	b.copying.Lock()
	defer b.copying.Unlock()
	open := func() (int, error) { return openAt(dir.fd, name, forReading|unix.O_NOFOLLOW, 0) }
	info := *old
	info.Path = job.Join(into.path, keptAs)
	if err := b.dest.metadata.accounts.addMetadata(&info, *b.dest.metadata.preserve, open); err != nil {
		return err
	}
	// The copy is a step in giving or removing a name, which is carried out even in a job that has been interrupted.
	ctx := context.Background()
	var reader storage.Reader
	if info.Kind == job.File {
		fd, err := open()
		if err != nil {
			return err
		}
		reader = newFileReader(ctx, fd, old, b.tree.class, "destination")
		defer reader.Close()
	}
	staged, err := b.dest.stager.create(&info.Entry)
	if err != nil {
		return err
	}
	if err := storage.Fill(ctx, staged, reader, &info.Entry); err != nil {
		return err
	}
	if err := renameEarlier(into.fd, keptAs); err != nil {
		staged.Discard()
		return err
	}
	return storage.Publish(ctx, b.dest, []storage.Writer{staged})[0]
}

// extends reports whether a staged file begins with all of an old one. In doubt it does not.
func extends(dir int, staged, name string, old *storage.Info) bool {
	next, err := lookAt(dir, staged)
	if err != nil || old.Kind != job.File || next.Kind != job.File || next.Size < old.Size || old.Offline {
		return false
	}
	var fds [2]int
	for i, file := range []string{name, staged} {
		fds[i], err = openAt(dir, file, forReading|unix.O_NOFOLLOW, 0)
		if err != nil {
			return false
		}
		defer closeQuietly(fds[i])
	}
	return beginsWith(fds[1], fds[0], old.Size)
}

// beginsWith reports whether a file begins with so many bytes of another. It does not read where both have holes.
func beginsWith(fd, prefix int, size int64) bool {
	whole := ranges.Range{End: size}
	data := dataIn(prefix, whole, sentGap)
	for _, extent := range dataIn(fd, whole, sentGap) {
		data.Add(extent)
	}
	for _, extent := range data.Cover(whole, snapshotChunk) {
		err := eachChunk(prefix, extent, size, func(chunk []byte, start int64) error {
			if !holdsBytes(fd, chunk, start) {
				return storage.ErrChanged
			}
			return nil
		})
		if err != nil {
			return false
		}
	}
	return true
}
