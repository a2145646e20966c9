package recheck_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"

	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/recheck"
	"haul/internal/session"
	"haul/internal/storage"
	"haul/internal/storage/storagetest"
	"haul/internal/wire"
)

// listed returns a Responder that has listed all of some storage, and the attempt for each path.
func listed(t *testing.T, s *session.Session, m *storagetest.Memory) (*recheck.Responder, map[string]wire.Attempt) {
	source, err := m.OpenSource(t.Context(), &job.Spec{Mode: job.Sync, Recursive: true, Operands: []job.Operand{{Path: ".", Name: "."}}}, nil)
	check.Must(t, err)
	responder := recheck.NewResponder(s, source)
	t.Cleanup(responder.Close)
	attempts := make(map[string]wire.Attempt)
	check.Must(t, source.Scan(t.Context(), func(item *storage.Info) error {
		id := uint64(len(attempts) + 1)
		attempts[item.Path] = wire.Attempt{ID: id, Path: item.Path}
		return responder.Listed(id, []*storage.Info{item})
	}))
	return responder, attempts
}

// connect returns an Asker whose questions are answered from some storage, which has been listed.
func connect(t *testing.T, m *storagetest.Memory) (*recheck.Asker, map[string]wire.Attempt) {
	sending, receiving := session.Pair()
	responder, attempts := listed(t, sending, m)
	asker := recheck.NewAsker(t.Context(), receiving)
	var tasks sync.WaitGroup
	t.Cleanup(tasks.Wait)
	serve := func(s *session.Session, handle func(*wire.Message) error) {
		_ = s.Run(t.Context(), func(context.Context) error { // The test's end cuts it.
			for {
				message, err := s.Receive()
				if err != nil {
					return err
				}
				if err := handle(message); err != nil {
					t.Error(err)
				}
			}
		})
	}
	tasks.Go(func() { serve(sending, func(m *wire.Message) error { return responder.Receive(m.Recheck) }) })
	tasks.Go(func() { serve(receiving, func(m *wire.Message) error { return asker.Receive(m.Rechecked) }) })
	tasks.Go(func() { _ = responder.Run(t.Context()) })
	return asker, attempts
}

func TestOnlyTheListedVersionIsVouchedFor(t *testing.T) {
	m := storagetest.NewMemory().Put(1, storagetest.Files{"same": "text", "rewritten": "old", "removed": "old", "relisted": "old"})
	asker, attempts := connect(t, m)
	m.Put(2, storagetest.Files{"rewritten": "longer", "unlisted": "secret"})
	m.Remove("removed")
	attempts["relisted"] = wire.Attempt{ID: 99, Path: "relisted"}
	attempts["unlisted"] = wire.Attempt{Path: "unlisted"}
	states := make(map[string]recheck.State)
	newSizes := map[string]int64{"rewritten": 6, "removed": 0, "relisted": 0, "unlisted": 0}
	for _, attempt := range attempts {
		check.Must(t, asker.AskSum(t.Context(), attempt, func(s recheck.State) { states[attempt.Path] = s }))
	}
	check.Must(t, asker.Wait(t.Context()))
	if s := states["same"]; s.Change != nil || len(s.Sum) == 0 {
		t.Errorf("an unchanged file: %+v", s)
	}
	for path, size := range newSizes {
		if s := states[path]; s.Change == nil || s.Change.Size != size || len(s.Sum) > 0 {
			t.Errorf("%s: %+v, want a change to size %d and no hash", path, s, size)
		}
	}
}

func TestAnswersKeepTheirOrderOverMoreQuestionsThanMayBeInFlight(t *testing.T) {
	m := storagetest.NewMemory().Put(1, storagetest.Files{"0": "same", "1": "old"})
	asker, attempts := connect(t, m)
	m.Put(2, storagetest.Files{"1": "new"})
	var got, want []bool
	for i := range 3 * wire.MaxRechecks {
		want = append(want, i%2 == 1)
		check.Must(t, asker.Ask(t.Context(), attempts[fmt.Sprint(i%2)], func(s recheck.State) { got = append(got, s.Change != nil) }))
		check.Must(t, asker.Send(t.Context()))
	}
	check.Must(t, asker.Wait(t.Context()))
	if !slices.Equal(got, want) {
		t.Errorf("changed: %v, want %v", got, want)
	}
}

func TestAMalformedAnswerIsRefused(t *testing.T) {
	for _, answer := range []*wire.Rechecked{
		{},
		{ChangeTimes: []int64{0}, Changed: []wire.Change{{Index: 1}}},
		{ChangeTimes: []int64{0}, Changed: []wire.Change{{Index: -1}}},
	} {
		asker, _ := connect(t, storagetest.NewMemory())
		check.Must(t, asker.Receive(answer)) // It comes before the true one.
		check.Must(t, asker.Ask(t.Context(), wire.Attempt{Path: "f"}, func(recheck.State) { t.Error("the answer was passed on") }))
		check.Error(t, asker.Wait(t.Context()), job.ErrFailed, "malformed")
	}
}

func TestAFileMayMixASetOnlyBelowARootAndOppositeASilentReceiver(t *testing.T) {
	responder, _ := listed(t, nil, storagetest.NewMemory().Put(1, storagetest.Files{"run/all.visit": "", "run/step/0": "", "other/0": ""}))
	if !responder.MayMixSet("run/step/0") || responder.MayMixSet("other/0") {
		t.Error("the root's directory does not decide")
	}
	check.Must(t, responder.Receive(new(wire.Recheck)))
	if responder.MayMixSet("run/step/0") {
		t.Error("the receiver's announcement is ignored")
	}
}
