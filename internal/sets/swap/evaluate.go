package swap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/listing"
)

// status is what the last walk of one root through the pendingTree has found.
type status struct {
	state state
	// awaited is the member that a waiting root needs next, or empty if it waits for the end of the job.
	awaited string
	// cause is why the root has failed.
	cause error
	// final says that only a further failure can change the result. jobFailures is how many the job had at the time.
	final       bool
	jobFailures int

	// rootTable.newMembers has the root's members between these offsets.
	membersStart, membersEnd int64
	// needs are its inner roots, and the roots of other groups that must be swapped no later than this one.
	needs  []*root
	height int
	// destOnly says that the job does not list this root, and newer that --update keeps it.
	destOnly, newer bool
	// mayShelve says that it is destOnly, that the user has not left it out, and that the destination has a shelf.
	mayShelve bool
	// warnings are for the user, once the root is in place. partial says that not all members are the source's.
	warnings []string
	partial  bool
}

func (s *status) warn(text string) {
	if text != "" {
		s.warnings = append(s.warnings, text)
	}
}

// maxHeight puts a root whose members are not all known after all others.
const maxHeight = 1 << 20

var errMembersUnknown = errors.New("some members cannot be told")

// unscannedError is the path of a member that came into being after the scan.
type unscannedError string

func (u unscannedError) Error() string { return "too late: " + string(u) }

// evaluator finds out whether roots can be swapped, by walking them through the pendingTree.
type evaluator struct {
	*pendingTree
	offline *offlineRoots
}

func (e *evaluator) walk(ctx context.Context, r *root, visit func(fileset.Member) error) (fileset.Member, error) {
	return newWalker(e.env, e.pendingTree).Walk(ctx, r.path, visit)
}

// evaluate brings a root's status up to date. It walks the root again only if the result could be another.
func (e *evaluator) evaluate(ctx context.Context, r *root) error {
	failures := e.env.Ledger.Failures()
	if r.shelved || r.final && (r.state == failed || r.jobFailures == failures) || e.stillWaits(r) {
		return nil
	}
	r.status = status{jobFailures: failures, membersStart: e.roots.newMembers.End()}
	err := e.evaluateSet(ctx, r)
	r.membersEnd = e.roots.newMembers.End()
	awaited, notYet := errors.AsType[notYetError](err)
	failedMember, memberFailed := errors.AsType[failedMemberError](err)
	unscanned, isUnscanned := errors.AsType[unscannedError](err)
	mixed, wouldMix := errors.AsType[mixedError](err)
	skipped, isSkip := errors.AsType[skippedError](err)
	switch {
	case ctx.Err() != nil:
		r.state = waiting
		return ctx.Err()
	case notYet:
		r.state, r.awaited = waiting, string(awaited)
		return nil
	case errors.Is(err, errUnsettled):
		r.fail(errUnsettled)
	case isUnscanned:
		r.fail(fmt.Errorf("it was rewritten during the job, and names %s, which the scan did not find", job.Printable(string(unscanned))))
	case isSkip:
		r.fail(skipped)
	case memberFailed && r.isOffline:
		r.fail(fmt.Errorf("%s failed, and may be a member of %s, which is on tape", job.Printable(string(failedMember)), job.Printable(r.path)))
	case memberFailed:
		r.fail(fmt.Errorf("%s failed", job.Printable(string(failedMember))))
	case wouldMix:
		r.fail(mixed)
	// In the other cases with an error, some members are unknown. Such a root comes after all other files.
	case err != nil && !e.atEnd:
		r.state = waiting
		return nil
	case err != nil && failures > 0 && e.env.Spec.Sets != nil:
		r.fail(errors.New("files failed that may be its members"))
	case err != nil && e.env.Ledger.FirstSkipped() != "" && e.env.Spec.Sets != nil:
		r.fail(skippedError(e.env.Ledger.FirstSkipped()))
	case err != nil:
		r.height = maxHeight
	}
	r.final = true
	return nil
}

// stillWaits reports whether what a root has been waiting for has yet to come.
func (e *evaluator) stillWaits(r *root) bool {
	if r.state != waiting || e.atEnd {
		return false
	}
	if r.awaited == "" {
		return true
	}
	_, err := e.currentPath(r.awaited)
	return errors.Is(err, notYetError(r.awaited))
}

// evaluateSet returns what keeps a root from being ready, or nil.
func (e *evaluator) evaluateSet(ctx context.Context, r *root) error {
	fileState, _, err := e.env.Ledger.Get(r.path)
	if err != nil || fileState == listing.StateToDelete {
		return err
	}
	if _, err := e.currentPath(r.path); err != nil {
		return err
	}
	r.newer = fileState == listing.StateSpared
	if r.newer {
		return mixedError(job.Printable(r.path) + " is newer at the destination, and --update keeps it with its members")
	}
	name, err := e.env.Listing.Name(r.path)
	r.destOnly = !name.IsListed() || name.IsDir()
	switch {
	case err != nil || name.IsDir():
		return err
	case r.destOnly:
		return e.evaluateDestOnly(ctx, r)
	case r.isOffline:
		return cmp.Or(e.checkOffline(r), errMembersUnknown)
	}
	return e.evaluateMembers(ctx, r)
}

// evaluateMembers is evaluateSet for a root that the job lists.
func (e *evaluator) evaluateMembers(ctx context.Context, r *root) error {
	var faults, outside, absolute, unsupported tally
	var old oldMembers
	var unread bool
	top, err := e.walk(ctx, r, func(m fileset.Member) error {
		unread = unread || m.Offline // It may be a root itself.
		switch {
		case isPendingError(m.Err):
			return m.Err
		case m.State == fileset.Missing && !e.atEnd: // It may lie behind a symlink that has yet to be listed.
			return errNotBeforeEnd
		case m.State == fileset.Missing && e.isLeftOut(m):
			r.partial = true
		case m.State == fileset.Missing && r.rewritten:
			return unscannedError(m.Path)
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
		return e.noteMember(ctx, r, &old, m)
	})
	r.height = top.Height
	if e.env.Spec.Sets == nil { // A sender of sets gives these warnings itself.
		r.warn(cmp.Or(
			faults.format("the set is incomplete at the source, and is copied as it is: "),
			absolute.format("the root stores absolute names, which will break or point at the original: "),
			outside.format("the set has members outside what is copied: ")))
	}
	if errors.Is(err, fileset.ErrUnsupported) {
		unsupported.add(r.path)
		err = nil
	}
	if err == nil && e.env.Spec.AllowMovedMembers {
		err = e.checkMoved(ctx, r, faults, old.notAtSource)
		old.notAtSource = tally{}
	}
	if err == nil {
		err = old.check(r)
	}
	if err == nil && (unread || outside.count+unsupported.count > 0) {
		err = errMembersUnknown
	}
	return err
}

// noteMember records what a root depends on for one member: the file, and the symlinks on the way to it.
func (e *evaluator) noteMember(ctx context.Context, r *root, old *oldMembers, m fileset.Member) error {
	hops, err := e.listed.resolve(m.Path)
	if err != nil {
		return err
	}
	m.Path = hops[len(hops)-1]
	err = e.noteIfOld(ctx, old, m)
	for i := 0; i < len(hops) && err == nil; i++ {
		if !m.Again {
			_, err = e.roots.newMembers.Append([]byte(hops[i]))
		}
		err = cmp.Or(err, e.noteIfHeld(r, hops[i]))
	}
	return err
}

// noteIfHeld makes a root need the group for which one of its members is held. If there is none, the root claims the member.
// A member that is a further name of a file counts as held if that file is.
func (e *evaluator) noteIfHeld(r *root, member string) error {
	member, err := e.firstNameOf(member)
	if err != nil {
		return err
	}
	fileState, _, err := e.env.Ledger.Get(member)
	if err != nil || fileState != listing.StateHeld {
		return err
	}
	holder, err := e.roots.holderOf(member)
	if err != nil {
		return err
	}
	if holder == nil {
		return e.roots.addMember(r, member, true)
	}
	// An inner root is needed even within the group, since it can still fail alone after the swap has begun.
	isInnerRoot := holder.path == member && holder != r
	lastNeed := r.needs[max(len(r.needs)-1, 0):]
	if (isInnerRoot || holder.leader() != r.leader()) && !slices.Contains(lastNeed, holder) {
		r.needs = append(r.needs, holder)
	}
	return nil
}

// tally counts members of one kind, and keeps the first for a message.
type tally struct {
	first string
	count int
}

func (t *tally) add(what string) {
	if t.count == 0 {
		t.first = what
	}
	t.count++
}

// format returns a message that begins with lead, or nothing if the tally is empty.
func (t *tally) format(lead string) string {
	switch t.count {
	case 0:
		return ""
	case 1:
		return lead + t.first
	}
	return fmt.Sprintf("%s%s, and %d more", lead, t.first, t.count-1)
}
