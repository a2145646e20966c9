package client

import (
	"context"
	"math/rand/v2"
	"time"
)

// rerunPauses come before each further run of a job during which a set has changed.
var rerunPauses = [...]time.Duration{250 * time.Millisecond, time.Second}

// runUntilSetsHold runs the job again if a set was held back because it changed meanwhile, at
// either end. What has not changed is skipped or taken up. In the last run such a set fails.
func (t *transfer) runUntilSetsHold(ctx context.Context) (total Summary, err error) {
	// With Settle the set waits for a later job anyway, and shards would have to agree on running again.
	mayRerun := t.spec.Writes() && t.spec.Settle == 0 && t.spec.Shard == nil && !t.spec.Ahead
	if !mayRerun {
		return t.run(ctx)
	}
	defer t.options.shareLogin()()
	started := time.Now()
	for run := 0; ; run++ {
		t.spec.WillRerun = run < len(rerunPauses)
		var summary Summary
		summary, err = t.run(ctx)
		total = add(total, summary)
		if total.Transport != "" {
			total.Elapsed = time.Since(started)
		}
		if err != nil || summary.Waiting == 0 || !t.spec.WillRerun {
			return total, err
		}
		t.emit(Event{Type: Notice, Detail: "a set has changed during the job and is held back, so the job runs again"})
		t.options.resuming = true // The job has started, so a server that is lost now is waited for.
		// The random part keeps two jobs that write one set from meeting in the same way again.
		select {
		case <-ctx.Done():
			return total, context.Cause(ctx)
		case <-time.After(rerunPauses[run] + rand.N(rerunPauses[run])):
		}
	}
}
