package job

import "slices"

// HasOneSidedRules reports whether a rule applies at one end only.
func (s *Spec) HasOneSidedRules() bool {
	return slices.ContainsFunc(s.Rules, func(r Rule) bool { return r.Side != BothSides })
}
