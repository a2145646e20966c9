package retry

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"haul/internal/job"
)

func TestPausesDoubleUpToEightSecondsAndStartAgainOnReset(t *testing.T) {
	var b Backoff
	for range 100 {
		for _, ms := range []time.Duration{250, 500, 1000, 2000, 4000, 8000, 8000, 8000} {
			bound, pause := ms*time.Millisecond, b.Next()
			if pause < bound/2 || pause > bound {
				t.Fatalf("a pause of %v, for a bound of %v", pause, bound)
			}
		}
		b.Reset()
	}
}

func TestContendersSpreadOverABoundThatDoublesUpToASecond(t *testing.T) {
	const attempt = 20 * time.Millisecond
	contenders := make([]Contention, 1000)
	for _, ms := range []time.Duration{10, 20, 40, 80, 160, 320, 640, 1000, 1000} {
		bound := ms*time.Millisecond + 2*attempt
		var pauses []time.Duration
		for i := range contenders {
			pauses = append(pauses, contenders[i].Next(attempt))
		}
		if least, most := slices.Min(pauses), slices.Max(pauses); least > bound/10 || most < bound*9/10 || most >= bound {
			t.Errorf("pauses of %v to %v, for a bound of %v", least, most, bound)
		}
	}
}

func TestWaitKeepsToItsLimitAndItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var b Backoff
		began := time.Now()
		if err := b.Wait(t.Context(), time.Millisecond); err != nil || time.Since(began) != time.Millisecond {
			t.Errorf("%v after %v", err, time.Since(began))
		}
		reason := errors.New("enough")
		ctx, cancel := context.WithCancelCause(t.Context())
		cancel(reason)
		if err := b.Wait(ctx, time.Hour); !errors.Is(err, reason) {
			t.Errorf("it returned %v", err)
		}
	})
}

func TestABusyServerIsAskedAgainUntilTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		busy := &job.Error{Code: job.ErrConnection, Cause: "busy", RetryAfter: time.Second}
		var notices []string
		began := time.Now()
		err := WhileBusy(t.Context(), 90*time.Second, func(text string) { notices = append(notices, text) }, func() error { return busy })
		if waited := time.Since(began); !errors.Is(err, busy) || waited < 90*time.Second || waited > 92*time.Second {
			t.Errorf("%v after %v", err, waited)
		}
		if len(notices) != 2 || notices[0] != "busy; waiting, for up to 1m30s" {
			t.Errorf("the notices are %q", notices)
		}

		requests := 0
		err = WhileBusy(t.Context(), time.Hour, func(string) {}, func() error {
			requests++
			if requests < 3 {
				return busy
			}
			return job.ErrRefused
		})
		if requests != 3 || !errors.Is(err, job.ErrRefused) {
			t.Errorf("%v after %d requests", err, requests)
		}
	})
}
