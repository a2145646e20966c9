package swap

import (
	"context"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/storage"
	"haul/internal/storage/posix"
)

// newLookalikes is newRivalry with members that have the same size and time in both versions.
func newLookalikes(t *testing.T) rivalry {
	r := newRivalry(t)
	for i := range setMembers {
		writeTimed(t, filepath.Join(r.second, memberName(i)), "v3 "+memberName(i), 2)
	}
	return r
}

// bring puts one file of a source in place as another job would, under a new identity.
func (r rivalry) bring(t *testing.T, from, name string) {
	text, err := os.ReadFile(filepath.Join(from, name))
	check.Must(t, err)
	writeTimed(t, r.to+"/new", string(text), 2)
	check.Must(t, os.Rename(r.to+"/new", filepath.Join(r.to, name)))
}

// wantMended checks that the first job, which was held back, succeeds when it runs again.
func (r rivalry) wantMended(t *testing.T) {
	t.Helper()
	setJob(r.first, r.to, hookedDest{}).mustSucceed(t)
	wantSet(t, r.to, 2)
	wantNothingHidden(t, r.to)
}

// agedDest shows every file as last changed long ago. With anonymous it has no change times, like an FTP server.
type agedDest struct {
	hookedDest
	anonymous bool
}

func (d agedDest) Stat(ctx context.Context, path string) (*storage.Info, error) {
	item, err := d.hookedDest.Stat(ctx, path)
	if item != nil && d.anonymous {
		item.ChangeTime = job.Time{}
	} else if item != nil {
		item.ChangeTime.Sec -= 3600
	}
	return item, err
}

func (d agedDest) Open(ctx context.Context, have *storage.Info) (storage.Reader, error) {
	item, err := d.hookedDest.Stat(ctx, have.Path)
	if err != nil {
		return nil, err
	}
	return d.hookedDest.Open(ctx, item)
}

func agedJob(from, to string, dest agedDest) mirror {
	m := setJob(from, to, hookedDest{})
	m.dest = func(d *posix.Dest) storage.WriteFS {
		dest.Dest = d
		return dest
	}
	return m
}

func TestAMemberThatWasWrittenMustStillBeThatFile(t *testing.T) {
	for name, before := range map[string]func(t *testing.T, dir string){
		"the set is new":      func(*testing.T, string) {},
		"the set is replaced": func(t *testing.T, dir string) { writeSet(t, dir, 1) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newLookalikes(t)
			before(t, r.to)
			replace := afterAll(setMembers, func() { r.bring(t, r.second, "m0.vtu") })
			agedJob(r.first, r.to, agedDest{hookedDest: hookedDest{committed: replace}}).mustFail(t)
			wantSet(t, r.to, 0)
			r.wantMended(t)
		})
	}
}

func TestAMemberThatIsReplacedByItsEqualHoldsNothingBack(t *testing.T) {
	r := newLookalikes(t)
	setJob(r.first, r.to, hookedDest{committed: afterAll(setMembers, func() { r.bring(t, r.first, "m0.vtu") })}).mustSucceed(t)
	wantSet(t, r.to, 2)
}

func TestAMemberThatHasJustArrivedIsNotTakenOnTrust(t *testing.T) {
	r := newLookalikes(t)
	r.bring(t, r.second, "m0.vtu")
	setJob(r.first, r.to, hookedDest{}).mustFail(t)
	wantSet(t, r.to, 0)
	r.wantMended(t)
}

func TestSkippedMembersAreComparedWhereAnotherJobShowsItself(t *testing.T) {
	// Each sign is given before the job, and may return a further step for when the job has compared its files.
	signs := map[string]func(t *testing.T, r rivalry) (later func()){
		"its ticket is there": func(t *testing.T, r rivalry) func() {
			held, err := locksIn(t, r.to).acquire(t.Context(), []string{"."})
			check.Must(t, err)
			held.release(t.Context())
			return func() {}
		},
		"it stages a member": func(t *testing.T, r rivalry) func() {
			staged, err := destIn(t, r.to).Create(t.Context(), &job.Entry{Path: "m1.vtu", Kind: job.File, Size: 1})
			check.Must(t, err)
			_, err = staged.WriteAt([]byte("v"), 0)
			check.Must(t, err)
			t.Cleanup(staged.Discard)
			return func() {}
		},
		"it takes a member's name": func(t *testing.T, r rivalry) func() {
			return func() { r.bring(t, r.second, "m1.vtu") }
		},
	}
	for name, sign := range signs {
		for storage, anonymous := range map[string]bool{"with change times": false, "without": true} {
			t.Run(name+", "+storage, func(t *testing.T) {
				r := newLookalikes(t)
				r.bring(t, r.second, "m0.vtu")
				opening := afterAll(1, sign(t, r))
				agedJob(r.first, r.to, agedDest{anonymous: anonymous}).readingThrough(hookedSource{opening: opening}).mustFail(t)
				wantSet(t, r.to, 0)
				agedJob(r.first, r.to, agedDest{anonymous: anonymous}).mustSucceed(t)
				wantSet(t, r.to, 2)
			})
		}
	}
}

func TestAMarkOfDoubtOnOneMemberHasAllCompared(t *testing.T) {
	r := newLookalikes(t)
	r.bring(t, r.second, "m0.vtu")
	r.bring(t, r.second, "m1.vtu")
	marked, err := os.Stat(r.to + "/m1.vtu")
	check.Must(t, err)
	check.Must(t, os.Chtimes(r.to+"/m1.vtu", time.Time{}, marked.ModTime().Add(-(2*24*60*60)*time.Second)))
	agedJob(r.first, r.to, agedDest{}).mustFail(t)
	wantSet(t, r.to, 0)
	r.wantMended(t)
}

func TestMembersAreLookedAtAgainAfterAComparison(t *testing.T) {
	r := newLookalikes(t)
	r.bring(t, r.first, "m0.vtu")
	setJob(r.first, r.to, hookedDest{}).readingThrough(hookedSource{opening: func(path string) {
		if path == "m0.vtu" {
			r.bring(t, r.second, "m1.vtu")
		}
	}}).mustFail(t)
	wantSet(t, r.to, 0)
}

func TestAJobAloneReadsNoMemberTwiceAndNoneThatItSkips(t *testing.T) {
	r := newLookalikes(t)
	r.bring(t, r.first, "m0.vtu")
	var opened atomic.Int64
	agedJob(r.first, r.to, agedDest{}).readingThrough(hookedSource{opening: func(string) { opened.Add(1) }}).mustSucceed(t)
	if opened.Load() != setMembers {
		t.Errorf("%d files were opened, want the root and %d members", opened.Load(), setMembers-1)
	}
}

func TestARootDoesNotStayOverAnotherJobsSwapWhereLocksCannotBeSeen(t *testing.T) {
	for name, versions := range map[string]func(*testing.T) rivalry{"the times differ": newRivalry, "the times are equal": newLookalikes} {
		t.Run(name, func(t *testing.T) {
			r := versions(t)
			writeSet(t, r.to, 1)
			setJob(r.first, r.to, hookedDest{unlistable: true, committing: func(path string) {
				if path == "r.pvd" {
					second := setJob(r.second, r.to, hookedDest{unlistable: true})
					second.options = func(spec *job.Spec) { spec.NoFsync, spec.Checksum = true, true }
					second.mustSucceed(t)
				}
			}}).mustFail(t)
			wantSet(t, r.to, 0)
			r.wantMended(t)
		})
	}
}

func TestADropBoxMayBeEmptiedAsSoonAsTheRootIsThere(t *testing.T) {
	r := newRivalry(t)
	setJob(r.first, r.to, hookedDest{unlistable: true, committed: func(path string) {
		if path == "r.pvd" {
			check.Must(t, os.Remove(r.to+"/m0.vtu"))
		}
	}}).mustSucceed(t)
}
