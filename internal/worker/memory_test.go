package worker

import "testing"

func TestJobsDivideTheSharesThatTheDoorLends(t *testing.T) {
	var shares int
	stopped := make(chan struct{})
	l := &loans{share: 100, answers: make(chan int, 1), stopped: stopped}
	l.ask = func(wanted int) {
		shares = min(wanted, 3)
		l.answer(shares)
	}
	for i, step := range []struct {
		bytes, lent int64
		shares      int
	}{{30, 30, 1}, {70, 70, 1}, {1, 1, 2}, {500, 199, 3}, {1, 0, 3}, {-199, 0, 2}, {-100, 0, 1}, {-1, 0, 0}} {
		var lent int64
		if step.bytes > 0 {
			lent = l.Borrow(step.bytes)
		} else {
			l.Repay(-step.bytes)
		}
		if lent != step.lent || shares != step.shares {
			t.Fatalf("step %d, %+v: %d bytes were lent, and the worker has %d shares", i, step, lent, shares)
		}
	}
	l.ask = func(int) { close(stopped) }
	if lent := l.Borrow(1); lent != 0 {
		t.Errorf("%d bytes were lent without an answer", lent)
	}
}
