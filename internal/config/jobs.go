package config

import (
	"errors"
	"io/fs"
	"os/exec"
	"slices"
	"time"

	"haul/internal/units"
)

// JobsDir is the directory, in the state directory, that has a server's queue.
const JobsDir = "jobs"

// Jobs are the settings of a server's queue of detached jobs.
type Jobs struct {
	// Queue, unless empty, is the directory in JobsDir that has the jobs.
	Queue string
	// Enabled lets users add jobs. Those that the queue has already are run in any case.
	Enabled bool
	// All bounds the jobs of all users together, and User those of each.
	All, User JobCounts
	// Deadline is how long a job may make no progress, and History how long its record is kept after its end.
	Deadline, History time.Duration
	// Notify, unless empty, is the program that is told of each job's end, and its arguments.
	Notify []string
}

// JobCounts says how many jobs may run at once, and how many there may be that have not ended.
type JobCounts struct{ Running, Unfinished int }

// DefaultJobs returns the settings of a server of one directory, and of a site that sets none.
func DefaultJobs() Jobs {
	return Jobs{
		Enabled: true, All: JobCounts{Running: 32, Unfinished: 10_000}, User: JobCounts{Running: 4, Unfinished: 1000},
		Deadline: 72 * time.Hour, History: 30 * 24 * time.Hour,
	}
}

// jobsTable is the table [jobs] as it is typed.
type jobsTable struct {
	Enabled bool
	JobCounts
	User              JobCounts
	Deadline, History string
	Notify            []string
}

func (t *jobsTable) read(d *document) Jobs {
	k, jobs := key{"jobs"}, DefaultJobs()
	if d.has(k.at("enabled")) {
		jobs.Enabled = t.Enabled
	}
	jobs.All = t.JobCounts.read(d, k, jobs.All)
	jobs.User = t.User.read(d, k.at("user"), jobs.User)
	jobs.Deadline = positiveDuration(d, k.at("deadline"), t.Deadline, jobs.Deadline)
	jobs.History = positiveDuration(d, k.at("history"), t.History, jobs.History)
	if len(t.Notify) > 0 {
		jobs.Notify = slices.Clone(t.Notify)
		jobs.Notify[0] = programPath(d, k.at("notify"), t.Notify[0])
	}
	return jobs
}

func (c JobCounts) read(d *document, k key, byDefault JobCounts) JobCounts {
	return JobCounts{
		Running:    d.count(k.at("running"), c.Running, byDefault.Running, 1, maxCount),
		Unfinished: d.count(k.at("unfinished"), c.Unfinished, byDefault.Unfinished, 1, maxCount),
	}
}

func positiveDuration(d *document, k key, text string, byDefault time.Duration) time.Duration {
	span := parsed(d, k, text, byDefault, units.ParseDuration)
	if span <= 0 {
		d.refuse(k, "it must be longer than no time", "write one such as 12h or 7d")
	}
	return span
}

// programPath returns the absolute path of a program, which must exist.
func programPath(d *document, k key, text string) string {
	const remedy = `give the path of a program, and then each argument, as in ["/etc/haul/notify", "ops@example.org"]`
	if text == "" {
		d.refuse(k, "it names no program", remedy)
		return ""
	}
	path := d.path(k, text)
	if _, err := exec.LookPath(path); err != nil {
		cause := errors.Unwrap(err)
		if failure, ok := errors.AsType[*fs.PathError](err); ok {
			cause = failure.Err
		}
		d.refuse(k, "cannot run "+path+": "+cause.Error(), remedy)
	}
	return path
}
