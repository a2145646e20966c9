package ftp

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"sync"
	"time"

	"haul/internal/async"
	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

// maxLeftovers bounds the leftovers that a job keeps track of.
const maxLeftovers = 100_000

// resumer is the storage.Resumer of a Dest. It keeps in mind, by directory, the staged files of other jobs
// that are dead or may be. It is safe for concurrent use.
type resumer struct {
	dest   *Dest
	client *Client
	// notice is the one that Begin has been given.
	notice func(path, text string)
	// silent maps the heartbeat of another host's job to a function that reports whether it has stopped.
	silent sync.Map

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

func (r *resumer) note(dir string, n *node) {
	name := n.name()
	idle, old := staging.IsAbandoned(name, n.Time, staging.AdoptAfter), staging.IsAbandoned(name, n.Time, staging.RemoveAfter)
	r.mu.Lock()
	defer r.mu.Unlock()
	if (idle || isFromElsewhere(name)) && r.count < maxLeftovers {
		r.count++
		r.byDir[dir] = append(r.byDir[dir], leftover{name: name, isDir: n.Kind == job.Dir, idle: idle, old: old})
	}
}

// take removes the chosen leftovers of a directory from the table, and returns them.
func (r *resumer) take(dir string, chosen func(leftover) bool) (taken []leftover) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.byDir[dir]) > 0 {
		r.byDir[dir] = slices.DeleteFunc(r.byDir[dir], func(one leftover) bool {
			if !chosen(one) {
				return false
			}
			taken = append(taken, one)
			return true
		})
	}
	return taken
}

func (r *resumer) dirs() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.byDir))
}

// takeDead is take, except that it does not return the leftovers whose job turns out to be alive.
func (r *resumer) takeDead(ctx context.Context, dir string, chosen func(leftover) bool) []leftover {
	return slices.DeleteFunc(r.take(dir, chosen), func(l leftover) bool {
		return isFromElsewhere(l.name) && !r.ownerIsSilent(ctx, dir, l.name)
	})
}

// dropLeftovers removes the chosen ones whose jobs are dead, and those jobs' heartbeats.
func (r *resumer) dropLeftovers(ctx context.Context, dir string, chosen func(leftover) bool) {
	for _, l := range r.takeDead(ctx, dir, chosen) {
		r.dropLeftover(ctx, dir, l)
		r.dropHeartbeat(ctx, dir, l.name)
	}
}

func (r *resumer) dropHeartbeat(ctx context.Context, dir string, of string) {
	heartbeat := heartbeatOf(of)
	for _, l := range r.take(dir, func(l leftover) bool { return l.name == heartbeat }) {
		r.dropLeftover(ctx, dir, l)
	}
}

func (r *resumer) dropLeftover(ctx context.Context, dir string, l leftover) {
	at := job.Join(dir, l.name)
	if !l.isDir {
		r.dest.discard(storage.Staged{Path: at, Name: l.name})
		return
	}
	// It holds no data, and at most a name that was tried. The next job tries again.
	_ = r.dest.List(ctx, at, func(name string) error { return r.dest.Remove(ctx, job.Join(at, name), job.Dir) })
	_ = r.dest.Remove(ctx, at, job.Dir)
}

// DropLeftoversOf removes what dead jobs have staged for an entry.
func (r *resumer) DropLeftoversOf(ctx context.Context, e *job.Entry) {
	dir, _ := job.Split(e.Path)
	r.dropLeftovers(ctx, dir, func(l leftover) bool {
		as := r.dest.stagedAs(e)
		sameFile := staging.FileHash(l.name) == staging.FileHashOf(as)
		return !l.isDir && (staging.SameVersion(l.name, as) || sameFile && l.idle)
	})
}

// Resume adopts what a dead job has staged of this version of a file. Upload finds out how much that is.
//
// A job that was only silent may go on writing to the file, but it writes the same version's bytes.
func (r *resumer) Resume(ctx context.Context, e *job.Entry) (storage.Writer, ranges.Set) {
	dir, _ := job.Split(e.Path)
	defer r.DropLeftoversOf(ctx, e)
	dead := r.takeDead(ctx, dir, func(l leftover) bool {
		return !l.isDir && staging.SameVersion(l.name, r.dest.stagedAs(e))
	})
	var adopted storage.Writer
	for _, l := range dead {
		r.dropHeartbeat(ctx, dir, l.name)
		if adopted != nil {
			r.dropLeftover(ctx, dir, l)
		} else {
			adopted = r.adopt(ctx, e, l)
		}
	}
	return adopted, nil
}

// adopt returns nil if it fails. Of two jobs that try at once, the rename chooses one.
func (r *resumer) adopt(ctx context.Context, e *job.Entry, l leftover) storage.Writer {
	created, err := r.dest.Create(ctx, e)
	if err != nil {
		return nil
	}
	f := created.(*writer)
	dir, _ := job.Split(e.Path)
	if err := r.dest.rename(ctx, job.Join(dir, l.name), f.staged().HiddenPath()); err != nil {
		f.Discard()
		return nil
	}
	f.begun, f.fromElsewhere = true, isFromElsewhere(l.name)
	return f
}

// KeepLeftoversOf takes an entry's leftovers out of the table, so that they are neither removed nor reported.
func (r *resumer) KeepLeftoversOf(e *job.Entry) {
	dir, _ := job.Split(e.Path)
	r.take(dir, func(l leftover) bool { return !l.isDir && staging.SameVersion(l.name, r.dest.stagedAs(e)) })
}

// DropLeftovers removes the leftovers that no file has claimed, in the directories that the job covers whole.
// It gives a notice for those that it leaves because their jobs may only be suspended.
func (r *resumer) DropLeftovers(ctx context.Context, covers func(dir string) bool) {
	for _, dir := range r.dirs() {
		if covers(dir) {
			r.dropLeftovers(ctx, dir, func(l leftover) bool { return l.old })
		}
	}
	r.reportLeftovers(covers, "unfinished files of a job on another host are left alone (%d, as in %s); a job removes them after an idle day")
}

// ReportLeftovers gives a notice for the leftovers in the directories that the job does not cover whole.
func (r *resumer) ReportLeftovers(context.Context, func(dir string) bool) {
	r.reportLeftovers(func(string) bool { return true },
		"unfinished files of another job are left alone (%d, as in %s); run that job again to finish them, or sync their directory to remove them")
}

// reportLeftovers takes all leftovers of the chosen directories, and gives one notice with their number and one directory.
func (r *resumer) reportLeftovers(chosen func(dir string) bool, format string) {
	var count int
	var where string
	for _, dir := range slices.DeleteFunc(r.dirs(), func(dir string) bool { return !chosen(dir) }) {
		if rest := r.take(dir, func(leftover) bool { return true }); len(rest) > 0 {
			count, where = count+len(rest), dir
		}
	}
	if count > 0 {
		r.notice("", fmt.Sprintf(format, count, r.client.URL+r.dest.locate(where)))
	}
}

// EndStaging has nothing to do, since the heartbeat lasts until Close.
func (r *resumer) EndStaging(context.Context) {}

// StagedByLiveJob is false, since it would take a wait for the other job's heartbeat to tell.
func (r *resumer) StagedByLiveJob(context.Context, *job.Entry) bool { return false }

// FindLeftovers finds what dead jobs left in a directory.
func (r *resumer) FindLeftovers(ctx context.Context, dir string) { _, _ = r.dest.dirs.load(ctx, dir) } // A drop box cannot be listed.

// KeepForResume keeps a staged file for a rerun to take up, unless it is empty.
func (r *resumer) KeepForResume(ctx context.Context, p storage.Staged, size int64) {
	if size == 0 {
		r.dest.discard(p)
		return
	}
	staging.Release(p.Name)
	r.dest.heartbeat.release(p.HiddenPath())
}

// ownerIsSilent reports whether a job on another host shows no sign of life. It listens once for each job.
func (r *resumer) ownerIsSilent(ctx context.Context, dir string, name string) bool {
	listen := sync.OnceValue(func() bool { return r.watchHeartbeat(ctx, r.dest.locate(dir), name) })
	first, _ := r.silent.LoadOrStore(heartbeatOf(name), listen)
	return first.(func() bool)()
}

// watchHeartbeat watches the staged file too, since a job that has one session, or is of an earlier release, does not beat while it sends.
func (r *resumer) watchHeartbeat(ctx context.Context, dir string, name string) (silent bool) {
	commands := append(versionCommands(path.Join(dir, name)), "CWD "+path.Join(dir, heartbeatOf(name)))
	same := func(a, b reply) bool { return a.ok() == b.ok() && a.value() == b.value() }
	first, err := r.client.exchange(ctx, commands...)
	for start := time.Now(); err == nil && time.Since(start) < silenceLimit; {
		if err := async.Sleep(ctx, listenEvery); err != nil {
			return false
		}
		var now []reply
		now, err = r.client.exchange(ctx, commands...)
		if !slices.EqualFunc(first, now, same) {
			return false
		}
	}
	return err == nil
}
