package swap

import (
	"os"
	"path/filepath"
	"testing"

	"haul/internal/lab/check"
)

// rewriteUnseen gives members the contents of version 3, with the size and time of version 2.
func rewriteUnseen(t *testing.T, dir string, first, end int) {
	t.Helper()
	for i := first; i < end; i++ {
		writeTimed(t, filepath.Join(dir, memberName(i)), "v3 "+memberName(i), 2)
	}
}

func TestARerunReplacesMembersThatWereRewrittenWithTheirSizeAndTime(t *testing.T) {
	for name, seen := range map[string]int{"the job sees it all": setMembers, "the job sees it begin": 1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			from, to := t.TempDir(), t.TempDir()
			writeSet(t, from, 2)
			setJob(from, to, hookedDest{staged: afterAll(setMembers+1, func() { rewriteUnseen(t, from, 0, seen) })}).mustFail(t)
			rewriteUnseen(t, from, seen, setMembers)
			writeRoot(t, from+"/r.pvd", "", 3)
			setJob(from, to, hookedDest{}).mustSucceed(t)
			wantSet(t, to, 3)
		})
	}
}

func TestARerunSendsNoMemberAgainWhoseModeAloneHadChanged(t *testing.T) {
	from, to := t.TempDir(), t.TempDir()
	writeSet(t, from, 2)
	setJob(from, to, hookedDest{staged: afterAll(setMembers+1, func() { check.Must(t, os.Chmod(from+"/m3.vtu", 0o600)) })}).mustFail(t)
	if summary := setJob(from, to, hookedDest{}).mustSucceed(t); summary.Files != 1 {
		t.Errorf("the rerun copied %d files, want only the root", summary.Files)
	}
	source, err := os.Stat(from + "/m0.vtu")
	check.Must(t, err)
	copied, err := os.Stat(to + "/m0.vtu")
	check.Must(t, err)
	if !copied.ModTime().Equal(source.ModTime()) {
		t.Errorf("a member has the time %v, want %v", copied.ModTime(), source.ModTime())
	}
}
