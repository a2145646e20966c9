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
	// Unusable, if set, is why there is no result.
	Unusable string

	BytesPerSecond float64
	// ClientCPU and ServerCPU are each process's processor seconds for a GB.
	ClientCPU, ServerCPU float64
	// LimitedBy is "network" or "cpu".
	LimitedBy job.Limit
}

const (
	pollEvery = 10 * time.Millisecond
	// probeRate, in bytes a second, is that of a stream that need only cross.
	probeRate = 100_000
)

// stream measures the link that want describes. An empty transport, and zero
// lanes or block size, are left to haul. Without a duration it is only a probe.
func (p *peer) stream(ctx context.Context, want Link, duration time.Duration) (Link, error) {
	s, err := p.dial(ctx, want.Transport, want.Lanes)
	if err != nil {
		return want, err
	}
	var rate int64
	if duration == 0 {
		rate = probeRate
	}
	j, got := engine.Job{Session: s, Pool: p.pool, BlockSize: want.BlockSize}, want
	err = remote.Stream(ctx, j, want.Push, rate, func(ctx context.Context) error {
		if err := got.watch(ctx, s, duration); err != nil {
			return err
		}
		got.Transport, got.Lanes = s.Carrier()
		return nil
	})
	got.BlockSize = cmp.Or(want.BlockSize, pipeline.Payload)
	return got, p.blame(err)
}

// watch leaves out the start, in which lanes open and find their rate.
func (l *Link) watch(ctx context.Context, s *session.Session, duration time.Duration) error {
	var client, server wire.Pulse
	receiver := &client
	if l.Push {
		receiver = &server
	}
	// advance waits for so long on the server's clock, which heartbeats bring, and for more data than there was.
	advance := func(span time.Duration) error {
		for had, until := receiver.Received, server.Elapsed+span; receiver.Received <= had || server.Elapsed < until; client, server = s.Totals() {
			select {
			case <-ctx.Done():
				return context.Cause(ctx)
			case <-time.After(pollEvery):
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
	if l.LimitedBy = s.LimitedBy(l.Push); l.LimitedBy != job.LimitNetwork {
		l.LimitedBy = job.LimitCPU // the storage at both ends is memory
	}
	return nil
}

func coresUsed(first, last wire.Pulse) float64 {
	return float64(last.Cores) * float64(last.CPU-first.CPU) / float64(max(last.Elapsed-first.Elapsed, 1))
}

// try is stream for which a transport that does not work is a result.
func (p *peer) try(ctx context.Context, want Link, duration time.Duration) (Link, error) {
	got, err := p.stream(ctx, want, duration)
	if err != nil && ctx.Err() == nil {
		want.Unusable = session.Obstacle(err)
		return want, nil
	}
	return got, err
}
