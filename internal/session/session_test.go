package session

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"

	"haul/internal/job"
	"haul/internal/wire"
)

func listen(s *Session) error {
	for {
		if _, err := s.Receive(); err != nil {
			return err
		}
	}
}

// runPair runs both ends in the given states, for longer than any limit.
func runPair(t *testing.T, sender, receiver wire.State) error {
	ctx, cancel := context.WithTimeout(t.Context(), 2*silenceLimit)
	defer cancel()
	left, right := net.Pipe()
	a, b := New(left, 0), New(right, 0)
	a.Watch(func() wire.State { return sender })
	b.Watch(func() wire.State { return receiver })
	var ends errgroup.Group
	for _, s := range []*Session{a, b} {
		ends.Go(func() error { return s.Run(ctx, func(context.Context) error { return listen(s) }) })
	}
	return ends.Wait()
}

func TestSlowStorageIsNotMistakenForALostPeer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if err := runPair(t, wire.StateNetwork, wire.StateStorage); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("ended with %v", err)
		}
	})
}

func TestLanesThatMoveNothingEndTheSession(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if err := runPair(t, wire.StateNetwork, wire.StateNetwork); !errors.Is(err, job.ErrConnection) {
			t.Errorf("ended with %v", err)
		}
	})
}

func TestASilentPeerEndsTheSession(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		go func() { _, _ = io.Copy(io.Discard, far) }() // ends when the session closes
		s, started := New(near, 0), time.Now()
		err := s.Run(t.Context(), func(context.Context) error { return listen(s) })
		if took := time.Since(started); !errors.Is(err, job.ErrConnection) || took != silenceLimit {
			t.Errorf("ended after %v with %v", took, err)
		}
	})
}

func TestLimitIsTheLongestWait(t *testing.T) {
	for want, w := range map[job.Limit]shares{
		job.LimitNetwork:     {source: 0.2, destination: 0.2, cpu: 0.3, networked: true},
		job.LimitSource:      {source: 0.7, destination: 0.1, networked: true},
		job.LimitDestination: {source: 0.1, destination: 0.6, networked: true},
		job.LimitCPU:         {destination: 0.9, cpu: 0.95, networked: true},
		job.LimitBandwidth:   {throttled: 0.9, cpu: 0.9, networked: true},
	} {
		if got := w.limit(); got != want {
			t.Errorf("%+v is limited by %s, want %s", w, got, want)
		}
	}
	if got := (shares{}).limit(); got != job.LimitCPU {
		t.Errorf("a local copy that never waits for storage is limited by %s", got)
	}
}

func FuzzAwaitTLS(f *testing.F) {
	f.Add("220 " + wire.Greeting + "\r\n234 Go\r\nrest")
	f.Add("SSH-2.0-OpenSSH\r\n")
	f.Fuzz(func(t *testing.T, said string) {
		stream := strings.NewReader(said)
		if awaitTLS(stream) != nil {
			return
		}
		rest, _ := io.ReadAll(stream)
		replies := said[:len(said)-len(rest)]
		if !strings.HasPrefix(replies, "220 "+wire.Greeting) || strings.Count(replies, "\n") > 2 {
			t.Fatalf("took %q for haul's replies", replies)
		}
	})
}

func TestEchoesRevealAPathBehindAProxy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const oneWay = 50 * time.Millisecond
		near, far := New(nil, time.Millisecond), New(nil, time.Millisecond)
		for _, hop := range [][2]*Session{{near, far}, {far, near}} {
			time.Sleep(time.Second)
			heartbeat, _ := hop[0].Totals()
			time.Sleep(oneWay)
			hop[1].meter.recordPeer(&heartbeat)
		}
		if got := near.EndToEndRTT(); got != 2*oneWay {
			t.Errorf("the round trip is %v", got)
		}
	})
}

func TestAProbeMayAskItsOwnSession(t *testing.T) {
	s, _ := Pair()
	s.Watch(func() wire.State { return s.PeerState() + wire.StateStorage })
	if own, _ := s.Totals(); own.State != wire.StateStorage {
		t.Errorf("the state is %d", own.State)
	}
}
