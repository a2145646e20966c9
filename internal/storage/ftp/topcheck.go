package ftp

import (
	"cmp"
	"context"
	"errors"
	"path"
	"sync"

	"golang.org/x/sync/errgroup"

	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/storage"
)

// topChecker is the storage.TopChecker of a Dest. It is safe for concurrent use.
type topChecker struct {
	dest   *Dest
	client *Client

	// mu guards the rest. known and list have the directories in or below which the job has given a name.
	mu    sync.Mutex
	known spill.Table
	list  spill.Log
	// err is the first failure of the tables.
	err error
}

func (c *topChecker) close() {
	c.known.Close()
	c.list.Close()
}

// note records the directories above a path that the job has just made or replaced.
func (c *topChecker) note(at string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for dir, _ := job.Split(at); dir != "." && c.err == nil; dir, _ = job.Split(dir) {
		_, known, err := c.known.Add(dir, spill.Value{})
		if known {
			return
		}
		_, appendErr := c.list.Append([]byte(dir))
		c.err = cmp.Or(err, appendErr)
	}
}

// CheckTop fails at the job's end unless the server shows what the job has put there, under the right names. So it
// notices a destination that was renamed meanwhile, and a name that the server has changed in a way that no trial showed.
func (c *topChecker) CheckTop(ctx context.Context, final bool) error {
	if !final || !c.dest.spec.Writes() {
		return nil
	}
	entry, err := c.client.ask(ctx, "CWD "+c.dest.top)
	if err != nil {
		return c.client.userError(c.dest.top, "reach the destination", err)
	} else if !entry.ok() {
		return c.gone(c.dest.top)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	dirs, failed := errgroup.WithContext(ctx)
	dirs.SetLimit(c.client.Sessions)
	dirs.Go(func() error { return c.confirm(ctx, ".") })
	err = c.list.Each(failed, func(record []byte) error {
		dir := string(record)
		dirs.Go(func() error { return c.confirm(ctx, dir) })
		return nil
	})
	return cmp.Or(dirs.Wait(), err, c.err)
}

func (c *topChecker) gone(file string) error {
	return &job.Error{
		Code: job.ErrFailed, Path: c.client.URL + file,
		Cause:  "at the job's end the server does not have this as it was sent: it was moved or changed meanwhile, or the server stored it under another name",
		Remedy: "look at it on the server, and unless that moves uploads away on purpose, run the same command again",
	}
}

// confirm lists a directory anew. One that cannot be listed passes: its parent shows whether it is there.
func (c *topChecker) confirm(ctx context.Context, dir string) error {
	l, err := c.client.list(ctx, c.dest.locate(dir), "")
	if storage.IsFatal(err) {
		return err
	} else if err != nil {
		return nil
	}
	defer l.close()
	if l.nodes.End() == 0 && c.dest.hidesSizes.Load() { // Some drop boxes are listed as empty, and tell nothing of their files.
		return nil
	}
	var unlisted []string
	findUnlisted := func() error {
		seen, err := c.client.probe(ctx, unlisted...)
		for _, file := range unlisted {
			if err == nil && !seen[file].exists {
				return c.gone(file)
			}
		}
		unlisted = nil
		return c.client.userError(c.dest.locate(dir), "list the directory", err)
	}
	err = c.dest.catalog.each(dir, func(n *node) error {
		if len(n.Origin) == 0 || isStagingName(n.name()) {
			return nil
		}
		file := path.Join(c.dest.locate(dir), n.name())
		if size, listed := l.sizeOf(n.name()); listed {
			if n.Kind == job.File && size >= 0 && size != n.Size {
				return c.gone(file)
			}
			return nil
		}
		// Servers hide some names, and cut long listings short. Asking for such a name proves it only if no lookalike could answer.
		like, err := l.lookalikes.of("", n.name())
		if err == nil && l.flaw == nil && like.any() {
			return c.gone(file)
		}
		unlisted = append(unlisted, file)
		if len(unlisted) == batchSize {
			return errors.Join(err, findUnlisted())
		}
		return err
	})
	if err != nil {
		return err
	}
	return findUnlisted()
}
