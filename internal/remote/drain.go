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

// RemoveSourcesHere is settle.RemoveSources. A dry run has no proofs, as nothing has been copied: it is given
// the paths that would not be, and takes every other file that the job lists for proven.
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
			if err != nil || stays || item.Kind != job.File && item.Kind != job.Symlink {
				return err
			}
			return visit(item.Path, item.Version())
		})
	}
	return settle.RemoveSources(ctx, export, spec, listed, each)
}

// RemoveSources is RemoveSources on a server. The selection is nil but in a dry run with a list of files. It runs the session to its end.
func RemoveSources(ctx context.Context, s *session.Session, spec *job.Spec, selection *filter.Selection, proofs settle.Proofs, each func(job.SetEvent) error) error {
	return s.Run(ctx, func(context.Context) (err error) {
		if err := ask(s, &wire.Request{Spec: *spec, Drain: true}, selection); err != nil {
			return err
		}
		defer beside(func() {
			if err := sendProofs(s, proofs); err != nil {
				s.End(err)
			}
		})()
		defer func() { s.End(err) }()
		return hearSetEvents(s, each)
	})
}

func sendProofs(s *session.Session, proofs settle.Proofs) error {
	names, size := new(wire.Names), 0
	err := proofs(func(path string, version uint64) error {
		names.Paths, names.Versions = append(names.Paths, path), append(names.Versions, version)
		if size += len(path) + 16; size < namesPerMessage {
			return nil
		}
		full := names
		names, size = new(wire.Names), 0
		return s.Send(&wire.Message{Names: full})
	})
	if err != nil {
		return err
	}
	names.Final = true
	return s.Send(&wire.Message{Names: names})
}

func (site *Site) drain(ctx context.Context, s *session.Session, spec *job.Spec) (summary job.Summary, err error) {
	var selection *filter.Selection
	if spec.DryRun && spec.Selected {
		selection = new(filter.Selection)
		defer selection.Close()
		if err := receiveSelection(s, selection); err != nil {
			return summary, err
		}
	}
	var proofs settle.ProofList
	defer proofs.Close()
	for final := false; !final; {
		m, err := s.Receive()
		if err != nil {
			return summary, err
		} else if m.Names == nil {
			continue
		} else if len(m.Names.Versions) != len(m.Names.Paths) {
			return summary, job.Violation("its names and versions do not pair up")
		}
		for i, path := range m.Names.Paths {
			if err := proofs.Add(path, m.Names.Versions[i]); err != nil {
				return summary, err
			}
		}
		final = m.Names.Final
	}
	err = site.tellSetEvents(s, func(emit func(job.SetEvent) error) error {
		return RemoveSourcesHere(ctx, site.export, spec, selection, proofs.Each, func(e job.SetEvent) error {
			if e.Type == job.SetRemoved && !spec.DryRun {
				summary.Deleted++
			}
			return emit(e)
		})
	})
	return summary, err
}
