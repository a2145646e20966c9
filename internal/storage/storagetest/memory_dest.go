package storagetest

import (
	"cmp"
	"context"
	"io/fs"
	"maps"
	"path"
	"slices"

	"haul/internal/job"
	"haul/internal/storage"
)

// memoryCaps lets callers work in parallel and in batches, so that tests see them do it.
var memoryCaps = storage.Caps{IO: 4, Request: 1 << 20, Metadata: 4}

// memoryDest is the tree that one job writes. Its top is always a directory. The Memory's lock guards its state.
type memoryDest struct {
	m    *Memory
	spec *job.Spec
	top  string
	// number is the owner in the job's hidden names.
	number uint64
	notice func(path, text string)

	// unsynced has the directories that the next Sync makes durable.
	unsynced map[string]bool
	// leftovers has the paths of other jobs' hidden files, each with whether it must be kept.
	leftovers map[string]bool
	// group is nil unless the job has joined one.
	group *memoryGroup
	// snapshots does not change after Begin.
	snapshots []storage.Snapshot
}

// OpenDest implements storage.Backend.
func (m *Memory) OpenDest(_ context.Context, spec *job.Spec, _ bool) (storage.WriteFS, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	d := &memoryDest{m: m, spec: spec, top: path.Clean(spec.Dest), number: m.nextSerial(), unsynced: make(map[string]bool), leftovers: make(map[string]bool)}
	m.running[d.number] = true
	return d, nil
}

func (d *memoryDest) Close() {
	d.m.mu.Lock()
	defer d.m.mu.Unlock()
	delete(d.m.running, d.number)
}

func (d *memoryDest) Caps() storage.Caps {
	caps := memoryCaps
	caps.Durable = d.spec.Writes()
	return caps
}

func (d *memoryDest) Optional() storage.Optional {
	return storage.Optional{Resumer: memoryResumer{d}, Linker: d, Swapper: d, Locker: d, Grouper: d, Snapshots: d}
}

// at is Memory.do for a path below the top. The operation gets the path in the Memory.
func (d *memoryDest) at(name, path string, operation func(full string) error) error {
	return d.m.do(name, path, func() error { return operation(job.Join(d.top, path)) })
}

func (d *memoryDest) Begin(_ context.Context, _ []job.Origin, notice func(path, text string)) error {
	d.notice = notice
	d.openSnapshots()
	if !d.spec.Writes() || d.spec.NamesOnly {
		return nil
	}
	return d.at("Begin", ".", d.m.makeDirs)
}

func (d *memoryDest) Stat(_ context.Context, path string) (info *storage.Info, err error) {
	err = d.at("Stat", path, func(full string) error {
		info = d.m.find(full).describe(path)
		return nil
	})
	return info, err
}

func (d *memoryDest) List(_ context.Context, dir string, each func(name string) error) error {
	names, err := d.m.list(dir, job.Join(d.top, dir))
	for _, name := range names {
		if err := each(name); err != nil {
			return err
		}
	}
	return err
}

// list returns the names in a directory that are not hidden. The job knows the directory by the first path.
func (m *Memory) list(path, full string) (names []string, err error) {
	err = m.do("List", path, func() error {
		dir, err := m.findDir(full)
		if err == nil {
			names = slices.DeleteFunc(slices.Sorted(maps.Keys(dir.names)), isHidden)
		}
		return err
	})
	return names, err
}

func (d *memoryDest) Open(_ context.Context, file *storage.Info) (storage.Reader, error) {
	return d.m.open(file, job.Join(d.top, file.Path))
}

func (d *memoryDest) Mkdir(_ context.Context, e *job.Entry, _ *storage.Info) (made bool, err error) {
	err = d.at("Mkdir", e.Path, func(full string) error {
		if _, err := d.m.findDir(full); err == nil {
			return nil
		}
		made = true
		return d.m.link(full, d.m.newNode(job.Dir))
	})
	return made, err
}

func (d *memoryDest) FinishDir(ctx context.Context, e *job.Entry) error {
	return cmp.Or(d.setMeta("FinishDir", e, false), d.SyncDir(ctx, e.Path))
}

func (d *memoryDest) SetMeta(_ context.Context, e *job.Entry, _ *storage.Info, touch bool) error {
	return d.setMeta("SetMeta", e, touch)
}

func (d *memoryDest) setMeta(op string, e *job.Entry, touch bool) error {
	return d.at(op, e.Path, func(full string) error {
		n := d.m.find(full)
		if n == nil {
			return fs.ErrNotExist
		}
		if touch || n.mode != e.Mode || n.modTime != e.ModTime {
			n.mode, n.modTime = e.Mode, e.ModTime
			d.m.touch(n)
		}
		return nil
	})
}

func (d *memoryDest) Remove(_ context.Context, path string, _ job.Kind) error {
	return d.at("Remove", path, d.m.unlink)
}

func (d *memoryDest) Create(_ context.Context, e *job.Entry) (storage.Writer, error) {
	var w storage.Writer
	err := d.at("Create", e.Path, func(string) error {
		created, err := d.create(e, d.newName(stagedData, e))
		if err == nil {
			w = created
		}
		return err
	})
	return w, err
}

// create makes a file under a hidden name. The caller holds the lock.
func (d *memoryDest) create(e *job.Entry, name hiddenName) (*memoryWriter, error) {
	if err := d.m.checkRoom(e.Size); err != nil {
		return nil, err
	}
	w := d.newWriter(e, name, d.m.newNode(e.Kind))
	w.node.target = e.Target
	return w, d.m.link(d.hiddenPath(w.staged), w.node)
}

func (d *memoryDest) hiddenPath(file storage.Staged) string {
	return job.Join(d.top, file.HiddenPath())
}

func (d *memoryDest) Stage(_ context.Context, files []storage.Writer) ([]storage.Staged, []error) {
	staged, errs := make([]storage.Staged, len(files)), make([]error, len(files))
	for i, file := range files {
		w := file.(*memoryWriter)
		staged[i], errs[i] = w.staged, w.sync("Stage")
		if errs[i] != nil {
			w.Discard()
		}
	}
	return staged, errs
}

func (d *memoryDest) Commit(ctx context.Context, files []storage.Staged) []error {
	errs := make([]error, len(files))
	dirErrs := make(map[string]error)
	for i, file := range files {
		errs[i] = d.at("Commit", file.Path, func(string) error { return d.m.rename(d.hiddenPath(file), path.Base(file.Path)) })
		if errs[i] != nil {
			d.Discard(ctx, file)
		}
	}
	for i, file := range files {
		dir, _ := job.Split(file.Path)
		if _, tried := dirErrs[dir]; !tried {
			dirErrs[dir] = d.syncDir(dir)
		}
		errs[i] = cmp.Or(errs[i], dirErrs[dir])
	}
	return errs
}

func (d *memoryDest) Discard(_ context.Context, file storage.Staged) {
	_ = d.at("Discard", file.Path, func(string) error { return d.m.unlink(d.hiddenPath(file)) }) // The next job removes what stays.
}

func (d *memoryDest) Link(_ context.Context, e *job.Entry) error {
	return d.at("Link", e.Path, func(full string) error {
		first, old := d.m.find(job.Join(d.top, e.LinkTo)), d.m.find(full)
		if first == nil {
			return fs.ErrNotExist
		}
		if old != nil && len(old.names) > 0 {
			return storage.ErrDirInTheWay
		}
		return d.m.link(full, first)
	})
}

func (d *memoryDest) SyncDir(_ context.Context, dir string) error {
	d.m.mu.Lock()
	defer d.m.mu.Unlock()
	d.unsynced[dir] = true
	return nil
}

func (d *memoryDest) Sync(context.Context) (err error) {
	d.m.mu.Lock()
	dirs := slices.Sorted(maps.Keys(d.unsynced))
	clear(d.unsynced)
	d.m.mu.Unlock()
	for _, dir := range dirs {
		err = cmp.Or(err, d.syncDir(dir))
	}
	return err
}

func (d *memoryDest) syncDir(path string) error {
	return d.at("Sync", path, func(full string) error {
		if dir := d.m.find(full); dir != nil {
			dir.sync()
		}
		return nil
	})
}
