package remote

import (
	"context"

	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/session"
	"haul/internal/settle"
	"haul/internal/spill"
	"haul/internal/storage"
	"haul/internal/wire"
)

// RemoveSourcesHere calls settle.RemoveSources. A dry run has copied nothing, and so has no proofs. In its case
// proofs yields the paths that would not be copied, and every other file that the job lists counts as proven.
func RemoveSourcesHere(ctx context.Context, export storage.Backend, spec *job.Spec, selection *filter.Selection, proofs settle.Proofs, each func(job.SetEvent) error) error {
	if !spec.DryRun {
		return settle.RemoveSources(ctx, export, spec, proofs, each)
	}
	var staying spill.Table
	defer staying.Close()
	if err := proofs(func(path string, _ uint64) error { return staying.Put(path, spill.Value{}) }); err != nil {
		return err
	}
	source, err := OpenSource(ctx, export, spec, selection)
	if err != nil {
		return err
	}
	defer source.Close()
	listed := func(visit func(path string, version uint64) error) error {
		return source.Scan(ctx, func(item *storage.Info) error {
			_, stays, err := staying.Get(item.Path)
			if err != nil || stays || item.Kind == job.Dir || !spec.Takes(&item.Entry) {
				return err
			}
			return visit(item.Path, item.Version())
		})
	}
	return settle.RemoveSources(ctx, export, spec, listed, each)
}

// RemoveSources is RemoveSourcesHere on a server. Only a dry run with a list of files has a selection. It runs the session to its end.
func RemoveSources(ctx context.Context, s *session.Session, spec *job.Spec, selection *filter.Selection, proofs settle.Proofs, each func(job.SetEvent) error) error {
	return ask(ctx, s, &wire.Request{Spec: *spec, RemoveSources: true}, selection, func(context.Context) (err error) {
		defer goWait(func() {
			if err := sendProofs(s, proofs); err != nil {
				s.End(err)
			}
		})()
		defer func() { s.End(err) }()
		return receiveSetEvents(s, each)
	})
}

func sendProofs(s *session.Session, proofs settle.Proofs) error {
	names := nameSender{send: s.Send}
	if err := proofs(func(path string, version uint64) error { return names.add(path, version) }); err != nil {
		return err
	}
	return names.flush(true)
}

func receiveProofs(s *session.Session, into *settle.ProofList) error {
	return receiveUntil(s, func(m *wire.Message) (bool, error) {
		if m.Names == nil {
			return false, nil
		}
		if len(m.Names.Versions) != len(m.Names.Paths) {
			return false, job.Violation("its names and versions do not pair up")
		}
		for i, path := range m.Names.Paths {
			if err := into.Add(path, m.Names.Versions[i]); err != nil {
				return false, err
			}
		}
		return m.Names.Final, nil
	})
}

func (site *Site) removeSources(ctx context.Context, s *session.Session, r *wire.Request) error {
	spec := &r.Spec
	if err := site.receiveSelection(s, spec.DryRun && spec.Selected); err != nil {
		return err
	}
	var proofs settle.ProofList
	defer proofs.Close()
	if err := receiveProofs(s, &proofs); err != nil {
		return err
	}
	return site.sendSetEvents(s, func(emit func(job.SetEvent) error) error {
		return RemoveSourcesHere(ctx, site.export, spec, site.selection, proofs.Each, func(e job.SetEvent) error {
			if e.Type == job.SetRemoved && !spec.DryRun {
				site.summary.Deleted++
			}
			return emit(e)
		})
	})
}
