package storage

import (
	"context"
	"strings"

	"haul/internal/job"
)

// Operand is one of a job's operands, as the back end has found it.
type Operand struct {
	// Path is where the back end finds it.
	Path  string
	IsDir bool
	// ID is zero if the storage has none.
	ID FileID

	// The Walk sets the rest.

	// Name is the path under which it is listed.
	Name string
	// Taken is false if the job copies nothing of it, and KeepsLink says that it is not followed if it is a symlink.
	Taken, KeepsLink bool
	// Failure, unless empty, says why it could not be looked up.
	Failure string

	jobName string
	implied bool
	reach   job.Reach
}

// IsRead reports whether the operand is a directory whose entries the job takes.
func (op *Operand) IsRead() bool { return op.Taken && op.IsDir && op.reach >= job.Children }

// Via says how the source reaches the operand, for the answer to a search. One that the job leaves out may be,
// or lie in, the destination. It is still neither replaced nor deleted there.
func (op *Operand) Via() job.Via {
	if op.Taken {
		return job.ViaOperand
	}
	return job.ViaRead
}

// AddOperand takes the next of the spec's operands. It refuses a file where the job needs a directory, and the reverse.
func (w *Walk) AddOperand(op *Operand) error {
	i := len(w.Operands)
	op.Name, op.jobName = w.Spec.TopName(i, op.IsDir), w.Spec.JobName(i, op.IsDir)
	op.implied, op.reach, op.KeepsLink = w.Spec.Operands[i].Implied, w.Spec.ReachOf(i), w.Spec.KeepsLink(i)
	op.Taken = w.Filter.Takes(w.Spec, i, job.Origin{Dir: op.IsDir, Failure: op.Failure})
	w.Operands = append(w.Operands, op)
	w.byName[op.Name] = op
	usage := &job.Error{Code: job.ErrUsage, Path: w.URL + op.Path}
	switch {
	case op.Failure != "":
		return nil
	case !op.IsDir && w.Spec.Mode == job.Sync:
		usage.Cause, usage.Remedy = "the source of a sync must be a directory", "use `haul cp` for one file"
	case !op.IsDir && w.Selection != nil:
		usage.Cause, usage.Remedy = "the source is not a directory", "give the directory that --files-from is relative to"
	case !op.IsDir && op.jobName == "." && w.Spec.Mode == job.Copy:
		usage.Cause, usage.Remedy = "the source is not a directory", `leave out the final "/."`
	case op.IsDir && op.reach == job.NoEntry && w.Spec.Dirs == job.RefuseDirs:
		usage.Cause, usage.Remedy = "the source is a directory", "add -r to copy it"
	default:
		return nil
	}
	return usage
}

// AddFailed is AddOperand for one that could not be looked up. It returns the cause, unless the job carries on without that operand.
func (w *Walk) AddFailed(path string, cause error) (job.Origin, error) {
	failsAlone := w.Spec.MissingFailsAlone && len(w.Spec.Operands) > 1 || w.Spec.Operands[len(w.Operands)].Implied
	if !failsAlone || IsFatal(cause) {
		return job.Origin{}, cause
	}
	op := &Operand{Path: path, Failure: job.AsError(cause).Detail()}
	return job.Origin{Failure: op.Failure}, w.AddOperand(op)
}

// Named returns the operand that is listed under a path, or nil.
func (w *Walk) Named(path string) *Operand { return w.byName[path] }

// OperandOf returns the operand that an entry lies in, and the path below that, which may be empty or ".".
// The operand is nil for a path that is not of this job.
func (w *Walk) OperandOf(path string) (op *Operand, below string) {
	if op := w.byName["."]; op != nil {
		return op, path
	}
	name, below, _ := strings.Cut(path, "/")
	return w.byName[name], below
}

// JobPath returns an entry's path as the rules and the receiver see it. That is the same path, unless the source is part of a union.
func (w *Walk) JobPath(path string) string {
	if w.Spec.Operands[0].As == "" {
		return path
	}
	op, below := w.OperandOf(path)
	if below == "" {
		return op.jobName
	}
	return job.Join(op.jobName, below)
}

// visitOperands begins with the implied directories, which a union needs before what lies in them.
func (r *walkRun) visitOperands(ctx context.Context) error {
	for _, implied := range []bool{true, false} {
		for _, op := range r.Operands {
			if op.implied != implied {
				continue
			}
			if err := r.visitOperand(ctx, op); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *walkRun) visitOperand(ctx context.Context, op *Operand) error {
	switch {
	case op.Failure != "" && op.Path == op.jobName:
		return r.emit(Unreadable(op.Name, &job.Error{Cause: op.Failure}))
	case op.Failure != "": // Its name in the job does not show which source is meant.
		return r.emit(Unreadable(op.Name, &job.Error{Cause: op.Path + ": " + op.Failure}))
	case !op.Taken:
		return nil
	}
	node := r.lister.StatNamed(ctx, op.Name)
	switch {
	case node.Kind != job.Dir || node.Leftover != 0:
		return r.emit(node.Info)
	case op.reach < job.Children:
		return r.emitWithoutContents(ctx, node)
	}
	return r.enqueue(node, nil)
}

// emitWithoutContents emits a directory that is not read, so that nothing in its copy counts as an extra.
func (r *walkRun) emitWithoutContents(ctx context.Context, node Node) error {
	dir := r.lister.Enter(ctx, node.Path, true) // Only this gives all of a directory's metadata.
	if dir == nil {
		dir = node.Info
	}
	dir.Partial = dir.Kind == job.Dir
	return r.emit(dir)
}
