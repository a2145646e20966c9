package posix

import (
	"context"
	"fmt"
	"strings"

	"github.com/dustin/go-humanize/english"
	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
)

// FindLeftovers finds what other jobs have staged in a directory, and removes what is of no use to anyone.
func (d *Dest) FindLeftovers(ctx context.Context, path string) {
	_, _ = d.names(path, true, func(string) error { return nil }) // a drop box cannot be listed
}

// sweep deals with a staging name that has been listed. With note it keeps the file in mind
// for later, and otherwise it removes that of a dead job, unless that is kept in mind already.
func (d *Dest) sweep(dir *directory, name string, owner stagingOwner, note bool) {
	if !d.spec.Writes() || d.leftovers.has(dir.path, name) {
		return
	}
	item, err := lookAt(dir.fd, name)
	if err != nil || d.goesWithItsFile(dir, name) {
		return
	}
	found := leftover{dir.path, name, unclaimed}
	isLease := d.owners.noteLease(dir, name, owner)
	holdsData := strings.HasSuffix(name, dataSuffix) && item.Size > 0
	switch {
	case owner.ofShards():
		d.sweepForShards(dir, found, item, note)
	case d.guardsUpload(found): // It goes at the job's end if the job has replaced its file.
		if note {
			d.leftovers.add(found)
		}
	case note && (isLease || holdsData): // their owner's lease may be yet to be listed
		d.leftovers.add(found)
	case d.fateOf(name, owner, item) == ended:
		d.dropLeftover(found, item)
	case note:
		d.leftovers.add(found)
	}
}

// goesWithItsFile is true for the journal of a staged file that is there, or is just being taken up.
func (d *Dest) goesWithItsFile(dir *directory, name string) bool {
	stem, isJournal := strings.CutSuffix(name, journalSuffix)
	if !isJournal {
		return false
	}
	_, err := lookAt(dir.fd, stem+dataSuffix)
	return err == nil || d.leftovers.has(dir.path, stem+dataSuffix)
}

func (d *Dest) fateOf(name string, owner stagingOwner, item *storage.Info) fate {
	if owner.ofShards() { // sweepForShards has spared those of a live job
		return ended
	}
	result := d.owners.fateOf(d.at, name, owner, item)
	if result == unknown && d.shards.succeeds(owner) && isRemovable(name, item) {
		return silent
	}
	return result
}

// inspected is a leftover as it is now.
type inspected struct {
	leftover
	owner stagingOwner
	item  *storage.Info
	fate  fate
}

// inspect reports whether a leftover is still there.
func (d *Dest) inspect(l leftover) (now inspected, there bool) {
	now.leftover = l
	err := d.dirs.with(l.dir, func(dir *directory) (err error) {
		now.owner, _ = parseStagingName(dir.id, l.name)
		now.item, err = lookAt(dir.fd, l.name)
		return err
	})
	if err != nil {
		return now, false
	}
	now.fate = d.fateOf(l.name, now.owner, now.item)
	return now, true
}

// leftoversOf returns what other jobs have staged for an entry's name.
func (d *Dest) leftoversOf(e *job.Entry) []leftover {
	if d.leftovers.isEmpty() {
		return nil
	}
	dir, _ := job.Split(e.Path)
	return d.leftovers.of(dir, nameHashIn(stagingName(storage.FileID{}, d.stagedAs(e), dataSuffix)))
}

// stagedAs is an entry under the name that it takes at the destination.
func (d *Dest) stagedAs(e *job.Entry) *job.Entry {
	if d.renamed == "" {
		return e
	}
	return &job.Entry{Path: d.renamed, Size: e.Size, ModTime: e.ModTime}
}

// DropLeftoversOf removes what dead jobs have staged for an entry, which is now in place.
func (d *Dest) DropLeftoversOf(ctx context.Context, e *job.Entry) {
	for _, l := range d.leftoversOf(e) {
		now, there := d.inspect(l)
		if there && now.fate >= silent && !d.heldByLiveShards(now) {
			d.dropLeftover(l, now.item)
		} else if l.state != spared {
			d.leftovers.mark(l, superseded)
		}
	}
}

// KeepLeftoversOf keeps what has been staged for an entry that has failed, so that a rerun can still take it up.
func (d *Dest) KeepLeftoversOf(e *job.Entry) {
	for _, l := range d.leftoversOf(e) {
		d.leftovers.mark(l, spared)
	}
}

func (d *Dest) dropLeftover(l leftover, item *storage.Info) {
	if d.guardsUpload(l) {
		return
	}
	d.changed.Store(true)
	switch {
	case item.Kind == job.Dir:
		_ = d.dirs.with(l.dir, func(dir *directory) error {
			removeProbeDir(dir.fd, l.name)
			return nil
		})
	case strings.HasSuffix(l.name, dataSuffix):
		d.discard(storage.Staged{l.path(), journalName(l.name)})
		d.discard(storage.Staged{l.path(), l.name})
	default:
		d.discard(storage.Staged{l.path(), l.name})
	}
	if d.leftovers.has(l.dir, l.name) {
		d.leftovers.mark(l, gone)
	}
}

// DropLeftovers removes the files of dead jobs that this one has replaced, and
// those that no file has claimed in the directories that it covers whole.
func (d *Dest) DropLeftovers(ctx context.Context, covers func(dir string) bool) {
	d.owners.lookAgain()
	// A dead job's lease stays for as long as a rerun may need it as proof.
	var leases []inspected
	hasFiles := make(map[stagingOwner]bool)
	d.leftovers.each(func(l leftover) {
		now, there := d.inspect(l)
		if _, isLease := parseLease(l.name); there && isLease {
			leases = append(leases, now)
		} else if there && !d.dropUnwanted(now, covers(l.dir)) && len(hasFiles) < maxLeaseHolders {
			hasFiles[now.owner] = true
		}
	})
	for _, l := range leases {
		lease, _ := parseLease(l.name)
		if l.fate < silent {
			continue
		}
		sameNames := lease.target == uint16(d.target()) || covers(l.dir)
		d.lease.followsCutRun = d.lease.followsCutRun || sameNames
		if l.owner.local() || isLetGo(l.name, l.owner) || sameNames && !hasFiles[l.owner] {
			d.dropLeftover(l.leftover, l.item)
		}
	}
}

// dropUnwanted reports whether a leftover was one to remove.
func (d *Dest) dropUnwanted(l inspected, covered bool) bool {
	switch {
	case l.state == spared:
		return false
	case l.owner.ofShards():
		return covered && d.dropOfShards(l)
	case l.state == superseded && l.fate >= silent:
	case l.fate == ended && (covered || !strings.HasSuffix(l.name, dataSuffix)):
	case l.fate == silent && covered && d.shards.inheritsFrom(l.owner):
	default:
		return false
	}
	d.dropLeftover(l.leftover, l.item)
	return true
}

// tellOfLeftovers gives notice of the staged files that the job has met and that stay,
// unless their job is seen to run on this host. It comes after LetGo.
func (d *Dest) tellOfLeftovers() {
	var count int
	var first string
	var doubtful bool
	d.owners.lookAgain()
	d.leftovers.each(func(l leftover) {
		now, there := d.inspect(l)
		if !there || now.fate == running && now.owner.local() || d.shards.owns(now) {
			return
		}
		if count == 0 {
			first = l.path()
		}
		count++
		doubtful = doubtful || now.fate != ended || d.heldByLiveShards(now)
	})
	if count == 0 {
		return
	}
	whose, remedy := "of a job that has ended", "that job's rerun takes them up, and `haul clean` removes them"
	if doubtful {
		whose, remedy = "of a job that may still run", "if it has ended, remove them, as `haul clean` does once it can be sure"
	}
	d.notice("", fmt.Sprintf("the destination holds %s %s, such as %s; %s", english.Plural(count, "hidden file", ""), whose, job.Printable(first), remedy))
}

// leftover describes a staged file for `haul clean`, and removes it if its job is dead.
func (s *scanner) leftover(dir *directory, name string, owner stagingOwner) *storage.Info {
	path := job.Join(dir.path, name)
	item, err := lookAt(dir.fd, name)
	if err != nil {
		return nil // its job has just published it
	}
	s.findLeases(dir)
	item.Path, item.Leftover = path, job.InUse
	if owner.ofShards() && isMine(item) {
		err = s.shardLeftover(dir, name, item)
	} else if s.owners.fateOf(s.at, name, owner, item) == ended && !guardsOldVersion(dir, name) {
		item.Leftover = job.Abandoned
		if !s.spec.DryRun && item.Kind == job.Dir {
			removeProbeDir(dir.fd, name)
		} else if !s.spec.DryRun {
			err = removeUnnoticed(dir.fd, name)
		}
	}
	if err != nil && !isAny(err, unix.ENOENT) {
		return unreadable(path, "remove it", err)
	}
	if _, isLease := parseLease(name); isLease {
		return nil // it is no unfinished file
	}
	return item
}

// findLeases lists a directory once more, since a lease may come after the files that it speaks for.
func (s *scanner) findLeases(dir *directory) {
	s.findingLeases.Lock()
	defer s.findingLeases.Unlock()
	if s.leasesFoundIn == dir.id {
		return
	}
	s.leasesFoundIn = dir.id
	_ = eachName(dir.fd, func(name string) { // without its lease a job is not taken for dead
		if owner, staged := parseStagingName(dir.id, name); staged {
			s.owners.noteLease(dir, name, owner)
		}
	})
}
