package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"haul/internal/config"
	"haul/internal/job"
	"haul/internal/replicate"
)

// ReplicateOptions adjust one run of a plan. The zero value brings each copy up to date, once.
type ReplicateOptions struct {
	// Credentials are for the sites and sources to which the plan gives none.
	Credentials
	SSH SSHOptions
	// DryRun reports what would move, and Verify how each copy differs by content. Neither changes anything.
	DryRun, Verify bool
	// Watch goes on until the context ends. RemoveSourceFiles is as in Options, for all of a source's copies.
	Watch, RemoveSourceFiles bool
	// BackupDir and Overwrite are as in Options, for each copy.
	BackupDir string
	Overwrite bool
	// Settle and RetryFor, unless 0, replace the plan's. They are as in Options.
	Settle, RetryFor time.Duration

	// OnEvent hears of all jobs, with each Path as a whole location. OnCopy hears of a copy each
	// time that a pass has ended for it. They are called by one goroutine at a time.
	OnEvent func(Event)
	OnCopy  func(CopyReport)
	Itemize bool
}

// What Replicate reports.
type (
	// CopyReport is the state of one source at one destination.
	CopyReport = job.CopyReport
	// CopyState sums that up.
	CopyState = job.CopyState
)

// The states of a copy.
const (
	CopyCurrent = job.CopyCurrent
	CopyBehind  = job.CopyBehind
	CopyDiffers = job.CopyDiffers
	CopyPartial = job.CopyPartial
	CopyDown    = job.CopyDown
	CopyFailed  = job.CopyFailed
)

// replication is one run of a plan.
type replication struct {
	ReplicateOptions
	state   *replicate.State
	sources []*planSource
	// base has the logins that all jobs share.
	base Options

	// mu guards the reports and the progress, and makes calls of the options' functions take turns.
	mu       sync.Mutex
	progress map[*planCopy]Progress
}

// Replicate carries out the plan in a file, which docs/replication.md describes. It returns a report for each
// copy, in the plan's order, unless it refuses the plan. If some copies are not current, the error
// is ErrPartial, or the kind that all copies failed with, or for a verification ErrDiffers.
func Replicate(ctx context.Context, planFile string, o ReplicateOptions) ([]CopyReport, error) {
	plan, err := config.LoadPlan(planFile, locate)
	if err != nil {
		return nil, err
	}
	o.Settle, o.RetryFor = cmp.Or(o.Settle, plan.Settle), cmp.Or(o.RetryFor, plan.RetryFor, -1)
	base := Options{SSH: o.SSH, RetryFor: o.RetryFor}
	if o.Watch {
		base.mustSeeWriters = o.RemoveSourceFiles && o.Settle == 0
		o.Settle = cmp.Or(o.Settle, DefaultSettle)
	}
	r := &replication{ReplicateOptions: o, base: base, progress: make(map[*planCopy]Progress)}
	defer r.base.keepLogins()()
	r.base.sshLogins.listen = true
	sources, err := r.arrange(plan)
	if err != nil {
		return nil, err
	}
	r.sources = sources
	if r.state, err = replicate.OpenState(planFile, plan.State, !o.DryRun && !o.Verify); err != nil {
		return nil, err
	}
	defer r.state.Close()
	if !o.DryRun && !o.Verify {
		if err := checkOverlaps(ctx, sources); err != nil {
			return nil, err
		}
	}
	var all sync.WaitGroup
	for _, source := range sources {
		all.Go(func() { source.run(ctx) })
	}
	all.Wait()
	var reports []CopyReport
	var removal error
	for _, source := range sources {
		for _, c := range source.copies() {
			reports = append(reports, r.reportOf(c))
		}
		removal = cmp.Or(removal, source.removal)
	}
	return reports, cmp.Or(context.Cause(ctx), verdict(reports), removal)
}

func locate(text string) (config.Place, error) {
	l, err := ParseLocation(text)
	if l.Host == "" {
		return config.Place{Path: l.Path}, err
	}
	cleaned := path.Clean(l.Path)
	if strings.Count(cleaned, "..") < strings.Count(l.Path, "..") {
		return config.Place{}, badLocation(text, `only its host knows where ".." leads after a name`, "give the path without it")
	} else if l.Path = cleaned; cleaned == "." {
		l.Path = ""
	}
	// A port has one server, whatever the scheme. A host's name may end in a dot.
	server := strings.Replace(strings.ToLower(strings.TrimSuffix(l.Host, ".")), ".:", ":", 1)
	if l.Scheme == SSH {
		return config.Place{Spelled: l.String(), Server: server, Path: l.Path, User: l.User}, nil
	}
	return config.Place{Spelled: l.String(), Server: server, Path: "/" + l.Path}, nil
}

// arrange refuses what cannot be done, ahead of doing any of it.
func (r *replication) arrange(plan *config.Plan) (sources []*planSource, err error) {
	switch {
	case r.DryRun && r.Verify, r.Watch && (r.DryRun || r.Verify), r.RemoveSourceFiles && r.Verify:
		return nil, usage("--dry-run and --verify change nothing, and go with neither each other nor --watch; --verify removes nothing", "give one of them alone")
	case r.BackupDir != "" && !job.ValidPath(path.Clean(r.BackupDir)):
		return nil, usage("a plan has many copies, which cannot share one --backup-dir", "give a path inside each copy, such as old")
	case r.Settle < 0:
		return nil, usage("--settle is negative", "give a time such as 30s")
	}
	if one, other := plan.SharedSources(); r.RemoveSourceFiles && one != nil {
		return nil, usage(fmt.Sprintf("the sources %q and %q overlap, so --remove-source-files could take what only one's sites hold", one.Name, other.Name),
			"make them one source, or remove nothing")
	}
	sites := make(map[*config.PlanSite]*planSite)
	for _, site := range plan.Sites {
		sites[site] = &planSite{PlanSite: site}
	}
	for _, spec := range plan.Sources {
		source := &planSource{replication: r, PlanSource: spec}
		if source.at, err = ParseLocation(spec.Location); err != nil {
			return nil, err
		}
		for _, site := range spec.Sites {
			t := &tree{planSource: source, site: sites[site]}
			for _, destination := range site.Destinations {
				c := &planCopy{CopyReport: CopyReport{Source: spec.Name, Site: site.Name, State: CopyBehind}}
				if c.at, err = ParseLocation(config.Below(destination, spec.Into)); err == nil {
					err = t.check(c)
				}
				if err != nil {
					return nil, err
				}
				c.Location, t.copies = c.at.String(), append(t.copies, c)
			}
			source.trees = append(source.trees, t)
		}
		sources = append(sources, source)
	}
	return sources, nil
}

// credentials are the plan's, if it has a login. Whom to trust is a choice of its own.
func (r *replication) credentials(planned Credentials) Credentials {
	chosen := planned
	if len(planned.TokenFiles) == 0 && planned.PasswordFile+planned.CertFile == "" {
		chosen = r.Credentials
	}
	chosen.CAFile = cmp.Or(planned.CAFile, r.CAFile)
	return chosen
}

// tell passes on an event of a job, under the location that its path is relative to.
func (r *replication) tell(at Location, e Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.OnEvent != nil {
		e.Path = config.Below(at.String(), cmp.Or(e.Path, "."))
		r.OnEvent(e)
	}
}

// advance adds up the progress of the jobs that read a source.
func (r *replication) advance(c *planCopy, p Progress) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.progress[c] = p
	var sum Progress
	for _, p := range r.progress {
		sum = Progress{
			Files: sum.Files + p.Files, Bytes: sum.Bytes + p.Bytes, Scanning: sum.Scanning || p.Scanning,
			FilesTotal: sum.FilesTotal + p.FilesTotal, BytesTotal: sum.BytesTotal + p.BytesTotal,
		}
	}
	if r.OnEvent != nil {
		r.OnEvent(Event{Type: Progressed, Progress: &sum})
	}
}

func (r *replication) reportOf(c *planCopy) CopyReport {
	report := c.CopyReport
	report.CurrentAt = r.state.CurrentAt(c.Location)
	return report
}

func verdict(reports []CopyReport) error {
	faulty := slices.DeleteFunc(slices.Clone(reports), func(c CopyReport) bool { return c.Err == nil })
	if len(faulty) == 0 {
		return nil
	}
	failure := &Error{
		Code:  ErrPartial,
		Cause: fmt.Sprintf("%d of %d copies are not current", len(faulty), len(reports)), Remedy: "see to the causes and run the plan again",
	}
	code := job.AsError(faulty[0].Err).Code
	alike := !slices.ContainsFunc(faulty, func(c CopyReport) bool { return !errors.Is(c.Err, code) })
	if slices.ContainsFunc(faulty, func(c CopyReport) bool { return c.State == CopyDiffers }) {
		failure.Code = ErrDiffers
	} else if alike && len(faulty) == len(reports) {
		failure.Code = code
	}
	return failure
}
