package posix

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

// leftovers finds the files that other jobs have staged, and removes those of dead
// jobs that no rerun can use. It is safe for concurrent use, as far as storage.Resumer asks.
type leftovers struct {
	tree   *destTree
	lister *lister
	table  leftoverTable
	owners owners
	// group is nil in a job that has joined none.
	group *group
	// followsCutRun says that the job has met the lease of an earlier one for the same names, which did not finish.
	followsCutRun bool
}

// inspected is a leftover as it is now.
type inspected struct {
	leftover
	owner    staging.Owner
	info     *storage.Info
	liveness liveness
}

func (ls *leftovers) FindLeftovers(_ context.Context, path string) {
	_ = ls.lister.listFirst(path, func(dir *directory, name string) { ls.sweep(dir, name, true) }) // A drop box cannot be listed.
}

// sweep deals with a staging name that has been listed, and that the table does not have. It removes
// that of a dead job. With remember it adds the others to the table, and also those that hold data.
func (ls *leftovers) sweep(dir *directory, name string, remember bool) {
	if !ls.tree.spec.Writes() || ls.table.has(dir.path, name) {
		return
	}
	info, err := lookAt(dir.fd, name)
	if err != nil || ls.isJournalInUse(dir, name) {
		return
	}
	found := leftover{dir.path, name, unclaimed}
	ls.owners.noteLease(dir, name)
	holdsData := staging.IsData(name) && info.Size > 0
	switch {
	case staging.OwnerOf(name).IsGroup():
		ls.sweepGroupName(dir, found, info, remember)
		return
	case guardsOldVersion(dir, name): // It goes at the job's end if the job has replaced its file.
	case remember && (staging.IsLease(name) || holdsData): // Their owner's lease may be yet to be listed.
	case ls.livenessOf(name, info) == dead:
		ls.drop(found)
		return
	}
	if remember {
		ls.table.add(found)
	}
}

// isJournalInUse is true for the journal of a staged file that exists, or is just being adopted.
func (ls *leftovers) isJournalInUse(dir *directory, name string) bool {
	stem, isJournal := strings.CutSuffix(name, staging.JournalSuffix)
	if !isJournal {
		return false
	}
	_, err := lookAt(dir.fd, stem+staging.DataSuffix)
	return err == nil || ls.table.has(dir.path, stem+staging.DataSuffix)
}

func (ls *leftovers) livenessOf(name string, info *storage.Info) liveness {
	owner := staging.OwnerOf(name)
	if owner.IsGroup() { // sweepGroupName has spared those of a live job.
		return dead
	}
	result := ls.owners.livenessOf(ls.tree.at, name, info)
	if result == livenessUnknown && ls.group.succeeds(owner) && isRemovable(name, info) {
		return silent
	}
	return result
}

func (ls *leftovers) inspect(l leftover) (now inspected, exists bool) {
	now = inspected{leftover: l, owner: staging.OwnerOf(l.name)}
	err := ls.tree.dirs.with(l.dir, func(dir *directory) (err error) {
		now.info, err = lookAt(dir.fd, l.name)
		return err
	})
	if err != nil {
		return now, false
	}
	now.liveness = ls.livenessOf(l.name, now.info)
	return now, true
}

// inspectAll visits those in the table that still exist. It looks at their owners' leases anew.
func (ls *leftovers) inspectAll(visit func(inspected)) {
	ls.owners.forgetChecks()
	ls.table.each(func(l leftover) {
		if now, exists := ls.inspect(l); exists {
			visit(now)
		}
	})
}

// of returns what other jobs have staged for an entry's name.
func (ls *leftovers) of(e *job.Entry) []leftover {
	if ls.table.isEmpty() {
		return nil
	}
	dir, _ := job.Split(e.Path)
	return ls.table.of(dir, staging.FileHashOf(ls.tree.localEntry(e)))
}

func (ls *leftovers) StagedByLiveJob(_ context.Context, e *job.Entry) bool {
	return slices.ContainsFunc(ls.of(e), func(l leftover) bool {
		now, exists := ls.inspect(l)
		return exists && now.liveness == alive
	})
}

func (ls *leftovers) DropLeftoversOf(_ context.Context, e *job.Entry) {
	for _, l := range ls.of(e) {
		now, exists := ls.inspect(l)
		if exists && now.liveness >= silent && !ls.heldByLiveGroup(now) {
			ls.drop(l)
		} else if l.state != spared {
			ls.table.mark(l, superseded)
		}
	}
}

func (ls *leftovers) KeepLeftoversOf(e *job.Entry) {
	for _, l := range ls.of(e) {
		ls.table.mark(l, spared)
	}
}

// drop removes a leftover with its journal, unless an FTP client may yet come back for it.
func (ls *leftovers) drop(l leftover) {
	var guards bool
	_ = ls.tree.dirs.with(l.dir, func(dir *directory) error { // Without its directory it guards nothing.
		guards = guardsOldVersion(dir, l.name)
		return nil
	})
	if guards {
		return
	}
	ls.tree.dirty.Store(true)
	if staging.IsData(l.name) {
		ls.tree.discardIn(l.dir, staging.JournalName(l.name))
	}
	ls.tree.discardIn(l.dir, l.name)
	if ls.table.has(l.dir, l.name) {
		ls.table.mark(l, gone)
	}
}

// DropLeftovers removes the files of dead jobs that this one has replaced, and
// those that no file has claimed in the directories that it covers whole.
func (ls *leftovers) DropLeftovers(_ context.Context, covers func(dir string) bool) {
	// A dead job's lease stays for as long as a rerun may need it as proof.
	var leases []inspected
	hasFiles := make(map[staging.Owner]bool)
	ls.inspectAll(func(l inspected) {
		if staging.IsLease(l.name) {
			leases = append(leases, l)
			return
		}
		dropped := ls.dropIfUnwanted(l, covers(l.dir))
		if !dropped && len(hasFiles) < maxLeaseHolders {
			hasFiles[l.owner] = true
		}
	})
	for _, l := range leases {
		if l.liveness < silent {
			continue
		}
		lease, _ := staging.ParseLease(l.name)
		sameNames := lease.Target == uint16(ls.tree.target()) || covers(l.dir)
		ls.followsCutRun = ls.followsCutRun || sameNames
		if l.owner.Local() || staging.IsReleased(l.name) || sameNames && !hasFiles[l.owner] {
			ls.drop(l.leftover)
		}
	}
}

// dropIfUnwanted reports whether a leftover was one to remove.
func (ls *leftovers) dropIfUnwanted(l inspected, covered bool) bool {
	switch {
	case l.state == spared:
		return false
	case l.owner.IsGroup():
		return covered && ls.dropGroupLeftover(l)
	case l.state == superseded && l.liveness >= silent,
		l.liveness == dead && (covered || !staging.IsData(l.name)),
		l.liveness == silent && covered && ls.group.inheritsFrom(l.owner):
		ls.drop(l.leftover)
		return true
	default:
		return false
	}
}

// sparesFilesBelowTop reports whether files in directories below the top wait for a rerun.
func (ls *leftovers) sparesFilesBelowTop() (found bool) {
	ls.table.each(func(l leftover) {
		if !found && l.state == spared && l.dir != "." {
			_, found = ls.inspect(l)
		}
	})
	return found
}

// ReportLeftovers gives notice of the staged files that stay, unless their job is seen to run on this host.
func (ls *leftovers) ReportLeftovers(ctx context.Context, covers func(dir string) bool) {
	if ls.followsCutRun {
		ls.searchExtraDirs(ctx, covers)
	}
	var count int
	var first string
	var mayRun bool
	ls.inspectAll(func(l inspected) {
		if l.liveness == alive && l.owner.Local() || ls.group.owns(l) {
			return
		}
		if count == 0 {
			first = l.path()
		}
		count++
		mayRun = mayRun || l.liveness != dead || ls.heldByLiveGroup(l)
	})
	if count == 0 {
		return
	}
	whose, remedy := "of a job that has ended", "that job's rerun takes them up, and `haul clean` removes them"
	if mayRun {
		whose, remedy = "of a job that may still run", "if it has ended, remove them, as `haul clean` does once it can be sure"
	}
	ls.tree.notice("", fmt.Sprintf("the destination holds %s %s, such as %s; %s", english.Plural(count, "hidden file", ""), whose, job.Printable(first), remedy))
}

// searchExtraDirs looks for staged files in the directories that the source lacks, since an earlier run may
// have written there before the source changed. Such trees may be large, so it is only for the rerun of a cut job.
func (ls *leftovers) searchExtraDirs(ctx context.Context, covers func(dir string) bool) {
	var queue spill.Log
	defer queue.Close()
	_, _ = queue.Append([]byte("."))                // The first record stays in memory.
	_ = queue.Each(ctx, func(record []byte) error { // What is not found is left to `haul clean`.
		path := string(record)
		if path != "." && !covers(path) {
			ls.FindLeftovers(ctx, path)
		}
		dir, err := ls.tree.dirs.get(path)
		if err != nil {
			return nil
		}
		defer ls.tree.dirs.put(dir)
		// Beside the job's own names, the top may hold anything.
		inJob := path != "." || covers(".")
		for entry := range entriesIn(dir.fd) {
			subdir := job.Join(path, entry.Name())
			if entry.IsDir() && !strings.HasPrefix(entry.Name(), staging.Prefix) && (inJob || covers(subdir)) {
				if _, err := queue.Append([]byte(subdir)); err != nil {
					return err
				}
			}
		}
		return nil
	})
}
