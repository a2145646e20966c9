package swap

import (
	"os"
	"path/filepath"
	"testing"

	"haul/internal/job"
	"haul/internal/lab/check"
)

func TestARootThatOnlyTheDestinationHasIsAwayDuringItsSwapAndSurvivesACrash(t *testing.T) {
	from, to := t.TempDir(), t.TempDir()
	writeSet(t, to, 1)
	writeMembers(t, from, 2)
	root, err := os.ReadFile(to + "/r.pvd")
	check.Must(t, err)
	wantRootBack := func(dir string) {
		t.Helper()
		if got, err := os.ReadFile(dir + "/r.pvd"); string(got) != string(root) || versionsOf(t, dir) != "v2" {
			t.Errorf("the root is %q (%v), over %s", got, err, versionsOf(t, dir))
		}
		wantNothingHidden(t, dir)
	}
	// Each copy is what a crash after one commit would leave, but for the staged files.
	var crashes []string
	setJob(from, to, hookedDest{committed: func(string) {
		wantSet(t, to, 0)
		crash := t.TempDir()
		kept, err := filepath.Glob(to + "/*.[pv][vt][du]")
		check.Must(t, err)
		for _, path := range kept {
			check.Must(t, os.Link(path, filepath.Join(crash, filepath.Base(path))))
		}
		crashes = append(crashes, crash)
	}}).mustSucceed(t)
	wantRootBack(to)
	if len(crashes) != setMembers {
		t.Fatalf("there were %d commits", len(crashes))
	}

	// A rerun with a failure keeps the root away.
	obstacle := crashes[0] + "/extra"
	writeVersion(t, from+"/extra", 2)
	writeVersion(t, obstacle+"/in the way", 1)
	setJob(from, crashes[0], hookedDest{}).mustFail(t)
	wantSet(t, crashes[0], 0)
	check.Must(t, os.RemoveAll(obstacle))

	for i, crash := range crashes {
		rerun := setJob(from, crash, hookedDest{})
		if i%2 == 1 {
			rerun.options = func(s *job.Spec) { s.NoFsync, s.Delete, s.Rules = true, true, []job.Rule{{Pattern: "r.pvd"}} }
		}
		rerun.mustSucceed(t)
		wantRootBack(crash)
	}
}

func TestARootThatOnlyTheDestinationHasStaysAwayIfAMemberFailsInTheSwap(t *testing.T) {
	from, to := t.TempDir(), t.TempDir()
	writeSet(t, to, 1)
	writeMembers(t, from, 2)
	member := filepath.Join(to, memberName(3))
	setJob(from, to, hookedDest{committing: func(path string) {
		if path == memberName(3) {
			check.Must(t, os.Remove(member))
			writeVersion(t, member+"/in the way", 1)
		}
	}}).mustFail(t)
	if _, err := os.Stat(to + "/r.pvd"); err == nil {
		t.Error("the root stands over a failed member")
	}
	check.Must(t, os.RemoveAll(member))
	setJob(from, to, hookedDest{}).mustSucceed(t)
	if _, err := os.Stat(to + "/r.pvd"); err != nil || versionsOf(t, to) != "v2" {
		t.Errorf("the members are %s, and the root: %v", versionsOf(t, to), err)
	}
	wantNothingHidden(t, to)
}

func TestAShelvedRootStaysAwayAfterAJobThatLacksAMember(t *testing.T) {
	for name, deletes := range map[string]bool{"which stays old": false, "which is deleted": true} {
		t.Run(name, func(t *testing.T) {
			from, to := t.TempDir(), t.TempDir()
			writeSet(t, to, 1)
			check.Must(t, os.Rename(to+"/r.pvd", to+"/.haul-withdrawn-1-r.pvd"))
			writeMembers(t, from, 2)
			check.Must(t, os.Remove(filepath.Join(from, memberName(3))))
			lacking := setJob(from, to, hookedDest{})
			lacking.options = func(s *job.Spec) { s.NoFsync, s.Delete = true, deletes }
			lacking.mustSucceed(t)
			wantSet(t, to, 0)

			writeMembers(t, from, 2)
			setJob(from, to, hookedDest{}).mustSucceed(t)
			if _, err := os.Stat(to + "/r.pvd"); err != nil || versionsOf(t, to) != "v2" {
				t.Errorf("the members are %s, and the root: %v", versionsOf(t, to), err)
			}
		})
	}
}
