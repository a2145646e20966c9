package client

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"haul/internal/auth"
	"haul/internal/engine"
	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/remote"
	"haul/internal/session"
	"haul/internal/storage"
	"haul/internal/storage/posix"
	"haul/pipeline"
	"haul/zerocopy"
)

// A process's jobs with servers share their slots, which stay registered with
// the RDMA device from one job to the next.
var (
	sharedPool = sync.OnceValues(pipeline.NewClientPool)
	rdmaHost   zerocopy.Host
)

// Registrations returns the counts of this process's cache of memory that is registered for RDMA.
func Registrations() zerocopy.Registrations { return rdmaHost.Registrations() }

// transfer is one job, with its sender and receiver wherever they run.
type transfer struct {
	spec      *job.Spec
	options   *Options
	selection *filter.Selection
	// far is the end that is on a server, if any, and push says that it is the destination.
	far  Location
	push bool
	// origin is the source of a push, which may be on a server too.
	origin Location
	login  *auth.Login
	// laneless is a request about a job, or a job whose data does not pass this host.
	laneless bool
	// routes has the one that the next control connection takes first.
	routes []session.Route

	// told keeps a further attempt from repeating the events of earlier ones.
	told toldEvents
	// crowded is set while the server has this job wait its turn.
	crowded atomic.Bool

	eventMu sync.Mutex
}

func (t *transfer) emit(event Event) {
	if t.options.OnEvent != nil && !t.told.repeats(event) {
		t.eventMu.Lock()
		defer t.eventMu.Unlock()
		t.options.OnEvent(event)
	}
}

func (t *transfer) run(ctx context.Context) (summary Summary, err error) {
	started := time.Now()
	defer t.options.shareLogin()()
	blamed := t.far
	switch {
	case t.origin.Host != "":
		blamed = Location{}
		summary, err = t.persist(ctx, t.inPasses(newBetween(t, t.origin, t.far).attempt))
	case t.far.Host == "":
		summary, _, err = t.inPasses(withoutServer(t.copyLocally))(ctx)
	case t.far.isFTP():
		summary, err = t.runFTP(ctx)
	default:
		summary, err = t.persist(ctx, t.inPasses(t.attempt))
	}
	if summary.Transport != "" {
		summary.Elapsed = time.Since(started)
	}
	return summary, blame(ctx, blamed, err)
}

// began reports whether a job got far enough for its summary to mean anything.
func began(s Summary, err error) bool {
	return err == nil || s.Verified || s.Files+s.Skipped+s.Failed+s.Deleted+s.Differing+s.BytesSent > 0
}

// attempt returns its session, which has ended, if it had one.
func (t *transfer) attempt(ctx context.Context) (summary Summary, _ *session.Session, err error) {
	j := engine.Job{Spec: t.spec, OnEvent: t.emit}
	if j.Pool, err = sharedPool(); err != nil {
		return summary, nil, err
	}
	var source storage.Source
	if t.push {
		if source, err = remote.OpenSource(ctx, posix.Local(), t.spec, t.selection); err != nil {
			return summary, nil, err
		}
		defer source.Close()
	}
	if j.Session, err = t.dial(ctx); err != nil {
		return summary, nil, err
	}
	if t.push {
		summary, err = remote.Push(ctx, j, source)
	} else {
		dest := posix.Local().NewDest(t.spec, t.options.AllowPrivileged)
		defer dest.Close()
		summary, err = remote.Pull(ctx, j, dest, t.selection)
	}
	if began(summary, err) {
		summary.LimitedBy, summary.Paths = j.Session.LimitedBy(t.push), j.Session.Shares()
		summary.Transport, summary.Lanes = j.Session.Carrier()
	}
	return summary, j.Session, err
}

// ask makes a request that moves no file data. It runs the session to its end.
func (t *transfer) ask(ctx context.Context, request func(*session.Session) error) error {
	defer t.options.shareLogin()()
	return t.whileBusy(ctx, func() error {
		s, err := t.dial(ctx)
		if err != nil {
			return err
		}
		return request(s)
	})
}

func (t *transfer) dial(ctx context.Context) (_ *session.Session, err error) {
	if t.far.Scheme != "" && t.far.Scheme != SSH {
		return nil, usage("this needs a haul server, and the location is "+t.far.Scheme+"://", "use a haul:// location")
	}
	if t.routes == nil && t.far.Scheme != SSH {
		if t.login, err = t.options.loadLogin(t.far); err != nil {
			return nil, err
		}
		if t.routes, err = session.Routes(t.far.Host, t.options.Via, t.options.Bind); err != nil {
			return nil, err
		}
	}
	lanes := t.options.Lanes
	if !t.spec.Writes() || t.laneless {
		lanes = session.NoLanes
	}
	link := session.DialOptions{
		Routes:    t.routes,
		Patience:  t.patience(),
		Login:     t.login,
		Keeper:    t.options.keeper(),
		Server:    t.far.Host,
		Clear:     t.options.Clear,
		Crowded:   t.crowded.Load(),
		Lanes:     lanes,
		Transport: t.options.Transport,
		RDMA:      session.RDMA{Host: &rdmaHost, Device: t.options.RDMADevice},
		Notice:    func(text string) { t.emit(Event{Type: Notice, Detail: text}) },
		Tuned:     func(text string) { t.emit(Event{Type: Tuned, Detail: text}) },
	}
	if t.far.Scheme == SSH {
		return t.dialSSH(ctx, link)
	}
	return session.Dial(ctx, link)
}

func (t *transfer) copyLocally(ctx context.Context) (summary Summary, err error) {
	source, err := remote.OpenSource(ctx, posix.Local(), t.spec, t.selection)
	if err != nil {
		return summary, err
	}
	defer source.Close()
	dest := posix.Local().NewDest(t.spec, t.options.AllowPrivileged)
	defer dest.Close()
	return t.runBothEnds(ctx, source, dest, nil)
}

// runBothEnds has a failure at either reach the receiver. The bridge may be nil.
func (t *transfer) runBothEnds(ctx context.Context, source storage.Source, dest storage.WriteFS, bridge *engine.Bridge) (summary Summary, err error) {
	j := &engine.Job{Spec: t.spec, OnEvent: t.emit, Bridge: bridge}
	if j.Pool, err = pipeline.NewClientPool(); err != nil {
		return summary, err
	}
	defer j.Pool.Close()
	sending := engine.Job{Spec: j.Spec, Pool: j.Pool, Bridge: bridge}
	sending.Session, j.Session = session.Pair()
	var sender errgroup.Group
	sender.Go(func() error {
		return sending.Session.Run(ctx, func(ctx context.Context) error { remote.Send(ctx, sending, source); return nil })
	})
	err = j.Session.Run(ctx, func(ctx context.Context) error { summary = remote.Receive(ctx, *j, dest, nil); return nil })
	if _ = sender.Wait(); began(summary, err) {
		summary.Transport, summary.LimitedBy = "local", j.Session.LimitedBy(false)
	}
	return summary, err
}

// blame says which host a session's failure came from.
func blame(ctx context.Context, far Location, err error) error {
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	failure, ok := errors.AsType[*Error](err)
	if !ok {
		return err
	}
	named := *failure
	if _, theirs := errors.AsType[*session.PeerError](err); far.Host != "" && !far.isFTP() && (theirs || named.Code == ErrConnection) {
		if named.Path == far.Host { // a failure to connect names the address
			named.Path = ""
		}
		if named.Code == ErrNoSource && far.Scheme == "" {
			named.Remedy = "check the path, which begins at what the server offers: `haul ls " + far.at("").String() + "` lists that"
		}
		if whole := far.at(named.Path).String(); named.Path == "" {
			named.Path = strings.TrimSuffix(whole, ":")
		} else {
			named.Path = whole
		}
	}
	return &named
}
