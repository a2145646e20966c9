package client

import (
	"cmp"
	"context"
	"errors"

	"haul/internal/job"
	"haul/internal/remote"
	"haul/internal/session"
	"haul/internal/sets"
	"haul/internal/spill"
	"haul/internal/store"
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
	if o.DryRun {
		return Summary{}, nil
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

// removeCopied leaves failures of single files to the summary.
func removeCopied(ctx context.Context, mode job.Mode, sources []Location, replicas []Replica, o Options) (summary Summary, err error) {
	o.Draining = true
	t := &transfer{options: &o, far: sources[0], laneless: true}
	if t.spec, err = newSpec(mode, sources, Location{}, o.forSource()); err != nil {
		return summary, err
	}
	var proofs proofs
	defer proofs.close()
	for i, replica := range replicas {
		ro := replica.Options
		ro.Rules, ro.Settle, ro.FilesFrom, ro.Draining = o.Rules, o.Settle, o.FilesFrom, true
		ro.confirming, ro.Itemize, ro.Watch, ro.RemoveSourceFiles, ro.Update = true, true, false, false, false
		ro.resuming = o.resuming
		ro.OnEvent = func(e Event) {
			switch {
			case e.Type == job.Confirmed && !o.failed.mayCover(e.Path): // storage reports a failed flush only once
				proofs.add(i, e.Path, e.Version)
			case e.Type == Copied && e.Kind != Dir && o.Settle == 0: // else it may have only just settled
				t.emit(Event{Type: Notice, Path: e.Path, Detail: "it stays at the source, as " + replica.Dest.String() + " lacks this version of it"})
			case e.Type == Failed && !o.failed.has(e.Path):
				summary.Failed++
				t.emit(e)
			}
		}
		_, err := runJob(ctx, mode, sources, replica.Dest, ro)
		if err = cmp.Or(proofs.err, err); err != nil && !isTally(err) {
			return summary, err
		}
	}
	if proofs.last < len(replicas) {
		return summary, nil
	}
	each := func(e job.SetEvent) error {
		switch e.Type {
		case job.SetRemoved:
			if summary.Removed++; o.Itemize {
				t.emit(Event{Type: Removed, Path: e.Path, Size: e.Size})
			}
		case job.SetFailed:
			summary.Failed++
			t.emit(Event{Type: Failed, Path: e.Path, Detail: e.Detail})
		default:
			t.emit(Event{Type: Notice, Path: e.Path, Detail: e.Detail})
		}
		return nil
	}
	if t.far.Host == "" {
		err = sets.Drain(ctx, store.Local(), t.spec, proofs.heldBy(len(replicas)), each)
	} else {
		err = t.askPersistently(ctx, func(s *session.Session) error {
			return remote.Drain(ctx, s, t.spec, proofs.heldBy(len(replicas)), t.told.once(each))
		})
	}
	return summary, blame(ctx, t.far, err)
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
	first  sets.ProofList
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

func (p *proofs) heldBy(destinations int) sets.Proofs {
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
