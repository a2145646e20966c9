package posix

import (
	"testing"
	"testing/synctest"
	"time"
)

// modelStorage takes requests of 1 MiB one after the other, in virtual time.
type modelStorage struct {
	chooser modeChooser
	// takes is the time of a request in each mode, and pause that which the job needs between two.
	takes [2]time.Duration
	pause time.Duration
	// writeback is what a trial of the cache has left to pay when it ends.
	writeback time.Duration
}

// cachedShare makes so many requests, and returns the share of them that used the cache.
func (s *modelStorage) cachedShare(requests int) float64 {
	var cached int
	for range requests {
		mode := s.chooser.begin()
		time.Sleep(s.takes[mode])
		trialEnded := s.chooser.end(mode, 1<<20)
		if trialEnded {
			time.Sleep(s.writeback)
			s.chooser.judgeTrial()
		}
		if mode == cachedIO {
			cached++
		}
		time.Sleep(s.pause)
	}
	return float64(cached) / float64(requests)
}

func TestTheFasterModeIsChosen(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		storage     *modelStorage
		least, most float64
	}{
		"the storage keeps up":          {&modelStorage{takes: [2]time.Duration{2 * ms, ms / 10}, pause: 2 * ms}, 0, 0},
		"direct I/O is as fast":         {&modelStorage{takes: [2]time.Duration{ms, ms}}, 0.001, 0.05},
		"the cache is faster":           {&modelStorage{takes: [2]time.Duration{5 * ms, ms}}, 0.95, 1},
		"the cache only defers its due": {&modelStorage{takes: [2]time.Duration{ms, ms / 2}, writeback: 250 * ms}, 0.001, 0.1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				if share := c.storage.cachedShare(20000); share < c.least || share > c.most {
					t.Errorf("%.3f of the requests used the cache, want %v to %v", share, c.least, c.most)
				}
			})
		})
	}
}

func TestAShortJobTriesTheCacheOnlyIfDirectIOIsSlow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for takes, wantTrial := range map[time.Duration]bool{time.Millisecond: false, 5 * time.Millisecond: true} {
			s := &modelStorage{takes: [2]time.Duration{takes, takes}}
			if share := s.cachedShare(int(3 * time.Second / takes)); (share > 0) != wantTrial {
				t.Errorf("at %v for a request, %.3f of them used the cache", takes, share)
			}
		}
	})
}

func TestTheChoiceFollowsStorageThatChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &modelStorage{takes: [2]time.Duration{5 * time.Millisecond, time.Millisecond}}
		if share := s.cachedShare(2000); share < 0.8 {
			t.Fatalf("%.3f of the requests used the faster cache", share)
		}
		s.takes[directIO] = time.Millisecond / 2
		s.cachedShare(10000)
		if share := s.cachedShare(10000); share > 0.05 {
			t.Errorf("%.3f of the requests still use the slower cache", share)
		}
	})
}

func TestARefusalHoldsHoweverSlowTheCacheIs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &modelStorage{takes: [2]time.Duration{time.Millisecond, 5 * time.Millisecond}}
		for s.cachedShare(1) == 0 { // This ends once a trial is under way.
		}
		s.chooser.refuse()
		if share := s.cachedShare(10000); share != 1 {
			t.Errorf("only %.3f of the requests used the cache", share)
		}
	})
}

func TestWritersShareAFileInOneModeAtATime(t *testing.T) {
	for _, c := range []struct {
		running, next ioMode
		class         storageClass
		shares        bool
	}{
		{directIO, directIO, localStorage, true},
		{directIO, directIO, sharedStorage, true},
		{cachedIO, cachedIO, sharedStorage, true},
		{cachedIO, cachedIO, localStorage, false},
		{directIO, cachedIO, sharedStorage, false},
		{cachedIO, directIO, sharedStorage, false},
	} {
		var lock writeLock
		lock.exclude(c.running)
		lock.Unlock()
		lock.RLock()
		if shares := lock.share(c.next, c.class); shares != c.shares {
			t.Errorf("%+v: got %t", c, shares)
		}
	}
}
