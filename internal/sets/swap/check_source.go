package swap

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"haul/internal/async"
	"haul/internal/engine"
	"haul/internal/recheck"
	"haul/internal/wire"
)

const changedAtSource = "has changed at the source during the job"

// sourceCheck asks the sender whether the files of a set are still the versions that it listed.
// Each question comes after all of them were listed, so a set that passes was at the source as a whole.
//
// Its methods are called under the publisher's lock. It owns one goroutine, which runs askEarly.
type sourceCheck struct {
	env      *engine.Receiving
	listed   *listedFiles
	roots    *rootTable
	unsynced *unsyncedDirs
	// stop returns once the goroutine has ended.
	stop func()
	// oldSenderNotified says that the user knows that the sender cannot be asked.
	oldSenderNotified bool

	// mu is held by the goroutine that uses env.Source, and guards early.
	mu    sync.Mutex
	early earlyAnswers
}

func startSourceCheck(ctx context.Context, env *engine.Receiving, listed *listedFiles, roots *rootTable, unsynced *unsyncedDirs) *sourceCheck {
	c := &sourceCheck{env: env, listed: listed, roots: roots, unsynced: unsynced}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		if err := c.askEarly(ctx); err != nil && ctx.Err() == nil {
			env.Session.End(err)
		}
	})
	c.stop = func() {
		cancel()
		running.Wait()
	}
	return c
}

// quietTime is how long a set that may be in the middle of being written must stay as it is.
const quietTime = time.Second

// lastChanges is when a root, and the newest of its members, were last changed at the source.
type lastChanges struct{ root, member recheck.State }

// wait is how much longer the set must stay as it is. All that the job saw of it may have been
// there at one moment, and yet its writer may have been halfway. A root that was written right
// after its members shows that the writer has finished.
func (c lastChanges) wait() time.Duration {
	lead, newest := c.root.LastChange.Sub(c.member.LastChange), c.member
	if c.member.LastChange.IsZero() || lead >= 0 && lead < quietTime {
		return 0
	}
	if lead > 0 {
		newest = c.root
	}
	if newest.Age.Abs() >= quietTime { // A time in the future comes from another clock.
		return 0
	}
	return quietTime - max(newest.Age, 0)
}

// check fails the roots of which a file has changed at the source. A set that may be half written waits.
// In the middle of a job it waits for the next swap. At the end it waits here, and is then checked once more.
func (c *sourceCheck) check(ctx context.Context, roots []*root, atEnd bool) error {
	if c.env.Source == nil {
		return c.checkWithoutSender(roots)
	}
	waits, err := c.askAbout(ctx, roots)
	if err != nil {
		return err
	}
	var recent []*root
	for i, r := range roots {
		if waits[i] > 0 && r.state == ready {
			r.postponed = !atEnd
			recent = append(recent, r)
		}
	}
	if len(recent) == 0 || !atEnd {
		return nil
	}
	if err := async.Sleep(ctx, slices.Max(waits)); err != nil {
		return err
	}
	_, err = c.askAbout(ctx, recent)
	return err
}

// askAbout fails the roots of which a file has changed, and returns how much longer each of the others must stay as it is.
func (c *sourceCheck) askAbout(ctx context.Context, roots []*root) ([]time.Duration, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if all, _ := c.listed.allIfFew(); len(all) != len(c.early.states) { // A file has been listed again since the early question.
		c.early = earlyAnswers{}
	}
	changes := make([]lastChanges, len(roots))
	toSetBack := make(map[*root]bool)
	for i, r := range roots {
		err := c.roots.eachListed(r, func(path string, file listedFile) error {
			return c.ask(ctx, wire.Attempt{ID: file.id, Path: path}, func(answer recheck.State) {
				switch {
				case answer.Change != nil:
					r.failAsChanged(path, changedAtSource)
					if looksUnchanged(ctx, c.env, path, file, answer.Change) {
						toSetBack[r] = true
					}
				case path == r.path:
					changes[i].root = answer
				case answer.LastChange.After(changes[i].member.LastChange):
					changes[i].member = answer
				}
			})
		})
		if err != nil {
			return nil, err
		}
	}
	// The sync that must precede a root is made while the last answer is on its way.
	if err := cmp.Or(c.env.Source.Send(ctx), c.unsynced.sync(ctx), c.env.Source.Wait(ctx)); err != nil {
		return nil, err
	}
	for r := range toSetBack {
		if err := setBackTimes(ctx, c.env, c.roots, r); err != nil {
			return nil, err
		}
	}
	waits := make([]time.Duration, len(roots))
	for i, r := range roots {
		if r.state == ready {
			waits[i] = changes[i].wait()
		}
		if waits[i] > 0 { // The next check needs new answers.
			c.early = earlyAnswers{}
		}
	}
	return waits, nil
}

// checkWithoutSender is check for a sender that cannot be asked. Its only sign of a change is that it has listed a file again.
func (c *sourceCheck) checkWithoutSender(roots []*root) error {
	for _, r := range roots {
		err := c.roots.eachListed(r, func(path string, file listedFile) error {
			if file.retried {
				r.failAsChanged(path, changedAtSource)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	if len(roots) > 0 && !c.oldSenderNotified {
		c.oldSenderNotified = true
		c.env.Results.Notice("", "the haul at the source is too old to say whether a set's files have changed since they were read; upgrade it if sets are copied while they are written")
	}
	return nil
}

// hashAtBothEnds hashes some files here while the sender hashes its own. A sum is empty where an end cannot give it.
func (c *sourceCheck) hashAtBothEnds(ctx context.Context, files []unverifiedFile) (atDest, atSource [][]byte, err error) {
	atDest, atSource = make([][]byte, len(files)), make([][]byte, len(files))
	sender, dest := c.env.Source, c.env.Dest
	if sender == nil {
		return atDest, atSource, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, f := range files {
		err := sender.AskSum(ctx, wire.Attempt{ID: f.listed.id, Path: f.path}, func(answer recheck.State) { atSource[i] = answer.Sum })
		if err != nil {
			return nil, nil, err
		}
	}
	if err := sender.Send(ctx); err != nil {
		return nil, nil, err
	}
	async.Each(len(files), dest.Caps().IO, func(i int) { atDest[i] = recheck.SumIfOnline(ctx, dest, files[i].existing) })
	return atDest, atSource, cmp.Or(sender.Wait(ctx), ctx.Err())
}
