package pipeline

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// laneFunc is a lane that shows each block to a function.
type laneFunc func(*Slot) error

func (f laneFunc) Send(s *Slot) error {
	defer s.Release()
	return f(s)
}

// sliceReader reads the blocks of a slice that other readers have not taken, as many at a time as it gets slots for.
type sliceReader struct {
	data    []byte
	taken   *atomic.Int64
	offsets []int64
}

func (r *sliceReader) Next(extend func() bool) error {
	r.offsets = append(r.offsets[:0], r.taken.Add(Payload)-Payload)
	if r.offsets[0] >= int64(len(r.data)) {
		return io.EOF
	}
	for extend() {
		r.offsets = append(r.offsets, r.taken.Add(Payload)-Payload)
	}
	return nil
}

// Fill leaves the slots empty that lie behind the end.
func (r *sliceReader) Fill(batch []*Slot) error {
	for i, s := range batch {
		offset := min(r.offsets[i], int64(len(r.data)))
		s.Len, s.Tag = copy(s.Body()[:Payload], r.data[offset:]), uint64(offset)
	}
	return nil
}

// framedConn carries each block behind its tag and its length.
type framedConn struct {
	net.Conn
	header [12]byte
}

func (c *framedConn) Send(s *Slot) error {
	defer s.Release()
	frame := s.Framed(len(c.header))
	binary.BigEndian.PutUint64(frame, s.Tag)
	binary.BigEndian.PutUint32(frame[8:], uint32(s.Len))
	_, err := c.Write(frame)
	return err
}

func (c *framedConn) Next() error {
	_, err := io.ReadFull(c, c.header[:])
	return err
}

func (c *framedConn) Fill(s *Slot) (err error) {
	s.Tag = binary.BigEndian.Uint64(c.header[:])
	s.Len, err = io.ReadFull(c, s.Body()[:binary.BigEndian.Uint32(c.header[8:])])
	return err
}

func TestBlocksPassThroughAllStages(t *testing.T) {
	source := make([]byte, 40*Payload+17)
	_, _ = rand.NewChaCha8([32]byte{}).Read(source[:len(source)/2]) // The other half can be compressed.
	dest := bytes.Repeat([]byte{1}, len(source))
	pool, marks := testPool(t, 64), Marks{Low: 2, High: 4}
	out, in := testRing(t.Context(), t, pool, marks), testRing(t.Context(), t, pool, marks)
	report := func(err error) {
		if err != nil {
			t.Error(err)
		}
	}
	read := ReadStage{Ring: out, Request: 3 * Payload, Compressor: NewCompressor(out), Fail: report}
	send := SendStage[*framedConn]{Ring: out}
	receive := ReceiveStage{To: Ungathered(in)}
	write := WriteStage{Ring: in, Fail: report}

	var lanes, writers sync.WaitGroup
	for id := range uint32(3) {
		near, far := net.Pipe()
		lanes.Go(func() {
			defer near.Close()
			report(send.Send(t.Context(), &framedConn{Conn: near}, id+1))
		})
		lanes.Go(func() { report(receive.Receive(t.Context(), &framedConn{Conn: far})) })
	}
	writers.Go(func() {
		report(write.Run(t.Context(), 3, func() Writer {
			var scratch []byte
			return eachSlot(func(s *Slot) error {
				block, err := Expand(s.Body()[:s.Len], &scratch)
				copy(dest[s.Tag:], block)
				return err
			})
		}))
	})
	var taken atomic.Int64
	report(read.Run(3, func() Reader { return &sliceReader{data: source, taken: &taken} }))
	out.EndInput()
	lanes.Wait()
	in.EndInput()
	writers.Wait()

	if !bytes.Equal(source, dest) {
		t.Error("the copy differs")
	}
	out.Close()
	in.Close()
	if len(pool.free) != 64 {
		t.Errorf("only %d slots came back", len(pool.free))
	}
}

func TestWhatArrivedBeforeAStreamFailedIsWritten(t *testing.T) {
	ring := testRing(t.Context(), t, testPool(t, 16), Marks{Low: 1, High: 4})
	defer ring.Close()
	receive := ReceiveStage{To: Ungathered(ring)}
	err := receive.Receive(t.Context(), streamFunc(func(s *Slot) error {
		s.Len = copy(s.Body(), "half")
		return io.ErrUnexpectedEOF
	}))
	if !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("the stream ended with %v", err)
	}
	ring.EndInput()
	var written string
	err = consume(ring, func(s *Slot) error { written += string(s.Body()[:s.Len]); return nil })
	if err != nil || written != "half" {
		t.Errorf("%q was written: %v", written, err)
	}
}

// A file that has shrunk must not pass for one that has been read to its end.
func TestAFailedReadIsReportedWhileOtherWorkersWait(t *testing.T) {
	ctx, fail := context.WithCancelCause(t.Context())
	defer fail(nil)
	ring := testRing(ctx, t, testPool(t, 16), Marks{Low: 1, High: 2})
	defer ring.Close()
	var reads atomic.Int32
	fill := fillFunc(func(s *Slot) error {
		s.Len = 1
		if reads.Add(1) == 1 {
			return io.EOF
		}
		return nil
	})
	read := ReadStage{Ring: ring, Fail: fail}
	if err := read.Run(3, func() Reader { return fill }); err == nil || !errors.Is(context.Cause(ctx), io.EOF) {
		t.Errorf("the stage ended with %v, because of %v", err, context.Cause(ctx))
	}
}

// lostTurn lets a lane wait for a block once, and takes its turn away meanwhile.
type lostTurn struct{ asked bool }

func (l *lostTurn) AwaitTurn(laneFunc) bool { return !l.asked }

func (l *lostTurn) HasTurn(laneFunc) bool {
	l.asked = true
	return false
}

func TestALaneThatLosesItsTurnGivesItsBlockBack(t *testing.T) {
	ring := testRing(t.Context(), t, testPool(t, 16), Marks{Low: 1, High: 2})
	defer ring.Close()
	inbox := Inbox{To: Ungathered(ring), Lane: 7}
	slot, _ := inbox.Take()
	inbox.Put(slot)
	send := SendStage[laneFunc]{Ring: ring, Turns: new(lostTurn)}
	if err := send.Send(t.Context(), func(*Slot) error { return io.ErrClosedPipe }, 1); !errors.Is(err, ErrLaneClosed) {
		t.Errorf("the lane ended with %v", err)
	}
	ring.EndInput()
	if slot, err := ring.Next(); err != nil || slot.Tag != 7 {
		t.Errorf("the block is gone, or has lost its tag: %v", err)
	}
}

func TestAThrottleHoldsTheRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const rate = 100 * PageSize
		shared := 0
		throttle := Throttle{Shared: func(_ context.Context, bytes int) error { shared += bytes; return nil }}
		block := throttle.Limit(rate, Payload)
		began := time.Now()
		for range 1 + 3*rate/block {
			if err := throttle.Wait(t.Context(), block); err != nil {
				t.Fatal(err)
			}
		}
		took := time.Since(began).Round(time.Millisecond)
		if block != rate/5 || took != 3*time.Second || shared != block+3*rate {
			t.Errorf("blocks of %d bytes took %v, and the shared limit saw %d bytes", block, took, shared)
		}
	})
}

// account is Flights whose pieces are names.
type account struct {
	*Flights[string]
	repeats []*Repeat[string]
}

func newAccount(credit int64) *account {
	a := new(account)
	a.Flights = NewFlights(func(r *Repeat[string]) { a.repeats = append(a.repeats, r) })
	a.Acknowledge(nil, credit)
	return a
}

func (a *account) send(seq uint64, lane uint32, name string, origin *Repeat[string]) {
	a.Add(seq, []string{name}, origin)
	_ = a.Spend(seq, lane)
}

func (a *account) wantRepeats(t *testing.T, want ...string) {
	t.Helper()
	var got []string
	for _, r := range a.repeats {
		got = append(got, r.Pieces...)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("%q were repeated, want %q", got, want)
	}
}

func TestALostLaneGivesBackItsBlocksAndTheirCredit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newAccount(2)
		a.send(1, 1, "a", nil)
		a.send(2, 2, "b", nil)
		var sent atomic.Int32
		go func() {
			for seq := uint64(3); seq <= 5; seq++ {
				a.send(seq, 2, "c", nil)
				sent.Add(1)
			}
		}()
		wantSent := func(want int32) {
			t.Helper()
			synctest.Wait()
			if got := sent.Load(); got != want {
				t.Errorf("%d further blocks have left, want %d", got, want)
			}
		}
		wantSent(0)
		a.LaneLost(1)
		wantSent(1)
		a.wantRepeats(t, "a")
		a.Acknowledge([]uint64{1}, 3) // The lost block has arrived after all, and uses the new credit.
		wantSent(1)
		a.Acknowledge([]uint64{2}, 4)
		wantSent(2)
		a.Stop()
		wantSent(3)
	})
}

func TestStrandedBlocksAreRepeatedOnceWhileOtherLanesAreBusy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newAccount(100)
		a.send(1, 1, "stranded", nil)
		a.send(2, 2, "on a working lane", nil)
		a.send(3, 2, "prompt", nil)
		time.Sleep(time.Second)
		a.Acknowledge([]uint64{3}, 0)
		time.Sleep(time.Second)
		a.send(4, 1, "young", nil)
		for range 2 {
			a.RepeatStranded(map[uint32]bool{1: true}, 0)
			a.wantRepeats(t, "stranded")
		}
	})
}

func TestOverdueBlocksGoToIdleLanes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newAccount(100)
		a.send(1, 1, "oldest", nil)
		time.Sleep(time.Millisecond)
		a.send(2, 1, "younger", nil)
		a.send(3, 2, "prompt", nil)
		time.Sleep(time.Second)
		a.Acknowledge([]uint64{3}, 0)
		a.RepeatOverdue(2, 0)
		a.wantRepeats(t)

		time.Sleep(time.Second)
		a.RepeatOverdue(2, time.Minute)
		a.RepeatOverdue(1, 0)
		a.wantRepeats(t)
		a.RepeatOverdue(2, 0)
		a.wantRepeats(t, "oldest")
		a.send(4, 2, "oldest", a.repeats[0])
		if oldest := a.Oldest(); len(oldest) != 2 || time.Since(oldest[1]) != 2001*time.Millisecond {
			t.Errorf("the oldest blocks left at %v", oldest)
		}

		a.Acknowledge([]uint64{1}, 0)
		a.LaneLost(2)
		a.wantRepeats(t, "oldest") // The first transmission has arrived, so the loss of the second is harmless.
		a.LaneLost(1)
		a.wantRepeats(t, "oldest", "younger")
	})
}

func TestARepeatThatIsLostIsRepeated(t *testing.T) {
	a := newAccount(100)
	a.send(1, 1, "a", nil)
	a.LaneLost(1)
	a.send(2, 2, "a", a.repeats[0])
	a.LaneLost(2)
	a.wantRepeats(t, "a", "a")
}

func TestABlockInFlightCostsNoAllocation(t *testing.T) {
	a, seq := newAccount(1000), uint64(0)
	allocations := testing.AllocsPerRun(100, func() {
		seq++
		a.send(seq, 1, "a", nil)
		a.Acknowledge([]uint64{seq}, 0)
	})
	if allocations != 0 || a.Len() != 0 {
		t.Errorf("%v allocations a block, and %d blocks are left", allocations, a.Len())
	}
}

func TestWindowFollowsTheRateOfWriting(t *testing.T) {
	const rtt = 100 * time.Millisecond
	var w CreditWindow
	now := time.Now()
	first := w.Credit(0, 10, rtt, now)
	const perRoundTrip = 5000 // 100 Gb/s
	if fast := w.Credit(10*perRoundTrip, 10, rtt, now.Add(10*rtt)) - 10*perRoundTrip; fast < 3*perRoundTrip {
		t.Errorf("a window of %d blocks cannot carry %d a round trip", fast, perRoundTrip)
	}
	if stalled := w.Credit(10*perRoundTrip, 10, rtt, now.Add(20*rtt)) - 10*perRoundTrip; stalled != first {
		t.Errorf("with the writers stalled the window is %d, want %d", stalled, first)
	}
}
