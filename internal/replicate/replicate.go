// Package replicate carries out a plan, which keeps copies of some sources current at several sites.
//
// Each source has a tree for each of its sites. Data crosses to the head of a tree, and goes
// on from there inside the site (tree.go). Every step is a job on one run.Runner.
// Sources, trees and the copies in a tree each have a goroutine, and Run waits for them all.
package replicate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"haul/internal/auth"
	"haul/internal/config"
	"haul/internal/job"
	"haul/internal/run"
	"haul/internal/sshlaunch"
)

// Options adjust one run of a plan. A field without a comment is as in client.ReplicateOptions.
type Options struct {
	// Backends is as in run.Runner.
	Backends map[string]run.Connector
	// Names has the words for the settings that errors and notices mention.
	Names job.SettingNames

	auth.Credentials
	SSH                                                 sshlaunch.Options
	DryRun, Verify, Watch, RemoveSourceFiles, Overwrite bool
	BackupDir, LogFile                                  string
	Settle, RetryFor                                    time.Duration
	OnEvent                                             func(job.Event)
	OnCopy                                              func(job.CopyReport)
	Itemize                                             bool

	// Captured, unless nil, is carried out in place of what the plan's files hold now.
	Captured *Captured
	// Logins, unless nil, are used for all jobs, and the caller closes them. Umask is as in run.Job.
	Logins *run.Logins
	Umask  *uint32
	// WasFull is as in run.Caller.
	WasFull bool
}

// replication is one run of a plan.
type replication struct {
	Options
	runner  *run.Runner
	state   *state
	sources []*planSource
	// mustSeeWriters is as in job.Spec.
	mustSeeWriters bool
	// followEvery is as in job.Spec.
	followEvery time.Duration

	// mu guards the reports and the progress, and makes the calls of OnEvent and OnCopy take turns.
	mu       sync.Mutex
	progress map[*planCopy]job.Progress
}

// Run carries out the plan in a file, as client.Replicate describes.
func Run(ctx context.Context, planFile string, o Options) ([]job.CopyReport, error) {
	if o.Logins == nil {
		o.Logins = run.NewLogins()
		defer o.Logins.Close()
	}
	r, plan, err := load(planFile, o)
	if err != nil {
		return nil, err
	}
	return r.logged(planFile, func() ([]job.CopyReport, error) { return r.run(ctx, planFile, plan) })
}

// load reads a plan, and arranges its trees.
func load(planFile string, o Options) (*replication, *config.Plan, error) {
	captured := cmp.Or(o.Captured, new(Captured))
	plan, err := config.LoadPlan(planFile, captured.Text, func(text string) (config.Place, error) {
		place, err := locate(text)
		return place, o.Names.Apply(err)
	})
	if err != nil {
		return nil, nil, err
	}
	for i := range min(len(captured.Rules), len(plan.Sources)) {
		plan.Sources[i].Rules = captured.Rules[i]
	}
	r := &replication{Options: o, runner: &run.Runner{Backends: o.Backends, Logins: o.Logins, LiteralPaths: true}, progress: make(map[*planCopy]job.Progress)}
	r.Settle, r.RetryFor = cmp.Or(o.Settle, plan.Settle), cmp.Or(o.RetryFor, plan.RetryFor, -1)
	if o.Watch {
		r.mustSeeWriters = o.RemoveSourceFiles && r.Settle == 0
		r.Settle = cmp.Or(r.Settle, run.DefaultSettle)
		r.followEvery = run.FollowEvery(r.Settle)
	}
	r.sources, err = r.arrange(plan)
	if err != nil {
		return nil, nil, o.Names.Apply(err)
	}
	r.LogFile = cmp.Or(o.LogFile, plan.LogFile)
	return r, plan, nil
}

// run carries out a plan that has been arranged.
func (r *replication) run(ctx context.Context, planFile string, plan *config.Plan) (_ []job.CopyReport, err error) {
	for _, notice := range plan.Notices {
		if r.OnEvent != nil {
			r.OnEvent(notice)
		}
	}
	writes := !r.DryRun && !r.Verify
	r.state, err = openState(planFile, plan.State, writes)
	if err != nil {
		return nil, err
	}
	defer r.state.close()
	if writes {
		if err := checkOverlaps(ctx, r.sources); err != nil {
			return nil, err
		}
	}
	var all sync.WaitGroup
	for _, source := range r.sources {
		all.Go(func() { source.run(ctx) })
	}
	all.Wait()
	var reports []job.CopyReport
	var finishErr error
	for _, source := range r.sources {
		for _, c := range source.copies() {
			reports = append(reports, r.reportOf(c))
		}
		finishErr = cmp.Or(finishErr, source.finishErr)
	}
	return reports, cmp.Or(context.Cause(ctx), outcome(reports), r.Names.Apply(finishErr))
}

// locate returns a location in a form that the plan can compare with its others.
func locate(text string) (config.Place, error) {
	l, err := run.ParseLocation(text)
	if l.IsLocal() {
		return config.Place{Path: l.Path}, err
	}
	cleaned := path.Clean(l.Path)
	if strings.Count(cleaned, "..") < strings.Count(l.Path, "..") {
		return config.Place{}, &job.Error{Code: job.ErrUsage, Path: l.String(), Cause: `only its host knows where ".." leads after a name`, Remedy: "give the path without it"}
	}
	l.Path = cleaned
	if cleaned == "." {
		l.Path = ""
	}
	// A port has one server, whatever the scheme. A host's name may end in a dot.
	server := strings.Replace(strings.ToLower(strings.TrimSuffix(l.Host, ".")), ".:", ":", 1)
	if l.Scheme == run.SSH {
		return config.Place{Display: l.String(), Server: server, Path: l.Path, User: l.User}, nil
	}
	return config.Place{Display: l.String(), Server: server, Path: "/" + l.Path}, nil
}

// arrange builds the trees. It checks all their jobs, so that a plan which cannot be right is refused before any work.
func (r *replication) arrange(plan *config.Plan) (sources []*planSource, err error) {
	switch {
	case r.DryRun && r.Verify, r.Watch && (r.DryRun || r.Verify), r.RemoveSourceFiles && r.Verify:
		return nil, run.Usage("{DryRun} and {Verify} change nothing, and go with neither each other nor {Watch}; {Verify} removes nothing", "give one of them alone")
	case r.BackupDir != "" && !job.ValidPath(path.Clean(r.BackupDir)):
		return nil, run.Usage("a plan has many copies, which cannot share one {BackupDir}", "give a path inside each copy, such as old")
	case r.Settle < 0:
		return nil, run.Usage("{Settle} is negative", "give a time such as 30s")
	}
	if one, other := plan.SharedSources(); r.RemoveSourceFiles && one != nil {
		return nil, run.Usage("the sources {0} and {1} overlap, so {RemoveSourceFiles} could take what only one's sites hold",
			"make them one source, or remove nothing", strconv.Quote(one.Name), strconv.Quote(other.Name))
	}
	sites := make(map[*config.PlanSite]*planSite)
	for _, site := range plan.Sites {
		sites[site] = &planSite{PlanSite: site}
	}
	for _, spec := range plan.Sources {
		source := &planSource{replication: r, PlanSource: spec}
		source.at, err = run.ParseLocation(spec.Location)
		if err != nil {
			return nil, err
		}
		for _, site := range spec.Sites {
			t := &tree{planSource: source, site: sites[site]}
			for _, destination := range site.Destinations {
				c := &planCopy{CopyReport: job.CopyReport{Source: spec.Name, Site: site.Name, State: job.CopyBehind}}
				c.at, err = run.ParseLocation(config.Below(destination, spec.Into))
				if err == nil {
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

// caller logs in as a table of the plan says, and as the command says where the table is silent.
func (r *replication) caller(planned config.Login) run.Caller {
	c := run.Caller{Credentials: planned.Credentials, SSH: r.SSH, WasFull: r.WasFull}
	if len(c.TokenFiles) == 0 && c.PasswordFile+c.CertFile == "" {
		c.Credentials = r.Credentials
	}
	c.CAFile = cmp.Or(planned.Credentials.CAFile, r.CAFile)
	c.SSH.Shell = cmp.Or(planned.SSH.Shell, r.SSH.Shell)
	c.SSH.RemoteHaul = cmp.Or(planned.SSH.RemoteHaul, r.SSH.RemoteHaul)
	c.SSH.Ports = cmp.Or(planned.SSH.Ports, r.SSH.Ports)
	return c
}

// emit passes on an event of a job, whose path is relative to a location.
func (r *replication) emit(at run.Location, e job.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.OnEvent != nil {
		e.Path = config.Below(at.String(), cmp.Or(e.Path, "."))
		r.OnEvent(e)
	}
}

// advance adds up the progress of the jobs that read a source.
func (r *replication) advance(c *planCopy, p job.Progress) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.progress[c] = p
	var sum job.Progress
	for _, p := range r.progress {
		sum = job.Progress{
			Files: sum.Files + p.Files, Bytes: sum.Bytes + p.Bytes, Scanning: sum.Scanning || p.Scanning,
			FilesTotal: sum.FilesTotal + p.FilesTotal, BytesTotal: sum.BytesTotal + p.BytesTotal,
		}
	}
	if r.OnEvent != nil {
		r.OnEvent(job.Event{Type: job.Progressed, Progress: &sum})
	}
}

func (r *replication) reportOf(c *planCopy) job.CopyReport {
	report := c.CopyReport
	report.CurrentAt, report.Err = r.state.currentAt(c.Location), r.Names.Apply(c.Err)
	return report
}

// outcome returns the error of a whole run, or nil.
func outcome(reports []job.CopyReport) error {
	faulty := slices.DeleteFunc(slices.Clone(reports), func(c job.CopyReport) bool { return c.Err == nil })
	if len(faulty) == 0 {
		return nil
	}
	failure := &job.Error{
		Code:  job.ErrPartial,
		Cause: fmt.Sprintf("%d of %d copies are not current", len(faulty), len(reports)), Remedy: "see to the causes and run the plan again",
	}
	code := job.AsError(faulty[0].Err).Code
	alike := !slices.ContainsFunc(faulty, func(c job.CopyReport) bool { return !errors.Is(c.Err, code) })
	if slices.ContainsFunc(faulty, func(c job.CopyReport) bool { return c.State == job.CopyDiffers }) {
		failure.Code = job.ErrDiffers
	} else if alike && len(faulty) == len(reports) {
		failure.Code = code
	}
	return failure
}
