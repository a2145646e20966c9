package access

import (
	"path"
	"slices"

	"haul/internal/filter"
	"haul/internal/job"
)

// sourceRules holds the requests for files to a job's filter. A rule judges a file by its path in the job. So it is not enough
// that a request has the job's rules: it must also give each operand the path that it has in the job.
type sourceRules struct {
	own    []job.Rule
	filter *filter.Filter
	// names maps the clean path of each of the job's operands to its paths in the job.
	names map[string][]string
}

func newSourceRules(s *SourceScope) (*sourceRules, error) {
	compiled, err := filter.Compile(s.Rules)
	if err != nil {
		return nil, err
	}
	if len(s.Names) != len(s.Operands.Literal) {
		return nil, job.Violation("its job does not name each operand")
	}
	r := &sourceRules{own: s.Rules, filter: compiled, names: make(map[string][]string)}
	for i, operand := range s.Operands.Literal {
		clean := path.Clean(operand)
		r.names[clean] = append(r.names[clean], s.Names[i])
	}
	return r, nil
}

// allow reports whether a spec, whose operands are well-formed, leaves out all that the job does.
func (r *sourceRules) allow(spec *job.Spec) bool {
	if excludesAll(spec) && spec.Mode <= job.Sync {
		return true
	}
	hasRules := r.areIn(spec)
	if spec.Sets != nil { // The rules judge the members by their paths below the base, which is the job's own.
		return hasRules
	}
	for i, op := range spec.Operands {
		isAllowed := func(inJob string) bool {
			keepsName := op.Name == inJob && spec.TopName(i, true) == inJob && (!spec.Selected || inJob == ".")
			// A check for overlap asks for single files, under other names and without rules.
			return hasRules && keepsName || !entersDirs(spec) && !r.filter.Excludes(inJob, false)
		}
		if !slices.ContainsFunc(r.pathsInJob(path.Clean(op.Path)), isAllowed) {
			return false
		}
	}
	return true
}

// areIn reports whether a spec has the job's rules. Further exclusions may come first, as those for the job's records do.
func (r *sourceRules) areIn(spec *job.Spec) bool {
	rules := filter.AtSource(spec.Rules)
	further := len(rules) - len(r.own)
	return further >= 0 && slices.Equal(rules[further:], r.own) && !slices.ContainsFunc(rules[:further], func(rule job.Rule) bool { return rule.Include })
}

// pathsInJob returns the paths in the job under which its scan comes to a clean path. It comes to nothing in an excluded directory.
func (r *sourceRules) pathsInJob(clean string) (paths []string) {
	paths = slices.Clone(r.names[clean])
	for operand, below := clean, "."; operand != "."; {
		operand, below = path.Dir(operand), path.Join(path.Base(operand), below)
		for _, name := range r.names[operand] {
			if !r.filter.Excludes(name, true) && !r.filter.ExcludesBelow(name, path.Dir(below), true) {
				paths = append(paths, path.Join(name, below))
			}
		}
	}
	return paths
}
