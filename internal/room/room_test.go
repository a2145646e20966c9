package room

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"haul/internal/job"
)

func TestFailuresBeyondTheFirstAreOnlyCounted(t *testing.T) {
	var s Shortage
	for i := range maxNamed + 7 {
		if full := s.IsFull(); full != (i >= maxNamed) {
			t.Fatalf("after %d failures, IsFull is %v", i, full)
		}
		if named := s.NoteFailure(); named != (i < maxNamed) {
			t.Fatalf("for failure %d, named is %v", i, named)
		}
	}
	var told string
	s.ReportUnnamed(func(_, text string) { told = text })
	if !strings.HasPrefix(told, "7 more entries") {
		t.Errorf("the user is told %q", told)
	}
}

func TestAWriteWaitsOnlyForReplacements(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s Shortage
		s.NoteSealed(new(job.Entry), false)
		if s.AwaitReplacements(t.Context()) {
			t.Error("a new file is taken to free room")
		}
		s.NoteSealed(new(job.Entry), true)
		time.AfterFunc(time.Minute, func() { s.NoteReplaced(1) })
		began := time.Now()
		if !s.AwaitReplacements(t.Context()) || time.Since(began) < time.Minute {
			t.Error("the write does not wait for the old version to go")
		}
	})
}
