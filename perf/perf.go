// Package perf measures a link and the storage at its ends, and says which
// settings would make them faster. Start with Measure or Diagnose.
package perf

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"haul/client"
	"haul/internal/auth"
	"haul/internal/job"
	"haul/internal/remote"
	"haul/internal/retry"
	"haul/internal/session"
	"haul/internal/sshlaunch"
	"haul/internal/transport/drivers"
	"haul/internal/wire"
	"haul/pipeline"
	"haul/zerocopy"
)

// Options adjust a measurement. The fields that client.Options also has mean the same here.
type Options struct {
	client.Credentials
	SSH   client.SSHOptions
	Clear bool
	// Transport is the only one to measure. Empty is each in turn.
	Transport                          string
	RDMADevice                         string
	RDMATrafficClass, RDMAServiceLevel *int
	Lanes                              int

	// Duration is that of each measurement, after its start: up to 10 minutes. Zero is DefaultDuration.
	Duration time.Duration
	// Dir is the directory on this host whose storage is measured. Empty is the working directory.
	Dir string
	// Sweep also measures a push for a range of lane counts and block sizes.
	Sweep bool

	// RetryFor is how long each step waits for a busy server. Zero is DefaultRetryFor, and a negative value is not at all.
	RetryFor time.Duration

	// OnNotice is told of the first wait for a busy server.
	OnNotice func(string)
	// OnLink and OnStorage are told of each of Measure's results as it comes.
	OnLink    func(Link)
	OnStorage func(Storage)
}

// The defaults of Options.
const (
	DefaultDuration = 3 * time.Second
	DefaultRetryFor = time.Minute
)

const maxDuration = 10 * time.Minute

// The ends of a link.
const (
	Client = "client"
	Server = "server"
)

// peer is a server, and what this end needs to open sessions with it.
type peer struct {
	Options
	location client.Location
	login    *auth.Login
	pool     *pipeline.Pool
	rdma     zerocopy.Host
	ssh      sshlaunch.Host
	// busyNotice limits the notices to one, as a server with room for one session is busy at each step.
	busyNotice sync.Once
}

// newPeer does not connect. The caller must call close.
func newPeer(loc client.Location, o Options) (p *peer, err error) {
	if loc.Scheme != "" && loc.Scheme != client.SSH {
		return nil, &job.Error{Code: job.ErrUsage, Path: loc.String(), Cause: "only a haul server can be measured", Remedy: "give a haul:// location or host:path"}
	}
	p = &peer{Options: o, location: loc}
	if loc.Scheme != client.SSH {
		p.login, err = auth.LoadLogin(auth.Credentials(o.Credentials), loc.User)
		if err != nil {
			return nil, err
		}
	}
	p.pool, err = pipeline.NewClientPool()
	if err != nil {
		return nil, err
	}
	return p, nil
}

func (p *peer) close() {
	p.ssh.Close()
	p.rdma.Close()
	p.pool.Close()
}

func (o *Options) marking() zerocopy.Marking {
	return zerocopy.Marking{TrafficClass: o.RDMATrafficClass, ServiceLevel: o.RDMAServiceLevel}
}

func (o *Options) check(loc client.Location) error {
	if err := o.marking().Check(); err != nil {
		return err
	}
	if o.Duration < 0 || o.Duration > maxDuration {
		return &job.Error{Code: job.ErrUsage, Cause: "--time is out of range", Remedy: "give up to 10m"}
	} else if loc.Scheme == client.SSH && o.Transport == client.SSH {
		return drivers.CheckLink("", o.Lanes)
	}
	return drivers.CheckLink(o.Transport, o.Lanes)
}

func (p *peer) dial(ctx context.Context, transport string, lanes int) (*session.Client, error) {
	ignore := func(string) {}
	link := session.DialOptions{
		Routes: []session.Route{{Remote: p.location.Host}}, Login: p.login, Clear: p.Clear, Lanes: lanes, Transport: transport,
		Drivers: drivers.New(drivers.Config{RDMA: &p.rdma, RDMADevice: p.RDMADevice, RDMAMarking: p.marking()}), Tuned: ignore, Notice: ignore,
	}
	if p.location.Scheme == client.SSH {
		return p.ssh.Dial(ctx, sshlaunch.Target{
			Options: sshlaunch.Options(p.SSH), User: p.location.User, Host: p.location.Host, Lanes: p.Transport != client.SSH, RDMAMarking: p.marking(),
		}, link)
	}
	return session.Dial(ctx, link)
}

// inSession dials a session and calls run, which must end it. It retries while the server is busy.
func (p *peer) inSession(ctx context.Context, transport string, lanes int, run func(*session.Client) error) error {
	notice := func(text string) {
		if p.OnNotice != nil {
			p.busyNotice.Do(func() { p.OnNotice(text) })
		}
	}
	return retry.WhileBusy(ctx, cmp.Or(p.RetryFor, DefaultRetryFor), notice, func() error {
		s, err := p.dial(ctx, transport, lanes)
		if err != nil {
			return err
		}
		return p.withAddress(run(s))
	})
}

// ask returns the server's answer, and the ended session that carried it.
func (p *peer) ask(ctx context.Context, m wire.Measure, dir string) (answer *wire.Measured, ended *session.Client, err error) {
	err = p.inSession(ctx, "", session.NoLanes, func(s *session.Client) (err error) {
		ended = s
		answer, err = remote.Measure(ctx, s.Session, m, dir)
		return err
	})
	return answer, ended, err
}

// withAddress puts the server's address before the path in an error.
func (p *peer) withAddress(err error) error {
	failure, ok := errors.AsType[*job.Error](err)
	if !ok {
		return err
	}
	named := *failure
	loc := p.location
	loc.Path = named.Path
	if unusable, ok := errors.AsType[*session.TransportError](err); ok {
		unusable.Server = loc.String()
		return unusable
	}
	named.Path = loc.String()
	return &named
}
