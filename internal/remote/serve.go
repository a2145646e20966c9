package remote

import (
	"cmp"
	"context"
	"errors"
	"path"
	"strings"
	"sync/atomic"

	"haul/internal/access"
	"haul/internal/engine"
	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/session"
	"haul/internal/storage"
	"haul/internal/wire"
	"haul/pipeline"
	"haul/zerocopy"
)

// Site is what a server offers to one session.
type Site struct {
	access.Login
	Pool *pipeline.Pool
	RDMA *zerocopy.Host
	// Draining, unless nil, is closed when the server is to stop.
	Draining <-chan struct{}
	// Host and RDMADevice are for a job whose other end is a server.
	Host       Host
	RDMADevice string

	// These are where the request's paths lie, once they are known.
	mount  atomic.Pointer[access.Mount]
	export storage.Backend
	// peer is the session with that server, once there is one.
	peer atomic.Pointer[session.Session]
	// pairing says that the request was allowed, and came to dial that server or to wait for it.
	pairing bool
}

// Serve answers a session's request, and runs the session to its end.
func (site *Site) Serve(ctx context.Context, s *session.Session) error {
	var summary job.Summary
	// told is a failure that the client got as its answer, after which the session ended well.
	var told error
	end := func(job.Summary, error) {}
	s.Outward = site.outward
	err := s.Run(ctx, func(ctx context.Context) (err error) {
		var request *wire.Request
		for request == nil {
			m, err := s.Receive()
			if err != nil {
				return err
			}
			request = m.Request
		}
		if err := request.Spec.Check(); err != nil {
			return err
		}
		activity := describe(request)
		activity.Moved = func() int64 {
			own, peer := cmp.Or(site.peer.Load(), s).Totals()
			return own.Received + peer.Received
		}
		end = site.Begin(ctx, activity)
		summary, err = site.answer(ctx, s, request)
		if request.Measure == nil {
			told = err
		}
		return err
	})
	if site.export != nil {
		site.export.Close()
	}
	outcome := cmp.Or(err, told)
	if outcome != nil && site.pairing && site.peer.Load() == nil {
		outcome = &access.UnpairedError{Cause: outcome}
	}
	end(summary, outcome)
	return err
}

func (site *Site) answer(ctx context.Context, s *session.Session, request *wire.Request) (summary job.Summary, err error) {
	spec := &request.Spec
	withServer := request.Grant || request.Peer != nil
	if spec.Mode == job.List && (request.Push || withServer) {
		return summary, job.Violation("a listing has no destination")
	}
	if _, above := site.View.Above(spec.Operands[0].Path); above && describe(request).Action == "list" && spec.Sets == nil && !spec.Selected {
		return summary, serveList(ctx, s, rescanned{scan: func(emit func(*storage.Info) error) error { return site.scanExports(ctx, spec, emit) }})
	}
	if err := site.enter(ctx, request); err != nil {
		return summary, err
	}
	j := engine.Job{Spec: spec, Session: s, Pool: site.Pool, Throttle: site.Throttle}
	switch {
	case request.Measure != nil:
		return summary, site.measure(ctx, j, request)
	case request.OnSets != 0:
		return summary, site.operateOnSets(ctx, s, request)
	case request.Mark:
		return summary, site.mark(ctx, s, spec)
	case request.Search != nil:
		return summary, site.search(ctx, s, request)
	case request.Drain && !request.Push:
		return site.drain(ctx, s, spec)
	case request.Watch != nil && !request.Push:
		return summary, site.watch(ctx, s, request)
	}
	var selection *filter.Selection
	if spec.Selected && (withServer || !request.Push) {
		selection = new(filter.Selection)
		defer selection.Close()
		if err := receiveSelection(s, selection); err != nil {
			return summary, err
		}
	}
	site.pairing = withServer
	switch {
	case request.Grant:
		return site.grant(ctx, s, request, selection)
	case request.Peer != nil:
		return site.serveWithPeer(ctx, s, request, selection)
	}
	return site.carry(ctx, j, request.Push, selection)
}

// needs returns the paths on this server that a request names, and the rights that it takes there.
func needs(request *wire.Request) (paths []*string, rights access.Rights) {
	spec := &request.Spec
	switch {
	case request.Measure != nil && request.Measure.Kind != wire.MeasureStorage:
		return nil, 0
	case request.Measure != nil:
		return []*string{&spec.Dest}, access.Write
	case request.OnSets == job.MoveSets:
		paths, rights = []*string{&spec.Dest}, access.AllRights
	case request.OnSets > job.InspectSets, request.Drain && !request.Push, request.OnSets == 0 && spec.Clean && !spec.DryRun && !request.Push:
		rights = access.Read | access.Delete
	case request.OnSets != 0 || !request.Push:
		rights = access.Read
	case spec.Mode == job.Verify:
		return []*string{&spec.Dest}, access.Read
	case spec.Confirm: // Like a verification, it tells whether a file has the contents that the client offers.
		return []*string{&spec.Dest}, access.Read | access.Write
	case spec.Delete || spec.Shard != nil && spec.Shard.Deletes:
		return []*string{&spec.Dest}, access.Write | access.Delete
	default:
		return []*string{&spec.Dest}, access.Write
	}
	for i := range spec.Operands {
		paths = append(paths, &spec.Operands[i].Path)
	}
	if spec.Sets != nil {
		for i := range spec.Sets.Roots {
			paths = append(paths, &spec.Sets.Roots[i])
		}
		if spec.Sets.Base != "" {
			paths = append(paths, &spec.Sets.Base)
		}
	}
	return paths, rights
}

// enter opens the mount that a request concerns, and makes its paths relative to that.
func (site *Site) enter(ctx context.Context, request *wire.Request) (err error) {
	var mount *access.Mount
	paths, rights := needs(request)
	for _, p := range paths {
		m, inside, err := site.View.Find(*p, rights)
		if err != nil {
			return err
		} else if mount != nil && m != mount {
			return &job.Error{Code: job.ErrUsage, Path: *p, Cause: "the paths lie in different exports", Remedy: "run one command for each"}
		}
		if mount = m; inside != *p {
			*p = cmp.Or(inside, ".")
		}
	}
	if err := site.enterOptions(request, mount); err != nil {
		return err
	}
	if site.mount.Store(mount); mount != nil {
		site.export, err = mount.Open(ctx, rights&access.Write != 0 && !request.Spec.DryRun)
	}
	if failure, ok := errors.AsType[*job.Error](err); ok {
		failure.Path = "."
	}
	return err
}

// enterOptions holds the options of a request to the mount that its paths lie in.
func (site *Site) enterOptions(request *wire.Request, mount *access.Mount) error {
	spec := &request.Spec
	if mount == nil {
		return nil
	}
	// A login that may not delete gets its copy, and is refused at the removal.
	spec.RemovesSources = spec.RemovesSources && site.mayDeleteIn(mount)
	// Whether an old version is kept must not reveal its contents to a login that may not read it.
	if spec.Backup != nil && !mayRead(mount) {
		spec.Backup.UnlessExtended = false
	}
	if spec.Backup == nil || !request.Push || !path.IsAbs(spec.Backup.Dir) {
		return nil
	}
	m, inside, err := site.View.Find(strings.TrimLeft(spec.Backup.Dir, "/"), access.Write)
	if err != nil {
		return err
	}
	if m != mount {
		return &job.Error{Code: job.ErrUsage, Path: spec.Backup.Dir, Cause: "the backup directory lies in another export than the destination", Remedy: "choose one in the same export"}
	}
	spec.Backup.Dir = "/" + inside
	return nil
}

func mayRead(mount *access.Mount) bool { return mount.Rights&access.Read != 0 }

func (site *Site) mayDeleteIn(mount *access.Mount) bool {
	_, _, err := site.View.Find(mount.Name, access.Delete)
	return err == nil
}

// outward gives a failure of this end the path that the client knows.
func (site *Site) outward(e job.Error) job.Error {
	if mount := site.mount.Load(); mount != nil && e.Path != "" {
		e.Path = mount.Outside(e.Path)
	}
	return e
}

func describe(request *wire.Request) access.Activity {
	spec := &request.Spec
	a := access.Activity{Action: "pull", Path: spec.Operands[0].Path}
	if request.Push {
		a = access.Activity{Action: "push", Path: spec.Dest, Receiving: spec.Writes() && request.Measure == nil}
	}
	switch {
	case request.Measure != nil:
		a.Action, a.Path = "measure", spec.Dest
	case request.OnSets != 0:
		a.Action = map[job.SetOperation]string{job.InspectSets: "set check", job.RemoveSets: "set rm", job.MoveSets: "set mv"}[request.OnSets]
	case request.Drain && !request.Push:
		a.Action = "remove sources"
	case request.Watch != nil && !request.Push:
		a.Action = "watch"
	case request.Mark, request.Search != nil:
		a.Action, a.Receiving = "check overlap", false
	case spec.Confirm:
		a.Action = "confirm"
	case spec.Clean:
		a.Action = "clean"
	case spec.Algorithm != "":
		a.Action = "sum"
	case spec.Mode == job.List && !request.Push:
		a.Action = "list"
	case spec.Mode == job.Verify:
		a.Action = "verify"
	}
	if a.Path = path.Clean("/" + a.Path); spec.DryRun && !spec.Confirm {
		a.Action += " (dry run)"
	}
	return a
}

// carry runs this server's end of a job.
func (site *Site) carry(ctx context.Context, j engine.Job, receiving bool, selection *filter.Selection) (job.Summary, error) {
	if receiving {
		dest, err := site.export.OpenDest(ctx, j.Spec, site.mount.Load().Privileged)
		if err != nil {
			return job.Summary{}, err
		}
		defer dest.Close()
		j.WriteOnly = !mayRead(site.mount.Load())
		return Receive(ctx, j, dest, selection), nil
	}
	source, err := OpenSource(ctx, site.export, j.Spec, selection)
	if err != nil {
		return job.Summary{}, err
	}
	defer source.Close()
	if j.Spec.Mode == job.List {
		return job.Summary{}, serveList(ctx, j.Session, source)
	}
	return Send(ctx, j, source), nil
}
