package filter

import (
	"fmt"

	"haul/internal/job"
)

// Takes reports whether a job takes anything from operand i.
func (f *Filter) Takes(spec *job.Spec, i int, origin job.Origin) bool {
	switch {
	case origin.Failure != "", origin.Dir && spec.ReachOf(i) == job.NoEntry:
		return false
	case spec.Operands[i].Implied: // As in rsync, the rules judge only the operand that it leads to.
		return origin.Dir
	}
	return !f.Excludes(spec.JobName(i, origin.Dir), origin.Dir)
}

// CheckOperands returns the notices about the operands that a job leaves out. origins says what each operand is.
//
// As with rsync, a rule may take some of the operands out: that is what `--exclude '*.tmp' *` asks for. Rules that leave
// no operand at all contradict the command, and the job is refused, unless it has MissingFailsAlone and so rsync's meaning.
// A job is also refused if an operand is missing and there is nothing else to copy.
func (f *Filter) CheckOperands(spec *job.Spec, origins []job.Origin) (notices []job.Event, err error) {
	var excluded []string
	var missing *job.Error
	taken := 0
	for i, origin := range origins {
		switch op := spec.Operands[i]; {
		case op.Implied:
		case f.Takes(spec, i, origin):
			taken++
		case origin.Failure != "" && missing == nil:
			missing = job.ParseDetail(origin.Failure)
			missing.Code, missing.Path = job.ErrNoSource, op.Path
		case origin.Failure != "":
		case origin.Dir && spec.ReachOf(i) == job.NoEntry && !f.Excludes(spec.JobName(i, true), true):
			notices = append(notices, job.Event{
				Type: job.Notice, Topic: job.KindSkipped, Kind: job.Dir, Path: spec.JobName(i, true), Detail: "skipped: it is a directory, which -r would copy",
			})
		default:
			excluded = append(excluded, op.Path)
		}
	}
	switch {
	case taken == 0 && missing != nil:
		return nil, missing
	case len(excluded) == 0 || spec.MissingFailsAlone:
		return notices, nil
	case len(excluded) == len(origins):
		return nil, &job.Error{
			Code:   job.ErrUsage,
			Path:   excluded[0],
			Cause:  "--exclude leaves out every source that is named",
			Remedy: "put an --include for the source's own name before it, or change the pattern",
		}
	}
	notice := job.Event{Type: job.Notice, Path: excluded[0], Detail: "it is named as a source, but --exclude leaves it out"}
	if len(excluded) > 1 {
		notice.Detail += fmt.Sprintf(", and %d more", len(excluded)-1)
	}
	return append(notices, notice), nil
}
