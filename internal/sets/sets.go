// Package sets treats many-file sets as one object, at the end where they lie:
// as a job's source, and to list, check, move and remove them.
package sets

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/storage"
)

// wholeDirectory is the remedy for a file whose members cannot be told.
const wholeDirectory = "treat its whole directory as ordinary files, as `haul cp -r` does"

// notSupported words a fileset.ErrUnsupported, and always uses those two words.
func notSupported(err error) string {
	cause := "haul cannot tell which files belong with it: " + err.Error()
	if !strings.Contains(cause, "not supported") {
		cause += " (not supported)"
	}
	return cause
}

// unsupportedRoot is a job.ErrDiffers that is also a fileset.ErrUnsupported.
type unsupportedRoot struct{ worded *job.Error }

func (u unsupportedRoot) Error() string   { return u.worded.Error() }
func (u unsupportedRoot) Unwrap() []error { return []error{u.worded, fileset.ErrUnsupported} }

// walk words the failures that are the root's own. One that is corrupt is job.ErrDiffers.
// One that is not supported is that too, and also fileset.ErrUnsupported.
func (s set) walk(ctx context.Context, visit func(fileset.Member) error) (fileset.Member, error) {
	var visitErr error
	walker := fileset.Walker{Tree: s.tree, Parallelism: s.tree.Parallelism(), Spare: s.spare, Reach: func(member string) error {
		_, err := s.reach(member)
		return err
	}}
	root, err := walker.Walk(ctx, s.root, func(m fileset.Member) error {
		visitErr = visit(m)
		return visitErr
	})
	_, worded := errors.AsType[*job.Error](err)
	switch {
	case err == nil || visitErr != nil || worded || ctx.Err() != nil:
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
		err = s.tree.Explain(s.root, "read the root", err)
	}
	return root, err
}

// causeOf words a member's fault.
func causeOf(m fileset.Member) string {
	if m.More > 0 {
		more := m.More
		m.More = 0
		return fmt.Sprintf("%s, and the next %d members are missing too", causeOf(m), more)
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

// count adds a member to its set's totals.
func count(info *job.SetInfo, m fileset.Member) {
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
	if info.Bytes += m.Size; m.State == fileset.Present {
		info.Unmeasured++
	}
}

// absolutes notes the members that a root names by an absolute path.
type absolutes struct {
	first string
	count int
}

func (a *absolutes) add(m fileset.Member) {
	if m.Absolute && m.State != fileset.Absent {
		a.first, a.count = cmp.Or(a.first, m.Path), a.count+1
	}
}

func (a *absolutes) warning(s set) string {
	return fmt.Sprintf("it stores absolute names (%d, such as that of %s), which in a copy will break or point at the original",
		a.count, job.Printable(s.tree.Operand(a.first)))
}

// paths is a list of any length, each with a note.
type paths struct {
	// reading lets several goroutines call each, once nothing more is added.
	reading sync.Mutex
	log     spill.Log
}

func (p *paths) add(path, note string) error {
	_, err := p.log.Append([]byte(path + "\x00" + note))
	return err
}

func (p *paths) each(visit func(path, note string) error) error {
	p.reading.Lock()
	defer p.reading.Unlock()
	return eachRecord(&p.log, func(record []byte) error {
		path, note, _ := strings.Cut(string(record), "\x00")
		p.reading.Unlock()
		defer p.reading.Lock()
		return visit(path, note)
	})
}

func eachRecord(log *spill.Log, visit func(record []byte) error) error {
	for offset := int64(0); ; {
		record, next, err := log.At(offset)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if offset, err = next, visit(record); err != nil {
			return err
		}
	}
}

func (p *paths) close() { p.log.Close() }

// Run carries out an operation on a spec's sets.
func Run(ctx context.Context, export storage.Backend, op job.SetOperation, spec *job.Spec, emit func(job.SetEvent) error) error {
	if spec.Sets == nil {
		return job.Violation("its request names no sets")
	}
	access, err := storage.TreesOf(export)
	if err != nil {
		return err
	}
	trees := access.OpenTree(ctx, storage.TreeOptions{})
	defer trees.Close()
	var all []set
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
