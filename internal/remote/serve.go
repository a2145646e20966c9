package remote

import (
	"cmp"
	"context"
	"errors"
	"path"
	"strings"
	"sync/atomic"

	"haul/internal/access"
	"haul/internal/fileops"
	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/session"
	"haul/internal/storage"
	"haul/internal/wire"
	"haul/pipeline"
	"haul/zerocopy"
)

// Site serves one session, with the rights of its login.
type Site struct {
	access.Login
	Pool *pipeline.Pool
	RDMA *zerocopy.Host
	// Draining, unless nil, is closed when the server is to stop.
	Draining <-chan struct{}
	// Host and RDMADevice are for a third-party job, which is one whose other end is a server too.
	Host       Host
	RDMADevice string
	// RDMAMarking is for such a job too, and for the report on this host.
	RDMAMarking zerocopy.Marking

	// mount and export are where the request's paths lie. openExport sets them.
	mount  atomic.Pointer[access.Mount]
	export storage.Backend
	// selection is the list of paths that followed the request, or nil. Serve closes it.
	selection *filter.Selection
	// summary is what the request has done, for the audit log.
	summary job.Summary
	// peer is the session with the other server of a third-party job, once there is one.
	peer atomic.Pointer[session.Session]
	// pairing says that a third-party request was allowed, and that this server has begun to dial the other or to wait for it.
	pairing bool
}

// Serve answers a session's request, and runs the session to its end.
func (site *Site) Serve(ctx context.Context, s *session.Session) error {
	// replied is a failure that the client got as its reply, after which the session itself may end well.
	var replied error
	end := func(job.Summary, error) {}
	s.Outward = site.outward
	err := s.Run(ctx, func(ctx context.Context) error {
		request, err := await(s, func(m *wire.Message) *wire.Request { return m.Request })
		if err != nil {
			return err
		}
		if err := request.Spec.Check(); err != nil {
			return err
		}
		kind := kindOf(request)
		activity := kind.describe(request)
		activity.Moved = func() int64 {
			own, peer := cmp.Or(site.peer.Load(), s).Totals()
			return own.Received + peer.Received
		}
		end = site.Begin(ctx, activity)
		err = site.dispatch(ctx, s, kind, request)
		if request.Measure == nil {
			replied = err
		}
		return err
	})
	if site.export != nil {
		site.export.Close()
	}
	if site.selection != nil {
		site.selection.Close()
	}
	outcome := cmp.Or(err, replied)
	if outcome != nil && site.pairing && site.peer.Load() == nil {
		outcome = &access.UnpairedError{Cause: outcome}
	}
	end(site.summary, outcome)
	return err
}

// dispatch checks a request's rights, and passes it to the handler of its kind.
func (site *Site) dispatch(ctx context.Context, s *session.Session, kind *kind, r *wire.Request) error {
	spec := &r.Spec
	if spec.Mode == job.List && (r.Push || isThirdParty(r)) {
		return job.Violation("a listing has no destination")
	}
	if err := site.checkScope(kind, r); err != nil {
		return err
	}
	// A directory above the exports lies in none of them, so there are no rights to check. Each export checks its own.
	_, aboveExports := site.View.Above(spec.Operands[0].Path)
	if aboveExports && kind.name == "list" && !spec.DryRun && spec.Sets == nil && !spec.Selected {
		exports := rescanned{scan: func(emit func(*storage.Info) error) error { return site.scanExports(ctx, spec, emit) }}
		serveList(ctx, s, exports)
		return nil
	}
	if err := site.openExport(ctx, r, kind.needs(r)); err != nil {
		return err
	}
	return kind.serve(site, ctx, s, r)
}

// openExport checks that all of a request's paths lie in one mount, and that the login has the rights there.
// It opens the mount, and makes the paths relative to it.
func (site *Site) openExport(ctx context.Context, request *wire.Request, need need) (err error) {
	var mount *access.Mount
	for _, p := range need.paths(&request.Spec) {
		m, inside, err := site.View.Find(*p, need.rights)
		if err != nil {
			return err
		}
		if mount != nil && m != mount && onFiles(job.MoveFiles)(request) {
			return fileops.Elsewhere("another export")
		} else if mount != nil && m != mount {
			return &job.Error{Code: job.ErrUsage, Path: *p, Cause: "the paths lie in different exports", Remedy: "run one command for each"}
		}
		mount = m
		if inside != *p {
			*p = cmp.Or(inside, ".")
		}
	}
	if mount == nil {
		return nil
	}
	if err := site.confineOptions(request, mount); err != nil {
		return err
	}
	site.mount.Store(mount)
	site.export, err = mount.Open(ctx, need.rights&access.Write != 0 && !request.Spec.DryRun)
	if failure, ok := errors.AsType[*job.Error](err); ok {
		failure.Path = "."
	}
	return err
}

// confineOptions limits a request's options to the mount that its paths lie in, and to the login's rights there.
func (site *Site) confineOptions(request *wire.Request, mount *access.Mount) error {
	spec := &request.Spec
	// A login that may not delete gets its copy, and is refused at the removal.
	spec.RemovesSources = spec.RemovesSources && site.mayDeleteIn(mount)
	// Whether an old version is kept must not reveal its contents to a login that may not read it.
	if spec.Backup != nil && !mayRead(mount) {
		spec.Backup.UnlessExtended = false
	}
	if !request.Push {
		return nil
	}
	if spec.Backup != nil {
		if err := site.confineDir(&spec.Backup.Dir, "the backup directory", mount, access.Write); err != nil {
			return err
		}
	}
	if len(spec.LinkDest) > 0 {
		// A link, or a file that is not asked for, shows what an earlier copy holds.
		if _, _, err := site.View.Find(mount.Name, access.Read); err != nil {
			return &job.Error{
				Code: job.ErrRefused, Cause: "this login may not read there, and so may not link to an earlier copy",
				Remedy: "leave out --link-dest, or ask the server's operator for the right to read",
			}
		}
	}
	for i := range spec.LinkDest {
		if err := site.confineDir(&spec.LinkDest[i], "the earlier copy", mount, access.Read); err != nil {
			return err
		}
	}
	return nil
}

// confineDir makes an absolute directory begin at the destination's mount. Storage confines a relative one to that.
func (site *Site) confineDir(dir *string, what string, mount *access.Mount, need access.Rights) error {
	if !path.IsAbs(*dir) {
		return nil
	}
	m, inside, err := site.View.Find(strings.TrimLeft(*dir, "/"), need)
	if err != nil {
		return err
	}
	if m != mount {
		return &job.Error{Code: job.ErrUsage, Path: *dir, Cause: what + " lies in another export than the destination", Remedy: "choose one in the same export"}
	}
	*dir = "/" + inside
	return nil
}

func mayRead(mount *access.Mount) bool { return mount.Rights&access.Read != 0 }

func (site *Site) mayDeleteIn(mount *access.Mount) bool {
	_, _, err := site.View.Find(mount.Name, access.Delete)
	return err == nil
}

// outward rewrites the path in a failure of this end to the one that the client knows.
func (site *Site) outward(e job.Error) job.Error {
	if mount := site.mount.Load(); mount != nil && e.Path != "" {
		e.Path = mount.Outside(e.Path)
	}
	return e
}
