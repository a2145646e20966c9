package swap

import (
	"cmp"
	"context"
	"encoding/binary"
	"sync"

	"haul/internal/async"
	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/wire"
)

// Two versions of a member often have one size. So --size-only does not apply to the files of sets, whose contents are compared instead.
// Those that an existing root names are compared at once. The others are assumed to be right, and are compared
// before a new root appears over them (check_scan.go). They keep their times until then, so that a rerun compares them too.

// SameSize distrusts an existing root and its members.
func (p *publisher) SameSize(ctx context.Context, f *engine.File) (engine.Trust, error) {
	path := f.Entry.Path
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.finder.findFor(ctx, path); err != nil {
		return 0, err
	}
	roots, err := p.roots.naming(path)
	nearRootOnTape, errOffline := p.offline.anyAbove(path)
	if len(roots) > 0 || p.roots.byPath[path] != nil || nearRootOnTape && !f.Old.Offline {
		return engine.Distrust, nil
	}
	return engine.TrustLater, cmp.Or(err, errOffline, p.assumed.add(f))
}

// assumedFiles are those that are taken for the source's by their size alone. The zero value is ready, and it is safe for concurrent use.
type assumedFiles struct {
	mu    sync.Mutex
	paths spill.Table
	// records has the version of each at the destination, in eight bytes, followed by its entry.
	records spill.Queue
	// rootless has the directories to which the job has failed to bring a likely root. A later job may put that over the files there.
	rootless dirSet
}

func (a *assumedFiles) close() {
	a.paths.Close()
	a.records.Close()
	a.rootless.close()
}

func (a *assumedFiles) add(f *engine.File) error {
	record := append(binary.BigEndian.AppendUint64(nil, f.Old.Version()), wire.MarshalEntry(&f.Entry)...)
	a.mu.Lock()
	defer a.mu.Unlock()
	return cmp.Or(a.paths.Put(f.Entry.Path, spill.Value{}), a.records.Add(string(record)))
}

// has is true if the table fails, which only costs a comparison.
func (a *assumedFiles) has(path string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	_, found, err := a.paths.Get(path)
	return found || err != nil
}

// noteLacking takes an entry whose source version has not reached the destination.
func (a *assumedFiles) noteLacking(e *job.Entry) error {
	if !mayBeRoot(e) {
		return nil
	}
	return a.rootless.addDirOf(e.Path)
}

// correct gives the files their metadata, after the last swap.
func (a *assumedFiles) correct(ctx context.Context, env *engine.Receiving, roots []*root) error {
	for _, r := range where(roots, func(r *root) bool { return r.hasNew && !r.done }) {
		if err := a.rootless.addDirOf(r.path); err != nil {
			return err
		}
	}
	return a.records.Drain(engine.MaxBatch, func(records []string) error {
		errs := make([]error, len(records))
		async.Each(len(records), env.Dest.Caps().Metadata, func(i int) { errs[i] = a.correctOne(ctx, env, []byte(records[i])) })
		return cmp.Or(ctx.Err(), cmp.Or(errs...))
	})
}

func (a *assumedFiles) correctOne(ctx context.Context, env *engine.Receiving, record []byte) error {
	e, err := wire.UnmarshalEntry(record[8:])
	if err != nil {
		return err
	}
	if awaitsRoot, err := a.rootless.anyAbove(e.Path); awaitsRoot || err != nil {
		return err
	}
	return env.CorrectLater(ctx, e, binary.BigEndian.Uint64(record))
}
