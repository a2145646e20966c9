package report

import (
	"cmp"
	"context"
	"net"
	"sync"
	"testing"

	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/session"
	"haul/internal/wire"
)

func TestTheFinalReportComesAfterAllEvents(t *testing.T) {
	const files = 3 * wire.MaxListEntries
	left, right := net.Pipe()
	receiving, sending := session.New(left, 0), session.New(right, 0)
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() {
		_ = receiving.Run(t.Context(), func(ctx context.Context) error { // The other end checks the outcome.
			r := New(ctx, receiving, nil)
			running.Go(func() { _ = r.Run(ctx) })
			for range files {
				r.Totals.Count(job.Progress{Files: 1}, 10)
				r.Totals.Notice("file", "text")
			}
			return r.Conclude(nil)
		})
	})

	last, notices := new(wire.Report), 0
	var progress job.Progress
	check.Must(t, sending.Run(t.Context(), func(context.Context) error {
		for !last.Final {
			m, err := sending.Receive()
			if err != nil {
				return err
			}
			last = cmp.Or(m.Report, new(wire.Report))
			for _, event := range last.Events {
				if event.Type == job.Notice {
					notices++
				} else {
					progress = *event.Progress
				}
			}
		}
		sending.End(nil)
		return nil
	}))
	if notices != files || progress.Files != files || last.Summary.BytesSent != 10*files {
		t.Errorf("the sender has %d notices, the progress %+v and the summary %+v", notices, progress, last.Summary)
	}
}
