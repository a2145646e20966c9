package sets

import (
	"context"
	"errors"
	"io/fs"

	"haul/fileset"
	"haul/internal/job"
)

// inspectAll goes on past a root that is corrupt. Without a base, members may lie anywhere in the export.
func inspectAll(ctx context.Context, all []Set, confined bool, emit func(job.SetEvent) error) error {
	for _, s := range all {
		if !confined {
			s = s.unconfined()
		}
		if err := emit(job.SetEvent{Type: job.SetBegun, Path: s.String()}); err != nil {
			return err
		}
		end, err := s.inspect(ctx, emit)
		if errors.Is(err, job.ErrDiffers) {
			end, err = job.SetEvent{Type: job.SetEnded, Path: s.String(), Detail: job.AsError(err).Detail()}, nil
		}
		if err == nil {
			err = emit(end)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s Set) inspect(ctx context.Context, emit func(job.SetEvent) error) (end job.SetEvent, err error) {
	var info job.SetInfo
	var absolute absoluteNames
	root, err := s.Walk(ctx, func(m fileset.Member) error {
		if m.State == fileset.Outside {
			return s.refuseOutside(m.Path)
		}
		absolute.add(m)
		if m.Again && !m.State.Fault() {
			return nil
		}
		countMember(&info, m)
		return emit(s.eventOf(job.SetMember, m))
	})
	absolute.add(root)
	if err == nil && absolute.count > 0 {
		err = emit(job.SetEvent{Type: job.SetNotice, Path: s.String(), Detail: absolute.warning(s)})
	}
	info.Format, info.Bytes = root.Format, info.Bytes+root.Size
	end = s.eventOf(job.SetEnded, root)
	end.Set = &info
	return end, err
}

func (s Set) eventOf(t job.SetEventType, m fileset.Member) job.SetEvent {
	e := job.SetEvent{Type: t, Path: s.Tree.Operand(m.Path), Size: m.Size, State: m.State.String(), Fault: m.State.Fault(), Piece: m.Piece, Again: m.Again}
	if e.Fault {
		e.Detail = FaultCause(m)
	}
	return e
}

// WalkIfRoot is Walk for a file that need not be a root. It returns no Format unless the file is a root with members.
// A file that is too damaged to tell gives job.ErrDiffers.
func (s Set) WalkIfRoot(ctx context.Context, visit func(fileset.Member) error) (root fileset.Member, err error) {
	file, err := s.Tree.Open(s.Root)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fileset.ErrOutside) || errors.Is(err, fileset.ErrNotFile) {
		return root, nil
	} else if err != nil {
		return root, s.Tree.Explain(s.Root, "read", err)
	}
	_, name := job.Split(s.Root)
	isRoot, err := fileset.Inspect(name, file)
	file.Close()
	if !isRoot && err == nil || errors.Is(err, fileset.ErrOffline) {
		return root, nil
	}
	root, err = s.Walk(ctx, visit)
	if errors.Is(err, job.ErrUsage) || err == nil && root.Height == 0 {
		return fileset.Member{}, nil
	}
	return root, err
}
