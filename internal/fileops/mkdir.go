package fileops

import (
	"context"
	"errors"
	"slices"

	"haul/internal/job"
)

var (
	errExists   = &job.Error{Code: job.ErrFailed, Cause: "it exists already", Remedy: "add -p to accept a directory that exists"}
	errInTheWay = &job.Error{Code: job.ErrFailed, Cause: "it exists, and is no directory", Remedy: "remove it, or choose another name"}
	errNoParent = &job.Error{Code: job.ErrFailed, Cause: "there is no directory above it", Remedy: "check the path, or add -p to make that too"}
)

type dirMaker struct {
	*operation
	// made has the directories that the operation has made, or in a dry run would have.
	made map[string]bool
}

func (o *operation) makeDirs(ctx context.Context) error {
	m := &dirMaker{operation: o, made: make(map[string]bool)}
	for _, given := range o.spec.Operands {
		if err := m.makeDir(ctx, parseOperand(given.Path)); err != nil {
			return err
		}
	}
	return nil
}

// makeDir makes a directory, and with Parents those above it. It reports the one at which it fails.
func (m *dirMaker) makeDir(ctx context.Context, op *operand) error {
	// needed has the directories to make, the deepest first.
	var needed []*operand
	for at := op; ; at = parseOperand(at.dir) {
		exists, err := m.exists(ctx, at)
		if err != nil {
			return m.fail(ctx, op.path(), err)
		}
		if exists {
			break
		}
		if at.name == "" { // Not even the top exists.
			return m.fail(ctx, op.path(), errNoParent)
		}
		needed = append(needed, at)
	}
	switch {
	case m.Parents:
	case len(needed) == 0:
		return m.fail(ctx, op.path(), errExists)
	case len(needed) > 1:
		return m.fail(ctx, op.path(), errNoParent)
	}
	for _, at := range slices.Backward(needed) {
		if at.isDots() {
			continue
		}
		made, err := m.makeOne(ctx, at)
		if err == nil && !made && !m.Parents { // Another program was quicker. A script may take the directory for a lock.
			err = errExists
		}
		if err != nil {
			return m.fail(ctx, at.path(), err)
		}
		if !made {
			continue
		}
		m.made[at.path()] = true
		if err := m.changed(job.FileEvent{Type: job.DirMade, Path: at.path(), Kind: job.Dir}); err != nil {
			return err
		}
	}
	return nil
}

// exists reports whether a path leads to a directory.
func (m *dirMaker) exists(ctx context.Context, op *operand) (bool, error) {
	if m.made[op.path()] {
		return true, nil
	}
	_, err := m.dirs.open(ctx, op.path())
	if errors.Is(err, errNoDir) {
		return false, nil
	}
	return err == nil, err
}

func (m *dirMaker) makeOne(ctx context.Context, op *operand) (made bool, err error) {
	switch err := m.dirs.lookUp(ctx, op); {
	case err != nil || op.isDir():
		return false, err
	case op.info != nil:
		return false, errInTheWay
	case m.spec.DryRun:
		return true, nil
	}
	tree, err := m.dirs.open(ctx, op.dir)
	if err != nil {
		return false, err
	}
	made, err = tree.Mkdir(ctx, &job.Entry{Path: op.name, Kind: job.Dir, Mode: 0o777}, nil)
	if err != nil {
		return false, err
	}
	return made, m.dirs.changed(ctx, ".")
}
