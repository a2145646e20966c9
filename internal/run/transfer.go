package run

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/remote"
	"haul/internal/retry"
	"haul/internal/session"
	"haul/internal/storage"
	"haul/pipeline"
)

// rerunPauses come before each further run of a job during which a set has changed.
var rerunPauses = [...]time.Duration{250 * time.Millisecond, time.Second}

// transfer copies, syncs or verifies once. It runs the job again if a set was held back because it changed
// meanwhile, at either end. What has not changed is then skipped or resumed. In the last run such a set fails.
func (t task) transfer(ctx context.Context) (total job.Summary, err error) {
	spec, err := t.transferSpec()
	if err != nil {
		return total, err
	}
	o := t.newRequest(spec)
	o.dest = &endpoint{Location: t.Dest, op: o}
	o.noData = t.servers() == 2 && !t.Relay
	// With Settle the set waits for a later job anyway, and shards would have to agree on running again.
	mayRerun := spec.Writes() && spec.Settle == 0 && spec.Shard == nil && !spec.StageOnly
	spec.NeedsSearch = spec.Writes() || spec.Confirm
	if spec.Writes() {
		spec.WasFull = t.WasFull
		o.recording, spec.Digests = t.records, t.records.manifest != nil
		// The manifest is written before any source is removed.
		defer func() { err = withRecordError(err, o.recording.saveManifest(err)) }()
	}
	started := time.Now()
	for run := 0; ; run++ {
		spec.WillRerun = mayRerun && run < len(rerunPauses)
		summary, err := o.runApartFromSource(ctx)
		if err != nil && spec.WasFull && job.AsError(err).Topic == job.TooOld {
			spec.WasFull = false
			summary, err = o.runApartFromSource(ctx)
		}
		if t.Draining && spec.Writes() {
			t.noteDiffering(summary)
		}
		total = AddAttempt(total, summary)
		if total.Transport != "" {
			total.Elapsed = time.Since(started)
		}
		if err != nil || summary.Waiting == 0 || !spec.WillRerun {
			return total, cmp.Or(err, Outcome(total))
		}
		o.notice("a set has changed during the job and is held back, so the job runs again")
		o.Continues = true
		if err := retry.Pause(ctx, rerunPauses[run]); err != nil {
			return total, err
		}
	}
}

// runOnce makes as many attempts as it takes for one to reach its end.
func (o *operation) runOnce(ctx context.Context) (summary job.Summary, err error) {
	defer o.source.close()
	defer o.dest.close()
	var blamed Location
	switch o.servers() {
	case 0:
		summary, _, err = o.inShardPasses(o.attempt)(ctx)
	case 1:
		blamed = o.soleServer().Location
		summary, _, err = o.reconnecting(ctx, o.inShardPasses(o.attempt))
	default: // These attempts attribute their errors themselves.
		summary, _, err = o.reconnecting(ctx, o.inShardPasses(o.betweenServers()))
	}
	return summary, attribute(ctx, blamed, err)
}

// attemptFunc tries an operation once. It returns its session, which has ended, if it had one.
type attemptFunc func(context.Context) (job.Summary, *session.Client, error)

// attempt runs each end of a job that is no haul server in this process. At least one end is such.
func (o *operation) attempt(ctx context.Context) (summary job.Summary, s *session.Client, err error) {
	var source storage.Source
	var dest storage.WriteFS
	if !o.source.isServer() {
		source, err = o.openSource(ctx)
		if err != nil {
			return summary, nil, storageError{err}
		}
		defer source.Close()
	}
	if !o.dest.isServer() {
		dest, err = o.openDest(ctx)
		if err != nil {
			return summary, nil, storageError{err}
		}
		defer dest.Close()
	}
	if source != nil && dest != nil {
		summary, err = o.runBothEnds(ctx, source, dest)
	} else {
		summary, s, err = o.runWithServer(ctx, source, dest)
	}
	for _, end := range []Storage{o.source.storage, o.dest.storage} {
		if end != nil && summary.Transport != "" {
			end.Amend(&summary)
		}
		if end != nil && end.Err() != nil {
			err = storageError{end.Err()}
		}
	}
	return summary, s, err
}

func (o *operation) openSource(ctx context.Context) (storage.Source, error) {
	backend, err := o.source.open(ctx)
	if err != nil {
		return nil, err
	}
	return remote.OpenSource(ctx, backend, o.spec, o.selection)
}

func (o *operation) openDest(ctx context.Context) (storage.WriteFS, error) {
	backend, err := o.dest.open(ctx)
	if err != nil {
		return nil, err
	}
	return backend.OpenDest(ctx, o.spec, o.AllowPrivileged)
}

// runWithServer pushes from a source or pulls to a destination. The other of the two is nil.
func (o *operation) runWithServer(ctx context.Context, source storage.Source, dest storage.WriteFS) (summary job.Summary, _ *session.Client, err error) {
	pool, err := sharedPool()
	if err != nil {
		return summary, nil, err
	}
	s, err := o.soleServer().dial(ctx)
	if err != nil {
		return summary, nil, err
	}
	pushing := source != nil
	j := engine.Job{Spec: o.spec, Session: s.Session, Pool: pool, OnEvent: remote.DescribingLink(s, pushing, o.emit)}
	if pushing {
		summary, err = remote.Push(ctx, j, source)
	} else {
		summary, err = remote.Pull(ctx, j, dest, o.selection)
	}
	if began(summary, err) {
		summary.LimitedBy, summary.Paths = s.LimitedBy(pushing), s.Shares()
		summary.Transport, summary.Lanes = s.MainTransport()
	}
	return summary, s, err
}

// runBothEnds joins a sender and a receiver in this process.
func (o *operation) runBothEnds(ctx context.Context, source storage.Source, dest storage.WriteFS) (summary job.Summary, err error) {
	pool, err := pipeline.NewClientPool()
	if err != nil {
		return summary, err
	}
	defer pool.Close()
	if user, ok := dest.(storage.OriginalsUser); ok {
		user.UseOriginals(storage.OriginalsIn(source))
	}
	sending, receiving := session.Pair()
	local := new(engine.Local)
	var sender sync.WaitGroup
	sender.Go(func() {
		// A failure of the sender ends the receiver's session too, which reports it.
		_ = sending.Run(ctx, func(ctx context.Context) error {
			remote.Send(ctx, engine.Job{Spec: o.spec, Session: sending, Pool: pool, Local: local}, source)
			return nil
		})
	})
	onEvent := func(e job.Event) {
		if e.Interim != nil {
			e.Interim = &job.Interim{Counts: e.Interim.Counts, LimitedBy: receiving.LimitedBy(false), Transport: Local}
		}
		o.emit(e)
	}
	err = receiving.Run(ctx, func(ctx context.Context) error {
		summary = remote.Receive(ctx, engine.Job{Spec: o.spec, Session: receiving, Pool: pool, Local: local, OnEvent: onEvent}, dest, nil)
		return nil
	})
	sender.Wait()
	if began(summary, err) {
		summary.Transport, summary.LimitedBy = Local, receiving.LimitedBy(false)
	}
	return summary, err
}

// began reports whether a job got far enough for its summary to mean anything. Only such a summary is given a Transport.
func began(s job.Summary, err error) bool {
	return err == nil || s.Verified || s.Files+s.Skipped+s.Failed+s.Deleted+s.Differing+s.BytesSent > 0
}

// AddAttempt joins the summary of a further attempt at a job to that of the earlier ones.
// The further attempt has skipped what they copied, and has met their failures again.
func AddAttempt(earlier, next job.Summary) job.Summary {
	if next.Transport == "" && earlier.Transport != "" { // The further attempt did not begin.
		return earlier
	}
	next.Skipped = max(next.Skipped-earlier.Files, 0)
	next.SkippedBytes = max(next.SkippedBytes-earlier.Bytes, 0)
	next.Files += earlier.Files
	next.Deleted += earlier.Deleted
	next.Updated += earlier.Updated
	next.Linked += earlier.Linked
	next.Moved, next.Created, next.DeletedKinds = next.Moved.Plus(earlier.Moved), next.Created.Plus(earlier.Created), next.DeletedKinds.Plus(earlier.DeletedKinds)
	next.Bytes += earlier.Bytes
	next.BytesSent += earlier.BytesSent
	for _, path := range earlier.Paths {
		if i := slices.IndexFunc(next.Paths, func(p job.PathShare) bool { return p.Name == path.Name && p.Transport == path.Transport }); i >= 0 {
			next.Paths[i].Bytes += path.Bytes
		} else {
			next.Paths = append(next.Paths, path)
		}
	}
	return next
}
