package detach

import (
	"errors"
	"strings"

	"haul/internal/job"
	"haul/internal/run"
)

// copyWaitsFor is waitFor for one copy of a plan.
func copyWaitsFor(report job.CopyReport) string {
	if report.LacksRoom && report.Err != nil && job.RanToEnd(report.Err) {
		return roomAt(report.Location)
	}
	return waitFor(report.Err, report.Location)
}

// waitFor tells the causes that pass from those that do not, for a job with that destination.
// It returns the words that complete "waiting for", or nothing if waiting would not help.
func waitFor(err error, dest string) string {
	failure, ok := errors.AsType[*job.Error](err)
	switch {
	case !ok:
		return ""
	case failure.RetryAfter > 0 || run.IsConnectionLoss(err):
		return connectionTo(failure)
	case failure.Topic == job.DestinationFull || saysFull(failure.Remedy):
		return roomAt(dest)
	case failure.Code == job.ErrRunning:
		return "another run of the plan to end"
	}
	return ""
}

func connectionTo(failure *job.Error) string {
	server := "the server"
	if at, err := run.ParseLocation(failure.Path); err == nil && !at.IsLocal() {
		server = strings.TrimRight(at.At("").String(), ":/")
	}
	if failure.RetryAfter > 0 {
		return "its turn at " + server + " (" + failure.Cause + ")"
	}
	return "a connection to " + server + " (" + failure.Cause + ")"
}

func roomAt(dest string) string { return "room at " + dest + " (its disk or quota is full)" }

// saysFull recognises a lack of room in a message of the first release, which marks that in no other way.
func saysFull(text string) bool {
	return strings.HasSuffix(text, "free some space there and run the same command again") ||
		strings.HasSuffix(text, "free some space or have the quota raised, and run the same command again")
}
