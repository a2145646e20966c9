package perf

import (
	"cmp"
	"context"
	"time"

	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/remote"
	"haul/internal/session"
	"haul/internal/wire"
	"haul/pipeline"
)

// Link is one measurement from memory to memory, with all that a job does to its data on the way.
type Link struct {
	Transport string
	// Push is from the client to the server.
	Push bool
	// Swept marks a result of Options.Sweep.
	Swept     bool
	Lanes     int
	BlockSize int
	// Unusable, if set, is why there is no result, and Advice what may mend that.
	Unusable, Advice string

	BytesPerSecond float64
	// ClientCPU and ServerCPU are each process's processor seconds for a GB.
	ClientCPU, ServerCPU float64
	// LimitedBy is "network", "cpu" or, under a server's limit on bandwidth, "bwlimit".
	LimitedBy job.Limit

	// invitesTrial says that a job would try this transport's rival.
	invitesTrial bool
}

const (
	pollEvery = 10 * time.Millisecond
	// probeRate, in bytes a second, is the rate of a probe, which only checks that data arrives.
	probeRate = 100_000
)

// stream measures the link that want describes. An empty transport, and zero
// lanes or block size, are left to haul. Without a duration it is only a probe.
func (p *peer) stream(ctx context.Context, want Link, duration time.Duration) (Link, error) {
	var rate int64
	if duration == 0 {
		rate = probeRate
	}
	got := want
	err := p.inSession(ctx, want.Transport, want.Lanes, func(s *session.Client) error {
		j := engine.Job{Session: s.Session, Pool: p.pool, BlockSize: want.BlockSize}
		return remote.MeasureLink(ctx, j, want.Push, rate, func(ctx context.Context) error {
			err := got.watch(ctx, s.Session, duration)
			// The first bytes take TCP while a better transport is still being tried.
			for got.Transport = s.Chosen(); err == nil && got.Transport == ""; got.Transport = s.Chosen() {
				err = pause(ctx)
			}
			_, got.Lanes = s.MainTransport()
			got.invitesTrial = s.InvitesTrial(got.Transport)
			return err
		})
	})
	got.BlockSize = cmp.Or(want.BlockSize, pipeline.Payload)
	return got, err
}

// chosen is the transport that a job would begin with.
func (p *peer) chosen(ctx context.Context) (string, error) {
	probe, err := p.stream(ctx, Link{Transport: p.Transport, Lanes: p.Lanes, Push: true}, 0)
	return probe.Transport, err
}

// pause waits until the next poll. If the session ends first, it returns the cause.
func pause(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(pollEvery):
		return nil
	}
}

// watch measures a running stream for duration. It skips the start, in which lanes open and find their rate.
func (l *Link) watch(ctx context.Context, s *session.Session, duration time.Duration) error {
	var client, server wire.Heartbeat
	receiver := &client
	if l.Push {
		receiver = &server
	}
	// advance waits until more data has arrived, and span has passed on the server's clock, which heartbeats report.
	advance := func(span time.Duration) error {
		for before, until := receiver.Received, server.Elapsed+span; receiver.Received <= before || server.Elapsed < until; client, server = s.Totals() {
			if err := pause(ctx); err != nil {
				return err
			}
		}
		return nil
	}
	if err := advance(0); err != nil || duration == 0 {
		return err
	}
	if err := advance(min(duration/10, time.Second) + 20*s.RTT()); err != nil {
		return err
	}
	firstClient, firstServer, first := client, server, *receiver
	if err := advance(duration); err != nil {
		return err
	}
	l.BytesPerSecond = float64(receiver.Received-first.Received) / (receiver.Elapsed - first.Elapsed).Seconds()
	l.ClientCPU = coresUsed(firstClient, client) / (l.BytesPerSecond / 1e9)
	l.ServerCPU = coresUsed(firstServer, server) / (l.BytesPerSecond / 1e9)
	l.LimitedBy = s.LimitedBy(l.Push)
	if l.LimitedBy == job.LimitSource || l.LimitedBy == job.LimitDestination {
		l.LimitedBy = job.LimitCPU // the storage at both ends is memory
	}
	return nil
}

func coresUsed(first, last wire.Heartbeat) float64 {
	return float64(last.Cores) * float64(last.CPU-first.CPU) / float64(max(last.Elapsed-first.Elapsed, 1))
}

// try is like stream, but reports a transport that does not work in Link.Unusable instead of failing.
func (p *peer) try(ctx context.Context, want Link, duration time.Duration) (Link, error) {
	got, err := p.stream(ctx, want, duration)
	if err != nil && ctx.Err() == nil {
		obstacle := session.Obstacle(err)
		want.Unusable, want.Advice = obstacle.Cause, obstacle.Remedy
		return want, nil
	}
	return got, err
}
