package ftp

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

// maxLeftovers bounds those that a job keeps in mind.
const maxLeftovers = 100_000

// leftovers are the staged files of other jobs that are dead or may be, by directory. It is safe for concurrent use.
type leftovers struct {
	mu    sync.Mutex
	count int
	byDir map[string][]leftover
}

type leftover struct {
	name  string
	isDir bool
	// idle and old say that it has lain untouched for minutes, and for a day. Both hold for one whose process has died here.
	idle, old bool
}

func (l *leftovers) note(dir string, n *node) {
	name := n.name()
	idle, old := staging.IsAbandoned(name, n.Time, staging.AdoptAfter), staging.IsAbandoned(name, n.Time, staging.RemoveAfter)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byDir == nil {
		l.byDir = make(map[string][]leftover)
	}
	if (idle || isFromElsewhere(name)) && l.count < maxLeftovers {
		l.count++
		l.byDir[dir] = append(l.byDir[dir], leftover{name: name, isDir: n.Kind == job.Dir, idle: idle, old: old})
	}
}

// take removes the chosen ones from a directory's, and returns them.
func (l *leftovers) take(dir string, chosen func(leftover) bool) (taken []leftover) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.byDir[dir]) > 0 {
		l.byDir[dir] = slices.DeleteFunc(l.byDir[dir], func(one leftover) bool {
			if !chosen(one) {
				return false
			}
			taken = append(taken, one)
			return true
		})
	}
	return taken
}

func (l *leftovers) dirs() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Keys(l.byDir))
}

// takeDead is take for those whose jobs are dead. A live job's are forgotten.
func (d *Dest) takeDead(ctx context.Context, dir string, chosen func(leftover) bool) []leftover {
	return slices.DeleteFunc(d.leftovers.take(dir, chosen), func(l leftover) bool {
		return isFromElsewhere(l.name) && !d.ownerIsSilent(ctx, dir, l.name)
	})
}

// dropLeftovers removes the chosen ones whose jobs are dead, and those jobs' heartbeats.
func (d *Dest) dropLeftovers(ctx context.Context, dir string, chosen func(leftover) bool) {
	for _, l := range d.takeDead(ctx, dir, chosen) {
		d.dropLeftover(ctx, dir, l)
		d.dropHeartbeat(ctx, dir, l.name)
	}
}

func (d *Dest) dropHeartbeat(ctx context.Context, dir string, of string) {
	heartbeat := heartbeatOf(of)
	for _, l := range d.leftovers.take(dir, func(l leftover) bool { return l.name == heartbeat }) {
		d.dropLeftover(ctx, dir, l)
	}
}

func (d *Dest) dropLeftover(ctx context.Context, dir string, l leftover) {
	at := job.Join(dir, l.name)
	if !l.isDir {
		d.discard(storage.Staged{Path: at, Name: l.name})
		return
	}
	// It holds no data, and at most a name that was tried. The next job tries again.
	_ = d.List(ctx, at, func(name string) error { return d.Remove(ctx, job.Join(at, name), job.Dir) })
	_ = d.Remove(ctx, at, job.Dir)
}

// DropLeftoversOf removes what dead jobs have staged for an entry.
func (d *Dest) DropLeftoversOf(ctx context.Context, e *job.Entry) {
	dir, _ := job.Split(e.Path)
	d.dropLeftovers(ctx, dir, func(l leftover) bool {
		as := d.stagedAs(e)
		sameFile := staging.FileHash(l.name) == staging.FileHashOf(as)
		return !l.isDir && (staging.SameVersion(l.name, as) || sameFile && l.idle)
	})
}

// Resume adopts what a dead job has staged of this version of a file. Upload finds out how much that is.
//
// A job that was only silent may go on writing to the file, but it writes the same version's bytes.
func (d *Dest) Resume(ctx context.Context, e *job.Entry) (storage.Writer, ranges.Set) {
	dir, _ := job.Split(e.Path)
	defer d.DropLeftoversOf(ctx, e)
	dead := d.takeDead(ctx, dir, func(l leftover) bool {
		return !l.isDir && staging.SameVersion(l.name, d.stagedAs(e))
	})
	var adopted storage.Writer
	for _, l := range dead {
		d.dropHeartbeat(ctx, dir, l.name)
		if adopted != nil {
			d.dropLeftover(ctx, dir, l)
		} else {
			adopted = d.adopt(ctx, e, l)
		}
	}
	return adopted, nil
}

// adopt returns nil if it fails. Of two jobs that try at once, the rename chooses one.
func (d *Dest) adopt(ctx context.Context, e *job.Entry, l leftover) storage.Writer {
	f, err := d.newWriter(ctx, e)
	if err != nil {
		return nil
	}
	dir, _ := job.Split(e.Path)
	if d.rename(ctx, job.Join(dir, l.name), f.staged().HiddenPath()) != nil {
		f.Discard()
		return nil
	}
	f.begun, f.fromElsewhere = true, isFromElsewhere(l.name)
	return f
}

// KeepLeftoversOf forgets them, so that they are neither removed nor reported.
func (d *Dest) KeepLeftoversOf(e *job.Entry) {
	dir, _ := job.Split(e.Path)
	d.leftovers.take(dir, func(l leftover) bool { return !l.isDir && staging.SameVersion(l.name, d.stagedAs(e)) })
}

// DropLeftovers removes those that no file has claimed, in the directories that the job covers whole.
// It tells of those that it leaves because their jobs may only be resting.
func (d *Dest) DropLeftovers(ctx context.Context, covers func(dir string) bool) {
	for _, dir := range d.leftovers.dirs() {
		if covers(dir) {
			d.dropLeftovers(ctx, dir, func(l leftover) bool { return l.old })
		}
	}
	d.reportLeftovers(covers, "unfinished files of a job on another host are left alone (%d, as in %s); a job removes them after an idle day")
}

// ReportLeftovers tells of those in the directories that the job does not cover whole.
func (d *Dest) ReportLeftovers(context.Context, func(dir string) bool) {
	d.reportLeftovers(func(string) bool { return true },
		"unfinished files of another job are left alone (%d, as in %s); run that job again to finish them, or sync their directory to remove them")
}

// reportLeftovers forgets those in the chosen directories, and gives one notice with their number and a directory.
func (d *Dest) reportLeftovers(chosen func(dir string) bool, format string) {
	var count int
	var where string
	for _, dir := range slices.DeleteFunc(d.leftovers.dirs(), func(dir string) bool { return !chosen(dir) }) {
		if rest := d.leftovers.take(dir, func(leftover) bool { return true }); len(rest) > 0 {
			count, where = count+len(rest), dir
		}
	}
	if count > 0 {
		d.notice("", fmt.Sprintf(format, count, d.URL+d.locate(where)))
	}
}

// removeOwn removes something that haul has made on the server, by DELE or RMD, after
// the commands ahead. It fails only if the server cannot be asked.
func (d *Dest) removeOwn(verb, file string, ahead ...string) error {
	replies, err := d.ask(d.life, append(ahead, verb+" "+file)...)
	if err == nil {
		d.reportIfLeft(file, replies[len(ahead)])
	}
	return err
}

// reportIfLeft takes the reply to a removal, and tells the user once if the login may not remove what haul makes.
func (d *Dest) reportIfLeft(file string, removal reply) {
	if removal.ok() {
		return
	}
	seen, _ := d.sight(d.life, file) // If the server is lost, the job says so.
	if seen[file].exists {
		d.noticeOnce("left", fmt.Sprintf("haul cannot remove its temporary files, such as %s (%v); have the %s* names removed on the server", d.URL+file, removal, ownPrefix))
	}
}

// EndStaging has nothing to do, since the heartbeat lasts until Close.
func (d *Dest) EndStaging(context.Context) {}

// StagedByLiveJob is false, since it would take a wait for the other job's heartbeat to tell.
func (d *Dest) StagedByLiveJob(context.Context, *job.Entry) bool { return false }
