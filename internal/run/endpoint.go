package run

import (
	"context"
	"slices"
	"sync"
	"time"

	"haul/internal/auth"
	"haul/internal/job"
	"haul/internal/session"
	"haul/internal/sshlaunch"
	"haul/internal/storage"
	"haul/internal/transport/drivers"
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

// operation is one request to one or two ends, through all its attempts.
type operation struct {
	task
	spec *job.Spec
	// dest is nil for a request that concerns only the source.
	source, dest *endpoint
	// noData says that no file data passes through this host, although the spec is of a job that writes.
	noData bool

	repeats repeatFilter
	// recording is the task's records, if this operation is its transfer.
	recording attemptRecords
	// emitting makes the calls of OnEvent and of the records take turns. It also guards the two fields below.
	emitting sync.Mutex
	// ended adds up the attempts that have ended, and interim is the last that was heard of the present one.
	ended, interim job.Summary
}

// newRequest returns an operation that concerns only the task's source.
func (t task) newRequest(spec *job.Spec) *operation {
	o := &operation{task: t, spec: spec, noData: true}
	o.source = &endpoint{Location: t.Sources[0], op: o}
	return o
}

func (o *operation) emit(event job.Event) {
	o.emitting.Lock()
	defer o.emitting.Unlock()
	o.recording.note(event)
	if event.Interim != nil && event.Interim.Transport != "" && o.spec.Writes() && o.Shard == nil {
		o.interim = event.Interim.Summary()
		event.Summary = new(AddAttempt(o.ended, o.interim))
	}
	if o.OnEvent != nil && event.Type != job.Summed && event.Type != job.HeldBack && !o.repeats.isRepeat(event) {
		o.OnEvent(event)
	}
}

// endAttempt returns the summary of an attempt. Between two servers, one that is cut has none but its last report of progress.
func (o *operation) endAttempt(summary job.Summary, err error) job.Summary {
	o.emitting.Lock()
	defer o.emitting.Unlock()
	if summary.Transport == "" && o.interim.Transport != "" && began(o.interim, err) {
		summary = o.interim
	}
	counts := summary
	counts.Paths = nil // AddAttempt would add to the caller's.
	o.ended, o.interim = AddAttempt(o.ended, counts), job.Summary{}
	return summary
}

func (o *operation) notice(text string) { o.emit(job.Event{Type: job.Notice, Detail: text}) }

func (o *operation) linkNotice(text string) {
	o.emit(job.Event{Type: job.Notice, Topic: job.AboutLink, Detail: text})
}

// soleServer returns the end that is a haul server, or nil unless exactly one is.
func (o *operation) soleServer() *endpoint {
	destIsServer := o.dest != nil && o.dest.isServer()
	switch {
	case o.source.isServer() == destIsServer:
		return nil
	case destIsServer:
		return o.dest
	}
	return o.source
}

// askSource makes a request of the source. It calls direct with storage that this process opens itself. For a haul server
// it calls viaServer, which must run the session to its end, and leaves the attempts to tries: whileBusy or reconnecting.
func (o *operation) askSource(ctx context.Context, tries func(context.Context, attemptFunc) (job.Summary, *session.Client, error),
	direct func(storage.Backend) error, viaServer func(*session.Session) error) error {
	if !o.source.isServer() {
		defer o.source.close()
		backend, err := o.source.open(ctx)
		if err == nil {
			err = direct(backend)
		}
		return attribute(ctx, o.source.Location, err)
	}
	_, _, err := tries(ctx, func(ctx context.Context) (job.Summary, *session.Client, error) {
		s, err := o.source.dial(ctx)
		if err != nil {
			return job.Summary{}, nil, err
		}
		return job.Summary{}, s, viaServer(s.Session)
	})
	return attribute(ctx, o.source.Location, err)
}

// endpoint is one end of an operation. It is either a haul server, which each attempt
// dials anew, or storage that this process opens once. One goroutine uses it at a time.
type endpoint struct {
	Location
	op *operation

	// storage is nil until open has succeeded.
	storage Storage

	login *auth.Login
	// routes begins with the one that the next control connection takes.
	routes []session.Route
	// queued says that the server is busy, and has had this request wait for its turn.
	queued bool
}

// open connects to the storage at an end that is no haul server, unless it has already.
func (e *endpoint) open(ctx context.Context) (Storage, error) {
	if e.storage != nil {
		return e.storage, nil
	}
	o, scheme := e.op, e.Scheme
	if e.IsLocal() {
		scheme = Local
	}
	connect, ok := o.backends[scheme]
	if !ok {
		return nil, errNeedsServer(scheme)
	}
	opened, err := connect(ctx, End{
		At: e.Location, IsDest: e == o.dest, Job: &o.Job, Spec: o.spec, FacesServer: o.soleServer() != nil,
		Credentials: o.credentials(e == o.dest), RetryFor: o.retryLimit(), Notice: o.notice,
	})
	if err != nil {
		return nil, err
	}
	e.storage = opened
	return opened, nil
}

func errNeedsServer(scheme string) error {
	return Usage("this needs a haul server, and the location is {0}://", "use a haul:// location", scheme)
}

func (e *endpoint) close() {
	if e.storage != nil {
		e.storage.Close()
		e.storage = nil
	}
}

// prepare reads the credentials for a haul:// server, and works out the routes to it, unless it has already.
func (e *endpoint) prepare() (err error) {
	if e.routes != nil || e.Scheme == SSH {
		return nil
	}
	o := e.op
	e.login, err = o.logins.load(e.Location, o.credentials(e == o.dest), &o.Job)
	if err == nil {
		e.routes, err = session.Routes(e.Host, o.Via, o.Bind)
	}
	return err
}

// link returns how the next session with a haul server is dialled.
func (e *endpoint) link() session.DialOptions {
	o := e.op
	link := session.DialOptions{
		Routes:    e.routes,
		Patience:  e.silenceLimit(),
		Login:     e.login,
		Cache:     o.logins.connCache(),
		Server:    e.Host,
		Clear:     o.Clear,
		Crowded:   e.queued,
		Lanes:     o.Lanes,
		Transport: o.Transport,
		Drivers:   drivers.New(drivers.Config{RDMA: &rdmaHost, RDMADevice: o.RDMADevice, RDMAMarking: o.rdmaMarking()}),
		Notice:    o.linkNotice,
		Tuned:     func(text string) { o.emit(job.Event{Type: job.Tuned, Detail: text}) },
	}
	if !o.spec.Writes() || o.noData {
		link.Lanes = session.NoLanes
	}
	return link
}

// dial starts a session with a haul server. The caller must run it or close it.
func (e *endpoint) dial(ctx context.Context) (*session.Client, error) {
	if err := e.prepare(); err != nil {
		return nil, err
	}
	o, link := e.op, e.link()
	if e.Scheme != SSH {
		var s *session.Client
		err := o.logins.unattended.Host.dial(ctx, e.Location, link, func(link session.DialOptions) (err error) {
			s, err = session.Dial(ctx, link)
			return err
		})
		return s, err
	}
	const leastLoginTime = 30 * time.Second
	tunnelled := o.Transport == SSH
	target := sshlaunch.Target{
		Options: o.sshOptions(e == o.dest), Far: o.Far, User: e.User, Host: e.Host, Via: o.Via, Bind: o.Bind, RDMAMarking: o.rdmaMarking(),
		// The far end listens if this request or a later one may move data, also from another server.
		Lanes: !tunnelled && (o.spec.Writes() || o.noData && o.spec.Mode != job.List || o.logins.sshListens),
		// A source gets the privilege too, because the destination may share its login.
		Privileged: o.AllowPrivileged,
		Unattended: o.logins.isUnattended, Dir: o.logins.unattended.SSHDir,
		AgainLimit: max(o.retryLimit(), leastLoginTime),
	}
	return o.logins.sshHost(&target, tunnelled).Dial(ctx, target, link)
}

// silenceLimit is how long the server may be silent before it counts as lost. Zero leaves that to the session.
func (e *endpoint) silenceLimit() time.Duration {
	const shortest = 5 * time.Second
	limit := e.op.reconnectLimit()
	switch {
	case limit == 0:
		return 0
	case len(e.routes) > 1: // Another route may work.
		return shortest
	}
	return max(limit, shortest)
}

// rotateRoutes has the next control connection try another route first.
func (e *endpoint) rotateRoutes() {
	if len(e.routes) > 1 {
		e.routes = slices.Concat(e.routes[1:], e.routes[:1])
	}
}
