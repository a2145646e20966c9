package posix

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"haul/internal/async"
	"haul/internal/job"
	"haul/internal/storage"
)

// syncData syncs an open file. Storage that cannot sync files is no error, and synced is then false.
func syncData(fd int) (synced bool, err error) {
	err = fsync(fd)
	if isErrno(err, unix.EINVAL, unix.ENOTSUP, unix.ENOSYS) {
		return false, nil
	}
	return err == nil, err
}

// syncName syncs a file or directory that is not open. A failed sync leaves pages
// looking clean, so it drops those, and a later hash reads what the storage has.
func syncName(dir int, name string) error {
	fd, err := openAt(dir, name, forReading|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	err = fsync(fd)
	if err != nil {
		dropCached(fd)
	}
	return cmp.Or(err, unix.Close(fd))
}

// syncEntry makes a change to a name durable, where storage has a way to. If the directory may not
// be read it syncs what the name leads to, which commits the change on a journalling file system.
func syncEntry(dir int, name string) error {
	err := syncName(dir, ".")
	if isErrno(err, unix.EACCES) {
		if info, lookErr := lookAt(dir, name); lookErr == nil && (info.Kind == job.File || info.Kind == job.Dir) {
			err = syncName(dir, name)
		}
	}
	if isRefusal(err) {
		return nil
	}
	return err
}

// maxSingleSyncs is how many small files and directories a job syncs one by one before it syncs their
// whole volume instead. That is far cheaper for many files, but waits for everyone else's writes too.
const maxSingleSyncs = 16

// volume is one file system below the destination.
type volume struct {
	fileSystem
	// needsSync is false in memory, and in a job that has been told not to sync.
	needsSync bool
	// fd is -1 unless the volume can be synced as a whole. It is opened before
	// the job's first write, so that a sync reports all of the job's errors.
	fd          int
	singleSyncs atomic.Int64
	// pending says that something relies on a sync of the whole volume.
	pending atomic.Bool
	// writes picks the mode in which large files are written.
	writes modeChooser
}

// claimSingleSync counts one more small file or directory. It returns false if that is better left to a sync of the volume.
func (v *volume) claimSingleSync() bool { return v.fd < 0 || v.singleSyncs.Add(1) <= maxSingleSyncs }

// syncer makes a job's changes durable, one by one or for a whole volume. It is safe for concurrent use.
type syncer struct {
	tree *destTree
	// incomplete says that the storage has turned out to be unable to sync something.
	incomplete atomic.Bool
	// isContributor says that the job has joined a group, and another member will finish its work.
	isContributor bool

	mu      sync.Mutex
	volumes map[uint64]*volume

	// syncing is held while volumes are synced, and guards err.
	syncing sync.Mutex
	err     error
}

func (s *syncer) close() {
	for _, v := range s.volumes {
		if v.fd >= 0 {
			closeQuietly(v.fd)
		}
	}
}

func (s *syncer) durable() bool {
	return s.tree.spec.Writes() && !s.tree.spec.NoFsync && !s.incomplete.Load()
}

func (s *syncer) noteIncomplete(path, why string) {
	s.incomplete.Store(true)
	s.tree.noticeOnce("sync", path, why)
}

func (s *syncer) volumeOf(dir *directory) *volume {
	s.mu.Lock()
	defer s.mu.Unlock()
	v := s.volumes[dir.id.Device]
	if v != nil {
		return v
	}
	v = &volume{fileSystem: fileSystemOf(dir.fd), fd: -1}
	v.needsSync = !s.tree.spec.NoFsync && v.class != memoryStorage
	if v.class == localStorage && canSyncfs() {
		if fd, err := openAt(dir.fd, ".", unix.O_RDONLY, 0); err == nil {
			v.fd = fd
		}
	}
	s.volumes[dir.id.Device] = v
	return v
}

// syncFile syncs an open file that is to have a path.
func (s *syncer) syncFile(fd int, path string) error {
	synced, err := syncData(fd)
	if !synced && err == nil {
		s.noteIncomplete(path, "the destination cannot flush files, so a crash there could lose the last of them")
	}
	return err
}

// syncSoon makes a file's metadata, or a directory's names, durable by the time that syncVolumes next returns.
func (s *syncer) syncSoon(dir *directory, name string) error {
	v := s.volumeOf(dir)
	if !v.needsSync {
		return nil
	}
	singly := v.claimSingleSync()
	if !singly {
		v.pending.Store(true)
		return nil
	}
	err := syncName(dir.fd, name)
	switch {
	case isRefusal(err) && v.fd >= 0:
		v.pending.Store(true)
	case isErrno(err, unix.EACCES):
		s.noteIncomplete(dir.path, "what cannot be read at the destination cannot be flushed there either, so a crash could undo the last changes")
	case isRefusal(err):
		// This storage has no sync for directories, because it changes them synchronously.
	case err != nil && s.isContributor:
		// The group's finisher would find the name in place, and its own sync would not report the failure again.
		return s.fatal(err)
	default:
		return err
	}
	return nil
}

// syncDir is syncSoon for the directory at a path, if anything may have changed.
func (s *syncer) syncDir(path string) error {
	if !s.tree.dirty.Load() {
		return nil
	}
	err := s.tree.dirs.with(path, func(dir *directory) error { return s.syncSoon(dir, ".") })
	err = s.tree.fail(path, "flush the directory", err)
	// Many files depend on this step, so a lack of space ends the job.
	if full, ok := errors.AsType[storage.NoRoomError](err); ok {
		return storage.Fatal(full.Cause)
	}
	return err
}

// syncParents calls syncDir once for each directory that holds some of a batch. It returns the errors by directory.
func (s *syncer) syncParents(batch []storage.Staged) map[string]error {
	byPath := make(map[string]error)
	for _, file := range batch {
		parent, _ := job.Split(file.Path)
		byPath[parent] = nil
	}
	paths := slices.Sorted(maps.Keys(byPath))
	errs := make([]error, len(paths))
	async.Each(len(paths), s.tree.class.metadataParallelism(), func(i int) { errs[i] = s.syncDir(paths[i]) })
	for i, path := range paths {
		byPath[path] = errs[i]
	}
	return byPath
}

// syncVolumes syncs the volumes that something relies on. Once it has failed it always fails,
// since there is no telling which files an error concerns, and the kernel reports it only once.
func (s *syncer) syncVolumes() error {
	s.syncing.Lock()
	defer s.syncing.Unlock()
	s.mu.Lock()
	volumes := slices.Collect(maps.Values(s.volumes))
	s.mu.Unlock()
	for _, v := range volumes {
		pending := v.pending.Swap(false)
		if !pending {
			continue
		}
		if err := syncfs(v.fd); err != nil {
			s.err = s.fatal(err)
		}
	}
	return s.err
}

func (s *syncer) fatal(err error) error {
	return storage.Fatal(explain("destination", s.tree.spec.Dest, "flush", err))
}

// syncTopName syncs the parent of a recent top, since the job that made the top may have died before it did so.
func (s *syncer) syncTopName() error {
	t := s.tree
	top, err := statOpen(t.top)
	if err != nil || t.spec.NoFsync || !top.MayBeUnsynced() || t.export.confined && top.ID == t.export.id {
		return err
	}
	if parent, err := lookAt(t.top, ".."); err != nil || parent.ID.Device != top.ID.Device {
		return nil // No job has made the top in a parent that is out of reach, or on another file system.
	}
	if err := syncName(t.top, ".."); !isRefusal(err) {
		return err
	}
	return nil
}
