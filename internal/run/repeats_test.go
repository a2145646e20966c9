package run

import (
	"testing"

	"haul/internal/job"
)

func TestFailuresThatDoNotRecurAreCounted(t *testing.T) {
	var f repeatFilter
	f.open(true)
	defer f.close()
	for attempt, step := range []struct {
		failing  []string
		overcome int64
	}{{[]string{"a", "b", "b"}, 0}, {[]string{"b", "c"}, 1}, {nil, 3}} {
		for _, path := range step.failing {
			f.isRepeat(job.Event{Type: job.Failed, Path: path})
		}
		if got := f.overcome(); got != step.overcome {
			t.Errorf("attempt %d has overcome %d failures, want %d", attempt, got, step.overcome)
		}
		f.nextAttempt()
	}
}
