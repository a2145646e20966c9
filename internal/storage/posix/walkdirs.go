package posix

import (
	"context"
	"errors"
	"io/fs"
	"sync"

	"haul/internal/async"
	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/storage/staging"
)

// dirWalk visits the directories of a source. Unlike a scan it reads only names and their types,
// without a stat call for each, and so is far cheaper. It skips what cannot be read.
type dirWalk struct {
	source *Source
	// visit is called for each directory, from several goroutines. It returns the function that is given that directory's entries.
	visit func(dir *directory) (each func(fs.DirEntry) error, err error)

	mu    sync.Mutex
	queue spill.Log
	// seen has the directories that have been visited, if symlinks are followed. See revisits for its keys.
	seen spill.Table
}

// add queues a directory, so that run visits it and all below it.
func (w *dirWalk) add(path string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	_, err := w.queue.Append([]byte(path))
	return err
}

func (w *dirWalk) addOperands(ctx context.Context) error {
	s := w.source
	if s.walk.Selection != nil {
		return s.walk.Selection.Each(func(path string) error {
			if !s.spec.Recursive || s.Stat(ctx, path).Kind != job.Dir {
				return nil
			}
			return w.add(path)
		})
	}
	for _, op := range s.walk.Operands {
		if op.IsRead() {
			if err := w.add(op.Name); err != nil {
				return err
			}
		}
	}
	return nil
}

// run visits the directories that a scan of the source would read. It is called once.
func (w *dirWalk) run(ctx context.Context) error {
	defer w.queue.Close()
	defer w.seen.Close()
	if err := w.addOperands(ctx); err != nil {
		return err
	}
	const batchSize = 256
	for next := int64(0); next < w.queue.End(); {
		var batch []string
		for len(batch) < batchSize && next < w.queue.End() {
			record, after, err := w.queue.At(next)
			if err != nil {
				return err
			}
			batch, next = append(batch, string(record)), after
		}
		errs := make([]error, len(batch))
		async.Each(len(batch), w.source.class.metadataParallelism(), func(i int) { errs[i] = w.read(ctx, batch[i]) })
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err := errors.Join(errs...); err != nil {
			return err
		}
	}
	return nil
}

func (w *dirWalk) read(ctx context.Context, path string) error {
	dir, err := w.source.dirs.get(path)
	if err != nil {
		return nil
	}
	defer w.source.dirs.put(dir)
	if again, err := w.revisits(dir); again || err != nil {
		return err
	}
	each, err := w.visit(dir)
	if err != nil {
		return err
	}
	for entry := range entriesIn(dir.fd) {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err := w.addChild(dir, entry); err != nil {
			return err
		}
		if err := each(entry); err != nil {
			return err
		}
	}
	return nil
}

// revisits reports whether a directory can be passed over, as symlinks have led to it again.
// Rules may exclude a name in it under one path and not under another. With rules, only a loop is therefore passed over.
func (w *dirWalk) revisits(dir *directory) (bool, error) {
	if !w.source.spec.Follow {
		return false, nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.source.spec.Rules) == 0 {
		_, again, err := w.seen.Add(string(dir.id.Append(nil)), spill.Value{})
		return again, err
	}
	own, loops := spill.Value{dir.id.Device, dir.id.Inode}, false
	for above := dir.path; above != "." && !loops; {
		above, _ = job.Split(above)
		id, _, err := w.seen.Get(above)
		if err != nil {
			return false, err
		}
		loops = id == own
	}
	return loops, w.seen.Put(dir.path, own)
}

func (w *dirWalk) addChild(dir *directory, entry fs.DirEntry) error {
	s := w.source
	mayBeDir := entry.IsDir() || s.spec.Follow && entry.Type() == fs.ModeSymlink
	if !mayBeDir || !s.spec.Recursive || staging.IsMarker(entry.Name()) {
		return nil
	}
	path := job.Join(dir.path, entry.Name())
	if len(path) > job.MaxPath || s.walk.Excludes(path, job.Dir) {
		return nil
	}
	if s.spec.OneFileSystem {
		if info, err := s.look(dir, entry.Name()); err == nil && info.ID.Device != dir.id.Device {
			return nil
		}
	}
	return w.add(path)
}
