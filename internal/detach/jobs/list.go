package jobs

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"haul/internal/detach/background"
	"haul/internal/queue"
	"haul/internal/run"
)

// Unknown is the state of a job whose server cannot be asked. Its record has only what this host remembers.
const Unknown queue.State = "unknown"

// List returns the jobs, the oldest first and without their events. Unless the Client names one queue, they are those of the
// user's own, and those that this host has handed to servers. If a queue cannot be asked, it returns the others, and that error.
func (c *Client) List(ctx context.Context) ([]Job, error) {
	c.wakeOrTell(ctx)
	places, receipts, err := c.placesToList(ctx)
	lists, failures := make([][]Job, len(places)), make([]error, len(places))
	c.run() // The goroutines share it.
	var asking sync.WaitGroup
	for i, p := range places {
		asking.Go(func() { lists[i], failures[i] = c.listAt(ctx, p, receipts[i]) })
	}
	asking.Wait()
	all, isListed := slices.Concat(lists...), make(map[string]bool)
	all = slices.DeleteFunc(all, func(j Job) bool { // The operator's list may have a job of the others.
		isRepeat := isListed[j.ID]
		isListed[j.ID] = true
		return isRepeat
	})
	slices.SortStableFunc(all, func(a, b Job) int { return a.Submitted.Compare(b.Submitted) })
	return all, cmp.Or(err, cmp.Or(failures...))
}

// placesToList returns the queues to ask. For each that is asked only because of receipts, it also returns those.
func (c *Client) placesToList(ctx context.Context) (places []place, receipts map[int][]*receipt, err error) {
	if c.IsOnlyOperator || c.At != (run.Location{}) {
		only, _, err := c.find(ctx, "")
		return []place{only}, nil, err
	}
	if background.IsInUse() {
		var host *background.Host
		if host, err = c.openHost(); err == nil {
			places = append(places, place{service: host})
		}
	}
	receipts, byLogin := make(map[int][]*receipt), make(map[string]int)
	for _, r := range readReceipts() {
		login := fmt.Sprintf("%q %q", r.At, r.Logins)
		if _, isKnown := byLogin[login]; !isKnown {
			byLogin[login] = len(places)
			places = append(places, c.placeOf(r))
		}
		receipts[byLogin[login]] = append(receipts[byLogin[login]], r)
	}
	if c.Operator != nil {
		places = append(places, place{service: c.Operator})
	}
	return places, receipts, err
}

// listAt returns the jobs of one queue. If there are receipts, it returns only their jobs.
func (c *Client) listAt(ctx context.Context, p place, receipts []*receipt) (jobs []Job, err error) {
	isSeen := make(map[string]bool)
	for _, r := range receipts {
		isSeen[r.ID] = false
	}
	err = c.use(ctx, p, func(s queue.Service) error {
		return s.List(ctx, func(r queue.Record) error {
			if _, hasReceipt := isSeen[r.ID]; hasReceipt || receipts == nil {
				jobs, isSeen[r.ID] = append(jobs, Job{r, p.at}), true
			}
			return nil
		})
	})
	for _, r := range receipts {
		if err != nil && !isSeen[r.ID] {
			jobs = append(jobs, Job{queue.Record{ID: r.ID, Name: r.Name, State: Unknown, Submitted: r.Submitted}, p.at})
		}
		if ctx.Err() == nil {
			r.noteSeen(isSeen[r.ID])
		}
	}
	return jobs, err
}
