package perf

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"haul/client"
	"haul/internal/job"
	"haul/internal/remote"
	"haul/internal/storage"
	"haul/internal/storage/posix"
	"haul/internal/transport/drivers"
	"haul/internal/wire"
	"haul/negotiate"
	"haul/pipeline"
)

// Storage is the speed of one end's directory, alone.
type Storage struct {
	// End is Client or Server.
	End string
	Dir string
	// Unusable, if set, is why there is no result.
	Unusable string
	// Write includes the fsync, and Read is of data that is not cached. Both are in bytes a second.
	Write, Read float64

	// The rest says how the storage was used. It is zero for a server that does not tell.

	// WriteRoute and ReadRoute are Direct or Cached, for the way that most of the data took.
	WriteRoute, ReadRoute string
	// RequestSize is in bytes, and InFlight is how many requests were made at once.
	RequestSize, InFlight int
}

// The routes between haul's buffers and storage: round the page cache, or through it.
const (
	Direct = string(storage.Direct)
	Cached = string(storage.Cached)
)

// Verdict is what would limit a job of large files in one direction.
type Verdict struct {
	Push bool
	// Transport is the one that the job would take.
	Transport      string
	BytesPerSecond float64
	LimitedBy      job.Limit
	// Faster, if set, is a measurement that beat Transport clearly, where the link is the limit.
	Faster *Link
	// Unmeasured says that an end's storage is not taken into account.
	Unmeasured bool
}

// Measure measures both ends' storage, and then the link in both directions
// over each transport. It returns the verdicts for a push and a pull. Of a
// local directory it measures the storage alone, and returns none.
func Measure(ctx context.Context, loc client.Location, o Options) ([]Verdict, error) {
	if err := o.check(loc); err != nil {
		return nil, err
	}
	o.Duration = cmp.Or(o.Duration, DefaultDuration)
	if loc.Host == "" {
		return nil, o.measureLocal(ctx, loc.Path)
	}
	p, err := newPeer(loc, o)
	if err != nil {
		return nil, err
	}
	defer p.close()
	// A refused login, or a named transport that does not work, fails here.
	chosen, err := p.chosen(ctx)
	if err != nil {
		return nil, err
	}
	near, far, err := p.measureStorage(ctx, loc)
	if err != nil {
		return nil, err
	}
	links, err := p.measureLinks(ctx, chosen)
	if err != nil {
		return nil, err
	}
	push := judge(true, afterTrial(true, chosen, links), links, near, far)
	pull := judge(false, afterTrial(false, chosen, links), links, far, near)
	return []Verdict{push, pull}, nil
}

// afterTrial returns the transport that a long job would keep in one direction, if it begins with first.
func afterTrial(push bool, first string, links []Link) string {
	find := func(name string) Link {
		i := slices.IndexFunc(links, func(l Link) bool { return l.Push == push && l.Transport == name })
		if i < 0 {
			return Link{}
		}
		return links[i]
	}
	own, rival := find(first), find(negotiate.Rival(first))
	if own.invitesTrial && own.LimitedBy == job.LimitNetwork && rival.BytesPerSecond > own.BytesPerSecond*negotiate.Margin(first) {
		return rival.Transport
	}
	return first
}

func (o *Options) measureLocal(ctx context.Context, dir string) error {
	pool, err := pipeline.NewClientPool()
	if err != nil {
		return err
	}
	defer pool.Close()
	speed, err := posix.Local().MeasureStorage(ctx, dir, o.Duration, pool)
	if err != nil {
		return err
	}
	_, err = o.reportStorage(ctx, Client, dir, speed, nil)
	return err
}

func (p *peer) measureStorage(ctx context.Context, loc client.Location) (near, far Storage, err error) {
	speed, err := posix.Local().MeasureStorage(ctx, p.Dir, p.Duration, p.pool)
	near, err = p.reportStorage(ctx, Client, cmp.Or(p.Dir, "."), speed, err)
	if err != nil {
		return near, far, err
	}
	answer, _, err := p.ask(ctx, wire.Measure{Kind: wire.MeasureStorage, Duration: p.Duration}, loc.Path)
	if err == nil {
		speed = remote.SpeedOf(answer)
	}
	far, err = p.reportStorage(ctx, Server, loc.String(), speed, err)
	return near, far, err
}

// reportStorage passes the result of a storage measurement to OnStorage, and returns it. Storage that refuses the
// scratch files is reported as unusable, and is no error.
func (o *Options) reportStorage(ctx context.Context, end, dir string, speed storage.Speed, err error) (Storage, error) {
	result := Storage{End: end, Dir: dir}
	switch {
	case err == nil:
		result.Write, result.Read = float64(speed.Write), float64(speed.Read)
		result.WriteRoute, result.ReadRoute = string(speed.Method.Write), string(speed.Method.Read)
		result.RequestSize, result.InFlight = speed.Method.Request, speed.Method.InFlight
	case ctx.Err() != nil || errors.Is(err, job.ErrUsage) || errors.Is(err, job.ErrConnection):
		return result, err
	default:
		result.Unusable = job.AsError(err).Detail()
	}
	if o.OnStorage != nil {
		o.OnStorage(result)
	}
	return result, nil
}

func (p *peer) measureLinks(ctx context.Context, chosen string) (links []Link, err error) {
	for _, want := range p.linksToMeasure(chosen) {
		if n := len(links); n > 0 && links[n-1].Transport == want.Transport && links[n-1].Unusable != "" {
			continue
		}
		measure := p.try
		if want.Transport == chosen && !want.Swept { // it has worked, and the verdicts need it
			measure = p.stream
		}
		got, err := measure(ctx, want, p.Duration)
		if err != nil {
			return nil, err
		}
		links = append(links, got)
		if p.OnLink != nil {
			p.OnLink(got)
		}
	}
	return links, nil
}

func (o *Options) transports() []string {
	if o.Transport != "" {
		return []string{o.Transport}
	}
	return drivers.Names()
}

func (o *Options) linksToMeasure(chosen string) (links []Link) {
	names := o.transports()
	if !slices.Contains(names, chosen) { // ssh, as nothing else works
		names = append(names, chosen)
	}
	for _, name := range names {
		links = append(links, Link{Transport: name, Lanes: o.Lanes, Push: true}, Link{Transport: name, Lanes: o.Lanes})
	}
	if !o.Sweep {
		return links
	}
	for lanes := 1; lanes <= negotiate.MaxLanes && chosen != negotiate.SSH; lanes *= 2 {
		links = append(links, Link{Transport: chosen, Lanes: lanes, Push: true, Swept: true})
	}
	for _, size := range []int{4 << 10, 16 << 10, 64 << 10} {
		links = append(links, Link{Transport: chosen, Lanes: o.Lanes, BlockSize: size, Push: true, Swept: true})
	}
	return links
}

// clearGain is the least ratio of two rates that is more than the noise of short measurements.
const clearGain = 1.2

// judge returns the verdict for one direction. A job overlaps its stages, so the slowest one sets the rate.
func judge(push bool, transport string, links []Link, source, dest Storage) Verdict {
	v := Verdict{Push: push, Transport: transport, Unmeasured: source.Unusable != "" || dest.Unusable != ""}
	links = slices.DeleteFunc(slices.Clone(links), func(l Link) bool { return l.Push != push })
	taken := links[slices.IndexFunc(links, func(l Link) bool { return l.Transport == transport })]
	v.BytesPerSecond, v.LimitedBy = taken.BytesPerSecond, taken.LimitedBy
	if source.Unusable == "" && source.Read < v.BytesPerSecond {
		v.BytesPerSecond, v.LimitedBy = source.Read, job.LimitSource
	}
	if dest.Unusable == "" && dest.Write < v.BytesPerSecond {
		v.BytesPerSecond, v.LimitedBy = dest.Write, job.LimitDestination
	}
	// A job cannot be given a block size.
	links = slices.DeleteFunc(links, func(l Link) bool { return l.BlockSize != taken.BlockSize })
	best := slices.MaxFunc(links, func(a, b Link) int { return cmp.Compare(a.BytesPerSecond, b.BytesPerSecond) })
	if v.BytesPerSecond == taken.BytesPerSecond && best.BytesPerSecond >= clearGain*taken.BytesPerSecond {
		v.Faster = &best
	}
	return v
}
