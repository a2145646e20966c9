package replicate

import (
	"cmp"
	"fmt"
	"slices"

	"haul/internal/job"
	"haul/internal/record"
	"haul/internal/run"
	"haul/internal/wording"
)

// logged runs a plan, and appends its events and the states of its copies to the log, if there is one.
func (r *replication) logged(planFile string, runPlan func() ([]job.CopyReport, error)) ([]job.CopyReport, error) {
	if r.LogFile == "" {
		return runPlan()
	}
	words := wording.Job{DryRun: r.DryRun, Verify: r.Verify}
	log, err := record.OpenLog(r.LogFile, words, "replicate "+job.Printable(planFile))
	if err != nil {
		return nil, r.Names.Apply(err)
	}
	r.spareLog()
	onEvent, onCopy, wantsChanges := r.OnEvent, r.OnCopy, r.Itemize || r.DryRun
	r.Itemize = true
	r.OnEvent = func(e job.Event) {
		log.Note(e)
		if onEvent != nil && (wantsChanges || !e.IsChange()) {
			onEvent(e)
		}
	}
	lastLines := make(map[string]string)
	r.OnCopy = func(c job.CopyReport) {
		if line := copyLine(words, c); line != lastLines[c.Location] {
			lastLines[c.Location] = line
			log.Print(line)
		}
		if onCopy != nil {
			onCopy(c)
		}
	}
	reports, err := runPlan()
	logErr := log.Close(job.Summary{}, err)
	return reports, cmp.Or(err, r.Names.Apply(logErr))
}

// copyLine gives the state of a copy, and what the run has done to it so far.
func copyLine(words wording.Job, c job.CopyReport) string {
	verb, files, bytes := words.Tense("copied", "would copy"), c.Files, c.Bytes
	if words.Verify {
		verb, files, bytes = "verified", c.Verified, c.VerifiedBytes
	}
	line := fmt.Sprintf("copy %s: %s; %s %s, %s", job.Printable(c.Location), c.State, verb, wording.Plural(files, "file"), wording.Size(bytes))
	if left := wording.Unfinished(c); left != "" {
		line += "; " + left
	}
	if c.Err != nil {
		line += "; " + job.AsError(c.Err).Error()
	}
	return line
}

// spareLog excludes the log from each source in which it lies, or in one of whose copies.
func (r *replication) spareLog() {
	for _, source := range r.sources {
		places := []run.Location{source.at}
		for _, c := range source.copies() {
			places = append(places, c.at)
		}
		for _, place := range places {
			if path, isBelow := record.Below(place.Path, r.LogFile); place.IsLocal() && isBelow {
				source.Rules = slices.Concat(record.Spare(path, source.DeleteExcluded), source.Rules)
			}
		}
	}
}
