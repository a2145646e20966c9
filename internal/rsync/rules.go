package rsync

import (
	"io"
	"path"

	"haul/internal/filter"
)

// ruleOption is an option that adds filter rules.
type ruleOption func(p *filter.Parser, value string) error

func excludePattern(p *filter.Parser, pattern string) error { return p.AddPattern(pattern, false) }
func includePattern(p *filter.Parser, pattern string) error { return p.AddPattern(pattern, true) }
func excludeFile(p *filter.Parser, name string) error       { return p.AddPatternFile(name, false) }
func includeFile(p *filter.Parser, name string) error       { return p.AddPatternFile(name, true) }
func filterRule(p *filter.Parser, rule string) error        { return p.AddRule(rule) }

// addRule keeps an option for readRules, so that no file is read for a command line that is refused.
// As in rsync, --from0 applies to the files that follow it.
func (s *settings) addRule(add ruleOption) func(string) error {
	return func(value string) error {
		from0 := s.job.From0
		s.rules = append(s.rules, func(p *filter.Parser) error {
			p.From0 = from0
			return add(p, value)
		})
		return nil
	}
}

func (s *settings) readRules(stdin io.Reader) (*filter.Parser, error) {
	p := &filter.Parser{Stdin: stdin}
	for _, add := range s.rules {
		if err := add(p); err != nil {
			return nil, err
		}
	}
	// What rsync has left in its directory for unfinished files is neither copied nor deleted.
	if dir := path.Clean(s.partialDir); dir != "." && !path.IsAbs(dir) {
		return p, p.AddRule("- " + dir + "/")
	}
	return p, nil
}
