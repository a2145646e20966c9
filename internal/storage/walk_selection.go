package storage

import (
	"cmp"
	"context"
	"strconv"

	"haul/internal/async"
	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/spill"
)

// coverage is how a directory that a --files-from list leads to takes part in the walk.
type coverage uint64

const (
	// partial directories are emitted as Partial, and only the listed paths in them follow.
	partial coverage = iota
	// whole directories are listed themselves, or lie in one that is, so all in them follows anyway.
	whole
	// excluded directories are left out by the filter, with all in them.
	excluded
	// failed directories could not be entered, or lie in one that could not.
	failed
	// beyondMount directories lie in a whole one, but on a file system that the job does not enter from there.
	beyondMount
)

// listedPath is a path of the list, with the coverage of its directory.
type listedPath struct {
	path   string
	parent coverage
}

// visitSelection emits the paths of the list, each after the directories that lead to it.
func (r *walkRun) visitSelection(ctx context.Context) error {
	// Without parallelism there is nothing to gain from a batch, and the entries keep the order of the list.
	batchSize := 1
	if r.Parallelism > 1 {
		batchSize = 256
	}
	if _, err := r.enter(ctx, "."); err != nil {
		return err
	}
	var batch []listedPath
	err := r.Selection.Each(func(path string) error {
		if path == "." {
			return r.visitListedDir(ctx, path)
		}
		dir, _ := job.Split(path)
		parent, err := r.enter(ctx, dir)
		if err != nil || parent == excluded {
			return err
		}
		batch = append(batch, listedPath{path, parent})
		if len(batch) < batchSize {
			return nil
		}
		err = r.visitBatch(ctx, batch)
		batch = batch[:0]
		return err
	})
	if err != nil {
		return err
	}
	return r.visitBatch(ctx, batch)
}

func (r *walkRun) visitBatch(ctx context.Context, batch []listedPath) error {
	infos := make([]*Info, len(batch))
	async.Each(len(batch), r.Parallelism, func(i int) { infos[i] = r.lister.StatNamed(ctx, batch[i].path).Info })
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	for i, listed := range batch {
		info := infos[i]
		var err error
		switch {
		case r.Excludes(listed.path, info.Kind):
		case info.Kind == job.Unreadable:
			err = r.emit(info)
		case listed.parent == failed:
			err = r.emit(Unreadable(listed.path, errParentUnread))
		case listed.parent == beyondMount:
			err = r.emit(Unreadable(listed.path, errBeyondMount))
		case listed.parent == whole:
		case info.Kind == job.Dir:
			err = r.visitListedDir(ctx, listed.path)
		default:
			err = r.emit(info)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

var (
	errParentUnread = &job.Error{
		Cause:  "cannot read its directory at the source: permission denied",
		Remedy: "check its permissions and its directory's, for the user that haul runs as there",
	}
	errBeyondMount = &job.Error{
		Cause:  "it lies beyond a mount point in another listed directory, where --one-file-system stops",
		Remedy: "copy it with a command of its own",
	}
	errNotEntered = &job.Error{
		Cause:  "cannot read the directory at the source: it could not be opened when the list led there",
		Remedy: "check that storage and run the same command again",
	}
)

// visitListedDir reports a directory that could not be entered, be it now or for an earlier path of the list.
func (r *walkRun) visitListedDir(ctx context.Context, path string) error {
	result, err := r.enter(ctx, path)
	if err == nil && result == failed {
		return r.emit(Unreadable(path, errNotEntered))
	}
	return err
}

// enter visits a directory and those above it, unless that has been done.
func (r *walkRun) enter(ctx context.Context, path string) (result coverage, err error) {
	if known, ok, err := r.entered.Get(path); ok || err != nil {
		return coverage(known[0]), err
	}
	if path != "." {
		parent, _ := job.Split(path)
		result, err = r.enter(ctx, parent)
	}
	switch {
	case err != nil:
	case result != failed && r.Filter.Excludes(path, true):
		result = excluded
	case result == partial:
		result, err = r.enterFirst(ctx, path)
	case result == whole && r.Spec.OneFileSystem && r.isMountPoint(ctx, path):
		result = beyondMount
	}
	if err != nil {
		return 0, err
	}
	return result, r.entered.Put(path, spill.Value{uint64(result)})
}

func (r *walkRun) isMountPoint(ctx context.Context, path string) bool {
	parent, _ := job.Split(path)
	return r.lister.StatNamed(ctx, path).ID.Device != r.lister.StatNamed(ctx, parent).ID.Device
}

// enterFirst visits a directory whose parent is partial.
func (r *walkRun) enterFirst(ctx context.Context, path string) (coverage, error) {
	match, err := r.Selection.Lookup(path)
	if err != nil {
		return 0, err
	}
	if match == filter.Listed {
		node := r.lister.StatNamed(ctx, path)
		if node.Kind == job.Dir && r.Spec.Recursive {
			return whole, r.enqueue(node, nil)
		}
		if node.Kind == job.Unreadable {
			return failed, nil // It is reported when the list comes to it, and must not pass for Partial.
		}
	}
	dir := r.lister.Enter(ctx, path, match == filter.Listed)
	if dir == nil {
		return failed, nil
	}
	if dir.Kind != job.Dir {
		return failed, r.emit(dir)
	}
	dir.Partial = true
	return partial, r.emit(dir)
}

// MissingFromList is the failure of a listed path at which there is nothing. It points out what is hard to see in a list.
func (w *Walk) MissingFromList(path string) error {
	e := &job.Error{Cause: "--files-from lists " + strconv.Quote(path) + ", but the source has no such file or directory", Remedy: "check the list, whose paths are relative to SRC"}
	if w.Spec.Algorithm != "" {
		e.Cause, e.Remedy = "it is missing", ""
	}
	e.Remedy = cmp.Or(job.HintForMissing(path), e.Remedy)
	return e
}
