package sets

import (
	"slices"

	"haul/internal/job"
	"haul/internal/storage"
)

// This file has what --settle does for a job of sets. Package settle does the same for other jobs.

// IncompleteCause begins the notice for a set whose files have stopped changing before it was complete.
const IncompleteCause = "it waits, as it is quiet but not complete: "

// Waiting returns the entry for a file that is left for a later job. A cause, unless empty, is shown as a notice.
func Waiting(path, cause string) *storage.Info {
	return &storage.Info{Entry: job.Entry{Path: path, Kind: job.Unreadable, Waiting: true, Cause: cause}}
}

func (s *Source) noteRecentChange(c *setPlan, name string) {
	if s.spec.Settle > 0 && !c.changedRecently {
		c.changedRecently = slices.ContainsFunc(StatChain(c.Tree, name), func(item *storage.Info) bool { return !s.quiet.Settled(item) })
	}
}

// postpone leaves a set for a later job. The user hears of its fault only if it has stopped changing.
func (s *Source) postpone(c *setPlan, fault string) error {
	if c.changedRecently {
		return s.refused.add(c.Root, waitingRoot)
	}
	return s.refused.add(c.Root, waitingRoot+IncompleteCause+fault)
}
