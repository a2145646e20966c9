package engine

import (
	"context"
	"errors"
	"fmt"

	"haul/internal/job"
	"haul/internal/recheck"
	"haul/internal/storage"
)

// This file has what both ends do about a file that is appended to while it is copied.

// asPrefix returns what to list for a file that has changed since an attempt. If it has grown,
// that is a prefix of it, which further appending does not disturb. Otherwise it is the file as it is now.
func (l *lister) asPrefix(ctx context.Context, now, tried *storage.Info) (*storage.Info, error) {
	growing := l.source.Optional().Growing
	if growing == nil || !now.HasGrownFrom(tried) || !l.mayListPrefix(now) {
		return now, nil
	}
	l.reading.Begin()
	defer l.reading.End()
	prefix, err := growing.Prefix(ctx, now, nil)
	switch {
	case errors.Is(err, storage.ErrChanged):
		return l.source.Stat(ctx, now.Path), nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case err != nil:
		return storage.Unreadable(now.Path, err), nil
	}
	if !l.rechecks.ReceiverReportsGrowing() {
		l.job.OnEvent(job.Event{Type: job.Notice, Path: prefix.Path, Detail: growingNotice(prefix.Size)})
	}
	return prefix, nil
}

func (l *lister) mayListPrefix(file *storage.Info) bool {
	spec := l.job.Spec
	switch {
	case !spec.Writes(): // A comparison concerns the whole file.
		return false
	case spec.Shard != nil && spec.Shard.IsFirstPass(): // That pass leaves a changed file to the last one.
		return false
	case recheck.MayBeRoot(file): // No program can open a part of such a file.
		return false
	}
	// One end or the other must be able to tell the user.
	return l.rechecks.ReceiverReportsGrowing() || l.job.OnEvent != nil
}

func growingNotice(size int64) string {
	return fmt.Sprintf("it grew during the job, and is copied as it was at %d bytes; a later run brings the rest", size)
}

// noteGrowing counts a prefix that is in place. A watch gives no notice, since it brings the rest by itself.
func (r *Results) noteGrowing(e *job.Entry, outcome Outcome) {
	if !e.Growing || outcome != Copied && outcome != Skipped {
		return
	}
	r.Amend(func(s *job.Summary) { s.Growing++ })
	if r.env.Spec.FollowEvery == 0 && outcome == Copied {
		r.Notice(e.Path, growingNotice(e.Size))
	}
}
