package run

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"

	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/remote"
	"haul/internal/session"
	"haul/internal/settle"
	"haul/internal/spill"
	"haul/internal/storage"
)

// Replica is a destination that holds copies of a source, with the job that fills it.
type Replica struct {
	Job
	Caller
}

// RemoveSynced removes from a job's sources the files that every replica holds, as client.RemoveSynced describes.
// It ignores the job's destination. The paths in failed, which may be nil, have failed at a replica, and stay.
func (r *Runner) RemoveSynced(ctx context.Context, j Job, c Caller, replicas []Replica, failed PathSet) (job.Summary, error) {
	if len(replicas) == 0 {
		return job.Summary{}, Usage("there is no destination", "name at least one")
	}
	if j.Selected {
		return job.Summary{}, Usage("RemoveSynced takes no FilesFrom", "use Rules")
	}
	t, release := r.newTask(j, c)
	defer release()
	if r.Logins == nil {
		// The source's login is shared by all replicas, and the server of a later one may have to dial it.
		t.logins.sshListens = true
	}
	t, err := t.expandToOne(ctx)
	if err != nil {
		return job.Summary{}, err
	}
	tasks := make([]task, len(replicas))
	for i, replica := range replicas {
		replica.Sources, j.Dest = t.Sources, replica.Dest
		if err := cmp.Or(replica.CheckRemoval(), j.CheckRemoval()); err != nil {
			return job.Summary{}, err
		}
		if replica.Skip.Existing {
			return job.Summary{}, errSkipsApartFromRemoval
		}
		tasks[i] = t
		tasks[i].Job, tasks[i].Caller = replica.Job, replica.Caller
	}
	summary, err := t.removeCopied(ctx, tasks, failed)
	return summary, cmp.Or(err, Outcome(summary))
}

// removal asks the destinations which files they hold, and has the source remove those.
type removal struct {
	// The operation makes the requests to the source, and reports to the user.
	*operation
	replicas []task
	failed   PathSet
	// operandGone says of each source's path whether it has been removed.
	operandGone map[string]bool
	summary     job.Summary
}

// removeCopied leaves failures of single files to the summary. In a dry run it says what it would remove.
func (t task) removeCopied(ctx context.Context, replicas []task, failed PathSet) (job.Summary, error) {
	t.Draining = true
	spec, err := t.sourceSpec()
	if err != nil {
		return job.Summary{}, err
	}
	r := &removal{operation: t.newRequest(spec), replicas: replicas, failed: failed, operandGone: make(map[string]bool)}
	if t.DryRun {
		err = r.preview(ctx)
	} else {
		err = r.removeUntilUninterrupted(ctx)
	}
	return r.summary, err
}

// query returns a job that asks a replica about the files that may be removed.
func (r *removal) query(replica task) task {
	replica.Mode, replica.Sources, replica.Rules, replica.Settle = r.Mode, r.Sources, r.Rules, r.Settle
	replica.Selected, replica.Continues, replica.MustSeeWriters = r.Selected, r.Continues, r.MustSeeWriters
	replica.OneFileSystem = r.OneFileSystem
	replica.Draining, replica.Itemize, replica.Watch, replica.RemoveSourceFiles = true, true, false, false
	return replica
}

// removeUntilUninterrupted repeats confirmAndRemove if the source's server was lost during it. A removal that
// died may have left a file under a hidden name, which confirming restores. It may also have removed whole operands.
func (r *removal) removeUntilUninterrupted(ctx context.Context) error {
	r.repeats.open(r.spec.Writes())
	defer r.repeats.close()
	for _, source := range r.Sources {
		r.operandGone[path.Clean(source.Path)] = false
	}
	for {
		before := r.repeats.retries()
		err := r.confirmAndRemove(ctx)
		interrupted := r.repeats.retries() > before
		var missing string
		if errors.Is(err, job.ErrNoSource) && r.repeats.retries() > 0 {
			missing = job.AsError(err).Path
		} else if err != nil || !interrupted {
			return err
		}
		left := slices.DeleteFunc(slices.Clone(r.Sources), func(source Location) bool {
			return r.operandGone[path.Clean(source.Path)] || source.String() == missing
		})
		if !interrupted && len(left) == len(r.Sources) {
			return err
		}
		if r.Sets && len(left) < len(r.Sources) {
			r.notice("the server was lost while it removed sets, so members whose root has gone may stay at the source")
		}
		if len(left) == 0 {
			return nil
		}
		r.Sources = left
		r.repeats.nextAttempt()
		r.spec, err = r.sourceSpec()
		if err != nil {
			return err
		}
	}
}

func (r *removal) confirmAndRemove(ctx context.Context) error {
	var confirmed confirmations
	defer confirmed.close()
	for i, replica := range r.replicas {
		query := r.query(replica)
		query.confirm, query.Update = true, false
		query.OnEvent = func(e job.Event) {
			switch {
			case (e.Type == job.Confirmed || e.Type == job.Copied) && r.skipped.has(e.Path):
			// Storage reports a failed fsync only once, so a file that has failed is not trusted when it is confirmed.
			case e.Type == job.Confirmed && !r.failed.mayCover(e.Path):
				confirmed.add(i, e.Path, e.Version)
			// With Settle there is no notice, because the file may have settled only since the transfer.
			case e.Type == job.Copied && e.Kind != job.Dir && r.Settle == 0:
				r.emit(job.Event{Type: job.Notice, Path: e.Path, Detail: "it stays at the source, as " + replica.Dest.String() + " lacks this version of it"})
			case e.Type == job.Failed && !r.failed[e.Path] && !r.repeats.isRepeat(e):
				r.summary.Failed++
				r.emit(e)
			// A notice without a path concerns the connection.
			case e.Type == job.Notice && e.Path == "":
				r.emit(e)
			}
		}
		_, err := query.transfer(ctx)
		if err := cmp.Or(confirmed.err, err); !RanToEnd(err) {
			return err
		}
	}
	if confirmed.most < len(r.replicas) {
		return nil
	}
	return r.remove(ctx, nil, confirmed.byAll(len(r.replicas)))
}

// preview is the dry run. It assumes that every file would be copied, except those that have failed and those that would be skipped.
func (r *removal) preview(ctx context.Context) error {
	var staying settle.ProofList
	defer staying.Close()
	for path := range r.failed {
		if err := staying.Add(path, 0); err != nil {
			return err
		}
	}
	for _, replica := range r.replicas {
		if err := cmp.Or(r.addSkippedByUpdate(ctx, replica, &staying), r.addSkipped(ctx, replica, &staying)); err != nil {
			return err
		}
	}
	return r.remove(ctx, r.selection, staying.Each)
}

// addSkippedByUpdate adds the files that a dry run would copy to a replica only without Update.
func (r *removal) addSkippedByUpdate(ctx context.Context, replica task, skipped *settle.ProofList) error {
	if !replica.Update {
		return nil
	}
	var copied spill.Table
	defer copied.Close()
	var tableErr error
	for _, update := range []bool{true, false} {
		query := r.query(replica)
		query.DryRun, query.Update = true, update
		query.OnEvent = func(e job.Event) {
			if e.Type != job.Copied || tableErr != nil {
				return
			}
			var known bool
			_, known, tableErr = copied.Add(e.Path, spill.Value{})
			if !update && !known && tableErr == nil {
				tableErr = skipped.Add(e.Path, 0)
			}
		}
		if _, err := query.transfer(ctx); !RanToEnd(err) {
			return err
		}
	}
	return tableErr
}

// remove makes the request that remote.RemoveSources describes. Only a dry run has a selection.
func (r *removal) remove(ctx context.Context, selection *filter.Selection, proofs settle.Proofs) error {
	r.Continues = r.Continues || r.source.isServer()
	return r.askSource(ctx, r.reconnecting, func(backend storage.Backend) error {
		return remote.RemoveSourcesHere(ctx, backend, r.spec, selection, proofs, r.onSetEvent)
	}, func(s *session.Session) error {
		return remote.RemoveSources(ctx, s, r.spec, selection, proofs, r.repeats.filterSetEvents(r.onSetEvent))
	})
}

func (r *removal) onSetEvent(e job.SetEvent) error {
	switch e.Type {
	case job.SetRemoved:
		if _, isOperand := r.operandGone[path.Clean(e.Path)]; isOperand {
			r.operandGone[path.Clean(e.Path)] = true
		}
		r.summary.Removed++
		if r.spec.Itemize {
			r.emit(job.Event{Type: job.Removed, Path: e.Path, Size: e.Size})
		}
	case job.SetFailed:
		r.summary.Failed++
		r.emit(job.Event{Type: job.Failed, Path: e.Path, Detail: e.Detail})
	default:
		r.emit(job.Event{Type: job.Notice, Path: e.Path, Detail: e.Detail})
	}
	return nil
}

// confirmations counts the destinations that have confirmed each file. They are
// asked in turn, and one counts only if all before it have confirmed the same version.
type confirmations struct {
	// first has what the first destination has confirmed.
	first settle.ProofList
	// counts has each file's version and count, and most is the highest count.
	counts spill.Table
	most   int
	err    error
}

func (c *confirmations) close() {
	c.first.Close()
	c.counts.Close()
}

func (c *confirmations) add(destination int, path string, version uint64) {
	value, known, err := c.counts.Get(path)
	if err == nil && !known && destination == 0 {
		value[0] = version
		err = c.first.Add(path, version)
	}
	if err == nil && value == (spill.Value{version, uint64(destination)}) {
		c.most = destination + 1
		err = c.counts.Put(path, spill.Value{version, uint64(destination + 1)})
	}
	c.err = cmp.Or(c.err, err)
}

// byAll returns the files that so many destinations have confirmed.
func (c *confirmations) byAll(destinations int) settle.Proofs {
	return func(visit func(string, uint64) error) error {
		return c.first.Each(func(path string, version uint64) error {
			if value, _, err := c.counts.Get(path); err != nil || value[1] != uint64(destinations) {
				return err
			}
			return visit(path, version)
		})
	}
}

// PathSet remembers the first maxPaths paths that are added to it.
type PathSet map[string]bool

const maxPaths = 10_000

// Add does nothing if the set is full.
func (s PathSet) Add(path string) {
	if len(s) < maxPaths {
		s[path] = true
	}
}

// mayCover reports whether a path, or a directory above it, may have been added. For a full set that is always so.
func (s PathSet) mayCover(path string) bool {
	if len(s) == 0 {
		return false
	}
	for path != "." && !s[path] {
		path, _ = job.Split(path)
	}
	return s[path] || len(s) == maxPaths
}
