package engine

import (
	"cmp"
	"context"
	"errors"
	"time"

	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/store"
	"haul/internal/wire"
)

// planner takes the file list in order: it checks each entry against what was
// asked for, makes the directories, and has the files compared. It then
// finishes the job. One goroutine runs it.
type planner struct {
	*receiver
	selection *filter.Selection

	// tops maps the operands' names to whether they are directories.
	tops   map[string]bool
	lastID uint64
	// final says that the list is complete, and finishing that all of it has been dealt with.
	final, finishing bool
	// hasContents says that the source holds more than a new file system does.
	hasContents bool

	names names
	// dirs are the directories to finish, parents first.
	dirs spill.Log
	// followers are the further names of hard-linked files.
	followers spill.Log
	// inTheWay are the directories that must go for a file to take their name.
	inTheWay spill.Log
}

func (p *planner) close() {
	p.names.close()
	p.dirs.Close()
	p.followers.Close()
	p.inTheWay.Close()
}

func (p *planner) run(ctx context.Context) error {
	releasing := time.NewTimer(releaseEvery)
	defer releasing.Stop()
	for !p.final || !p.drained() {
		select {
		case started := <-releasing.C:
			if err := p.checkTop(false); err != nil {
				return err
			}
			p.sets.lookAhead(p.final)
			if err := p.releaseSome(ctx); err != nil {
				return err
			}
			releasing.Reset(max(releaseEvery, 10*time.Since(started)))
		case <-ctx.Done():
			return nil
		case <-p.allRetired:
		case <-p.lists.arrived:
			for _, m := range p.lists.poll(1) {
				if err := p.handle(ctx, m); err != nil {
					return err
				}
			}
		}
	}
	// The publisher may have retired the last file in the middle of a batch.
	p.inBatch.Lock()
	defer p.inBatch.Unlock()
	p.finishing = true
	if err := cmp.Or(p.overlap.wait(), p.checkTop(false)); err != nil {
		return err
	}
	if p.Spec.Ahead {
		return p.conclude(nil)
	}
	refusal, err := p.end(ctx)
	if err != nil {
		return err
	}
	if err := p.checkTop(true); err != nil {
		return err
	}
	return p.conclude(refusal)
}

func (p *planner) drained() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.retired == p.listed
}

func (p *planner) handle(ctx context.Context, m *wire.Message) error {
	p.busy()
	defer p.idle()
	if m.Begin != nil {
		p.senderFeatures = m.Begin.Features
		return p.begin(ctx, m.Begin.Origins)
	}
	if err := p.plan(ctx, m.List.Entries); err != nil {
		return err
	}
	if m.List.Final {
		p.final = true
		p.mu.Lock()
		p.progress.Scanning = false
		p.mu.Unlock()
	}
	p.sets.lookAhead(p.final)
	return nil
}

func (p *planner) begin(ctx context.Context, origins []job.Origin) (err error) {
	spec := p.Spec
	if len(origins) != len(spec.Operands) {
		return job.Violation("it describes %d operands instead of %d", len(origins), len(spec.Operands))
	}
	p.tops = make(map[string]bool)
	for i, origin := range origins {
		name := spec.TopName(i, origin.Dir)
		if (origin.Dir && !spec.Recursive && !spec.Selected && spec.Sets == nil) || (name == "." && !origin.Dir) {
			return notAskedFor(spec.Operands[i].Path)
		}
		if _, taken := p.tops[name]; !taken {
			p.tops[name] = origin.Dir
		}
	}
	if spec.Sets == nil {
		excluded, err := p.filter.CheckOperands(spec, origins)
		if err != nil {
			return err
		}
		if excluded != nil {
			p.notice(excluded.Path, excluded.Detail)
		}
	}
	if err := p.dest.Begin(origins, p.notice); err != nil {
		return err
	}
	p.overlap.begin(ctx, p.dest, p.senderFeatures, p.tops)
	if p.shard, err = p.joinShards(ctx, &origins[0]); err != nil {
		return err
	}
	p.names.dest, p.sets = p.dest, newKeeper(p.receiver, p.tops)
	if spec.Sets != nil {
		p.filter = nil // the sender applies the rules to members alone
		p.hearOfSets(&origins[0])
	}
	p.startData(ctx)
	if !p.tops["."] {
		p.sweep(".")
		return p.sets.noteUnflushed(".")
	}
	return nil
}

func (p *planner) hearOfSets(origin *job.Origin) {
	p.mu.Lock()
	p.summary.Partial = origin.Partial
	p.mu.Unlock()
	for _, notice := range origin.Notices {
		p.notice(notice.Path, notice.Detail)
	}
}

func (p *planner) sweep(dir string) {
	if p.Spec.Writes() {
		p.dest.Sweep(dir)
	}
}

func notAskedFor(path string) error {
	return &job.Error{
		Code:   job.ErrRefused,
		Path:   path,
		Cause:  "the peer sent an entry that was not asked for, or that lies behind a symlink",
		Remedy: "check that it runs an unmodified haul",
	}
}

// candidate is a file or symlink that is yet to be compared.
type candidate struct {
	*inFile
	// absent says that its directory is new, so there is nothing to compare with.
	absent bool
	// The rest is the result.
	reply    reply
	deferred bool
	// differs says that the destination has a version which is known to be another.
	differs bool
	err     error
}

func (p *planner) plan(ctx context.Context, entries []wire.Listed) error {
	var files, followers []candidate
	var answer wire.Answer
	for i := range entries {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		p.lastID++
		c := candidate{inFile: &inFile{id: p.lastID, entry: entries[i].Entry, cost: wire.Cost(&entries[i].Entry)}}
		p.ledger.begin(c.entry.Path)
		p.sets.announce(&c.entry)
		var compare bool
		var err error
		if old := entries[i].Replaces; old != 0 {
			compare, err = p.replace(old, &c)
		} else {
			compare, err = p.admit(&c)
		}
		if compare && err == nil {
			err = p.sets.noteListed(c.inFile)
		}
		switch {
		case err != nil:
			return err
		case compare && c.entry.LinkTo != "":
			followers = append(followers, c)
		case compare:
			files = append(files, c)
		case hasData(&c.entry):
			answer.Skip = append(answer.Skip, c.id)
		}
	}
	// A further name's fate depends on the first one's, which may be in this same part.
	for _, group := range [][]candidate{files, followers} {
		store.Each(len(group), p.dest.MetadataParallelism(), func(i int) {
			if group[i].err = ctx.Err(); group[i].err == nil {
				group[i].err = p.examine(&group[i])
			}
		})
		for i := range group {
			if err := p.file(&group[i], &answer); err != nil {
				return err
			}
		}
	}
	if err := p.sets.foresee(ctx, files); err != nil {
		return err
	}
	if len(answer.Skip)+len(answer.Want)+len(answer.Hash) == 0 {
		return nil
	}
	p.mu.Lock()
	p.unasked = 0
	p.mu.Unlock()
	return p.Session.Send(&wire.Message{Answer: &answer})
}

// file puts away what examining a candidate found.
func (p *planner) file(c *candidate, all *wire.Answer) (err error) {
	if c.err != nil {
		return c.err
	}
	if hasData(&c.entry) {
		answer{file: c.id, reply: c.reply, size: c.entry.Size}.addTo(all)
	}
	if c.blocked && !c.retried {
		_, err = p.inTheWay.Append([]byte(c.entry.Path))
	}
	if c.deferred && err == nil {
		var place int64
		if place, err = p.followers.Append(wire.MarshalEntry(&c.entry)); err == nil {
			err = p.ledger.note(c.entry.Path, isLate, place)
		}
		p.settle(c.inFile, handedOn, "")
	}
	return err
}

// replace ends an earlier attempt, and reports whether the new one is to be compared.
func (p *planner) replace(old uint64, c *candidate) (compare bool, err error) {
	e := &c.entry
	p.mu.Lock()
	earlier := p.files[old]
	current := earlier != nil && p.takeLocked(earlier)
	p.mu.Unlock()
	if !current { // it was complete or had failed before this news came
		p.settle(c.inFile, handedOn, "")
		return false, nil
	}
	if e.Kind == job.Unreadable { // the source may be readable again for a rerun
		earlier.leave()
	} else {
		earlier.drop()
	}
	if e.Path != earlier.entry.Path || e.LinkTo != "" || (e.Kind != job.File && e.Kind != job.Unreadable) {
		return false, notAskedFor(e.Path)
	}
	p.settle(earlier, handedOn, "")
	if e.Linked = e.Linked && earlier.entry.Linked; !e.Linked { // its further names are of the earlier file
		if err := p.links.mark(&earlier.entry, unusable); err != nil {
			return false, err
		}
	}
	if e.Kind == job.Unreadable {
		return false, p.fail(c.inFile, &job.Error{Cause: e.Cause})
	}
	c.retried, e.Root = true, earlier.entry.Root
	return true, nil
}

var errNoParent = errors.New("its directory failed at the destination; see to that, and run the same command again")

// admit deals with an entry as far as order matters, and reports whether it is to be compared.
func (p *planner) admit(c *candidate) (compare bool, err error) {
	e := &c.entry
	if p.final {
		return false, job.Violation("it listed %q after the end of the list", e.Path)
	}
	p.hasContents = p.hasContents || (e.Path != "." && e.Path != "lost+found")
	if e.Kind == job.Unreadable {
		p.settle(c.inFile, failed, e.Cause)
		return false, p.names.markUnreadable(e.Path)
	}
	parent, err := p.authorise(e)
	if err != nil {
		return false, err
	}
	claim, conflict, err := p.names.claim(e)
	if err != nil {
		return false, err
	}
	if conflict != nil && e.Kind == job.Dir { // an earlier copy of it may lie under the other name
		if err := p.names.markUnreadable(e.Path); err != nil {
			return false, err
		}
	}
	if parent&isFailed != 0 {
		conflict = errNoParent
	}
	c.absent = parent&isNew != 0
	if e.Kind == job.Symlink && !p.Spec.Recursive && !p.Spec.Selected {
		p.notice(e.Path, "it is a symlink and is copied as one; -L copies what it points to")
	}
	switch {
	case conflict != nil:
		return false, p.fail(c.inFile, conflict)
	case e.Kind == job.Dir:
		return false, p.enter(c, claim)
	case e.Kind == job.Special:
		if named, err := p.isNamed(e.Path); named || err != nil {
			return false, cmp.Or(err, p.fail(c.inFile, store.ErrNamedSpecial))
		}
		p.notice(e.Path, "skipped: it is a device, socket or pipe")
		p.settle(c.inFile, skipped, "")
		return false, nil
	}
	return true, p.checkLinkTo(e)
}

// isNamed reports whether the user gave a path as an operand or in a list of files.
func (p *planner) isNamed(path string) (bool, error) {
	if _, top := p.tops[path]; top || p.selection == nil {
		return top, nil
	}
	standing, err := p.selection.Lookup(path)
	return standing == filter.Listed, err
}

// authorise confines the sender to what was asked for, and returns the state of the entry's directory.
func (p *planner) authorise(e *job.Entry) (parent nameState, err error) {
	dir, _ := job.Split(e.Path)
	if isDir, top := p.tops[e.Path]; top && isDir == (e.Kind == job.Dir) {
		parent = isDirectory | isPartial
	} else if e.Path != "." {
		if parent, err = p.names.dirState(dir); err != nil {
			return 0, err
		}
	}
	if parent&isDirectory == 0 || p.filter.Excludes(e.Path, e.Kind == job.Dir) {
		return 0, notAskedFor(e.Path)
	}
	if p.selection != nil && parent&isPartial != 0 {
		standing, err := p.selection.Lookup(e.Path)
		if err != nil {
			return 0, err
		}
		if standing == filter.Unlisted || (standing == filter.Ancestor && e.Kind != job.Dir) {
			return 0, notAskedFor(e.Path)
		}
		e.Partial = e.Partial || standing == filter.Ancestor || !p.Spec.Recursive
	}
	return parent, nil
}

// checkLinkTo lets a name be linked only to a file of this job. If the first
// name could not be claimed, this one stands alone.
func (p *planner) checkLinkTo(e *job.Entry) error {
	if e.LinkTo == "" {
		return nil
	}
	first, err := p.names.state(e.LinkTo)
	if first&isFirstName == 0 || e.Kind != job.File || p.Spec.Mode == job.Verify {
		e.LinkTo = ""
	}
	return err
}

var errExcludedFileInTheWay = &job.Error{
	Code:   job.ErrFailed,
	Cause:  "an excluded file has this directory's name at the destination",
	Remedy: "move it away, or do not exclude it",
}

// enter makes a directory ready for what it holds.
func (p *planner) enter(c *candidate, claim claim) (err error) {
	e := &c.entry
	var have *store.Item
	if !c.absent {
		have, err = p.dest.Stat(e.Path)
	}
	exists := have != nil && have.Kind == job.Dir
	empty := !exists
	if have != nil && !exists && p.filter.Excludes(e.Path, false) {
		err = errExcludedFileInTheWay
	}
	if err == nil && !exists && p.Spec.Writes() {
		if err := p.overlap.start(); err != nil {
			return err
		}
		if have != nil {
			err = p.checkApart(e.Path, false)
		}
	}
	if err == nil && p.Spec.Writes() {
		empty, err = p.dest.MakeDir(e, have)
	}
	if err != nil {
		return p.fail(c.inFile, err) // its name stays marked as failed
	}
	state := isDirectory
	if e.Partial {
		state |= isPartial
	}
	if empty {
		state |= isNew
	} else {
		p.sweep(e.Path)
	}
	if !exists && p.Spec.Mode == job.Verify {
		p.record(e, differing, mismatch(e, have))
	} else if !exists && e.Path != "." {
		p.record(e, copied, "")
	}
	p.settle(c.inFile, handedOn, "")
	if parent, _ := job.Split(e.Path); !exists {
		err = p.sets.noteUnflushed(parent)
	} else if have.MayBeUnflushed() {
		err = p.sets.noteUnflushed(e.Path)
	}
	if err != nil {
		return err
	}
	if _, err := p.dirs.Append(wire.MarshalEntry(e)); err != nil {
		return err
	}
	return p.names.set(claim, state)
}
