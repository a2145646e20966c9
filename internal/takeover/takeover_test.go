package takeover

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyASilentJobIsEvicted(t *testing.T) {
	const never = time.Hour
	for name, c := range map[string]struct {
		// heartbeat is when the old job's client next sends something, and cleanup how long that job takes to end.
		heartbeat, cleanup time.Duration
		evicted            bool
		waited             time.Duration
	}{
		"a live client":      {heartbeat: time.Second, waited: time.Second},
		"a dead client":      {heartbeat: never, cleanup: time.Second, evicted: true, waited: maxSilence + time.Second},
		"a late client":      {heartbeat: 2 * time.Second, cleanup: time.Second, evicted: true, waited: maxSilence + time.Second},
		"storage that hangs": {heartbeat: never, cleanup: never, evicted: true, waited: Limit},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				began, done, evicted := time.Now(), make(chan struct{}), false
				old := OldJob{
					Silence:  func() time.Duration { return time.Since(began) % c.heartbeat },
					IsEnding: func() bool { return evicted },
					Done:     done,
					End: func(error) {
						if !evicted {
							evicted = true
							time.AfterFunc(c.cleanup, func() { close(done) })
						}
					},
				}
				old.EvictIfSilent(began)
				if waited := time.Since(began).Round(100 * time.Millisecond); evicted != c.evicted || waited != c.waited {
					t.Errorf("evicted is %v after %v, want %v after %v", evicted, waited, c.evicted, c.waited)
				}
			})
		})
	}
}
