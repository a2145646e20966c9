package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/zeebo/xxh3"

	"haul/internal/job"
	"haul/internal/session"
)

// Shard makes a job one of Count that share the work. See client.Shard.
type Shard struct {
	Index, Count int
	Job          string
}

// transferSpec is newSpec with the job's shard, unless one process does the job alone.
func (t task) transferSpec() (*job.Spec, error) {
	spec, err := t.newSpec()
	if err != nil || t.Shard == nil {
		return spec, err
	}
	if !spec.Writes() {
		return nil, Usage("{Shard} is for a job that writes", "leave it out, and run one process")
	}
	for _, end := range []Location{t.Dest, t.Sources[0]} {
		if end.IsForeign() {
			return nil, Usage("{Shard} needs haul at both ends, and the location is {0}://", "leave it out, or use a haul:// location", end.Scheme)
		}
	}
	shard := &job.Shard{
		Job: t.Shard.Job, Index: t.Shard.Index, Count: t.Shard.Count, Options: xxh3.HashString(agreedOptions(spec)),
		Wait: t.retryLimit(), Deletes: spec.Delete, Checksum: spec.Checksum,
	}
	if shard.Count != 1 {
		spec.Shard = shard
	}
	return spec, cmp.Or(shard.Check(), spec.CheckMetadata())
}

// agreedOptions spells out the options that all shards must share. Its hash is stored in their records,
// so a job that uses only the first release's options keeps that release's text.
func agreedOptions(spec *job.Spec) string {
	p := spec.Preserve
	text := fmt.Sprintf("%d %t %t %t %t {%t %t %t %t %t}",
		spec.Mode, spec.Delete, spec.Checksum, spec.Update, spec.NoFsync, p.Owner, p.Group, p.NumericIDs, p.Xattrs, p.ACLs)
	text += describeSkips(spec)
	if spec.Omit != (job.Omit{}) || spec.Chmod+spec.Chown != "" || p.Specials || p.Devices {
		text += fmt.Sprint(spec.Omit, p.Specials, p.Devices, spec.Chmod, "/", spec.Chown)
	}
	return text
}

// inShardPasses returns an attempt at the whole of a shard's work. That is a first pass, which moves the shard's
// own share, and, if the turn falls to this shard, a last pass that publishes all shares. Each pass is one call of attempt.
func (o *operation) inShardPasses(attempt attemptFunc) attemptFunc {
	whole, attempt := o.spec, o.recorded(attempt)
	if whole.Shard == nil {
		return attempt
	}
	pass := func(ctx context.Context, shard job.Shard) (job.Summary, *session.Client, error) {
		spec := *whole
		// A first pass lists only a share, so it must not delete what its list lacks.
		spec.Shard, spec.Delete = &shard, spec.Delete && !shard.IsFirstPass()
		spec.Checksum = spec.Checksum && (shard.IsFirstPass() || !shard.Turn.Compared || spec.Digests)
		spec.Digests = spec.Digests && !shard.IsFirstPass() // The last pass makes the manifest of all shares.
		o.spec = &spec
		defer func() { o.spec = whole }() // The operation may be run again.
		return attempt(ctx)
	}
	return func(ctx context.Context) (total job.Summary, _ *session.Client, _ error) {
		for shard := *whole.Shard; ; shard.Turn, shard.Tried = nil, true {
			first, s, err := pass(ctx, shard)
			shard.Turn, first.Turn = first.Turn, nil
			if shard.Tried {
				first.Skipped = total.Skipped + total.Files
			}
			total = AddAttempt(total, first)
			if err == nil && shard.Turn == nil {
				err = job.Violation("it ended a shard's first pass without a turn")
			}
			if err != nil || shard.Turn.Published {
				return total, s, err
			}
			last, lastSession, err := pass(ctx, shard)
			if errors.Is(err, job.ErrUnfinished) {
				continue
			}
			// The last pass skips the files of all shards, and says little about the link.
			last.Skipped, last.Transport, last.Lanes, last.LimitedBy = total.Skipped+total.Files, total.Transport, total.Lanes, total.LimitedBy
			if lastSession != nil && lastSession.Welcomed() {
				s = lastSession
			}
			return AddAttempt(total, last), s, err
		}
	}
}
