package engine

import (
	"context"
	"errors"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/store"
)

// confirmer is a destination that can vouch for its copies. The method is that of store.Dest.
type confirmer interface {
	Confirm(e *job.Entry, have *store.Item) error
}

// confirm tells the user of an entry whose contents are the source's, once it is durable.
func (r *receiver) confirm(f *inFile, have *store.Item) error {
	dest, able := r.dest.(confirmer)
	if !able {
		return &job.Error{Code: job.ErrUsage, Cause: "the destination cannot vouch for its copies", Remedy: "leave out --remove-source-files"}
	}
	if f.entry.Lacks != 0 && !r.isWhole(f.entry.Path) {
		f.entry.Waiting = true
		return r.fail(f, errUnsettled)
	}
	if err := r.checkApart(f.entry.Path, false); err != nil {
		return r.fail(f, err)
	}
	if err := dest.Confirm(&f.entry, have); err != nil {
		return r.fail(f, err)
	}
	r.emit(job.Event{Type: job.Confirmed, Path: f.entry.Path, Version: f.entry.Witness.Version})
	r.settle(f, skipped, "")
	return nil
}

// isWhole reports whether a root at the destination has all its members there.
func (r *receiver) isWhole(root string) bool {
	tree := treeOf(r.dest)
	defer tree.Close()
	_, err := fileset.Walker{Tree: tree, Parallelism: r.dest.MetadataParallelism()}.Walk(context.Background(), root, func(m fileset.Member) error {
		if m.State.Fault() && m.State != fileset.Unsupported {
			return errUnsettled
		}
		return nil
	})
	return err == nil || errors.Is(err, fileset.ErrUnsupported)
}
