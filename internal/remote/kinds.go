package remote

import (
	"context"
	"fmt"
	"path"
	"slices"

	"haul/internal/access"
	"haul/internal/job"
	"haul/internal/session"
	"haul/internal/wire"
)

// kind is one kind of request.
type kind struct {
	// name is what the audit log and the server's status call the request.
	name    string
	matches func(*wire.Request) bool
	needs   func(*wire.Request) need
	// serve runs once the rights have been checked and the paths made relative to the export.
	serve func(*Site, context.Context, *session.Session, *wire.Request) error
}

// need is the rights that a request must have, and at which of its paths.
type need struct {
	rights       access.Rights
	source, dest bool
}

// kinds has every kind of request. A client may set the fields of several kinds, so the order matters: the
// first row that matches decides both the rights and the handler. A new kind also needs a wire.Feature.
var kinds = []kind{
	// These two check the right to read for each path that they come to.
	{"match", onFiles(job.MatchFiles), needing(need{}), (*Site).matchFiles},
	{"du", onFiles(job.CountFiles), needing(need{}), (*Site).countFiles},
	{"rm", onFiles(job.RemoveFiles), needing(need{rights: access.Delete, source: true}), (*Site).changeFiles},
	{"mv", onFiles(job.MoveFiles), needing(need{rights: access.AllRights, source: true, dest: true}), (*Site).changeFiles},
	{"mkdir", onFiles(job.MakeDirs), needing(need{rights: access.Write, source: true}), (*Site).changeFiles},
	{"measure", measures(wire.MeasureLink), needing(need{}), (*Site).measureLink},
	{"measure", measures(wire.MeasureHost), needing(need{}), (*Site).describeHost},
	{"measure", measures(wire.MeasureStorage), needing(need{rights: access.Write, dest: true}), (*Site).measureStorage},
	{"set check", operates(job.InspectSets), sourceNeeds, (*Site).operateOnSets},
	{"set rm", operates(job.RemoveSets), needing(need{rights: access.Read | access.Delete, source: true}), (*Site).operateOnSets},
	{"set mv", operates(job.MoveSets), needing(need{rights: access.AllRights, source: true, dest: true}), (*Site).operateOnSets},
	{"remove sources", func(r *wire.Request) bool { return r.RemoveSources && !r.Push }, sourceNeeds, (*Site).removeSources},
	{"watch", func(r *wire.Request) bool { return r.Watch != nil && !r.Push }, sourceNeeds, (*Site).watch},
	{"check overlap", func(r *wire.Request) bool { return r.Mark }, jobNeeds, (*Site).mark},
	{"check overlap", func(r *wire.Request) bool { return r.Search != nil }, jobNeeds, (*Site).search},
	{"confirm", func(r *wire.Request) bool { return r.Spec.Confirm }, jobNeeds, (*Site).serveJob},
	{"clean", func(r *wire.Request) bool { return r.Spec.Clean }, jobNeeds, (*Site).serveJob},
	{"sum", func(r *wire.Request) bool { return r.Spec.Mode == job.List && r.Spec.Algorithm != "" }, jobNeeds, (*Site).serveJob},
	{"list", func(r *wire.Request) bool { return r.Spec.Mode == job.List && !r.Push }, jobNeeds, (*Site).serveJob},
	{"verify", func(r *wire.Request) bool { return r.Spec.Mode == job.Verify }, jobNeeds, (*Site).serveJob},
	{"push", func(r *wire.Request) bool { return r.Push }, jobNeeds, (*Site).serveJob},
	{"pull", func(r *wire.Request) bool { return !r.Push }, jobNeeds, (*Site).serveJob},
}

// kindOf always finds a kind, since the last two rows cover every request.
// Package wire has already refused a request with a field or a value that it does not know.
func kindOf(r *wire.Request) *kind {
	return &kinds[slices.IndexFunc(kinds, func(k kind) bool { return k.matches(r) })]
}

func measures(what wire.MeasureKind) func(*wire.Request) bool {
	return func(r *wire.Request) bool { return r.Measure != nil && r.Measure.Kind == what }
}

func operates(op job.SetOperation) func(*wire.Request) bool {
	return func(r *wire.Request) bool { return r.OnSets == op }
}

func needing(n need) func(*wire.Request) need {
	return func(*wire.Request) need { return n }
}

// sourceNeeds is for a request that reads a source, and that may also ask to remove files from it.
func sourceNeeds(r *wire.Request) need {
	if r.RemoveSources || r.OnSets == 0 && r.Spec.Clean && !r.Spec.DryRun {
		return need{rights: access.Read | access.Delete, source: true}
	}
	return need{rights: access.Read, source: true}
}

// jobNeeds is for a request in which this server may be either end of a job.
func jobNeeds(r *wire.Request) need {
	switch spec := &r.Spec; {
	case !r.Push:
		return sourceNeeds(r)
	case spec.Mode == job.Verify:
		return need{rights: access.Read, dest: true}
	case spec.Confirm: // Like a verification, it reveals whether a file has the contents that the client offers.
		return need{rights: access.Read | access.Write, dest: true}
	case spec.Delete || spec.Shard != nil && spec.Shard.Deletes:
		return need{rights: access.Write | access.Delete, dest: true}
	}
	return need{rights: access.Write, dest: true}
}

// paths returns the paths in a spec that the rights are needed for, as pointers through which they can be rewritten.
func (n need) paths(spec *job.Spec) (paths []*string) {
	if n.dest {
		paths = append(paths, &spec.Dest)
	}
	if !n.source {
		return paths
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
	return paths
}

// describe returns a request as the server reports it.
func (k *kind) describe(r *wire.Request) access.Activity {
	spec := &r.Spec
	a := access.Activity{Action: k.name, Path: spec.Operands[0].Path, Receiving: r.Push && spec.Writes() && r.Measure == nil && !r.Mark}
	if r.Push || r.Measure != nil {
		a.Path = spec.Dest
	}
	a.Path = path.Clean("/" + a.Path)
	if r.OnFiles != nil && len(spec.Operands) > 1 {
		a.Path += fmt.Sprintf(" (and %d more)", len(spec.Operands)-1)
	}
	if onFiles(job.MoveFiles)(r) {
		a.Path += " -> " + path.Clean("/"+spec.Dest)
	}
	if spec.DryRun && !spec.Confirm {
		a.Action += " (dry run)"
	}
	return a
}
