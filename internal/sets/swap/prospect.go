package swap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"

	"haul/fileset"
	"haul/internal/engine"
	"haul/internal/job"
)

// readiness is ordered, and a group has the worst of its roots'.
type readiness int

const (
	ready readiness = iota
	waiting
	broken
)

// prospect is what a look at a root's members, as they will be, has found.
type prospect struct {
	// looked stays set once the result cannot change but by a further failure.
	looked   bool
	failures int
	own      readiness
	// awaited is the member that a waiting root needs next, or empty for the job's end.
	awaited string
	// cause is why it is broken.
	cause error
	// The publisher's members has this root's paths from the offset firstMember to endOfMembers.
	firstMember, endOfMembers int64
	// needs are roots whose release must not come after this one's.
	needs  []*root
	height int
	// foreign says that the job neither brings nor keeps this root, and newer that --update spares it.
	foreign, newer bool
	// warnings are for the user, once it is in place. Partial says that not all members are the source's.
	warnings []string
	partial  bool
}

// notYet is a path of which it is too early to tell, or empty for all of them.
type notYet string

func (n notYet) Error() string { return "not yet arrived: " + string(n) }

// failedMember is a path that will not be the source's version.
type failedMember string

func (f failedMember) Error() string { return "failed: " + string(f) }

// lateMember is a path that came into being after the scan.
type lateMember string

func (l lateMember) Error() string { return "too late: " + string(l) }

// future is the destination as it will be once all that is parked is in place.
type future struct {
	*publisher
	// atEnd says that nothing is under way, and nothing more will be listed.
	atEnd bool
	// tables makes the planner's and the publisher's safe for a walk's goroutines.
	tables sync.Mutex
}

func (f *future) Locate(path string) (string, error) { return f.tree.Locate(path) }

// Open follows symlinks as the job will leave them, each of which has to have arrived.
func (f *future) Open(path string) (fileset.File, error) {
	hops, err := f.listedFiles.resolve(path)
	for i := 0; i < len(hops) && err == nil; i++ {
		path, err = f.whereIs(hops[i])
	}
	if err != nil {
		return nil, err
	}
	return f.tree.Open(path)
}

func (f *future) whereIs(path string) (string, error) {
	f.tables.Lock()
	defer f.tables.Unlock()
	standing, detail, err := f.Ledger.Get(path)
	switch {
	case err != nil:
		return "", err
	case standing == engine.StateFailed || standing == engine.StateRefused:
		return "", failedMember(path)
	case standing == engine.StateWaiting:
		return "", errUnsettled
	case standing == engine.StateToDelete:
		return "", fs.ErrNotExist
	case standing == engine.StateUnderWay:
		return "", notYet(path)
	case standing == engine.StateLate && !f.atEnd:
		return "", notYet("")
	case standing == engine.StateLate:
		return f.lateSource(path, detail)
	case standing == engine.StateHeld:
		parked, _, _, err := f.parkedAt(detail)
		return parked.HiddenPath(), err
	}
	if r := f.rootAt[path]; r != nil && r.withdrawn.Name != "" {
		return r.withdrawn.HiddenPath(), nil
	}
	if state, err := f.Listing.Name(path); err != nil || !state.IsListed() && !f.Listing.Complete() {
		return "", cmp.Or[error](err, notYet(path))
	}
	return path, nil
}

// lateSource is where the contents of a file that gets its name at the end are meanwhile.
func (f *future) lateSource(path string, detail int64) (string, error) {
	first, err := f.Listing.FirstName(detail)
	if first == "" || err != nil {
		return path, err
	}
	state, offset, err := f.Ledger.Get(first)
	switch {
	case err != nil || state == engine.StateFailed:
		return "", cmp.Or[error](err, failedMember(path))
	case state == engine.StateWaiting:
		return "", errUnsettled
	case state == engine.StateHeld:
		parked, _, _, err := f.parkedAt(offset)
		return parked.HiddenPath(), err
	}
	return first, nil
}

func (f *future) List(dir string, each func(name string, isDir bool) error) error {
	if !f.atEnd {
		return notYet("")
	}
	if failed, err := f.Ledger.AnyFailedIn(dir); failed || err != nil {
		return cmp.Or[error](err, failedMember(dir))
	}
	return f.tree.List(dir, func(name string, isDir bool) error {
		if standing, _, err := f.Ledger.Get(job.Join(dir, name)); standing == engine.StateToDelete || err != nil {
			return err
		}
		return each(name, isDir)
	})
}

// look brings a root's own prospect up to date.
func (f *future) look(ctx context.Context, r *root) error {
	failures := f.Ledger.Failures()
	if r.looked && (r.own == broken || r.failures == failures) {
		return nil
	}
	if r.own == waiting && !f.atEnd {
		if r.awaited == "" {
			return nil
		} else if _, err := f.whereIs(r.awaited); errors.Is(err, notYet(r.awaited)) {
			return nil
		}
	}
	r.prospect = prospect{failures: failures, firstMember: f.members.End()}
	err := f.lookAtMembers(ctx, r)
	r.endOfMembers = f.members.End()
	awaited, early := errors.AsType[notYet](err)
	member, failed := errors.AsType[failedMember](err)
	unlisted, late := errors.AsType[lateMember](err)
	mixed, wouldMix := errors.AsType[mixture](err)
	switch {
	case ctx.Err() != nil:
		r.own = waiting
		return ctx.Err()
	case early:
		r.own, r.awaited = waiting, string(awaited)
		return nil
	case errors.Is(err, errUnsettled):
		r.own, r.cause = broken, errUnsettled
	case late:
		r.own, r.cause = broken, fmt.Errorf("it was rewritten during the job, and names %s, which the scan did not find", job.Printable(string(unlisted)))
	case failed:
		r.own, r.cause = broken, fmt.Errorf("%s failed", job.Printable(string(member)))
	case wouldMix:
		r.own, r.cause = broken, mixed
	case err != nil && !f.atEnd:
		r.own = waiting
		return nil
	case err != nil && failures > 0 && f.Spec.Sets != nil:
		r.own, r.cause = broken, errors.New("files failed that may be its members")
	case err != nil:
		r.height = maxHeight
	}
	r.looked = true
	return nil
}

// maxHeight puts a root whose members are not all known after all others.
const maxHeight = 1 << 20

var errUnsettled = errors.New("a file of the set has not settled")

var errUnsure = errors.New("some members cannot be told")

func (f *future) lookAtMembers(ctx context.Context, r *root) error {
	standing, _, err := f.Ledger.Get(r.path)
	if err != nil || standing == engine.StateToDelete {
		return err
	}
	if _, err := f.whereIs(r.path); err != nil {
		return err
	}
	r.newer = standing == engine.StateSpared
	if r.newer {
		return mixture(job.Printable(r.path) + " is newer at the destination, and --update keeps it with its members")
	}
	state, err := f.Listing.Name(r.path)
	r.foreign = !state.IsListed() || state.IsDir()
	if err != nil || state.IsDir() {
		return err
	}
	if r.foreign {
		return f.lookAtForeign(ctx, r)
	}
	var faults, outside, absolute, unsupported gaps
	var left leftovers
	var unread bool
	top, err := f.walker(f).Walk(ctx, r.path, func(m fileset.Member) error {
		unread = unread || m.Offline // it may be an inner root
		switch {
		case isUndecided(m.Err):
			return m.Err
		case m.State == fileset.Missing && !f.atEnd: // it may lie behind a symlink
			return notYet("")
		case m.State == fileset.Missing && f.leftOut(m):
			r.partial = true
		case m.State == fileset.Missing && r.rewritten:
			return lateMember(m.Path)
		case m.State == fileset.Outside:
			outside.add(m.Path)
		case m.State == fileset.Unsupported:
			unsupported.add(m.Path)
		case m.State.Fault():
			faults.add(m.Path + " is " + m.State.String())
			faults.count += m.More
		}
		if m.Absolute {
			absolute.add(m.Path)
		}
		return f.noteMember(ctx, r, &left, m)
	})
	if r.height = top.Height; f.Spec.Sets == nil { // else the sender has spoken
		r.warn(cmp.Or(
			faults.words("the set is incomplete at the source, and is copied as it is: "),
			absolute.words("the root stores absolute names, which will break or point at the original: "),
			outside.words("the set has members outside what is copied: ")))
	}
	if errors.Is(err, fileset.ErrUnsupported) {
		unsupported.add(r.path)
		err = nil
	}
	if err == nil && f.Spec.AllowMovedMembers {
		err = f.judgeDrained(ctx, r, &faults, &left.lacking)
	}
	if err == nil {
		err = left.judge(r)
	}
	if err == nil && (unread || outside.count+unsupported.count > 0) {
		err = errUnsure
	}
	return err
}

func (p *prospect) warn(text string) {
	if text != "" {
		p.warnings = append(p.warnings, text)
	}
}

// isUndecided reports whether opening a member has failed because the job has not brought it, or will not.
func isUndecided(err error) bool {
	_, early := errors.AsType[notYet](err)
	_, failed := errors.AsType[failedMember](err)
	return early || failed || errors.Is(err, errUnsettled)
}

// noteMember records what a root depends on for one member: the file, and the symlinks on the way to it.
func (f *future) noteMember(ctx context.Context, r *root, left *leftovers, m fileset.Member) error {
	hops, err := f.listedFiles.resolve(m.Path)
	if err != nil {
		return err
	}
	m.Path = hops[len(hops)-1]
	err = f.noteLeftover(ctx, left, m)
	for i := 0; i < len(hops) && err == nil; i++ {
		if !m.Again {
			_, err = f.members.Append([]byte(hops[i]))
		}
		err = cmp.Or(err, f.noteNeed(r, hops[i]))
	}
	return err
}

func (f *future) noteNeed(r *root, member string) error {
	standing, _, err := f.Ledger.Get(member)
	if err != nil || standing != engine.StateHeld {
		return err
	}
	holder, err := f.holderOf(member)
	if holder == nil && err == nil { // it has waited for this root
		return f.guard(member, r, true)
	}
	if holder != nil && holder.leader() != r.leader() && !slices.Contains(r.needs[max(len(r.needs)-1, 0):], holder) {
		r.needs = append(r.needs, holder)
	}
	return err
}

// gaps counts members of one kind, and keeps the first.
type gaps struct {
	first string
	count int
}

func (g *gaps) add(what string) {
	if g.count++; g.count == 1 {
		g.first = what
	}
}

func (g *gaps) words(lead string) string {
	switch g.count {
	case 0:
		return ""
	case 1:
		return lead + g.first
	}
	return fmt.Sprintf("%s%s, and %d more", lead, g.first, g.count-1)
}

// weigh gives each root the outlook of its group, and of those that it needs.
func weigh(roots []*root) {
	for _, r := range roots {
		r.leader().outlook = ready
	}
	for changed := true; changed; {
		changed = false
		worsen := func(r *root, to readiness, cause error) {
			if leader := r.leader(); to > leader.outlook {
				leader.outlook, leader.outlookCause, changed = to, cause, true
			}
		}
		for _, r := range roots {
			worsen(r, r.own, r.cause)
			if r.tooFresh {
				worsen(r, waiting, nil)
			}
			for _, need := range r.needs {
				if leader := need.leader(); !need.done {
					worsen(r, leader.outlook, leader.outlookCause)
				}
			}
		}
	}
}

// heldFor is why a root, or else its group, is broken.
func (r *root) heldFor() error { return cmp.Or(r.cause, r.leader().outlookCause) }

func (r *root) goes() bool { return r.leader().outlook == ready }
