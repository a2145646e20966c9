package perf

import (
	"cmp"
	"context"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"haul/client"
	"haul/internal/host"
	"haul/internal/job"
	"haul/internal/wire"
	"haul/negotiate"
	"haul/zerocopy"
)

// Finding is one thing that was looked at.
type Finding struct {
	// End is Client or Server.
	End string
	// Topic is a fixed word, such as "tcp_buffers".
	Topic string
	// Found may come from the server and hold any bytes, as may Advice.
	Found string
	// Advice, if set, is the setting that would help.
	Advice string
}

// Diagnosis is what this host, or a path and both its ends, allow.
type Diagnosis struct {
	Findings []Finding

	// The remaining fields are set only with a server. Probes says which transports work, and has no rates.
	Probes    []Link
	RoundTrip time.Duration
	// Taken is the result of a short push over the transport that a job would use.
	Taken Link
}

// BandwidthDelay is the bytes in flight at the measured rate.
func (d *Diagnosis) BandwidthDelay() int64 {
	return int64(d.Taken.BytesPerSecond * d.RoundTrip.Seconds())
}

const doctorDuration = time.Second

// Diagnose looks at this host, and, unless loc is the zero Location, at a
// server and the path to it, which it fills for a few seconds. It changes nothing.
// If only that last push fails, the rest of the diagnosis comes with the error.
func Diagnose(ctx context.Context, loc client.Location, o Options) (d Diagnosis, err error) {
	if err := o.check(loc); err != nil {
		return d, err
	}
	if loc == (client.Location{}) {
		var rdma zerocopy.Host
		defer rdma.Close()
		facts := host.Inspect(&rdma, o.marking(), netip.Addr{})
		return Diagnosis{Findings: examine(Client, &facts, typicalPath)}, nil
	} else if loc.Host == "" {
		return d, &job.Error{Code: job.ErrUsage, Path: loc.Path, Cause: "it is not on a server", Remedy: "give haul://host/ or host:, or nothing to look at this host alone"}
	}
	p, err := newPeer(loc, o)
	if err != nil {
		return d, err
	}
	defer p.close()
	far, s, err := p.ask(ctx, wire.Measure{Kind: wire.MeasureHost}, "")
	if err != nil {
		return d, err
	}
	near := host.Inspect(&p.rdma, o.marking(), s.LocalAddr())
	d.RoundTrip = s.RTT()
	d.Probes, err = p.probeEach(ctx)
	if err != nil {
		return d, err
	}
	chosen, err := p.chosen(ctx)
	if chosen == negotiate.TCP {
		chosen = o.Transport // Under auto, loss makes a job leave TCP within its first round trips.
	}
	if err == nil {
		d.Taken, err = p.stream(ctx, Link{Transport: chosen, Lanes: o.Lanes, Push: true}, cmp.Or(o.Duration, doctorDuration))
	}
	// Judge the settings by the line rate too, since bad settings hold the measured rate down.
	needs := path{rtt: d.RoundTrip, bytesPerSecond: max(d.Taken.BytesPerSecond, min(lineRate(&near), lineRate(&far.Host)))}
	needs.bytesPerSecond = cmp.Or(needs.bytesPerSecond, typicalPath.bytesPerSecond)
	d.Findings = append(examine(Client, &near, needs), examine(Server, &far.Host, needs)...)
	return d, err
}

// probeEach probes the transports in parallel, since detecting a blocked one takes seconds. RC and UD are probed in
// turn, as they share the locked memory.
func (p *peer) probeEach(ctx context.Context) ([]Link, error) {
	names := p.transports()
	probes := make([]Link, len(names))
	var group errgroup.Group
	var rdmaTurn sync.Mutex
	for i, name := range names {
		group.Go(func() (err error) {
			if negotiate.IsRDMA(name) {
				rdmaTurn.Lock()
				defer rdmaTurn.Unlock()
			}
			probes[i], err = p.try(ctx, Link{Transport: name, Lanes: 1, Push: true}, 0)
			return err
		})
	}
	return probes, group.Wait()
}
