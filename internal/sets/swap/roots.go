package swap

import (
	"cmp"
	"context"
	"encoding/binary"
	"slices"
	"strconv"

	"haul/internal/job"
	"haul/internal/listing"
	"haul/internal/spill"
	"haul/internal/storage"
)

// root is a name at the destination that has a root, or will have one.
type root struct {
	path string
	// index is its position in rootTable.all.
	index int

	// exists says that an old version is in place, and oldHeight is that version's height.
	exists    bool
	oldHeight int
	// readVersion is the old version whose members are in the table. firstVersion is the version that the
	// job set out to keep or replace, or 0. replacedByOther says that another job has put a further one in its place.
	readVersion, firstVersion uint64
	replacedByOther           bool
	// changes counts the members that are to be replaced or deleted, and additions the held members that are new.
	changes, additions int
	// oldIsOffline says that the old version is on tape, and that files which may be its members are replaced.
	// isOffline says that the version which is to stand is on tape. The members of such a version are unknown.
	oldIsOffline, isOffline bool

	// hasNew says that a new version is held, and toDelete that the job will delete the root.
	hasNew, toDelete bool
	// rewritten says that the new version is later than the scan, and so may name files that the scan did not find.
	rewritten bool
	// withdrawn has the hidden name of the old version, while that is withdrawn.
	withdrawn storage.Staged
	// shelved says that it is on the storage.Shelf, and failuresWhenShelved is how many the job had by then.
	shelved             bool
	failuresWhenShelved int
	// done says that the root has been swapped, or that its swap has failed for good.
	done bool
	// lost says that it has been failed for good ahead of any swap, so that its held files can give up their room.
	lost bool

	status
	// postponed has it wait for the next swap, as when its writer may not have finished.
	postponed bool

	// group leads to the leader of its group, as in a union-find structure. Only a leader
	// has groupState and groupCause, which propagate sets.
	group      *root
	groupState state
	groupCause error
}

// state says whether a root can be swapped. A greater one is worse, and a group has the worst of its roots'.
type state int

const (
	ready state = iota
	waiting
	failed
)

func (r *root) dir() string {
	dir, _ := job.Split(r.path)
	return dir
}

func (r *root) isWithdrawn() bool { return r.withdrawn.Name != "" }

// discardWithdrawn removes the old version, if that is withdrawn.
func (r *root) discardWithdrawn(ctx context.Context, dest storage.WriteFS) {
	if r.isWithdrawn() {
		dest.Discard(ctx, r.withdrawn)
		r.withdrawn = storage.Staged{}
	}
}

// countHeld notes a member that is held until the root's group is swapped.
func (r *root) countHeld(replaces bool) {
	if replaces {
		r.changes++
	} else {
		r.additions++
	}
}

// membersChange reports whether any of the root's members is to be added, replaced or deleted.
func (r *root) membersChange() bool { return r.changes+r.additions > 0 || r.oldIsOffline }

func (r *root) fail(cause error) { r.state, r.cause = failed, cause }

// changedError says how a set has ceased to be what the job saw. A rerun may well succeed.
type changedError string

func (c changedError) Error() string { return string(c) }

// failAsChanged fails the root because of what has happened to one of its files, unless it has failed already.
func (r *root) failAsChanged(path, how string) {
	if r.state != failed {
		r.fail(changedError(job.Printable(path) + " " + how))
	}
}

func (r *root) leader() *root {
	for r.group != r {
		r.group = r.group.group
		r = r.group
	}
	return r
}

func (r *root) joinGroupOf(other *root) { r.leader().group = other.leader() }

// groupIsReady reports whether the root can be swapped, as of the last propagate.
func (r *root) groupIsReady() bool { return r.leader().groupState == ready }

// failure is why the root, or else its group, has failed.
func (r *root) failure() error { return cmp.Or(r.cause, r.leader().groupCause) }

// propagate gives each group the worst state of its roots, and of the groups that those need.
func propagate(roots []*root) {
	for _, r := range roots {
		r.leader().groupState = ready
	}
	for changed := true; changed; {
		changed = false
		worsen := func(r *root, to state, cause error) {
			if leader := r.leader(); to > leader.groupState {
				leader.groupState, leader.groupCause, changed = to, cause, true
			}
		}
		for _, r := range roots {
			worsen(r, r.state, r.cause)
			if r.postponed {
				worsen(r, waiting, nil)
			}
			for _, need := range r.needs {
				if leader := need.leader(); !need.done {
					worsen(r, leader.groupState, leader.groupCause)
				}
			}
		}
	}
}

// where returns the items for which keep is true, in a new slice.
func where[T any](items []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !keep(item) })
}

// rootTable has the roots that the job knows of, and their members. The members spill to disk, since one set may have millions.
type rootTable struct {
	ledger *listing.Ledger
	listed *listedFiles

	all    []*root
	byPath map[string]*root
	// For each member, links has a linked list of the roots that name it. A record is a root's index
	// and the offset of the previous record plus one, or 0. lastLink maps a member to the same for its last record.
	links    spill.Log
	lastLink spill.Table
	// linked holds each pair of a root's index and a member in those lists.
	linked spill.Table
	// newMembers has the members of the sets as they will be. Each root's status says which are its own.
	newMembers spill.Log
	// sharedInDoubt has the members that wait for markShared.
	sharedInDoubt spill.Queue
}

func (t *rootTable) close() {
	t.links.Close()
	t.lastLink.Close()
	t.linked.Close()
	t.newMembers.Close()
	t.sharedInDoubt.Close()
}

// add returns the root at a path, which may be known already.
func (t *rootTable) add(path string) *root {
	r := t.byPath[path]
	if r == nil {
		r = &root{path: path, index: len(t.all)}
		r.group = r
		t.byPath[path] = r
		t.all = append(t.all, r)
	}
	return r
}

func (t *rootTable) isWithdrawn(path string) bool {
	r := t.byPath[path]
	return r != nil && r.isWithdrawn()
}

// addMember notes that a root names a path. If that file is held, the root joins the group
// that it is held for. Exists says that the destination has a version of the file.
func (t *rootTable) addMember(r *root, path string, exists bool) error {
	_, known, err := t.linked.Add(strconv.Itoa(r.index)+"/"+path, spill.Value{})
	if known || err != nil {
		return err
	}
	fileState, _, err := t.ledger.Get(path)
	if err != nil {
		return err
	}
	if fileState == listing.StateHeld {
		holder, err := t.holderOf(path)
		if err != nil {
			return err
		}
		r.countHeld(exists)
		if holder != nil {
			r.joinGroupOf(holder)
		}
	}
	last, _, err := t.lastLink.Get(path)
	if err != nil {
		return err
	}
	offset, err := t.links.Append(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, uint64(r.index)), last[0]))
	if err != nil {
		return err
	}
	return t.lastLink.Put(path, spill.Value{uint64(offset) + 1})
}

// naming returns the roots that name a path, and are not done.
func (t *rootTable) naming(path string) (roots []*root, err error) {
	last, _, err := t.lastLink.Get(path)
	if err != nil {
		return nil, err
	}
	for link := last[0]; link > 0; {
		record, _, err := t.links.At(int64(link - 1))
		if err != nil {
			return nil, err
		}
		if r := t.all[binary.BigEndian.Uint64(record)]; !r.done {
			roots = append(roots, r)
		}
		link = binary.BigEndian.Uint64(record[8:])
	}
	return roots, nil
}

// noteWrite counts a file that is to be replaced or added for each root that names it.
// It joins those roots into one group, together with a further root unless that is nil.
func (t *rootTable) noteWrite(path string, further *root, replaces bool) error {
	roots, err := t.naming(path)
	for _, r := range roots {
		r.countHeld(replaces)
		if further != nil {
			r.joinGroupOf(further)
		}
		further = r
	}
	return err
}

// holderOf returns a root of the group with which a held file will be committed, or nil. A new root is its own holder.
func (t *rootTable) holderOf(path string) (*root, error) {
	if r := t.byPath[path]; r != nil && r.hasNew && !r.done {
		return r, nil
	}
	roots, err := t.naming(path)
	if len(roots) == 0 {
		return nil, err
	}
	return roots[0], err
}

// mustKeep reports whether a path is a member of a set that stays as it is, because it cannot be swapped.
func (t *rootTable) mustKeep(path string) (bool, error) {
	roots, err := t.naming(path)
	return slices.ContainsFunc(roots, func(r *root) bool { return !r.toDelete && !r.groupIsReady() }), err
}

// eachListed visits those of a root and its new members that the job copies or finds equal, the root first.
func (t *rootTable) eachListed(r *root, visit func(path string, file listedFile) error) error {
	visitListed := func(path string) error {
		file, found, err := t.listed.get(path)
		if !found || err != nil {
			return err
		}
		fileState, _, err := t.ledger.Get(path)
		if fileState == listing.StateSpared || fileState == listing.StateSkipped || err != nil {
			return err
		}
		return visit(path, file)
	}
	if err := visitListed(r.path); err != nil {
		return err
	}
	for offset := r.membersStart; offset < r.membersEnd; {
		path, next, err := t.newMembers.At(offset)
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
