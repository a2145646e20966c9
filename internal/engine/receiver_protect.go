package engine

import (
	"slices"

	"haul/internal/job"
	"haul/internal/store"
)

// backupStorage is a destination that can keep old versions. The methods are those of store.Dest.
type backupStorage interface {
	BackUp(path string) error
	HoldsBackups(have *store.Item) bool
	MarkBackups() *store.BackupMarker
}

// movableStorage is a destination that another program can rename while the job writes to it.
type movableStorage interface {
	// CheckTop fails if it has been. It is called about once a second, and with final at the job's end.
	CheckTop(final bool) error
}

// backUp keeps the file at a path, if the job keeps what it replaces.
func (r *receiver) backUp(path string) error {
	if storage, able := r.dest.(backupStorage); able {
		return storage.BackUp(path)
	}
	return nil
}

func (r *receiver) holdsBackups(have *store.Item) bool {
	storage, able := r.dest.(backupStorage)
	return able && storage.HoldsBackups(have)
}

// foretellBackup says in a dry run what the real one would give a notice for.
func (r *receiver) foretellBackup(e *job.Entry, have *store.Item) {
	backup := r.Spec.Backup
	if backup != nil && backup.UnlessExtended && have != nil && have.Kind != job.Dir {
		r.notice(e.Path, "the destination has another version, which would be kept in "+job.Printable(backup.Dir)+" unless the new one begins with it")
	}
}

func (p *planner) checkTop(final bool) error {
	begun := p.tops != nil
	if storage, able := p.dest.(movableStorage); able && begun {
		return storage.CheckTop(final)
	}
	return nil
}

// checkApart returns why the name of an entry must keep what it has at the destination, or nil. With links,
// the change would also break a symlink that leads there. If the job must end, it ends the session.
func (r *receiver) checkApart(path string, links bool) error {
	if err := r.overlap.prepare([]string{path}, links); err != nil {
		r.Session.End(err)
		return err
	}
	return r.overlap.refusal(path, links)
}

// withoutOwnSource fails the files of a batch that would replace a part of the job's source, and returns the others.
// If the job must end, it ends the session.
func (r *receiver) withoutOwnSource(batch []*inFile) []*inFile {
	var paths []string
	links := false
	for _, f := range batch {
		if f.replaces {
			paths = append(paths, f.entry.Path)
			links = links || f.entry.Kind == job.Symlink
		}
	}
	if len(paths) == 0 {
		return batch
	}
	if err := r.overlap.prepare(paths, links); err != nil {
		r.Session.End(err)
		for _, f := range batch {
			f.leave()
		}
		return nil
	}
	return slices.DeleteFunc(batch, func(f *inFile) bool {
		if !f.replaces {
			return false
		}
		refusal := r.overlap.refusal(f.entry.Path, f.entry.Kind == job.Symlink)
		if refusal == nil {
			return false
		}
		if err := r.fail(f, refusal); err != nil {
			r.Session.End(err)
		}
		return true
	})
}
