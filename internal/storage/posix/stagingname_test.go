package posix

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/storage"
)

func TestAStagingNameHoldsOnlyInItsDirectory(t *testing.T) {
	here, elsewhere, e := storage.FileID{Inode: 1}, storage.FileID{Inode: 2}, &job.Entry{Path: strings.Repeat("n", 255)}
	name := stagingName(here, e, dataSuffix)
	if owner, ok := parseStagingName(here, name); !ok || owner != thisProcess() {
		t.Errorf("%s is not recognised", name)
	}
	if _, ok := parseStagingName(elsewhere, name); ok {
		t.Errorf("%s is recognised in another directory", name)
	}
	if stagingName(here, e, dataSuffix) == name {
		t.Error("two attempts share a name")
	}
}

func TestOnlyADeadJobsOwnFileIsAbandoned(t *testing.T) {
	child := exec.Command("sleep", "60")
	check.Must(t, child.Start())
	owner := ownerOf(child.Process.Pid)
	now := job.Time{Sec: time.Now().Unix()}
	file := storage.Info{Links: 1, UID: uint32(os.Geteuid()), ChangeTime: now}
	expect := func(what string, owner stagingOwner, item storage.Info, want bool) {
		t.Helper()
		if got := abandoned(dataSuffix, owner, &item, foreignPatience); got != want {
			t.Errorf("%s: abandoned is %v", what, got)
		}
	}
	expect("a running owner", owner, file, false)
	check.Must(t, child.Process.Kill())
	_ = child.Wait()
	expect("a dead owner", owner, file, true)

	linked, old := file, file
	linked.Links, old.ChangeTime.Sec = 2, now.Sec-int64(2*foreignPatience/time.Second)
	expect("a second name", owner, linked, false)
	owner[0]++
	expect("another host", owner, file, false)
	expect("another host, long ago", owner, old, true)
}

// A lack of descriptors hides a process here. So does a /proc with hidepid, for one worker from another.
func TestAnOwnerThatCannotBeLookedAtIsNotDead(t *testing.T) {
	child := exec.Command("sleep", "60")
	check.Must(t, child.Start())
	running, gone := thisProcess(), ownerOf(child.Process.Pid)
	check.Must(t, child.Process.Kill())
	_ = child.Wait()

	var limit syscall.Rlimit
	check.Must(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	check.Must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: limit.Max}))
	runningIsDead, goneIsDead := running.dead(), gone.dead()
	check.Must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit))
	if runningIsDead || !goneIsDead {
		t.Errorf("dead is %v for a running owner, and %v for one that has ended", runningIsDead, goneIsDead)
	}
}

func FuzzParseStagingName(f *testing.F) {
	f.Add(stagingName(storage.FileID{}, &job.Entry{}, dataSuffix))
	f.Add(".haul-" + strings.Repeat("0", 2*stagingBytes) + ".part")
	f.Fuzz(func(t *testing.T, name string) {
		_, here := parseStagingName(storage.FileID{}, name)
		if _, there := parseStagingName(storage.FileID{Inode: 1}, name); here && (there || !strings.HasPrefix(name, stagingPrefix)) {
			t.Fatalf("%q is taken for haul's", name)
		}
	})
}
