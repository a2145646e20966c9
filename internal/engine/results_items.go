package engine

import (
	"context"

	"haul/internal/job"
	"haul/internal/storage"
	"haul/internal/wire"
)

// This file has what Results tells the user of the entries that succeed.

// noteChanges compares an entry with the Old of its attempt. It must come before the job changes anything about that.
func (r *Receiving) noteChanges(ctx context.Context, f *File) {
	f.Entry.Changes = r.judge.Changes(ctx, &f.Entry, f.Old)
	if r.job.WriteOnly { // The sender could test its guesses about their values.
		f.Entry.Changes &^= job.NewACL | job.NewXattrs
	}
}

// listed counts a part of the list.
func (r *Results) listed(list *wire.List) {
	r.Amend(func(s *job.Summary) {
		for i := range list.Entries {
			if e := &list.Entries[i]; e.Replaces == 0 {
				s.Listed.Count(&e.Entry)
				s.ListedBytes += max(e.Size, int64(len(e.Target)))
			}
		}
	})
}

// itemEvent returns an event that describes an entry.
func itemEvent(of job.EventType, e *job.Entry) job.Event {
	return job.Event{Type: of, Path: e.Path, Kind: e.Kind, SpecialType: e.SpecialType, Size: e.Size, Changes: e.Changes, Target: e.Target}
}

// itemize sends an event that only an itemized job has.
func (r *Results) itemize(event job.Event) {
	if r.env.Spec.Itemize {
		r.Emit(event)
	}
}

// copied reports an entry that has been counted as Copied or Linked.
func (r *Results) copied(e *job.Entry, linked bool) {
	event := itemEvent(job.Copied, e)
	event.Linked = linked
	if e.Earlier > 0 {
		event.Earlier = r.env.Spec.LinkDest[e.Earlier-1]
	} else if linked {
		event.Target = e.LinkTo
	}
	if linked && e.Changes&(job.IsNew|job.NewKind|job.NewSize|job.NewTime) == 0 {
		event.Changes |= job.NewLinks
	}
	r.itemize(event)
	r.summed(e, event.Target)
}

// kept ends a file whose contents were right, and whose metadata is right by now.
func (r *Results) kept(ctx context.Context, f *File) {
	e := &f.Entry
	r.updated(e)
	if f.Hashed || !e.HasData() {
		r.summed(e, "")
	}
	r.End(ctx, f, Skipped, "")
}

// updated reports a file if its metadata has been corrected.
func (r *Results) updated(e *job.Entry) {
	if e.Changes != 0 {
		r.Amend(func(s *job.Summary) { s.Updated++ })
		r.itemize(itemEvent(job.Updated, e))
	}
}

// linked ends a further name of a file, which either had to be made or was right.
func (r *Results) linked(ctx context.Context, e *job.Entry, made bool) {
	if made {
		r.Record(ctx, e, Linked, "")
		return
	}
	r.summed(e, e.LinkTo)
	r.Record(ctx, e, Skipped, "")
}

// summed reports the digest of a file that is known to hold the source's data. FirstName is empty unless it is a further name.
func (r *Results) summed(e *job.Entry, firstName string) {
	if !r.env.Spec.Digests || e.Kind != job.File {
		return
	}
	path := e.Path
	if _, isTop := r.env.Listing.Tops[path]; isTop && r.env.Marker != nil {
		path = r.env.Marker.LocalName(path)
	}
	r.Emit(job.Event{Type: job.Summed, Path: path, Digest: e.Digest, Target: firstName})
}

func (r *Results) topIsNew() bool { return r.env.Itemizer != nil && r.env.Itemizer.TopIsNew() }

// newTop reports the top of the destination, if the job has made it or would.
func (r *Results) newTop() {
	if !r.topIsNew() || r.env.Spec.Mode == job.Verify || r.env.Spec.Confirm {
		return
	}
	if r.env.Listing.Tops["."] {
		r.Amend(func(s *job.Summary) { s.Created.Dirs++ })
	}
	r.itemize(job.Event{Type: job.Updated, Path: ".", Kind: job.Dir, Changes: job.IsNew})
}

// oldDirectory reports a directory that the destination has already, if the end of this job will correct its metadata.
func (r *Results) oldDirectory(e *job.Entry) {
	leftToOthers := r.env.Spec.StageOnly || r.env.Spec.Shard.IsFirstPass()
	if e.Changes != 0 && !leftToOthers && (e.Path != "." || !e.Partial && !r.topIsNew()) {
		r.itemize(itemEvent(job.Updated, e))
	}
}

func (r *Results) deleted(e *job.Entry) {
	r.Amend(func(s *job.Summary) {
		s.DeletedKinds.Count(e)
		if e.Kind != job.Dir {
			s.Deleted++
		}
	})
	r.itemize(itemEvent(job.Deleted, e))
}

// failExtra is FailEntry for what could not be deleted, or not be searched for extras.
func (r *Results) failExtra(ctx context.Context, e *job.Entry, err error) error {
	if err == nil || storage.IsFatal(err) {
		return err
	}
	r.record(ctx, e, Failed, job.Event{Detail: r.detail(err), Extra: true})
	return nil
}
