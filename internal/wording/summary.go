package wording

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize/english"

	"haul/internal/job"
)

// Summary describes a job that started, and has returned err.
func (j Job) Summary(s job.Summary, err error) string {
	var b strings.Builder
	stopped := !job.RanToEnd(err)
	if s.Idle {
		b.WriteString("stopped watching: ")
	} else if stopped {
		b.WriteString("stopped early: ")
	}
	verb := j.Tense("copied", "would copy")
	if j.Verify {
		verb = "verified"
	}
	fmt.Fprintf(&b, "%s %s, %s", verb, Plural(s.Files-s.Linked, "file"), Size(s.Bytes))
	if !j.DryRun {
		b.WriteString(" in " + Duration(s.Elapsed))
	}
	writes := !j.Verify && !j.DryRun
	if writes {
		b.WriteString(performance(s))
	}
	if counts := j.otherCounts(s); len(counts) > 0 {
		b.WriteString("; " + strings.Join(counts, ", "))
	}
	if s.Partial {
		b.WriteString("; partial")
	}
	if stopped { // Only a job that runs to its end says whether it was verified and flushed.
		return b.String()
	}
	if writes && s.Files > 0 && !s.Verified {
		b.WriteString("; not verified")
	}
	if writes && (s.Files > 0 || err == nil) && !s.Durable && !j.ToStream {
		b.WriteString("; not flushed to stable storage")
	}
	return b.String()
}

// otherCounts says what has become of all that was not copied.
func (j Job) otherCounts(s job.Summary) (counts []string) {
	add := func(n int64, what string) {
		if n > 0 {
			counts = append(counts, fmt.Sprintf("%d %s", n, what))
		}
	}
	directories := func(n int64, what string) {
		if j.Itemized {
			add(n, english.PluralWord(int(n), "directory", "directories")+" "+what)
		}
	}
	skipped := "skipped"
	if updated := min(s.Updated, s.Skipped); updated > 0 {
		skipped += fmt.Sprintf(" (%d of them %s)", updated, j.Tense("updated", "to update"))
	}
	deleted := j.Tense("deleted", "to delete")
	add(s.Linked, j.Tense("linked", "to link")+" to an earlier copy")
	add(s.Skipped, skipped)
	add(s.Growing, "still growing")
	add(s.Waiting, unsettled(s.Waiting, s.WaitingPaths))
	add(s.Deleted, deleted)
	directories(s.DeletedKinds.Dirs, deleted)
	add(s.Removed, j.Tense("removed", "to remove")+" from the source")
	add(s.Differing, "differing")
	add(s.Failed, "failed")
	return counts
}

// Unfinished says which files of a plan's copy are still being written at the source. It returns nothing if there are none.
func Unfinished(c job.CopyReport) string {
	var parts []string
	if c.Growing > 0 {
		parts = append(parts, Plural(c.Growing, "file")+" still growing")
	}
	if c.Waiting > 0 {
		parts = append(parts, Plural(c.Waiting, "file")+" "+unsettled(c.Waiting, c.WaitingPaths))
	}
	return strings.Join(parts, ", ")
}

// unsettled names the files if they are few.
func unsettled(files int64, paths []string) string {
	if files != int64(len(paths)) || len(paths) > job.MaxWaitingPaths {
		return "not yet settled"
	}
	names := make([]string, len(paths))
	for i, path := range paths {
		names[i] = job.Printable(path)
	}
	return "not yet settled (" + strings.Join(names, ", ") + ")"
}

// performance says how fast the data went, which way, and what held it back.
func performance(s job.Summary) string {
	var b strings.Builder
	moved := s.BytesSent
	if s.Transport == job.LocalTransport {
		moved = max(moved, s.Bytes)
	}
	if Size(moved) != Size(s.Bytes) { // The rate is that of what crossed, and would not fit the size before it.
		b.WriteString(", sending " + Size(moved))
	}
	if moved > 0 && s.Elapsed > 0 {
		b.WriteString(" at " + Rates(float64(moved)/s.Elapsed.Seconds()))
	}
	b.WriteString(", " + job.Printable(s.Transport))
	if s.Transport != job.LocalTransport && s.Lanes > 0 { // A plan has no one number of lanes.
		b.WriteString(", " + Plural(int64(s.Lanes), "lane"))
	}
	if len(s.Paths) > 1 {
		b.WriteString(" (" + shares(s.Paths) + ")")
	}
	if s.LimitedBy != "" {
		b.WriteString(", limited by " + job.Printable(string(s.LimitedBy)))
	}
	return b.String()
}

func shares(paths []job.PathShare) string {
	var total int64
	for _, path := range paths {
		total += path.Bytes
	}
	var parts []string
	for _, path := range paths {
		percent := 100 * float64(path.Bytes) / float64(max(total, 1))
		parts = append(parts, fmt.Sprintf("%.0f%% %s %s", percent, job.Printable(path.Transport), job.Printable(path.Name)))
	}
	return strings.Join(parts, ", ")
}
