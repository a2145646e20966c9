package swap

import (
	"cmp"
	"context"
	"encoding/binary"
	"strings"
	"sync"
	"time"

	"haul/fileset"
	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/storage"
	"haul/internal/wire"
)

// publisher sees that no root stands at the destination without its own members.
//
// It reads roots where they arrive, so it trusts no sender and costs nothing
// until a file is written. It parks a new root, and each new version of a file
// that a standing root names. The planner releases them, a group of sets at a time.
type publisher struct {
	checker
	// tree is the destination as readers see it now.
	tree storage.Tree
	// lookedAhead is the planner's own note that it has set sighted.
	lookedAhead bool
	unflushed   unflushedDirs
	listedFiles listedFiles
	copies      knownCopies
	// began is a moment before the first file was compared.
	began time.Time

	// asking is held by the goroutine that asks the sender, and guards ahead. stopAhead ends the goroutine that asks ahead.
	asking    sync.Mutex
	ahead     answersAhead
	stopAhead func()

	// publishing guards the rest, and keeps the publisher and the planner from flushing at once.
	publishing sync.Mutex
	roots      []*root
	rootAt     map[string]*root
	// sighted says that the list is far enough ahead for files to be replaced. Until then they wait in early.
	sighted bool
	early   []*engine.File
	// announced are the roots that the sender has named. The standing versions of the first announcedRead have been read.
	announced     []string
	announcedRead int
	// surveyed holds the directories that were searched for standing roots, and outdated
	// has a value of 1 for those that another job may have changed since.
	surveyed, outdated spill.Table
	// noRoots has the version of each file that was opened and found to be no root.
	noRoots spill.Table
	locks   *dirLocks
	// members has the paths that each look at a root has found.
	members spill.Log
	// adrift has a parked file of each directory in which some wait only because another job is at work there.
	adrift map[string]string
	// keepsTimes says that a file at the destination was seen to have its source's time, and sampledTime that one was looked at for that.
	keepsTimes, sampledTime bool
	// rerunFollows is set at the job's end, if the client will run it again for the sets that have changed.
	rerunFollows bool
	// toldOfSender says that the user knows that the sender cannot recheck.
	toldOfSender bool
	// guards maps a path to the last of a chain in guardLinks: the standing roots that name it.
	guards     spill.Table
	guardLinks spill.Log
	// guarded holds each pair of a root's index and a path in those chains.
	guarded spill.Table
	// parked has each parked file's staging name and entry.
	parked spill.Log
	// Under --update, added holds the files that replace none.
	added spill.Table

	// spared lists the files that --update leaves alone, and that may be roots. sparedMu guards it until the job ends.
	sparedMu sync.Mutex
	spared   spill.Log
}

// root is a name that has a root, or will have.
type root struct {
	path  string
	index int
	// standing has an old version in place, of oldHeight. Changes counts its members that are to be replaced or deleted.
	standing           bool
	oldHeight, changes int
	// additions counts the members that the standing version lacks, and that are parked.
	additions int
	// readVersion is the standing version whose members are guarded, and firstVersion the one that the job
	// set out to keep or replace, if any. Overtaken says that another job has put a further one in its place.
	readVersion, firstVersion uint64
	overtaken                 bool
	// fresh has a new version parked, and doomed is to be deleted.
	fresh, doomed bool
	// rewritten says that the new version is later than the scan, and may name what that did not find.
	rewritten bool
	// group leads to the root that stands for all that share a parked file with this one.
	group *root
	// withdrawn has a name while the old version is out of sight.
	withdrawn storage.Staged
	done      bool
	prospect
	// tooFresh has it wait for the next release, as its writer may not have finished.
	tooFresh bool
	// outlook is a leader's, and takes in its whole group and what that needs.
	outlook      readiness
	outlookCause error
}

func (r *root) leader() *root {
	for r.group != r {
		r.group = r.group.group
		r = r.group
	}
	return r
}

// Close leaves what was not released for a rerun to take up. No root appears any
// more, since the sender can no longer be asked about its members.
func (k *publisher) Close(ctx context.Context) {
	k.stopAhead()
	_ = k.eachParked(context.WithoutCancel(ctx), func(p storage.Staged, e *job.Entry) error { // the next job sweeps what is missed
		k.leaveParked(ctx, p, e)
		return nil
	})
	k.leaveSealed(ctx, k.early)
	for _, r := range k.roots {
		k.dropWithdrawn(ctx, r.path)
	}
	k.locks.dropTickets(ctx)
	k.tree.Close()
	k.surveyed.Close()
	k.outdated.Close()
	k.noRoots.Close()
	k.members.Close()
	k.guards.Close()
	k.guardLinks.Close()
	k.guarded.Close()
	k.parked.Close()
	k.spared.Close()
	k.added.Close()
	k.unflushed.paths.Close()
	k.listedFiles.close()
	k.copies.close()
}

// leaveParked keeps a finished file of any size for a rerun. One without data is as quickly made again.
func (k *publisher) leaveParked(ctx context.Context, p storage.Staged, e *job.Entry) {
	if e.HasData() && k.Resumer != nil {
		k.Resumer.KeepForResume(ctx, p, e.Size)
	} else {
		k.Dest.Discard(ctx, p)
	}
}

// leaveSealed is leaveParked for files that are complete, but not yet flushed.
func (k *publisher) leaveSealed(ctx context.Context, files []*engine.File) {
	if len(files) == 0 {
		return
	}
	parked, errs := k.Dest.Stage(ctx, engine.Writers(files))
	for i, f := range files {
		if errs[i] == nil {
			k.leaveParked(ctx, parked[i], &f.Entry)
		}
	}
}

func (k *publisher) rootFor(path string) *root {
	r := k.rootAt[path]
	if r == nil {
		r = &root{path: path, index: len(k.roots)}
		r.group, k.rootAt[path], k.roots = r, r, append(k.roots, r)
	}
	return r
}

func (k *publisher) walker(tree fileset.Tree) fileset.Walker {
	return fileset.Walker{Tree: tree, Parallelism: k.Dest.Caps().Metadata}
}

// noteChange joins the standing roots that name a file which is replaced, and the root that it is, if any.
func (k *publisher) noteChange(path string, with *root) error { return k.join(path, with, true) }

// join is noteChange for a file that may also be new.
func (k *publisher) join(path string, with *root, replaces bool) error {
	guards, err := k.guardsOf(path)
	for _, guard := range guards {
		guard.count(replaces)
		if with != nil {
			guard.leader().group = with.leader()
		}
		with = guard
	}
	return err
}

// count notes a member that waits for the root's group.
func (r *root) count(replaces bool) {
	if replaces {
		r.changes++
	} else {
		r.additions++
	}
}

// hasWaiting reports whether any of a root's members is to be added, replaced or deleted.
func (r *root) hasWaiting() bool { return r.changes+r.additions > 0 }

// guardsOf returns the standing roots that name a path.
func (k *publisher) guardsOf(path string) (guards []*root, err error) {
	last, _, err := k.guards.Get(path)
	for link := last[0]; link > 0 && err == nil; {
		var record []byte
		if record, _, err = k.guardLinks.At(int64(link - 1)); err == nil {
			if r := k.roots[binary.BigEndian.Uint64(record)]; !r.done {
				guards = append(guards, r)
			}
			link = binary.BigEndian.Uint64(record[8:])
		}
	}
	return guards, err
}

func (k *publisher) addGuard(path string, r *root) error {
	last, _, err := k.guards.Get(path)
	if err != nil {
		return err
	}
	offset, err := k.guardLinks.Append(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, uint64(r.index)), last[0]))
	if err != nil {
		return err
	}
	return k.guards.Put(path, spill.Value{uint64(offset) + 1})
}

func (k *publisher) parkedAt(offset int64) (p storage.Staged, e *job.Entry, next int64, err error) {
	record, next, err := k.parked.At(offset)
	if err != nil {
		return p, nil, 0, err
	}
	name, entry, _ := strings.Cut(string(record), "\x00")
	e, err = wire.UnmarshalEntry([]byte(entry))
	return storage.Staged{Path: e.Path, Name: name}, e, next, err
}

// eachParked visits the files that are parked still.
func (k *publisher) eachParked(ctx context.Context, visit func(storage.Staged, *job.Entry) error) error {
	for offset := int64(0); offset < k.parked.End(); {
		p, e, next, err := k.parkedAt(offset)
		if err != nil {
			return err
		}
		standing, _, err := k.Ledger.Get(p.Path)
		if err == nil && standing == engine.StateHeld {
			err = visit(p, e)
		}
		if offset = next; err != nil || ctx.Err() != nil {
			return cmp.Or(err, ctx.Err())
		}
	}
	return nil
}
