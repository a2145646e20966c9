package ui

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"haul/internal/detach/jobs"
	"haul/internal/job"
	"haul/internal/queue"
	"haul/internal/record"
	"haul/internal/run"
	"haul/internal/wording"
)

// jobObject is "job".
type jobObject struct {
	queue.Object
	// At is the server that keeps the job.
	At string `json:"at,omitempty"`
	// IsRepeated says that a submission has found the job to exist already.
	IsRepeated bool `json:"repeated,omitempty"`
}

func newJobObject(j jobs.Job) jobObject { return jobObject{Object: j.Object(), At: serverOf(j)} }

// serverOf returns nothing for a job that is not known to be on a server.
func serverOf(j jobs.Job) string {
	if j.At == (run.Location{}) {
		return ""
	}
	return strings.TrimSuffix(j.At.String(), "/")
}

// FailJobs reports the failure of a command about jobs, and returns it.
func FailJobs(o Options, err error) error {
	out := output{Options: o}
	out.emit(newFailureObject(err))
	return out.conclude(err)
}

// PrintSubmitted prints a job's id alone on standard output, and says on standard error where it runs. The records are those that the user has named.
func PrintSubmitted(o Options, s jobs.Submitted, records record.Files) error {
	out, object := output{Options: o}, newJobObject(s.Job)
	object.IsRepeated = !s.IsNew
	out.emit(object)
	id := job.Printable(s.ID)
	out.printf("%s\n", id)
	say := func(format string, args ...any) {
		if !o.Quiet {
			fmt.Fprintf(o.Stderr, "haul: "+format+"\n", args...)
		}
	}
	for _, why := range s.WhyHere {
		fmt.Fprint(o.Stderr, message("notice: ", "", why)) // The user may count on closing this host, so even --quiet shows it.
	}
	switch server := serverOf(s.Job); {
	case !s.IsNew && s.State.HasEnded() && s.State != queue.Succeeded:
		say("job %s was submitted before, and has ended as %s; `haul jobs retry %s` runs it again", id, job.Printable(string(s.State)), id)
	case !s.IsNew:
		say("job %s was submitted before, and its state is %s", id, job.Printable(string(s.State)))
	case server == "":
		fmt.Fprintf(o.Stderr, "haul: job %s runs in the background on this host, %s, which must stay up; `haul jobs wait %s` follows it\n", id, job.Printable(s.Node), id)
	default:
		say("job %s runs on %s, and no longer needs this host; `haul jobs wait %s` follows it", id, server, id)
		for _, name := range []string{records.FailedList, records.Manifest} {
			if name != "" {
				fmt.Fprintf(o.Stderr, "haul: notice: the server keeps %s; `haul jobs wait %s` fetches it when the job has ended\n", job.Printable(name), id)
			}
		}
	}
	return out.conclude(nil)
}

// PrintJobState prints the state of a job that has been cancelled or retried.
func PrintJobState(o Options, j jobs.Job) error {
	out := output{Options: o}
	out.emit(newJobObject(j))
	out.printf("%s  %s\n", job.Printable(j.ID), job.Printable(string(j.State)))
	return out.conclude(nil)
}

func localTime(t time.Time) string { return t.Local().Format(time.DateTime) }

func whereOf(j jobs.Job) string { return job.Printable(cmp.Or(serverOf(j), j.Node, "-")) }

func commandOf(j jobs.Job) string {
	words := slices.DeleteFunc([]string{j.Command, j.Source, j.Dest}, func(word string) bool { return word == "" })
	for i, word := range words {
		words[i] = job.Printable(word)
	}
	return strings.Join(words, " ")
}

// PrintJobs prints a line for each job. withUsers is for the operator.
func PrintJobs(o Options, all []jobs.Job, withUsers bool) error {
	out := bufferedOutput(o)
	table := tabwriter.NewWriter(out.Stdout, 0, 0, 2, ' ', 0)
	row := func(user string, cells ...string) {
		if withUsers {
			cells = slices.Insert(cells, 2, user)
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	if len(all) > 0 && !o.JSON {
		row("USER", "ID", "NAME", "STATE", "DONE", "SUBMITTED", "WHERE", "JOB")
	}
	for _, j := range all {
		out.emit(newJobObject(j))
		if !o.JSON {
			row(job.Printable(cmp.Or(j.User, "-")), job.Printable(j.ID), job.Printable(cmp.Or(j.Name, "-")), job.Printable(string(j.State)), doneOf(j),
				j.Submitted.Local().Format("2006-01-02 15:04"), whereOf(j), commandOf(j))
		}
	}
	out.err = cmp.Or(out.err, table.Flush())
	out.flush()
	return out.conclude(nil)
}

// doneOf gives the bytes that are done, and for a job that goes on their share, if the total is known.
func doneOf(j jobs.Job) string {
	p := j.Progress
	switch {
	case j.State == jobs.Unknown || j.Started.IsZero():
		return "-"
	case j.State.HasEnded() || p.Scanning || p.BytesTotal <= 0:
		return size(p.Bytes)
	}
	return fmt.Sprintf("%s (%d%%)", size(p.Bytes), int(100*status{Progress: p}.share()))
}

// PrintJob prints all that is known of a job.
func PrintJob(o Options, j jobs.Job) error {
	const mostEvents = 10
	out := output{Options: o}
	out.emit(newJobObject(j))
	field := func(name, value string) {
		if value != "" {
			out.printf("%-11s %s\n", name+":", value)
		}
	}
	timeField := func(name string, t time.Time, after string) {
		if !t.IsZero() {
			field(name, localTime(t)+after)
		}
	}
	field("job", job.Printable(j.ID))
	field("name", job.Printable(j.Name))
	field("user", job.Printable(j.User))
	field("command", commandOf(j))
	field("where", whereOf(j))
	field("state", stateOf(j))
	if j.Error != nil {
		field("error", job.AsError(j.Outcome()).Error())
	}
	if !j.Started.IsZero() && !j.State.HasEnded() {
		field("progress", progressOf(j.Progress))
	}
	if j.State == queue.Running {
		field("rate", bothRates(float64(j.BytesPerSecond)))
		if left := j.TimeLeft(); left > 0 {
			field("time left", left.String())
		}
		field("limited by", job.Printable(string(j.Summary.LimitedBy)))
	}
	if j.State.HasEnded() && j.Summary.Transport != "" {
		field("summary", summaryLine(o, j.Summary, j.Outcome()))
	}
	timeField("submitted", j.Submitted, "")
	timeField("started", j.Started, "")
	timeField("ended", j.Ended, "")
	if j.State == queue.Waiting {
		timeField("deadline", j.Deadline, ", unless it makes progress")
	}
	if failed := failedFiles(j); j.Summary.Failed > 0 {
		out.printf("\nfailed files:\n")
		for _, e := range failed {
			out.printf("  %s\n", wording.About(e.Path, e.Detail))
		}
		if more := j.Summary.Failed - int64(len(failed)); more > 0 {
			out.printf("  and %d more; --failed-list FILE saves all their paths\n", more)
		}
	}
	events := slices.DeleteFunc(slices.Clone(j.Events), isFailedFile)
	out.printf("\nrecent events:\n")
	for _, e := range events[max(0, len(events)-mostEvents):] {
		out.printf("  %s  %s\n", localTime(e.Time), wording.About(e.Path, e.Detail))
	}
	return out.conclude(nil)
}

func stateOf(j jobs.Job) string {
	switch {
	case j.WaitingFor == "":
		return job.Printable(string(j.State))
	case j.State == queue.Waiting:
		return "waiting for " + job.Printable(j.WaitingFor)
	}
	return job.Printable(string(j.State)) + ", waiting for " + job.Printable(j.WaitingFor)
}

func progressOf(p job.Progress) string {
	more := ""
	if p.Scanning {
		more = "+"
	}
	return fmt.Sprintf("%s of %s%s, %d of %d%s files", size(p.Bytes), size(p.BytesTotal), more, p.Files, p.FilesTotal, more)
}

func isFailedFile(e queue.Event) bool { return e.IsFailure && e.Path != "" }

// failedFiles returns the latest failure of each file that has failed in the job's latest attempt, as far as its events have them.
func failedFiles(j jobs.Job) (failed []queue.Event) {
	for _, e := range slices.Backward(j.Events) {
		isKnown := slices.ContainsFunc(failed, func(later queue.Event) bool { return later.Path == e.Path })
		if isFailedFile(e) && !isKnown && int64(len(failed)) < j.Summary.Failed {
			failed = append(failed, e)
		}
	}
	slices.Reverse(failed)
	return failed
}
