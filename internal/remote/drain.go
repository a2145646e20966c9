package remote

import (
	"context"

	"haul/internal/job"
	"haul/internal/session"
	"haul/internal/sets"
	"haul/internal/store"
	"haul/internal/wire"
)

// witnessed is the source of a job that confirms. Each name of a file stands alone, and tells its version.
type witnessed struct{ Source }

func witness(item *store.Item) *store.Item {
	item.Witness, item.Linked = item.NewWitness(), false
	return item
}

func (s witnessed) Stat(path string) *store.Item { return witness(s.Source.Stat(path)) }

func (s witnessed) Scan(emit func(*store.Item) error) error {
	return s.Source.Scan(func(item *store.Item) error { return emit(witness(item)) })
}

// Drain is sets.Drain on a server. It runs the session to its end.
func Drain(ctx context.Context, s *session.Session, spec *job.Spec, proofs sets.Proofs, each func(job.SetEvent) error) error {
	return s.Run(ctx, func(context.Context) (err error) {
		if err := s.SendFirst(&wire.Message{Request: &wire.Request{Spec: *spec, Drain: true}}); err != nil {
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

func sendProofs(s *session.Session, proofs sets.Proofs) error {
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
	var proofs sets.ProofList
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
		return sets.Drain(ctx, site.export, spec, proofs.Each, func(e job.SetEvent) error {
			if e.Type == job.SetRemoved {
				summary.Deleted++
			}
			return emit(e)
		})
	})
	return summary, err
}
