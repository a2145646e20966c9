package overlap_test

import (
	"context"
	"errors"
	"os"
	"sync"
	"testing"

	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/overlap"
	"haul/internal/session"
	"haul/internal/storage"
	"haul/internal/storage/posix"
	"haul/internal/wire"
)

// refusing is a destination that takes no marker.
type refusing struct{ storage.Marker }

func (refusing) Mark(context.Context, string) (job.Marker, error) {
	return job.Marker{}, os.ErrPermission
}

// guardedJob is a sync between two directories, whose destination is not told the source's inode numbers.
type guardedJob struct {
	from, to                           string
	oldSender, noMarker, comparedAhead bool
}

// ask returns what the guard says of deleting a path.
func (j guardedJob) ask(t *testing.T, top, path string) (refusal error) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	spec := &job.Spec{
		Mode: job.Sync, Recursive: true, Delete: true, NeedsSearch: !j.comparedAhead,
		Operands: []job.Operand{{Path: top + "/" + j.from, Name: "."}}, Dest: top + "/" + j.to,
	}
	source, err := posix.Local().OpenSource(ctx, spec, nil)
	check.Must(t, err)
	defer source.Close()
	dest, err := posix.Local().OpenDest(ctx, spec, false)
	check.Must(t, err)
	defer dest.Close()
	check.Must(t, dest.Begin(ctx, []job.Origin{{Dir: true}}, func(string, string) {}))
	abilities, features := dest.Optional(), wire.OwnFeatures()
	if j.noMarker {
		abilities.Marker = refusing{abilities.Marker}
	}
	if j.oldSender {
		features = nil
	}

	sending, receiving := session.Pair()
	responder := overlap.NewResponder(sending, source)
	guard := overlap.NewGuard(ctx, spec, receiving, false)
	defer guard.Close()
	guard.Begin(abilities, features, map[string]bool{".": true})
	var tasks sync.WaitGroup
	tasks.Go(func() { _ = responder.Run(ctx) })
	tasks.Go(func() {
		_ = sending.Run(ctx, func(context.Context) error {
			return receiveAll(sending, func(m *wire.Message) {
				if err := responder.Receive(m.Search); err != nil {
					t.Error(err)
				}
			})
		})
	})
	_ = receiving.Run(ctx, func(context.Context) error {
		tasks.Go(func() { _ = receiveAll(receiving, func(m *wire.Message) { guard.Receive(m.Found) }) })
		refusal = guard.Check(path, true)
		return nil
	})
	cancel()
	tasks.Wait()
	return refusal
}

// receiveAll returns when the session has ended.
func receiveAll(s *session.Session, handle func(*wire.Message)) error {
	for {
		message, err := s.Receive()
		if err != nil {
			return err
		}
		handle(message)
	}
}

func TestAGuardLetsGoOnlyWhatIsApartFromTheSource(t *testing.T) {
	top := writeFiles(t, map[string]string{"outer/in/f": "text", "twin/f": "text", "twin/target": "text", "links/f": "text"})
	check.Must(t, os.Symlink("../twin/target", top+"/links/link"))
	for name, c := range map[string]struct {
		job  guardedJob
		path string
		want error
	}{
		"a look-alike":                     {guardedJob{from: "outer/in", to: "twin"}, "f", nil},
		"the same directory":               {guardedJob{from: "twin", to: "twin"}, "f", job.ErrUsage},
		"the source in the destination":    {guardedJob{from: "outer/in", to: "outer"}, "in/f", job.ErrUsage},
		"the destination in the source":    {guardedJob{from: "outer", to: "outer/in"}, "f", job.ErrUsage},
		"what a symlink leads to":          {guardedJob{from: "links", to: "twin"}, "target", job.ErrFailed},
		"its neighbour":                    {guardedJob{from: "links", to: "twin"}, "f", nil},
		"a sender that cannot search":      {guardedJob{from: "outer/in", to: "twin", oldSender: true}, "f", job.ErrUnchecked},
		"a destination without markers":    {guardedJob{from: "outer/in", to: "twin", noMarker: true}, "f", job.ErrUnchecked},
		"ends that the client has checked": {guardedJob{from: "outer/in", to: "twin", noMarker: true, comparedAhead: true}, "f", nil},
	} {
		if err := c.job.ask(t, top, c.path); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}
