package config

import (
	"cmp"

	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/units"
)

// CopyOptions say how a copy is written. Each field is as in job.Spec.
type CopyOptions struct {
	Skip         job.Skip
	SizeOnly     bool
	LinkDest     []string
	Omit         job.Omit
	Chmod, Chown string
}

// copyTable has the keys that a source and a site may both have. A nil field was not given.
type copyTable struct {
	IgnoreExisting *bool `toml:"ignore_existing"`
	Existing       *bool
	SizeOnly       *bool     `toml:"size_only"`
	MinSize        *string   `toml:"min_size"`
	MaxSize        *string   `toml:"max_size"`
	LinkDest       *[]string `toml:"link_dest"`
	NoPerms        *bool     `toml:"no_perms"`
	Chmod, Chown   *string
}

// givenOptions is a copyTable that has been checked, with its sizes read.
type givenOptions struct {
	copyTable
	minSize, maxSize *int64
}

func (d planReader) copyOptions(k key, t copyTable) givenOptions {
	size := func(name string, text *string) *int64 {
		if text == nil {
			return nil
		}
		return new(parsed(d.document, k.at(name), *text, 0, units.ParseSize))
	}
	d.check(k.at("chmod"), (&job.Spec{Chmod: valueOf(t.Chmod)}).CheckMetadata())
	d.check(k.at("chown"), (&job.Spec{Chown: valueOf(t.Chown)}).CheckMetadata())
	return givenOptions{t, size("min_size", t.MinSize), size("max_size", t.MaxSize)}
}

// OptionsAt returns how a source's copies are written at a site. A key in the site's table overrules the source's.
func (s *PlanSource) OptionsAt(site *PlanSite) CopyOptions {
	first, second := &site.options, &s.options
	return CopyOptions{
		Skip: job.Skip{
			Existing: valueOf(first.IgnoreExisting, second.IgnoreExisting), Missing: valueOf(first.Existing, second.Existing),
			SmallerThan: valueOf(first.minSize, second.minSize), LargerThan: cmp.Or(first.maxSize, second.maxSize),
		},
		SizeOnly: valueOf(first.SizeOnly, second.SizeOnly),
		LinkDest: valueOf(first.LinkDest, second.LinkDest),
		Omit:     job.Omit{Modes: valueOf(first.NoPerms, second.NoPerms)},
		Chmod:    valueOf(first.Chmod, second.Chmod),
		Chown:    valueOf(first.Chown, second.Chown),
	}
}

// valueOf returns the first value that was given, or else zero.
func valueOf[T any](values ...*T) T { return *cmp.Or(append(values, new(T))...) }

// filterTable has the keys that choose a source's entries.
type filterTable struct {
	Filter, Include, Exclude []string
	IncludeFrom              []string `toml:"include_from"`
	ExcludeFrom              []string `toml:"exclude_from"`
}

// filterRules returns a source's rules: those of filter first, then all that include, and then all that exclude.
func (d planReader) filterRules(k key, t filterTable) []job.Rule {
	parser := filter.Parser{Resolve: func(name string) string { return d.path(k.at("filter"), name) }}
	for _, rule := range t.Filter {
		d.check(k.at("filter"), parser.AddRule(rule))
	}
	add := func(name string, patterns, files []string, include bool) {
		parser.Rules = append(parser.Rules, d.rules(k.at(name), patterns, include)...)
		for _, file := range files {
			d.check(k.at(name+"_from"), parser.AddPatternFile(d.path(k.at(name+"_from"), file), include))
		}
	}
	add("include", t.Include, t.IncludeFrom, true)
	add("exclude", t.Exclude, t.ExcludeFrom, false)
	d.plan.Notices = append(d.plan.Notices, parser.Notices...)
	return parser.Rules
}
