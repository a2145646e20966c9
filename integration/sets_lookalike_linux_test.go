package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// writeLookalike writes a version of a set whose files have the sizes and times of every other version's.
func writeLookalike(t *testing.T, dir string, version int) {
	t.Helper()
	writeSeries(t, dir, version)
	files, err := filepath.Glob(dir + "/*")
	must(t, err)
	for _, file := range files {
		must(t, os.Chtimes(file, time.Time{}, storageLongAgo))
	}
}

// wantOneOfTwoLookalikes is wantOneOfTwo for such versions. Either job may take the other's whole set for its own.
func wantOneOfTwoLookalikes(t *testing.T, dest string, prepare func(source string) (startJob func() *process)) {
	t.Helper()
	first, second := tempDir(t), tempDir(t)
	writeLookalike(t, first, 2)
	writeLookalike(t, second, 3)
	startFirst, startSecond := prepare(first), prepare(second)
	one, other := startFirst(), startSecond()
	a, b := one.wait(), other.wait()
	if got := seriesIn(t, dest); got != "v2" && got != "v3" || a.code != 0 && b.code != 0 {
		t.Fatalf("the set is %q after the exit codes %d and %d:\n%s%s", got, a.code, b.code, a.stderr, b.stderr)
	}
}

func TestTwoJobsLeaveOneOfTwoVersionsThatLookAlike(t *testing.T) {
	t.Parallel()
	eachRoute(t, func(t *testing.T, r route) {
		dest := tempDir(t)
		wantOneOfTwoLookalikes(t, dest, func(source string) func() *process {
			l := r.connect(t, direct, source, dest)
			return func() *process { return start(t, l.launch("sync", l.from, l.to, "--json")) }
		})
	})
	eachForeign(t, "vsftpd haul", func(t *testing.T, f *foreign) {
		wantOneOfTwoLookalikes(t, f.far, func(source string) func() *process {
			return func() *process { return start(t, f.launch("sync", source, f.url(""), "--json")) }
		})
	})
}

func TestAMemberThatAnotherJobHasJustBroughtIsSentAgain(t *testing.T) {
	t.Parallel()
	eachRoute(t, func(t *testing.T, r route) {
		source, dest := tempDir(t), tempDir(t)
		writeLookalike(t, source, 2)
		writeLookalike(t, dest, 3)
		must(t, os.Remove(dest+"/r.pvd"))
		must(t, os.Remove(fmt.Sprintf("%s/m%d.vtu", dest, seriesMembers-1)))
		r.connect(t, direct, source, dest).sync().want(0)
		wantSeries(t, dest, "v2")
	})
}
