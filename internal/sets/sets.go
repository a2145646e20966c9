// Package sets treats many-file sets as one object, at the end where they lie:
// as a job's source, and to list, check, move and remove them.
//
// A set is a root, such as a .pvd file, and the members that the root names. A member may be a root itself.
// Package fileset reads the formats. Package swap replaces sets at a job's destination.
package sets

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/storage"
)

// wholeDirectory is the remedy for a file whose members cannot be told.
const wholeDirectory = "treat its whole directory as ordinary files, as `haul cp -r` does"

// notSupported formats a fileset.ErrUnsupported. The text always includes "not supported".
func notSupported(err error) string {
	cause := "haul cannot tell which files belong with it: " + err.Error()
	if !strings.Contains(cause, "not supported") {
		cause += " (not supported)"
	}
	return cause
}

// unsupportedRoot is a job.ErrDiffers that is also a fileset.ErrUnsupported.
type unsupportedRoot struct{ cause *job.Error }

func (u unsupportedRoot) Error() string   { return u.cause.Error() }
func (u unsupportedRoot) Unwrap() []error { return []error{u.cause, fileset.ErrUnsupported} }

// Walk visits the members of a set, and returns its root. It explains the root's own failures for a user.
// A root that is corrupt gives job.ErrDiffers. One that is not supported gives that too, and also fileset.ErrUnsupported.
func (s Set) Walk(ctx context.Context, visit func(fileset.Member) error) (fileset.Member, error) {
	var visitErr error
	walker := fileset.Walker{Tree: s.Tree, Parallelism: s.Tree.Caps().IO, SkipOffline: s.skipOffline, StatOutside: func(member string) error {
		_, err := s.findOutside(member)
		return err
	}}
	root, err := walker.Walk(ctx, s.Root, func(m fileset.Member) error {
		visitErr = visit(m)
		return visitErr
	})
	_, explained := errors.AsType[*job.Error](err)
	switch {
	case err == nil || visitErr != nil || explained || ctx.Err() != nil:
	case errors.Is(err, fileset.ErrNotRoot), errors.Is(err, fileset.ErrNotFile):
		err = &job.Error{Code: job.ErrUsage, Path: s.String(), Cause: err.Error(), Remedy: "name a set's root, or treat it as an ordinary file"}
	case errors.Is(err, fileset.ErrUnsupported):
		err = unsupportedRoot{&job.Error{Code: job.ErrDiffers, Path: s.String(), Cause: notSupported(err), Remedy: wholeDirectory}}
	case errors.Is(err, fileset.ErrBadRoot):
		err = &job.Error{Code: job.ErrDiffers, Path: s.String(), Cause: "the root cannot be read: " + err.Error(),
			Remedy: "wait for its writer to finish, or restore it"}
	case errors.Is(err, fileset.ErrOutside):
		err = s.refuseHidden(ctx)
	default:
		err = s.Tree.Explain(s.Root, "read the root", err)
	}
	return root, err
}

// FaultCause says what is wrong with a member.
func FaultCause(m fileset.Member) string {
	if m.More > 0 {
		more := m.More
		m.More = 0
		return fmt.Sprintf("%s, and the next %d members are missing too", FaultCause(m), more)
	}
	switch {
	case m.State == fileset.Missing && !errors.Is(m.Err, fileset.ErrNotFile):
		return "it is missing"
	case m.State == fileset.Damaged:
		return "it cannot be read: " + m.Err.Error()
	case m.State == fileset.Unsupported:
		return notSupported(m.Err)
	}
	return m.Err.Error()
}

// countMember adds a member to its set's totals.
func countMember(info *job.SetInfo, m fileset.Member) {
	if m.State.Fault() {
		info.Faults += int64(1 + m.More)
	}
	if m.State == fileset.Unsupported {
		info.Unsupported++
	}
	if m.State == fileset.Absent || m.Again {
		return
	}
	info.Members += int64(1 + m.More)
	info.Bytes += m.Size
	if m.State == fileset.Present {
		info.Unmeasured++
	}
}

// absoluteNames notes the members that a root names by an absolute path.
type absoluteNames struct {
	first string
	count int
}

func (a *absoluteNames) add(m fileset.Member) {
	if m.Absolute && m.State != fileset.Absent {
		a.first, a.count = cmp.Or(a.first, m.Path), a.count+1
	}
}

func (a *absoluteNames) warning(s Set) string {
	return fmt.Sprintf("it stores absolute names (%d, such as that of %s), which in a copy will break or point at the original",
		a.count, job.Printable(s.Tree.Operand(a.first)))
}

// pathList is a list of paths of any length, each with a note.
type pathList struct {
	// reading lets several goroutines call each at once. Nothing may be added by then.
	reading sync.Mutex
	log     spill.Log
}

func (p *pathList) add(path, note string) error {
	_, err := p.log.Append([]byte(path + "\x00" + note))
	return err
}

func (p *pathList) each(visit func(path, note string) error) error {
	p.reading.Lock()
	defer p.reading.Unlock()
	return p.log.Each(context.Background(), func(record []byte) error {
		path, note, _ := strings.Cut(string(record), "\x00")
		p.reading.Unlock()
		defer p.reading.Lock()
		return visit(path, note)
	})
}

func (p *pathList) close() { p.log.Close() }

// Run carries out an operation on a spec's sets.
func Run(ctx context.Context, export storage.Backend, op job.SetOperation, spec *job.Spec, emit func(job.SetEvent) error) error {
	if spec.Sets == nil {
		return job.Violation("its request names no sets")
	}
	backend, err := storage.TreesOf(export)
	if err != nil {
		return err
	}
	trees := backend.OpenTree(context.WithoutCancel(ctx), storage.TreeOptions{}) // An interruption must not leave a set half removed.
	defer trees.Close()
	var all []Set
	for _, operand := range spec.Sets.Roots {
		s, err := locate(trees, spec.Sets.Base, operand)
		if err != nil {
			return err
		}
		all = append(all, s)
	}
	switch op {
	case job.InspectSets:
		return inspectAll(ctx, all, spec.Sets.Base != "", emit)
	case job.RemoveSets:
		return remove(ctx, all, spec.DryRun, emit)
	case job.MoveSets:
		return move(ctx, export, all, spec, emit)
	}
	return &job.Error{Code: job.ErrFailed, Cause: "the server does not know this operation", Remedy: "update haul there"}
}
