// Package wording has the sentences that describe a job's changes and its outcome, so that a terminal and a log file say the same.
// Each is one line without its end, and is safe to print.
package wording

import (
	"strings"

	"haul/internal/job"
)

// Job says what a job's events and counts mean.
type Job struct {
	DryRun, Verify bool
	// Itemized says that the reader sees each change, and so those of directories too.
	Itemized bool
	// ToStream says that the job writes to no storage, and so has nothing to flush.
	ToStream bool
}

// Tense chooses the words for what was done, or for what a dry run would do.
func (j Job) Tense(did, would string) string {
	if j.DryRun {
		return would
	}
	return did
}

// Change describes a change to one entry, or a difference. It returns nothing for any other event.
func (j Job) Change(e job.Event) string {
	switch e.Type {
	case job.Copied:
		return j.Tense("copied ", "would copy ") + name(e) + reasons(e)
	case job.Updated:
		if e.Changes&job.IsNew != 0 { // The top of the destination, which is no entry of the source.
			return ""
		}
		return j.Tense("updated ", "would update ") + name(e) + reasons(e)
	case job.Deleted:
		return j.Tense("deleted ", "would delete ") + name(e)
	case job.Removed:
		return j.Tense("removed ", "would remove ") + name(e)
	case job.Differs:
		return "differs " + name(e) + ": " + job.Printable(e.Detail)
	}
	return ""
}

func name(e job.Event) string {
	if e.Kind == job.Dir {
		return job.Printable(e.Path + "/")
	}
	return job.Printable(e.Path)
}

// reasons says why an entry is copied or updated, after a colon.
func reasons(e job.Event) string {
	words := e.Changes.Names()
	if e.Linked && e.Target != "" {
		words = append((e.Changes &^ job.NewLinks).Names(), "hard link to "+job.Printable(e.Target))
	}
	if e.Earlier != "" && e.Linked {
		words = append((e.Changes &^ job.NewLinks).Names(), "hard link into "+job.Printable(e.Earlier))
	} else if e.Earlier != "" {
		words = append(words, "from "+job.Printable(e.Earlier))
	}
	if len(words) == 0 {
		return ""
	}
	return ": " + strings.Join(words, ", ")
}

// About puts a path, which may be empty, before a text.
func About(path, text string) string {
	if path == "" {
		return job.Printable(text)
	}
	return job.Printable(path) + ": " + job.Printable(text)
}
