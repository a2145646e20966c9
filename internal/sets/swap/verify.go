package swap

import (
	"cmp"
	"context"
	"slices"
	"time"

	"haul/internal/async"
	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/recheck"
	"haul/internal/storage"
	"haul/internal/wire"
)

// setChanged says how a set has ceased to be what the job saw. A rerun may well succeed.
type setChanged string

func (c setChanged) Error() string { return string(c) }

// holdBack keeps a root that was ready from appearing.
func (r *root) holdBack(path, how string) {
	if r.own != broken {
		r.own, r.cause = broken, setChanged(job.Printable(path)+" "+how)
	}
}

const (
	changedAtSource = "has changed at the source during the job"
	changedHere     = "has been replaced or removed at the destination, perhaps by another job"
)

// eachListed visits those of a root and its members that the job brings or keeps, the root first.
func (k *publisher) eachListed(r *root, visit func(path string, file listedFile) error) error {
	visitListed := func(path string) error {
		file, found, err := k.listedFiles.get(path)
		if !found || err != nil {
			return err
		}
		standing, _, err := k.Ledger.Get(path)
		if standing == engine.StateSpared || err != nil {
			return err
		}
		return visit(path, file)
	}
	if err := visitListed(r.path); err != nil {
		return err
	}
	for offset := r.firstMember; offset < r.endOfMembers; {
		path, next, err := k.members.At(offset)
		if err != nil {
			return err
		}
		if err := visitListed(string(path)); err != nil {
			return err
		}
		offset = next
	}
	return nil
}

// quietTime is how long a set that may be in the middle of being written must stay as it is.
const quietTime = time.Second

// lastChanges is when a root, and the newest of its members, were last changed at the source.
type lastChanges struct{ root, member recheck.State }

// wait is how much longer the set must stay as it is. All that the job saw of it may have been
// there at one moment, and yet its writer may have been halfway. A root that has followed its
// members at once shows that the writer has finished.
func (c lastChanges) wait() time.Duration {
	lead, newest := c.root.LastChange.Sub(c.member.LastChange), c.member
	if c.member.LastChange.IsZero() || lead >= 0 && lead < quietTime {
		return 0
	}
	if lead > 0 {
		newest = c.root
	}
	if newest.Age.Abs() >= quietTime { // a time in the future comes from another clock
		return 0
	}
	return quietTime - max(newest.Age, 0)
}

// checkSource holds back the roots whose files are not all, at the source, the versions that the job saw.
// So a set that passes was there as a whole. One that may be half written waits: for the next release
// in the middle of a job, and for quietTime at its end.
func (f *future) checkSource(ctx context.Context, roots []*root) error {
	if f.Source == nil {
		return f.checkWithoutSender(roots)
	}
	waits, err := f.askSender(ctx, roots)
	if err != nil {
		return err
	}
	var fresh []*root
	for i, r := range roots {
		if waits[i] > 0 && r.own == ready {
			r.tooFresh, fresh = !f.atEnd, append(fresh, r)
		}
	}
	if len(fresh) == 0 || !f.atEnd {
		return nil
	}
	if err := async.Sleep(ctx, slices.Max(waits)); err != nil {
		return err
	}
	_, err = f.askSender(ctx, fresh)
	return err
}

// askSender returns how much longer each set must stay as it is.
func (f *future) askSender(ctx context.Context, roots []*root) ([]time.Duration, error) {
	f.asking.Lock()
	defer f.asking.Unlock()
	if all, _ := f.listedFiles.allIfFew(); len(all) != len(f.ahead.states) { // a file was listed again after that question
		f.ahead = answersAhead{}
	}
	changes := make([]lastChanges, len(roots))
	inDoubt := make(map[*root]bool)
	for i, r := range roots {
		err := f.eachListed(r, func(path string, file listedFile) error {
			return f.ask(ctx, wire.Attempt{ID: file.id, Path: path}, func(state recheck.State) {
				switch {
				case state.Change != nil:
					r.holdBack(path, changedAtSource)
					if f.looksUnchanged(ctx, path, file, state.Change) {
						inDoubt[r] = true
					}
				case path == r.path:
					changes[i].root = state
				case state.LastChange.After(changes[i].member.LastChange):
					changes[i].member = state
				}
			})
		})
		if err != nil {
			return nil, err
		}
	}
	// The flush that must precede a root is made while the last answer is on its way.
	if err := cmp.Or(f.Source.Send(ctx), f.flushNoted(ctx), f.Source.Wait(ctx)); err != nil {
		return nil, err
	}
	for r := range inDoubt {
		if err := f.markInDoubt(ctx, r); err != nil {
			return nil, err
		}
	}
	waits := make([]time.Duration, len(roots))
	for i, r := range roots {
		if r.own == ready {
			waits[i] = changes[i].wait()
		}
		if waits[i] > 0 { // the next look must be a new one
			f.ahead = answersAhead{}
		}
	}
	return waits, nil
}

// checkWithoutSender goes by the only sign that a sender gives which cannot be asked: a file that it had to list again.
func (f *future) checkWithoutSender(roots []*root) error {
	for _, r := range roots {
		err := f.eachListed(r, func(path string, file listedFile) error {
			if file.retried {
				r.holdBack(path, changedAtSource)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	if len(roots) > 0 && !f.toldOfSender {
		f.toldOfSender = true
		f.Results.Notice("", "the haul at the source is too old to say whether a set's files have changed since they were read; upgrade it if sets are copied while they are written")
	}
	return nil
}

// statNow describes what is at each path now, whoever has put it there. An item is nil where nothing can be seen.
func (k *publisher) statNow(ctx context.Context, paths []string) ([]*storage.Info, error) {
	return statNow(ctx, k.Receiving, paths)
}

func statNow(ctx context.Context, k *engine.Receiving, paths []string) ([]*storage.Info, error) {
	if k.Refresher != nil {
		if err := k.Refresher.Refresh(ctx, paths); err != nil {
			return nil, err
		}
	}
	items, errs := make([]*storage.Info, len(paths)), make([]error, len(paths))
	async.Each(len(paths), k.Dest.Caps().Metadata, func(i int) {
		item, err := k.Dest.Stat(ctx, paths[i])
		if storage.IsFatal(err) {
			errs[i] = err
		}
		items[i] = item
	})
	return items, cmp.Or(errs...)
}

// hasTime reports whether a file at the destination has a time, as nearly as its storage keeps times.
func (k *publisher) hasTime(ctx context.Context, have *storage.Info, want job.Time) bool {
	return have.ModTime == want || have.ModTime.Std().Sub(want.Std()).Abs() < k.TimeResolution(ctx, have)
}

// timeTells reports whether all storage can keep a time. Some takes only the years from 1980 to 2037.
func timeTells(t job.Time) bool {
	year := t.Std().UTC().Year()
	return year > 1980 && year < 2038
}

// expectation is a file that a root needs at the destination, and where.
type expectation struct {
	root        *root
	path, where string
	file        listedFile
}

// destCheck compares files at the destination with the job's versions, a batch at a time.
type destCheck struct {
	*publisher
	batch []expectation
	// otherTime has a file of each root that differs only in its time.
	otherTime map[*root]string
	// contested are the roots of which every file in place must be known or compared by content.
	contested map[*root]bool
	// suspects await that comparison, and inDoubt are the roots that have failed it.
	suspects []suspect
	inDoubt  map[*root]bool
	// hashed says that some suspects have been compared, and lookingAgain that all of them have.
	hashed, lookingAgain bool
	// mayBeGone accepts a missing file, since a set that has its root may be taken away by its reader.
	mayBeGone bool
}

func (k *publisher) newDestCheck() *destCheck {
	return &destCheck{publisher: k, otherTime: make(map[*root]string), contested: make(map[*root]bool), inDoubt: make(map[*root]bool)}
}

// run holds back the roots for which a file that the job has parked, placed or skipped is no longer there.
func (c *destCheck) run(ctx context.Context, roots []*root) error {
	err := c.lookAtAll(ctx, roots)
	if err == nil && c.hashed { // That takes time, in which files may have changed.
		c.lookingAgain = true
		err = c.lookAtAll(ctx, roots)
	}
	if err != nil {
		return err
	}
	for r, path := range c.otherTime {
		if c.keepsTimes {
			r.holdBack(path, changedHere)
		}
	}
	for _, r := range roots {
		// The next run may find no sign of the other job any more.
		if !c.inDoubt[r] && (r.own != broken || !c.contested[r]) {
			continue
		}
		if err := c.markInDoubt(ctx, r); err != nil {
			return err
		}
	}
	return nil
}

func (c *destCheck) lookAtAll(ctx context.Context, roots []*root) error {
	for _, r := range roots {
		if err := c.eachListed(r, func(path string, file listedFile) error { return c.expect(ctx, r, path, file) }); err != nil {
			return err
		}
	}
	return c.compare(ctx)
}

func (c *destCheck) expect(ctx context.Context, r *root, path string, file listedFile) error {
	standing, offset, err := c.Ledger.Get(path)
	if err != nil {
		return err
	}
	next := expectation{root: r, path: path, where: path, file: file}
	switch inner := c.rootAt[path]; {
	case standing == engine.StateHeld:
		parked, _, _, err := c.parkedAt(offset)
		if err != nil {
			return err
		}
		next.where = parked.HiddenPath()
	case standing != engine.StateInPlace || inner != nil && inner.withdrawn.Name != "":
		return nil // the swap itself gives it its name
	}
	c.batch = append(c.batch, next)
	if len(c.batch) < engine.MaxBatch {
		return nil
	}
	return c.compare(ctx)
}

func (c *destCheck) compare(ctx context.Context) error {
	paths := make([]string, len(c.batch))
	for i, e := range c.batch {
		paths[i] = e.where
	}
	items, err := c.statNow(ctx, paths)
	if err != nil {
		return err
	}
	for i, e := range c.batch {
		have, isParked := items[i], e.where != e.path
		switch {
		case have == nil && c.mayBeGone:
			continue
		case have == nil || have.Kind != e.file.kind || have.Size != e.file.size || have.Target != e.file.target:
			e.root.holdBack(e.path, changedHere)
			continue
		case have.Kind != job.File:
		case c.hasTime(ctx, have, e.file.modTime):
			c.keepsTimes = true
		case !isParked && timeTells(e.file.modTime):
			c.otherTime[e.root] = cmp.Or(c.otherTime[e.root], e.path)
			if c.keepsTimes {
				continue
			}
		}
		if isParked || have.Kind != job.File || have.Size == 0 {
			continue
		}
		if err := c.screen(e, have); err != nil {
			return err
		}
	}
	c.batch = c.batch[:0]
	return c.compareSuspects(ctx)
}

// sampleTime finds out, from the first file that the job has published, whether the destination keeps times.
func (k *publisher) sampleTime(ctx context.Context, published []*engine.File) error {
	if k.sampledTime || len(published) == 0 {
		return nil
	}
	k.sampledTime = true
	e := &published[0].Entry
	items, err := k.statNow(ctx, []string{e.Path})
	if err == nil && items[0] != nil && k.hasTime(ctx, items[0], e.ModTime) {
		k.keepsTimes = true
	}
	return err
}
