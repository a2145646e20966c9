// Package remote has both halves of each request that a client makes of a server.
package remote

import (
	"context"

	"haul/internal/engine"
	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/session"
	"haul/internal/store"
	"haul/internal/wire"
	"haul/pipeline"
	"haul/zerocopy"
)

// Push has the server receive a job from source. It runs the session to its end.
func Push(ctx context.Context, j engine.Job, source engine.Source) (summary job.Summary, err error) {
	err = j.Session.Run(ctx, func(ctx context.Context) error {
		if err := j.Session.SendFirst(&wire.Message{Request: &wire.Request{Spec: *j.Spec, Push: true}}); err != nil {
			return err
		}
		summary = engine.Send(ctx, j, source)
		return nil
	})
	return summary, err
}

// Pull has the server send a job to dest. It runs the session to its end.
func Pull(ctx context.Context, j engine.Job, dest engine.Destination, selection *filter.Selection) (summary job.Summary, err error) {
	err = j.Session.Run(ctx, func(ctx context.Context) error {
		if err := askToSend(j.Session, j.Spec, selection); err != nil {
			return err
		}
		summary = engine.Receive(ctx, j, dest, selection)
		return nil
	})
	return summary, err
}

// namesPerMessage is in bytes, with a little for each name.
const namesPerMessage = 64 << 10

func askToSend(s *session.Session, spec *job.Spec, selection *filter.Selection) error {
	if err := s.SendFirst(&wire.Message{Request: &wire.Request{Spec: *spec}}); err != nil || selection == nil {
		return err
	}
	names, size := new(wire.Names), 0
	err := selection.Each(func(path string) error {
		names.Paths = append(names.Paths, path)
		if size += len(path) + 8; size < namesPerMessage {
			return nil
		}
		full := names
		names, size = new(wire.Names), 0
		return s.SendFirst(&wire.Message{Names: full})
	})
	if err != nil {
		return err
	}
	names.Final = true
	return s.SendFirst(&wire.Message{Names: names})
}

func receiveSelection(s *session.Session, into *filter.Selection) error {
	for {
		m, err := s.Receive()
		if err != nil {
			return err
		}
		if m.Names == nil {
			continue
		}
		for _, path := range m.Names.Paths {
			if err := into.Add(path); err != nil {
				return err
			}
		}
		if m.Names.Final {
			return nil
		}
	}
}

// Site is what a server offers to a session.
type Site struct {
	Export          *store.Export
	Pool            *pipeline.Pool
	RDMA            *zerocopy.Host
	ReadOnly        bool
	AllowPrivileged bool

	receptions receptions
}

// Serve answers a session's request, and runs the session to its end. The
// request is nil if none came.
func (site *Site) Serve(ctx context.Context, s *session.Session) (request *wire.Request, summary job.Summary, err error) {
	err = s.Run(ctx, func(ctx context.Context) error {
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
		j := engine.Job{Spec: &request.Spec, Session: s, Pool: site.Pool}
		var err error
		switch {
		case request.Measure != nil:
			err = site.measure(ctx, j, request)
		case request.OnSets != 0:
			err = site.operateOnSets(ctx, s, request)
		case request.Push:
			summary, err = site.receive(ctx, j)
		default:
			summary, err = site.send(ctx, j)
		}
		return err
	})
	return request, summary, err
}

func readOnly(path string) error {
	return &job.Error{Code: job.ErrRefused, Path: path, Cause: "the server is read-only", Remedy: "have it started without --read-only, or copy to another place"}
}

func (site *Site) receive(ctx context.Context, j engine.Job) (job.Summary, error) {
	if j.Spec.Mode == job.List {
		return job.Summary{}, job.Violation("a listing has no destination")
	}
	if site.ReadOnly && j.Spec.Mode != job.Verify {
		return job.Summary{}, readOnly(j.Spec.Dest)
	}
	if j.Spec.Writes() {
		defer site.receptions.begin(ctx, j.Spec.Dest, j.Session)()
	}
	dest := site.Export.NewDest(j.Spec, site.AllowPrivileged)
	defer dest.Close()
	return engine.Receive(ctx, j, dest, nil), nil
}

func (site *Site) send(ctx context.Context, j engine.Job) (job.Summary, error) {
	if j.Spec.Clean && site.ReadOnly && !j.Spec.DryRun {
		return job.Summary{}, readOnly(j.Spec.Operands[0].Path)
	}
	var selection *filter.Selection
	if j.Spec.Selected {
		selection = new(filter.Selection)
		defer selection.Close()
		if err := receiveSelection(j.Session, selection); err != nil {
			return job.Summary{}, err
		}
	}
	source, err := OpenSource(ctx, site.Export, j.Spec, selection)
	if err != nil {
		return job.Summary{}, err
	}
	defer source.Close()
	if j.Spec.Mode == job.List {
		return job.Summary{}, serveList(ctx, j.Session, source)
	}
	return engine.Send(ctx, j, source), nil
}
