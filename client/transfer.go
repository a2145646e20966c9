package client

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"haul/internal/auth"
	"haul/internal/engine"
	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/remote"
	"haul/internal/session"
	"haul/internal/store"
	"haul/pipeline"
	"haul/zerocopy"
)

// poolBytes is address space: only the slots that a link needs become resident.
const poolBytes = 256 << 20

// A process's jobs with servers share their slots, which stay registered with
// the RDMA device from one job to the next.
var (
	sharedPool = sync.OnceValues(func() (*pipeline.Pool, error) { return pipeline.NewPool(poolBytes) })
	rdmaHost   zerocopy.Host
)

// Registrations returns the counts of this process's cache of memory that is registered for RDMA.
func Registrations() zerocopy.Registrations { return rdmaHost.Registrations() }

// transfer is one job, with its sender and receiver wherever they run.
type transfer struct {
	spec      *job.Spec
	options   *Options
	selection *filter.Selection

	eventMu sync.Mutex
}

func (t *transfer) emit(event Event) {
	if t.options.OnEvent != nil {
		t.eventMu.Lock()
		defer t.eventMu.Unlock()
		t.options.OnEvent(event)
	}
}

func (t *transfer) run(ctx context.Context, sourceHost, destHost string) (summary Summary, err error) {
	started := time.Now()
	host := sourceHost + destHost
	var pool *pipeline.Pool
	if host != "" {
		pool, err = sharedPool()
	} else if pool, err = pipeline.NewPool(poolBytes); err == nil {
		defer pool.Close()
	}
	if err != nil {
		return summary, err
	}
	var source remote.Source
	if sourceHost == "" {
		if source, err = remote.OpenSource(ctx, store.Local(), t.spec, t.selection); err != nil {
			return summary, err
		}
		defer source.Close()
	}
	dest := store.Local().NewDest(t.spec, t.options.AllowPrivileged)
	defer dest.Close()

	j := engine.Job{Spec: t.spec, Pool: pool, OnEvent: t.emit}
	if host == "" {
		summary, err = copyLocally(ctx, &j, source, dest)
	} else if j.Session, err = t.dial(ctx, host); err != nil {
		return summary, err
	} else if destHost != "" {
		summary, err = remote.Push(ctx, j, source)
	} else {
		summary, err = remote.Pull(ctx, j, dest, t.selection)
	}
	if began := err == nil || summary != (Summary{}); began {
		summary.Elapsed, summary.Transport = time.Since(started), "local"
		summary.LimitedBy = j.Session.LimitedBy(destHost != "")
		if host != "" {
			summary.Transport, summary.Lanes = j.Session.Carrier()
		}
	}
	return summary, blame(ctx, host, err)
}

func (t *transfer) dial(ctx context.Context, host string) (*session.Session, error) {
	tokens, err := auth.LoadTokens(t.options.TokenFiles, t.options.Tokens)
	if err != nil {
		return nil, err
	}
	lanes := t.options.Lanes
	if !t.spec.Writes() {
		lanes = session.NoLanes
	}
	return session.Dial(ctx, session.DialOptions{
		Address:   host,
		Tokens:    tokens,
		Clear:     t.options.Clear,
		Lanes:     lanes,
		Transport: t.options.Transport,
		RDMA:      session.RDMA{Host: &rdmaHost, Device: t.options.RDMADevice},
		Notice:    func(text string) { t.emit(Event{Type: Notice, Detail: text}) },
		Tuned:     func(text string) { t.emit(Event{Type: Tuned, Detail: text}) },
	})
}

// copyLocally runs both ends, and leaves the receiver's session in j. A failure
// at either end reaches the receiver.
func copyLocally(ctx context.Context, j *engine.Job, source engine.Source, dest engine.Destination) (summary Summary, err error) {
	sending := engine.Job{Spec: j.Spec, Pool: j.Pool}
	sending.Session, j.Session = session.Pair()
	var sender errgroup.Group
	sender.Go(func() error {
		return sending.Session.Run(ctx, func(ctx context.Context) error { engine.Send(ctx, sending, source); return nil })
	})
	err = j.Session.Run(ctx, func(ctx context.Context) error { summary = engine.Receive(ctx, *j, dest, nil); return nil })
	_ = sender.Wait()
	return summary, err
}

// blame says which host a session's failure came from.
func blame(ctx context.Context, host string, err error) error {
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	failure, ok := errors.AsType[*Error](err)
	if !ok {
		return err
	}
	named := *failure
	if _, theirs := errors.AsType[*session.PeerError](err); host != "" && (theirs || named.Code == ErrConnection) {
		named.Path = Location{Host: host, Path: named.Path}.String()
	}
	return &named
}
