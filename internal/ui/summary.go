package ui

import (
	"fmt"

	"haul/internal/job"
	"haul/internal/wording"
)

// The words for amounts, which most of this package's output has.
var (
	size, scaled = wording.Size, wording.Scaled
	bothRates    = wording.Rates
	plural       = wording.Plural
)

func (o Options) wording() wording.Job {
	return wording.Job{DryRun: o.DryRun, Verify: o.Verify, Itemized: o.shows(job.Copied), ToStream: o.toStream}
}

// summaryLine describes a job that started, however it ended.
func summaryLine(o Options, s job.Summary, err error) string {
	if !o.Clean {
		return o.wording().Summary(s, err)
	}
	line := fmt.Sprintf("%s %s, %s", o.tense("deleted", "would delete"), plural(s.Deleted, "staged file"), size(s.Bytes))
	if !job.RanToEnd(err) {
		return "stopped early: " + line
	}
	return line
}
