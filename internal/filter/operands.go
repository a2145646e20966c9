package filter

import (
	"fmt"

	"haul/internal/job"
)

// CheckOperands checks whether a job's rules exclude its operands. origins says which of those are directories.
//
// As with rsync, a rule may take some of the operands out: that is what `--exclude '*.tmp' *`
// asks for. The user then gets a notice, which is nil otherwise. Rules that leave no operand
// at all contradict the command, and the job is refused.
func (f *Filter) CheckOperands(spec *job.Spec, origins []job.Origin) (notice *job.Event, err error) {
	var first string
	var excluded int
	for i, origin := range origins {
		if !f.Excludes(spec.TopName(i, origin.Dir), origin.Dir) {
			continue
		}
		if excluded == 0 {
			first = spec.Operands[i].Path
		}
		excluded++
	}
	switch excluded {
	case 0:
		return nil, nil
	case len(origins):
		return nil, &job.Error{
			Code:   job.ErrUsage,
			Path:   first,
			Cause:  "--exclude leaves out every source that is named",
			Remedy: "put an --include for the source's own name before it, or change the pattern",
		}
	case 1:
		return &job.Event{Path: first, Detail: "it is named as a source, but --exclude leaves it out"}, nil
	}
	return &job.Event{Path: first, Detail: fmt.Sprintf("it is named as a source, but --exclude leaves it out, and %d more", excluded-1)}, nil
}
