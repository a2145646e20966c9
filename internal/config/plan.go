package config

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"haul/internal/auth"
	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/sshlaunch"
	"haul/internal/units"
)

const (
	planManual = "docs/replication.md"
	// A site that is down should cost a run from cron little time.
	planRetryFor = time.Minute
	planFanOut   = 4
)

// Plan says what is replicated where. Its local paths are absolute, and its lists are in the file's order.
type Plan struct {
	// Text is what the plan was read from.
	Text    []byte
	Sources []*PlanSource
	Sites   []*PlanSite
	// State is the file that remembers when each copy was last current.
	State            string
	Settle, RetryFor time.Duration
	// LogFile, unless empty, gets a line for each change.
	LogFile string
	// Notices point out what is probably a slip.
	Notices []job.Event
}

// Login says how the hosts of a source or of a site are reached. An empty field leaves that to the command.
type Login struct {
	Credentials auth.Credentials
	SSH         sshlaunch.Options
}

// PlanSource is a directory that is replicated.
type PlanSource struct {
	Name, Location string
	Login
	// Into is where it lands below each destination of its Sites.
	Into  string
	Sites []*PlanSite
	Rules []job.Rule
	// Roots, unless empty, match the roots of sets. The source then sends only those sets.
	Roots                                 []job.Rule
	Delete, DeleteExcluded, OneFileSystem bool
	MaxDelete                             *int64

	options   givenOptions
	footprint footprint
}

// PlanSite is a group of destinations that are near each other.
type PlanSite struct {
	Name         string
	Destinations []string
	Login
	Bandwidth Schedule
	Compress  bool
	// FanOut is the most destinations that one forwards to.
	FanOut int

	options givenOptions
}

type planFile struct {
	State, Settle string
	RetryFor      string `toml:"retry_for"`
	LogFile       string `toml:"log_file"`
	Sources       map[string]sourceTable
	Sites         map[string]siteTable
}

type loginTable struct {
	TokenFiles   []string `toml:"token_files"`
	PasswordFile string   `toml:"password_file"`
	CAFile       string   `toml:"ca_file"`
	Cert, Key    string
	Rsh, Ports   string
	RemoteHaul   string `toml:"remote_haul"`
}

type sourceTable struct {
	loginTable
	filterTable
	copyTable
	Path, Into     string
	Sites, Sets    []string
	Delete         bool
	DeleteExcluded bool `toml:"delete_excluded"`
	OneFileSystem  bool `toml:"one_file_system"`
	MaxDelete      int  `toml:"max_delete"`
}

type siteTable struct {
	loginTable
	copyTable
	Destinations []string
	Bandwidth    string
	Hours        map[string]string
	Compress     bool
	FanOut       int `toml:"fan_out"`
}

// planReader is a document that is a plan.
type planReader struct {
	*document
	locate Locator
	plan   *Plan
}

// LoadPlan reads and checks a whole plan, with the files of its credentials. It reaches no other host.
// The text, unless nil, is what the file held earlier, and takes the place of what it holds now.
func LoadPlan(file string, text []byte, locate Locator) (*Plan, error) {
	var f planFile
	p := new(Plan)
	d := planReader{parseDocument(file, text, planManual, &f), locate, p}
	if d.err != nil {
		return nil, d.err
	}
	*p = Plan{
		Text:     d.text,
		LogFile:  d.path(key{"log_file"}, f.LogFile),
		State:    d.path(key{"state"}, f.State),
		Settle:   parsed(d.document, key{"settle"}, f.Settle, 0, units.ParseDuration),
		RetryFor: parsed(d.document, key{"retry_for"}, f.RetryFor, planRetryFor, units.ParseDuration),
	}
	if d.has(key{"settle"}) {
		p.Settle = max(p.Settle, time.Nanosecond) // sets must still be complete
	}
	for _, name := range inOrder(d.document, "sites", f.Sites) {
		p.Sites = append(p.Sites, d.site(name, f.Sites[name]))
	}
	for _, name := range inOrder(d.document, "sources", f.Sources) {
		p.Sources = append(p.Sources, d.source(name, f.Sources[name], p.Sites))
	}
	if len(p.Sources) == 0 || len(p.Sites) == 0 {
		d.refuseLine(0, "a plan needs a [sources.NAME] and a [sites.NAME] table", d.manual)
	}
	if d.err == nil {
		d.checkOverlaps(p)
	}
	return p, d.err
}

func inOrder[T any](d *document, table string, tables map[string]T) []string {
	return slices.SortedFunc(maps.Keys(tables), func(a, b string) int {
		return cmp.Or(d.positions[key{table, a}.folded()].line-d.positions[key{table, b}.folded()].line, cmp.Compare(a, b))
	})
}

func (d planReader) location(k key, text string) string {
	at, err := d.locate(text)
	d.check(k, err)
	if at.Server == "" {
		return d.path(k, at.Path)
	}
	return at.Display
}

func (d planReader) site(name string, t siteTable) *PlanSite {
	k := key{"sites", name}
	s := &PlanSite{
		Name: name, Login: d.login(k, t.loginTable), options: d.copyOptions(k, t.copyTable), Bandwidth: d.schedule(k, t.Bandwidth, t.Hours),
		Compress: t.Compress, FanOut: d.count(k.at("fan_out"), t.FanOut, planFanOut, 0, maxCount),
	}
	if len(t.Destinations) == 0 {
		d.refuse(k.at("destinations"), "there is none", `give a list such as ["haul://dtn1.example.org/mirror"]`)
	}
	for _, text := range t.Destinations {
		s.Destinations = append(s.Destinations, d.location(k.at("destinations"), text))
	}
	return s
}

func (d planReader) login(k key, t loginTable) Login {
	d.check(k.at("rsh"), sshlaunch.Options{Shell: t.Rsh}.Check())
	d.check(k.at("remote_haul"), sshlaunch.Options{RemoteHaul: t.RemoteHaul}.Check())
	d.check(k.at("ports"), sshlaunch.Options{Ports: t.Ports}.Check())
	return Login{d.credentials(k, t), sshlaunch.Options{Shell: t.Rsh, RemoteHaul: t.RemoteHaul, Ports: t.Ports}}
}

func (d planReader) credentials(k key, t loginTable) auth.Credentials {
	c := auth.Credentials{
		PasswordFile: d.path(k.at("password_file"), t.PasswordFile), CAFile: d.path(k.at("ca_file"), t.CAFile),
		CertFile: d.path(k.at("cert"), t.Cert), KeyFile: d.path(k.at("key"), t.Key),
	}
	for _, file := range t.TokenFiles {
		c.TokenFiles = append(c.TokenFiles, d.path(k.at("token_files"), file))
	}
	_, err := auth.LoadRoots(c.CAFile)
	d.check(k.at("ca_file"), err)
	if len(c.TokenFiles) > 0 {
		_, err = auth.LoadTokens(c.TokenFiles, nil)
		d.check(k.at("token_files"), err)
	}
	if c.PasswordFile != "" {
		_, err = auth.ReadPassword(c.PasswordFile)
		d.check(k.at("password_file"), err)
	}
	if c.CertFile != "" {
		_, err = auth.LoadCertificate(c.CertFile, cmp.Or(c.KeyFile, c.CertFile))
		d.check(k.at("cert"), err)
	} else if c.KeyFile != "" {
		d.refuse(k.at("key"), "it does nothing without cert", "add that, or remove it")
	}
	return c
}

func (d planReader) source(name string, t sourceTable, sites []*PlanSite) *PlanSource {
	k := key{"sources", name}
	if t.Path == "" {
		d.refuse(k.at("path"), "it is missing", "name the directory to replicate")
	}
	s := &PlanSource{
		Name: name, Location: d.location(k.at("path"), t.Path), Login: d.login(k, t.loginTable),
		Into: path.Clean(cmp.Or(t.Into, name)), Sites: sites, options: d.copyOptions(k, t.copyTable),
		Delete: t.Delete || t.DeleteExcluded, DeleteExcluded: t.DeleteExcluded, OneFileSystem: t.OneFileSystem,
		Rules: d.filterRules(k, t.filterTable),
		Roots: d.rules(k.at("sets"), t.Sets, true),
	}
	switch {
	case !job.ValidPath(s.Into):
		d.refuse(k.at("into"), fmt.Sprintf("%q does not lie below a destination", s.Into), `give a relative path, or "." for the destination itself`)
	case len(t.Include) > 0 && len(t.Exclude)+len(t.ExcludeFrom)+len(t.IncludeFrom) == 0:
		d.refuse(k.at("include"), "it only makes exceptions to exclude, and there is none", `for these files alone, add "*/" to it and set exclude = ["*"]`)
	case d.has(k.at("sets")) && len(t.Sets) == 0, d.has(k.at("sites")) && len(t.Sites) == 0:
		d.refuse(k, "its list of sets or sites is empty", "fill it, or remove it to take all")
	case s.Delete && len(t.Sets) > 0:
		d.refuse(k.at("delete"), "a source of sets cannot delete", "remove one of the two: without sets, roots still arrive last")
	case d.has(k.at("max_delete")) && !s.Delete:
		d.refuse(k.at("max_delete"), "it does nothing without delete", "add delete = true, or remove it")
	case d.has(k.at("max_delete")):
		s.MaxDelete = new(int64(d.count(k.at("max_delete"), t.MaxDelete, 0, 0, 1<<31-1)))
	}
	named := func(site *PlanSite) func(string) bool {
		return func(name string) bool { return strings.EqualFold(name, site.Name) }
	}
	for _, wanted := range t.Sites {
		if !slices.ContainsFunc(sites, func(site *PlanSite) bool { return named(site)(wanted) }) {
			d.refuse(k.at("sites"), fmt.Sprintf("there is no site %q", wanted), "add a table for it, or correct the name")
		}
	}
	if len(t.Sites) > 0 {
		s.Sites = slices.DeleteFunc(slices.Clone(sites), func(site *PlanSite) bool { return !slices.ContainsFunc(t.Sites, named(site)) })
	}
	return s
}

func (d planReader) rules(k key, patterns []string, include bool) (rules []job.Rule) {
	for _, pattern := range patterns {
		rules = append(rules, job.Rule{Include: include, Pattern: pattern})
	}
	_, err := filter.Compile(rules)
	d.check(k, err)
	return rules
}
