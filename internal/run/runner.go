// Package run carries out jobs. A Job is plain data, which can be stored or sent. A Runner reaches the
// job's two ends, whatever their kinds, and repeats as much as is needed to get the job done:
//
//	Run        one pass, or with Watch a pass whenever the source has changed (watch.go)
//	pass       a transfer, and then the removal of its sources if that is wanted (remove.go)
//	transfer   runs the job again if a set changed meanwhile (transfer.go)
//	reconnect  makes another attempt if a haul server was lost (reconnect.go)
//	attempt    one run of the engine, or for a shard one for each of its passes (shard.go)
//
// Goroutines that the package starts have ended when the call that started them returns.
package run

import (
	"cmp"
	"context"
	"io"
	"time"

	"haul/internal/auth"
	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/record"
	"haul/internal/sshlaunch"
	"haul/internal/storage"
)

// Runner runs jobs, and makes requests that concern one location. It is safe for concurrent use.
type Runner struct {
	// Backends opens each kind of location that is no haul server. The key is the scheme, or Local.
	Backends map[string]Connector
	// Logins, unless nil, keeps logins open from one call to the next. The Runner's owner closes it.
	Logins *Logins
	// Names has the words for the settings that an error in a log mentions.
	Names job.SettingNames
	// LiteralPaths leaves the wildcards in remote sources unexpanded.
	LiteralPaths bool
}

// Local is the key in Runner.Backends for paths on this host.
const Local = job.LocalTransport

// Connector opens the storage at one end of a job. It refuses a job that asks for what the storage cannot do.
type Connector func(ctx context.Context, end End) (Storage, error)

// End is what a Connector is told.
type End struct {
	At     Location
	IsDest bool
	Job    *Job
	Spec   *job.Spec
	// FacesServer says that the other end is a haul server, to which the job's settings for the link then apply.
	FacesServer bool
	Credentials auth.Credentials
	// RetryFor is how long a request may wait for storage that is lost. It is not negative.
	RetryFor time.Duration
	// Notice tells the user something that fails nothing.
	Notice func(text string)
}

// Storage is a back end that has been opened for one job.
type Storage interface {
	storage.Backend
	// Err returns why the connection to the storage was given up, or nil.
	Err() error
	// Amend corrects a job's summary with what only the storage knows, such as whether it could verify.
	Amend(summary *job.Summary)
}

// Caller is what a job takes from the program that runs it. It is kept apart from the Job,
// so that a job which is stored or submitted holds no secret and names no program.
type Caller struct {
	auth.Credentials
	SSH sshlaunch.Options
	// SourceCredentials and SourceSSH, unless nil, replace those two at the source.
	SourceCredentials *auth.Credentials
	SourceSSH         *sshlaunch.Options
	Far               sshlaunch.Far
	// List has the paths of a job that is Selected. It is read once, when the job has been checked.
	List io.Reader
	// OnEvent, unless nil, is called for each event, by one goroutine at a time. The job waits for it.
	OnEvent func(job.Event)
	// Records are the files that Run keeps of the job.
	Records record.Files
	// WasFull is that of job.Spec. It is dropped if a server is too old for it.
	WasFull bool
}

// task is a job with all that is needed to run it. Its methods take it by value, so
// that each step of a job can adjust its own copy.
type task struct {
	Job
	Caller
	backends map[string]Connector
	logins   *Logins
	// selection is what Caller.List held, or nil.
	selection *filter.Selection
	// records are open while Run runs a job that writes.
	records attemptRecords
	// confirm makes the job a dry run that reports each file of which the destination holds a durable copy.
	confirm bool
	// checksAccess is that of job.Spec.
	checksAccess bool
	// listsTop has a listing begin with the directory that is listed.
	listsTop bool
	// literal says that the sources have no wildcards to expand.
	literal bool
	// skipped, unless nil, takes the files that the job leaves alone because of its Skip.
	skipped *skippedPaths
}

// newTask returns a task whose steps share their logins until release is called.
func (r *Runner) newTask(j Job, c Caller) (_ task, release func()) {
	t := task{Job: j, Caller: c, backends: r.Backends, logins: r.Logins, literal: r.LiteralPaths}
	if t.logins != nil {
		return t, func() {}
	}
	t.logins = &Logins{keepOpen: j.Watch || j.RemoveSourceFiles || j.RsyncList || t.hasWildcards()}
	return t, t.logins.Close
}

// Run copies, syncs or verifies. The Summary says how far the job got, also when there is an error.
// If ctx ends the job, the error is the context's cause.
func (r *Runner) Run(ctx context.Context, j Job, c Caller) (job.Summary, error) {
	t, release := r.newTask(j, c)
	defer release()
	// Only its list shows whether a copy is a retry, which may have several sources. So that job is checked again.
	j.Selected = j.Selected && j.Mode != job.Copy
	if err := cmp.Or(j.Check(), t.checkCredentials(), t.checkRecords()); err != nil {
		return job.Summary{}, err
	}
	t.makeDestForRecords()
	return t.logged(ctx, r.Names, task.runFromList)
}

// runFromList reads the job's list of files, if it has one, runs the job, and writes the list of its failures.
func (t task) runFromList(ctx context.Context) (summary job.Summary, err error) {
	if t.Selected {
		if t.List == nil {
			return summary, Usage("the job takes its files from a list, and there is none", "give the list")
		}
		t.selection, err = t.readSelection(ctx)
		if err != nil {
			return summary, err
		}
		defer t.selection.Close()
	}
	t, err = t.withManifest()
	if err == nil && t.Selected && !t.isRetry() {
		err = t.Check()
	}
	if err == nil {
		t.records.failed, err = t.openFailedList()
	}
	defer t.records.close()
	if err != nil {
		return summary, err
	}
	summary, err = t.run(ctx)
	return summary, withRecordError(err, t.records.saveFailed(summary, err))
}

// run finds the job's sources, and makes its passes.
func (t task) run(ctx context.Context) (_ job.Summary, err error) {
	t.Selected = t.Selected && !t.isRetry()
	t, err = t.expandForRun(ctx)
	if err == nil && t.isRetry() {
		t, err = t.asRetry()
	}
	if err != nil {
		return job.Summary{}, err
	}
	t = t.sparingRecords(ctx)
	if t.Watch || t.RemoveSourceFiles {
		return t.runPasses(ctx)
	}
	return t.transfer(ctx)
}
