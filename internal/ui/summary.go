package ui

import (
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"haul/internal/job"
	"haul/internal/run"
)

// summaryLine describes a job that started, however it ended.
func summaryLine(o Options, s job.Summary, err error) string {
	var b strings.Builder
	stopped := !run.RanToEnd(err)
	if stopped {
		b.WriteString("stopped early: ")
	}
	if o.Clean {
		return fmt.Sprintf("%s%s %s, %s", &b, o.tense("deleted", "would delete"), plural(s.Deleted, "staged file"), size(s.Bytes))
	}
	verb, deleted, removed := "copied", "deleted", "removed from the source"
	switch {
	case o.Verify:
		verb = "verified"
	case o.DryRun:
		verb, deleted, removed = "would copy", "to delete", "to remove from the source"
	}
	fmt.Fprintf(&b, "%s %s, %s", verb, plural(s.Files, "file"), size(s.Bytes))
	if !o.DryRun {
		b.WriteString(" in " + duration(s.Elapsed))
	}
	writes := !o.Verify && !o.DryRun
	if writes {
		b.WriteString(performance(s))
	}

	separator := "; "
	for _, c := range []struct {
		n    int64
		what string
	}{{s.Skipped, "skipped"}, {s.Growing, "still growing"}, {s.Waiting, "not yet settled"}, {s.Deleted, deleted}, {s.Removed, removed}, {s.Differing, "differing"}, {s.Failed, "failed"}} {
		if c.n > 0 {
			fmt.Fprintf(&b, "%s%d %s", separator, c.n, c.what)
			separator = ", "
		}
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
	if writes && (s.Files > 0 || err == nil) && !s.Durable {
		b.WriteString("; not flushed to stable storage")
	}
	return b.String()
}

// performance says how fast the data went, which way, and what held it back.
func performance(s job.Summary) string {
	var b strings.Builder
	moved := s.BytesSent
	if s.Transport == run.Local {
		moved = max(moved, s.Bytes)
	}
	if rate := perSecond(moved, s.Elapsed); rate > 0 {
		b.WriteString(" at " + bothRates(rate))
	}
	if s.Transport == run.Local {
		b.WriteString(", local")
	} else {
		fmt.Fprintf(&b, ", %s, %s", job.Printable(s.Transport), plural(int64(s.Lanes), "lane"))
	}
	if len(s.Paths) > 1 {
		var shares []string
		for _, path := range newPathObjects(s.Paths) {
			shares = append(shares, fmt.Sprintf("%.0f%% %s %s", 100*path.Share, path.Transport, job.Printable(path.Name)))
		}
		b.WriteString(" (" + strings.Join(shares, ", ") + ")")
	}
	if s.LimitedBy != "" {
		b.WriteString(", limited by " + job.Printable(string(s.LimitedBy)))
	}
	return b.String()
}

func size(n int64) string { return scaled(float64(n), "B") }

// scaled writes v with a decimal prefix and at most one decimal place.
func scaled(v float64, unit string) string {
	if v < 1000 {
		return fmt.Sprintf("%.0f %s", v, unit)
	}
	v, prefix := humanize.ComputeSI(v)
	if v >= 99.95 {
		return fmt.Sprintf("%.0f %s%s", v, prefix, unit)
	}
	return fmt.Sprintf("%.1f %s%s", v, prefix, unit)
}

func duration(d time.Duration) string {
	switch {
	case d < time.Second:
		return d.Round(time.Millisecond).String()
	case d < time.Minute:
		return d.Round(100 * time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}

func plural(n int64, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
