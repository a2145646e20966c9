package storagetest

import (
	"context"
	"io/fs"
	"path"
	"strings"

	"haul/internal/job"
	"haul/internal/storage"
)

// memorySnapshot is an earlier copy, whose top is a path in the Memory.
type memorySnapshot struct {
	dest *memoryDest
	top  string
}

// openSnapshots is a part of Begin.
func (d *memoryDest) openSnapshots() {
	for _, dir := range d.spec.LinkDest {
		top := path.Join(d.top, dir)
		if path.IsAbs(dir) {
			top = path.Join(".", dir)
		}
		var snapshot storage.Snapshot
		if found := d.m.Describe(top); found == nil || found.Kind != job.Dir {
			d.notice("", storage.MissingSnapshot(dir, fs.ErrNotExist))
		} else if top != d.top {
			snapshot = memorySnapshot{d, top}
		}
		d.snapshots = append(d.snapshots, snapshot)
	}
}

func (d *memoryDest) Snapshots() []storage.Snapshot { return d.snapshots }

func (d *memoryDest) HoldsSnapshot(dir *storage.Info) bool {
	for _, snapshot := range d.snapshots {
		if s, exists := snapshot.(memorySnapshot); exists && strings.HasPrefix(s.top+"/", job.Join(d.top, dir.Path)+"/") {
			return true
		}
	}
	return false
}

func (s memorySnapshot) Stat(_ context.Context, path string) (info *storage.Info, err error) {
	err = s.dest.m.do("Stat", path, func() error {
		info = s.dest.m.find(job.Join(s.top, path)).describe(path)
		return nil
	})
	return info, err
}

func (s memorySnapshot) Open(_ context.Context, file *storage.Info) (storage.Reader, error) {
	return s.dest.m.open(file, job.Join(s.top, file.Path))
}

func (s memorySnapshot) MayLink(_ context.Context, e *job.Entry, file *storage.Info) bool {
	return file.Mode == e.Mode && file.ModTime == e.ModTime
}

func (s memorySnapshot) Link(_ context.Context, e *job.Entry, file *storage.Info) (w storage.Writer, err error) {
	d := s.dest
	err = d.m.do("LinkEarlier", e.Path, func() error {
		n := d.m.find(job.Join(s.top, e.Path))
		if n == nil || !file.SameVersion(n.describe(e.Path)) {
			return storage.ErrChanged
		}
		link := &memoryWriter{dest: d, entry: e, staged: storage.Staged{Path: e.Path, Name: d.newName(stagedLink, e).String()}, node: n, isLink: true}
		if err := d.m.link(d.hiddenPath(link.staged), n); err != nil {
			return err
		}
		w = link
		return nil
	})
	return w, err
}
