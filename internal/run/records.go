package run

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strings"

	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/record"
	"haul/internal/session"
	"haul/internal/wording"
)

// This file connects a job to the records that its Caller names.

// attemptRecords are those that must see each attempt of a transfer anew. Either may be nil.
type attemptRecords struct {
	failed   *record.FailedList
	manifest *record.Manifest
}

func (r attemptRecords) note(e job.Event) {
	if r.failed != nil {
		r.failed.Note(e)
	}
	if r.manifest != nil {
		r.manifest.Note(e)
	}
}

func (r attemptRecords) saveManifest(jobErr error) error {
	if r.manifest == nil {
		return nil
	}
	return r.manifest.Save(jobErr)
}

func (r attemptRecords) saveFailed(s job.Summary, jobErr error) error {
	if r.failed == nil {
		return nil
	}
	return r.failed.Save(s, jobErr)
}

func (r attemptRecords) close() {
	if r.failed != nil {
		r.failed.Close()
	}
	if r.manifest != nil {
		r.manifest.Close()
	}
}

// recorded has the records begin anew with each attempt that goes through all of the job's files.
func (o *operation) recorded(attempt attemptFunc) attemptFunc {
	return func(ctx context.Context) (job.Summary, *session.Client, error) {
		if r := o.recording; r.failed != nil {
			r.failed.BeginAttempt()
		}
		if r := o.recording; r.manifest != nil && !o.spec.Shard.IsFirstPass() {
			r.manifest.BeginAttempt()
		}
		summary, s, err := attempt(ctx)
		return o.endAttempt(summary, err), s, err
	}
}

// withRecordError returns the error of a job whose record may have failed. That failure outranks one that concerns single files.
func withRecordError(jobErr, recordErr error) error {
	if RanToEnd(jobErr) {
		return cmp.Or(recordErr, jobErr)
	}
	return jobErr
}

// recordNames returns the files that are named.
func (t task) recordNames() []string {
	return slices.DeleteFunc([]string{t.Records.FailedList, t.Records.Manifest, t.Records.Log}, func(name string) bool { return name == "" })
}

// checkRecords refuses records that the job cannot keep.
func (t task) checkRecords() error {
	files, seen := t.Records, make(map[string]bool)
	for _, name := range t.recordNames() {
		if name == "-" {
			return Usage(`{FailedList}, {Manifest} and {LogFile} do not take "-" for standard output`, "name a file")
		}
		if seen[record.Resolve(name)] {
			return Usage("{0} is named for two of {FailedList}, {Manifest} and {LogFile}", "give each a file of its own", name)
		}
		seen[record.Resolve(name)] = true
		isRecord := func(at Location) bool { return at.IsLocal() && record.Resolve(at.Path) == record.Resolve(name) }
		if isRecord(t.Dest) || slices.ContainsFunc(t.Sources, isRecord) {
			return Usage("{0} is a source or the destination, which {FailedList}, {Manifest} or {LogFile} would write over", "name another file", name)
		}
	}
	switch {
	case t.Mode == job.Verify && files.FailedList+files.Manifest != "":
		return Usage("{FailedList} and {Manifest} are for a job that copies", "leave them out")
	case files.Manifest != "" && t.SizeOnly:
		return Usage("{Manifest} compares files by their contents, and {SizeOnly} by their sizes", "give only one of them")
	case files.Manifest != "" && t.Watch && !t.RemoveSourceFiles:
		return Usage("with {Manifest}, each pass of {Watch} would read all files again", "make the manifest with one more sync, after the watch")
	}
	return nil
}

// makeDestForRecords makes a destination directory that is yet to be made, if a record is to lie in it.
func (t task) makeDestForRecords() {
	for _, name := range t.recordNames() {
		below, isBelow := record.Below(cmp.Or(t.Dest.Path, "."), name)
		if t.Dest.IsLocal() && !t.DryRun && t.Mode != job.Verify && isBelow && below != "." && !strings.Contains(below, "/") {
			_ = os.Mkdir(t.Dest.Path, 0o777) // Opening the record reports a failure.
		}
	}
}

// logged runs a job, and appends its events and its outcome to the log, if there is one.
func (t task) logged(ctx context.Context, names job.SettingNames, run func(task, context.Context) (job.Summary, error)) (job.Summary, error) {
	if t.Records.Log == "" {
		return run(t, ctx)
	}
	log, err := record.OpenLog(t.Records.Log, wording.Job{DryRun: t.DryRun, Verify: t.Mode == job.Verify}, t.describe())
	if err != nil {
		return job.Summary{}, err
	}
	summary, err := run(t.itemizedFor(log.Note), ctx)
	return summary, withRecordError(err, log.Close(summary, names.Apply(err)))
}

// describe names the job in one line.
func (j *Job) describe() string {
	verb := map[job.Mode]string{job.Copy: "cp", job.Sync: "sync", job.Verify: "verify"}[j.Mode]
	sources := job.Printable(j.Sources[0].String())
	if more := int64(len(j.Sources) - 1); more > 0 {
		sources += " and " + wording.Plural(more, "other source")
	}
	return verb + " from " + sources + " to " + job.Printable(j.Dest.String())
}

// itemizedFor returns a task that gives each change to note. The caller's OnEvent gets no more than it did.
func (t task) itemizedFor(note func(job.Event)) task {
	onEvent, wantsChanges := t.OnEvent, t.Itemize || t.DryRun
	t.Itemize = true
	t.OnEvent = func(e job.Event) {
		note(e)
		if onEvent != nil && (wantsChanges || !e.IsChange()) {
			onEvent(e)
		}
	}
	return t
}

func (t task) notice(path, text string) {
	if t.OnEvent != nil {
		t.OnEvent(job.Event{Type: job.Notice, Path: path, Detail: text})
	}
}

// openFailedList comes before the job reaches any host, so that an earlier list does not outlast a job that fails at once.
func (t task) openFailedList() (*record.FailedList, error) {
	if t.Records.FailedList == "" || t.DryRun {
		return nil, nil
	}
	return record.OpenFailedList(t.Records.FailedList, filter.ListFormat{NulSeparated: t.From0, Within: t.failuresWithin()}, t.selection)
}

// withManifest returns the task with its manifest open, if it has one.
func (t task) withManifest() (_ task, err error) {
	if t.Records.Manifest == "" {
		return t, nil
	}
	t.Checksum = true
	if t.DryRun {
		return t, nil
	}
	adds := t.Selected || t.Draining || t.RemoveSourceFiles || t.Skip.Existing
	if adds { // The lines of what is deleted must go.
		t = t.itemizedFor(func(job.Event) {})
	}
	t.records.manifest, err = record.OpenManifest(t.Records.Manifest, adds)
	return t, err
}

// sparingRecords returns the task with rules that exclude each of its records that lies in its sources or its destination.
func (t task) sparingRecords(ctx context.Context) task {
	for _, name := range t.recordNames() {
		paths := t.pathsInJob(ctx, name)
		for _, path := range paths {
			t.Rules = slices.Concat(record.Spare(path, t.DeleteExcluded), t.Rules)
		}
		if len(paths) > 0 {
			t.notice(paths[0], "it is a record of this job, and is neither copied nor deleted")
		}
	}
	if t.DryRun && t.Records.FailedList+t.Records.Manifest != "" {
		t.notice("", "a dry run writes no failed list and no manifest")
	}
	return t
}

// pathsInJob returns the paths below the destination under which the job would meet a file of this host.
func (t task) pathsInJob(ctx context.Context, file string) (paths []string) {
	if t.Sets { // Such a job takes only what a root names, and deletes nothing.
		return nil
	}
	inDest, isInDest := t.pathBelow(ctx, t.Dest, true, file)
	for _, source := range t.Sources {
		name := t.nameOf(source)
		if t.Mode == job.Verify {
			name = "."
		}
		if below, isBelow := t.pathBelow(ctx, source, false, file); isBelow {
			paths = append(paths, job.Join(name, below))
		}
		if isInDest && (name == "." || inDest == name || strings.HasPrefix(inDest, name+"/")) {
			paths = append(paths, inDest)
		}
	}
	return slices.DeleteFunc(slices.Compact(paths), func(path string) bool { return path == "." })
}
