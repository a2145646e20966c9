package main

import (
	"errors"
	"io"
	"slices"
	"sync"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/ui"
)

// ruleArgument is one use of a flag that gives rules. Files are read only once all flags are known, since --from0 may come later.
type ruleArgument struct {
	add   func(p *filter.Parser, value string) error
	value string
}

// addRules adds the flags that give rules. All of them append to one list, which keeps their order.
func (f *clientFlags) addRules(fs *pflag.FlagSet) {
	define := func(name, usage string, add func(*filter.Parser, string) error) {
		fs.Func(name, usage, func(value string) error {
			if value == "" {
				return errors.New("the pattern is empty")
			}
			f.rules = append(f.rules, ruleArgument{add, value})
			return nil
		})
	}
	// Unlike rsync's, these patterns have no prefixes.
	pattern := func(include bool) func(*filter.Parser, string) error {
		return func(p *filter.Parser, text string) error {
			p.Rules = append(p.Rules, job.Rule{Include: include, Pattern: text})
			return nil
		}
	}
	file := func(include bool) func(*filter.Parser, string) error {
		return func(p *filter.Parser, name string) error { return p.AddPatternFile(name, include) }
	}
	define("exclude", "leave out what matches `GLOB` (repeatable; the first match wins)", pattern(false))
	define("include", "keep what matches `GLOB`, despite a later --exclude", pattern(true))
	define("exclude-from", "read patterns to leave out from `FILE` (- is standard input)", file(false))
	define("include-from", "read patterns to keep from `FILE`", file(true))
	define("filter", "add a `RULE` in rsync's syntax, such as '- *.o', 'P /logs' or 'merge FILE'", (*filter.Parser).AddRule)
}

// readRules gives the job the rules of all those flags.
func (f *clientFlags) readRules(cmd *cobra.Command, args []string) error {
	parser := filter.Parser{From0: f.job.From0}
	if check := cmd.Flags().Lookup("check"); f.filesFrom != "-" && !slices.Contains(args, "-") && (check == nil || check.Value.String() != "-") {
		parser.Stdin = lazyReader(sync.OnceValue(func() io.Reader { return interruptible(cmd.Context(), cmd.InOrStdin()) }))
	}
	for _, rule := range f.rules {
		if err := rule.add(&parser, rule.value); err != nil {
			return explain(cmd.Context(), err)
		}
	}
	f.job.Rules = parser.Rules
	for _, notice := range parser.Notices {
		ui.Notices(f.output(cmd))(notice)
	}
	return nil
}

// lazyReader leaves its input alone until the first read.
type lazyReader func() io.Reader

func (r lazyReader) Read(p []byte) (int, error) { return r().Read(p) }
