package storagetest

import (
	"context"
	"io/fs"
	"path"

	"haul/internal/job"
	"haul/internal/storage"
)

// memoryRenamer is the storage.Renamer of a Memory.
type memoryRenamer struct{ m *Memory }

func (r memoryRenamer) Rename(_ context.Context, from, to string) error {
	m := r.m
	from, to = path.Clean(from), path.Clean(to)
	return m.do("Rename", from, func() error {
		n, old := m.find(from), m.find(to)
		switch {
		case n == nil:
			return fs.ErrNotExist
		case old != nil && len(old.names) > 0:
			return storage.ErrDirInTheWay
		}
		parent, name := job.Split(from)
		if toParent, toName := job.Split(to); toParent == parent {
			return m.rename(from, toName)
		}
		if err := m.link(to, n); err != nil {
			return err
		}
		m.setNames(m.find(parent), map[string]inode{name: 0})
		return nil
	})
}

func (r memoryRenamer) SyncDir(_ context.Context, dir string) error {
	return r.m.do("SyncDir", dir, func() error {
		if n := r.m.find(path.Clean(dir)); n != nil {
			n.sync()
		}
		return nil
	})
}
