package client

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"

	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/remote"
	"haul/internal/session"
	"haul/internal/settle"
	"haul/internal/spill"
	"haul/internal/storage/posix"
)

// Replica is a destination of Sync, with the options of that job.
type Replica struct {
	Dest    Location
	Options Options
}

// RemoveSynced removes from a source the files that every replica holds: the same by a hash
// that it has both ends compute anew, on stable storage, and unchanged since. A set goes
// only as a whole, a member stays while a root that stays names it, and directories stay.
// It copies nothing, and removes nothing unless every replica answers.
//
// The options are for reaching the source. Their Rules and Settle choose what may go, and their
// OnEvent hears of Removed, Failed and Notice. The Summary has only Removed and Failed.
// With DryRun it says what would be removed once the replicas are current.
func RemoveSynced(ctx context.Context, source Location, replicas []Replica, o Options) (Summary, error) {
	if len(replicas) == 0 {
		return Summary{}, usage("there is no destination", "name at least one")
	} else if o.FilesFrom != nil {
		return Summary{}, usage("RemoveSynced takes no FilesFrom", "use Rules")
	}
	for i := range replicas {
		if err := cmp.Or(checkRemoval(source, replicas[i].Dest, &replicas[i].Options), checkRemoval(source, replicas[i].Dest, &o)); err != nil {
			return Summary{}, err
		}
	}
	summary, err := removeCopied(ctx, job.Sync, []Location{source}, replicas, o)
	return summary, cmp.Or(err, tally(summary))
}

func checkRemoval(source, dest Location, o *Options) error {
	switch {
	case o.Delete:
		return usage("--remove-source-files and --delete conflict, as the next pass would remove the only copy", "give only one of them")
	case o.NoFsync:
		return usage("--remove-source-files needs the copies on stable storage", "leave out --no-fsync")
	case o.Follow:
		return usage("--remove-source-files with -L would remove files outside the source", "leave out one of them")
	case source.isFTP() || dest.isFTP():
		return usage("--remove-source-files needs haul at both ends, to verify and flush the copies", "use a haul:// or ssh location")
	}
	return nil
}

// removal is the last phase of a job that drains: it asks the destinations what they hold, and has the source remove that.
type removal struct {
	// source makes the requests to the source, and tells the user.
	source  *transfer
	sources []Location
	// operandGone says of each source's path whether it has been removed.
	operandGone map[string]bool
	summary     Summary
}

// removeCopied leaves failures of single files to the summary. In a dry run it says what it would remove.
func removeCopied(ctx context.Context, mode job.Mode, sources []Location, replicas []Replica, o Options) (_ Summary, err error) {
	o.Draining = true
	r := &removal{source: &transfer{options: &o, far: sources[0], laneless: true}, sources: sources}
	if r.source.spec, err = newSpec(mode, sources, Location{}, o.forSource()); err != nil {
		return Summary{}, err
	}
	if o.DryRun {
		err = r.foretell(ctx, replicas)
	} else {
		err = r.removeThroughCuts(ctx, replicas)
	}
	return r.summary, err
}

// optionsFor are those of a job that asks a replica about the files that may go.
func (r *removal) optionsFor(replica Replica) Options {
	o, ro := r.source.options, replica.Options
	ro.Rules, ro.Settle, ro.FilesFrom, ro.Draining = o.Rules, o.Settle, o.listFromStart(), true
	ro.Itemize, ro.Watch, ro.RemoveSourceFiles = true, false, false
	ro.resuming, ro.mustSeeWriters = o.resuming, o.mustSeeWriters
	return ro
}

// listFromStart returns FilesFrom for a further request. Only a list that passes has kept comes here.
func (o *Options) listFromStart() io.Reader {
	kept, ok := o.FilesFrom.(io.ReaderAt)
	if !ok {
		return nil
	}
	return io.NewSectionReader(kept, 0, math.MaxInt64)
}

func (r *removal) confirmAndRemove(ctx context.Context, replicas []Replica) error {
	t, o := r.source, r.source.options
	var proofs proofs
	defer proofs.close()
	for i, replica := range replicas {
		ro := r.optionsFor(replica)
		ro.confirming, ro.Update = true, false
		ro.OnEvent = func(e Event) {
			switch {
			case e.Type == job.Confirmed && !o.failed.mayCover(e.Path): // storage reports a failed flush only once
				proofs.add(i, e.Path, e.Version)
			case e.Type == Copied && e.Kind != Dir && o.Settle == 0: // else it may have only just settled
				t.emit(Event{Type: Notice, Path: e.Path, Detail: "it stays at the source, as " + replica.Dest.String() + " lacks this version of it"})
			case e.Type == Failed && !o.failed.has(e.Path) && !t.told.repeats(e):
				r.summary.Failed++
				t.emit(e)
			case e.Type == Notice && e.Path == "": // such as that the job waits for its server
				t.emit(e)
			}
		}
		_, err := runJob(ctx, t.spec.Mode, r.sources, replica.Dest, ro)
		if err = cmp.Or(proofs.err, err); err != nil && !isTally(err) {
			return err
		}
	}
	if proofs.last < len(replicas) {
		return nil
	}
	return r.remove(ctx, proofs.heldBy(len(replicas)))
}

// foretell takes every file for copied, but those that the dry run has failed and those that --update would spare.
func (r *removal) foretell(ctx context.Context, replicas []Replica) (err error) {
	t, o := r.source, r.source.options
	var staying settle.ProofList
	defer staying.Close()
	for path := range o.failed {
		if err := staying.Add(path, 0); err != nil {
			return err
		}
	}
	for _, replica := range replicas {
		if err := r.addSpared(ctx, replica, &staying); err != nil {
			return err
		}
	}
	if o.FilesFrom != nil {
		if t.selection, err = filter.ReadSelection(o.listFromStart(), o.From0); err != nil {
			return err
		}
		defer t.selection.Close()
	}
	return r.remove(ctx, staying.Each)
}

// addSpared adds the files that a dry run would copy only without --update.
func (r *removal) addSpared(ctx context.Context, replica Replica, spared *settle.ProofList) error {
	if !replica.Options.Update {
		return nil
	}
	var copied spill.Table
	defer copied.Close()
	var tableErr error
	for _, update := range []bool{true, false} {
		ro := r.optionsFor(replica)
		ro.DryRun, ro.Update = true, update
		ro.OnEvent = func(e Event) {
			if e.Type != Copied || tableErr != nil {
				return
			}
			var known bool
			_, known, tableErr = copied.Add(e.Path, spill.Value{})
			if !update && !known && tableErr == nil {
				tableErr = spared.Add(e.Path, 0)
			}
		}
		if _, err := runJob(ctx, r.source.spec.Mode, r.sources, replica.Dest, ro); err != nil && !isTally(err) {
			return err
		}
	}
	return tableErr
}

// remove makes the request that remote.RemoveSources describes.
func (r *removal) remove(ctx context.Context, proofs settle.Proofs) error {
	t := r.source
	if t.far.Host == "" {
		return blame(ctx, t.far, remote.RemoveSources(ctx, posix.Local(), t.spec, t.selection, proofs, r.hear))
	}
	return blame(ctx, t.far, t.askPersistently(ctx, func(s *session.Session) error {
		return remote.Drain(ctx, s, t.spec, t.selection, proofs, t.told.once(r.hear))
	}))
}

func (r *removal) hear(e job.SetEvent) error {
	t := r.source
	switch e.Type {
	case job.SetRemoved:
		r.noteRemoved(e.Path)
		r.summary.Removed++
		if t.spec.Itemize {
			t.emit(Event{Type: Removed, Path: e.Path, Size: e.Size})
		}
	case job.SetFailed:
		r.summary.Failed++
		t.emit(Event{Type: Failed, Path: e.Path, Detail: e.Detail})
	default:
		t.emit(Event{Type: Notice, Path: e.Path, Detail: e.Detail})
	}
	return nil
}

// forSource returns options that are right without a destination, which may be the end that they concern.
func (o *Options) forSource() *Options {
	own := *o
	own.Via, own.Bind, own.Transport, own.Relay = nil, nil, "", false
	return &own
}

func isTally(err error) bool { return errors.Is(err, ErrPartial) || errors.Is(err, ErrDiffers) }

// proofs counts the destinations that have confirmed each file, in their order and all for one version.
type proofs struct {
	first  settle.ProofList
	counts spill.Table
	// last is the highest count.
	last int
	err  error
}

func (p *proofs) close() {
	p.first.Close()
	p.counts.Close()
}

func (p *proofs) add(destination int, path string, version uint64) {
	value, known, err := p.counts.Get(path)
	if err == nil && !known && destination == 0 {
		value[0], err = version, p.first.Add(path, version)
	}
	if err == nil && value == (spill.Value{version, uint64(destination)}) {
		p.last, err = destination+1, p.counts.Put(path, spill.Value{version, uint64(destination + 1)})
	}
	p.err = cmp.Or(p.err, err)
}

func (p *proofs) heldBy(destinations int) settle.Proofs {
	return func(visit func(string, uint64) error) error {
		return p.first.Each(func(path string, version uint64) error {
			if value, _, err := p.counts.Get(path); err != nil || value[1] != uint64(destinations) {
				return err
			}
			return visit(path, version)
		})
	}
}

// pathSet has the first few paths that have been reported. A nil one has none.
type pathSet map[string]bool

const maxRemembered = 10_000

func (s pathSet) has(path string) bool { return s[path] }

// mayCover reports whether a path, or a directory above it, may have been added.
func (s pathSet) mayCover(path string) bool {
	if len(s) == 0 {
		return false
	}
	for path != "." && !s[path] {
		path, _ = job.Split(path)
	}
	return s[path] || len(s) == maxRemembered
}

func (s pathSet) add(path string) {
	if len(s) < maxRemembered {
		s[path] = true
	}
}
