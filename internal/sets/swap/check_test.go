package swap

import (
	"context"
	"os"
	"testing"
	"time"

	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/recheck"
	"haul/internal/storage"
)

// sourceChanges are made once all files have been read. A set's first member is equal in its versions 1 and 2, and so is skipped.
var sourceChanges = map[string]func(t *testing.T, dir string){
	"a member that was sent":    func(t *testing.T, dir string) { writeVersion(t, dir+"/m3.vtu", 3) },
	"a member that was skipped": func(t *testing.T, dir string) { writeVersion(t, dir+"/m0.vtu", 3) },
	"the root":                  func(t *testing.T, dir string) { writeRoot(t, dir+"/r.pvd", "", 3) },
	"a member is removed":       func(t *testing.T, dir string) { check.Must(t, os.Remove(dir+"/m3.vtu")) },
	"with its size and time":    func(t *testing.T, dir string) { writeTimed(t, dir+"/m3.vtu", "v3 m3.vtu", 2) },
}

func TestASetThatChangesAfterItWasReadIsHeldBack(t *testing.T) {
	for name, change := range sourceChanges {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			from, to := t.TempDir(), t.TempDir()
			writeSet(t, from, 2)
			writeSet(t, to, 1)
			writeVersion(t, from+"/m0.vtu", 1)
			setJob(from, to, hookedDest{staged: afterAll(setMembers, func() { change(t, from) })}).mustFail(t)
			wantSet(t, to, 1)
		})
	}
}

func TestANewSetThatChangesGetsNoRoot(t *testing.T) {
	from, to := t.TempDir(), t.TempDir()
	writeSet(t, from, 2)
	setJob(from, to, hookedDest{staged: afterAll(setMembers+1, func() { writeVersion(t, from+"/m3.vtu", 3) })}).mustFail(t)
	wantSet(t, to, 0)
}

func TestAChangedSetWaitsIfAnotherRunFollows(t *testing.T) {
	for name, option := range map[string]func(*job.Spec){
		"the client runs the job again": func(spec *job.Spec) { spec.WillRerun = true },
		"the job settles":               func(spec *job.Spec) { spec.Settle = time.Nanosecond },
	} {
		t.Run(name, func(t *testing.T) {
			from, to := t.TempDir(), t.TempDir()
			writeSet(t, from, 2)
			writeSet(t, to, 1)
			m := setJob(from, to, hookedDest{staged: afterAll(setMembers+1, func() { writeSet(t, from, 3) })})
			m.options = option
			summary, err := m.run(t)
			if err != nil || summary.Failed > 0 || summary.Waiting != setMembers+1 {
				t.Errorf("the job ended with %v, after %+v", err, summary)
			}
			wantSet(t, to, 1)
			setJob(from, to, hookedDest{}).mustSucceed(t)
			wantSet(t, to, 3)
			wantNothingHidden(t, to)
		})
	}
}

// hookedSource calls functions, which may be nil, after a file is scanned or looked up, and before it is opened.
type hookedSource struct {
	storage.Source
	scanned, lookedUp, opening func(path string)
}

func (s hookedSource) Scan(ctx context.Context, emit func(*storage.Info) error) error {
	return s.Source.Scan(ctx, func(item *storage.Info) error {
		if s.scanned != nil && item.Kind == job.File {
			s.scanned(item.Path)
		}
		return emit(item)
	})
}

func (s hookedSource) Stat(ctx context.Context, path string) *storage.Info {
	item := s.Source.Stat(ctx, path)
	if s.lookedUp != nil {
		s.lookedUp(path)
	}
	return item
}

func (s hookedSource) Open(ctx context.Context, item *storage.Info) (storage.Reader, error) {
	if s.opening != nil {
		s.opening(item.Path)
	}
	return s.Source.Open(ctx, item)
}

// Caps keeps the hooks from running at once.
func (hookedSource) Caps() storage.Caps { return storage.Caps{IO: 1, Metadata: 1} }

func (m mirror) readingThrough(hooks hookedSource) mirror {
	m.source = func(s storage.Source) storage.Source {
		hooks.Source = s
		return hooks
	}
	return m
}

func TestMembersThatAreSentAgainDoNotJoinOlderOnes(t *testing.T) {
	from, to := t.TempDir(), t.TempDir()
	writeSet(t, from, 2)
	writeSet(t, to, 1)
	setJob(from, to, hookedDest{}).readingThrough(hookedSource{opening: afterAll(4, func() { writeSet(t, from, 3) })}).mustFail(t)
	wantSet(t, to, 1)
}

func TestASetThatChangesBeforeAnyOfItIsReadGoesInItsNewVersion(t *testing.T) {
	from, to := t.TempDir(), t.TempDir()
	writeSet(t, from, 2)
	writeSet(t, to, 1)
	setJob(from, to, hookedDest{}).readingThrough(hookedSource{opening: afterAll(1, func() { writeSet(t, from, 3) })}).mustSucceed(t)
	wantSet(t, to, 3)
}

func TestAScanThatSeesTwoVersionsPublishesNeither(t *testing.T) {
	from, to := t.TempDir(), t.TempDir()
	// The scan finds the upper member as the destination has it, and then the deeper ones rewritten.
	for _, top := range []string{from, to} {
		writeVersion(t, top+"/m.vtu", 1)
		writeVersion(t, top+"/a/b/c/m.vtu", 1)
		writeTimed(t, top+"/r.visit", "m.vtu\na/b/c/m.vtu\n", 1)
	}
	writeVersion(t, from+"/a/b/c/m.vtu", 2)
	setJob(from, to, hookedDest{}).readingThrough(hookedSource{scanned: func(path string) {
		if path == "m.vtu" {
			writeVersion(t, from+"/m.vtu", 2)
		}
	}}).mustFail(t)
	if text, _ := os.ReadFile(to + "/a/b/c/m.vtu"); string(text) != "v1 m.vtu" {
		t.Errorf("the deeper member is %q", text)
	}
}

func TestASetIsWaitedForWhileItsWriterMayBeHalfway(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct{ rootAge, memberAge, want time.Duration }{
		"a member has just followed the root":     {time.Hour, 200 * ms, 800 * ms},
		"the root has just been written, alone":   {300 * ms, time.Hour, 700 * ms},
		"the root has followed its members":       {100 * ms, 200 * ms, 0},
		"the members have been quiet":             {time.Hour, 1500 * ms, 0},
		"the storage's clock is a little ahead":   {time.Hour, -200 * ms, quietTime},
		"the storage's clock is altogether wrong": {-time.Hour, -2 * time.Hour, 0},
	} {
		now := time.Now()
		changes := lastChanges{
			root:   recheck.State{LastChange: now.Add(-c.rootAge), Age: c.rootAge},
			member: recheck.State{LastChange: now.Add(-c.memberAge), Age: c.memberAge},
		}
		if got := changes.wait(); got != c.want {
			t.Errorf("%s: it waits %v, want %v", name, got, c.want)
		}
	}
}

func TestASetWithAFreshMemberGoesOnlyOnceThatHasBeenQuiet(t *testing.T) {
	t.Parallel()
	from, to := t.TempDir(), t.TempDir()
	writeSet(t, from, 2)
	writeSet(t, to, 1)
	time.Sleep(20 * time.Millisecond) // for the file system's clock to tick
	written := time.Now().Add(-20 * time.Millisecond)
	writeVersion(t, from+"/m0.vtu", 2)
	setJob(from, to, hookedDest{committing: func(path string) {
		if quiet := time.Since(written); quiet < quietTime {
			t.Errorf("%s was replaced %v after the source's last change", path, quiet)
		}
	}}).mustSucceed(t)
	wantSet(t, to, 2)
}

func TestAFileThatNoRootNamesHoldsNoSetBack(t *testing.T) {
	from, to := t.TempDir(), t.TempDir()
	writeVersion(t, from+"/run.log", 1)
	writeSet(t, from, 2)
	writeSet(t, to, 1)
	setJob(from, to, hookedDest{staged: afterAll(setMembers+2, func() { writeVersion(t, from+"/run.log", 2) })}).mustSucceed(t)
	wantSet(t, to, 2)
}

func TestADistantSourceIsAskedBeforeTheLastDataArrives(t *testing.T) {
	for name, rewritten := range map[string]bool{"the set stays": false, "it is rewritten after that": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			from, to := t.TempDir(), t.TempDir()
			writeSet(t, from+"/run", 2)
			writeSet(t, to+"/run", 1)
			writeVersion(t, from+"/holes", 1)
			check.Must(t, os.Truncate(from+"/holes", minBytesForEarly))
			asked := make(chan struct{})
			lastRead := afterAll(setMembers+1, func() {
				select {
				case <-asked:
				case <-time.After(time.Minute):
					t.Error("the source was not asked")
				}
				if rewritten {
					writeSet(t, from+"/run", 3)
				}
			})
			m := setJob(from, to, hookedDest{}).readingThrough(hookedSource{
				lookedUp: afterAll(setMembers+2, func() { close(asked) }),
				opening: func(path string) {
					if path != "holes" {
						lastRead(path)
					}
				},
			})
			m.rtt = 2 * minRTTForEarly
			if rewritten {
				m.mustFail(t)
				wantSet(t, to+"/run", 1)
			} else {
				m.mustSucceed(t)
				wantSet(t, to+"/run", 2)
			}
		})
	}
}
