package swap

import (
	"context"

	"haul/internal/compare"
	"haul/internal/job"
	"haul/internal/storage"
)

// A file that shares its inode with an earlier copy cannot be given the time of doubt, since that copy would get it too.
// It is replaced by a copy of itself that has that time. Removing it would not do: the next job would link it again.

// markShared marks the files that setBackTimes has left to it. The caller does not hold mu. It is not interrupted.
func (p *publisher) markShared(ctx context.Context) error {
	ctx = context.WithoutCancel(ctx)
	return p.roots.sharedInDoubt.Drain(1, func(paths []string) error {
		defer p.OnStorage()()
		return p.Results.FailEntry(ctx, &job.Entry{Path: paths[0]}, p.replaceByMarkedCopy(ctx, paths[0]))
	})
}

func (p *publisher) replaceByMarkedCopy(ctx context.Context, path string) error {
	listed, _, err := p.listed.get(path)
	if err != nil {
		return err
	}
	shared, err := p.Dest.Stat(ctx, path)
	// A file that has lost its other names meanwhile still needs the mark.
	if shared == nil || shared.Kind != job.File || isSetBack(shared, &job.Entry{Kind: job.File, Size: listed.size, ModTime: listed.modTime}) {
		return err
	}
	from, err := p.Dest.Open(ctx, shared)
	if err != nil {
		return err
	}
	defer from.Close()
	// The copy lacks the file's group and ACL, so it is private until the next job has compared it.
	marked := &job.Entry{Path: path, Size: shared.Size, Sparse: shared.Sparse, Mode: shared.Mode & 0o700, ModTime: compare.TimeOfDoubt(listed.modTime)}
	to, err := p.Dest.Create(ctx, marked)
	if err != nil {
		return err
	}
	if err := storage.Fill(ctx, to, from, marked); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return storage.Publish(ctx, p.Dest, []storage.Writer{to})[0]
}
