package staging

import (
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/storage"
)

// Released versions of haul have stored these names, and look for them.
func TestTheFormatIsTheReleases(t *testing.T) {
	dir := storage.FileID{Inode: 7}
	e := &job.Entry{Path: "a/b", Size: 5, ModTime: job.Time{Sec: 9, Nsec: 3}}
	owner := Owner{1, 2, 3, 4, 5, 6, 7, 8, 9, 10}
	for got, want := range map[string]string{
		nameFor(dir, e, owner, 11, DataSuffix):               ".haul-44d8843f6f820d070102030405060708090a0000000b06702c68.part",
		GroupName(dir, e, SplitFile, 0x1122334455667788, 11): ".haul-44d8843f6f820d07736872647344556677880000000b903c0b05.part",
		HeartbeatName(owner):                                 ".haul-cc892e77cc892e770102030405060708090a00000000e8ce8d05.link",
	} {
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	lock, ok := ParseLock(".haul-ecc79bc3ecc79bc30102030405060708090a0000000b31a914cb.link")
	if !ok || lock.Kind != storage.LockTicket || lock.Owner != "0102030405060708090a" {
		t.Errorf("a ticket reads as %+v, %v", lock, ok)
	}
	want := Lease{Target: 0x1234, Scope: 0x80000005}
	for _, name := range []string{".haul-6c736501123400013964fbd6000076d17af280000005a70964a2.link", NewLease(dir, want)} {
		if lease, _ := ParseLease(name); lease != want || !IsName(dir, name) {
			t.Errorf("%s reads as %+v", name, lease)
		}
	}
}

func TestANameHoldsOnlyInItsDirectory(t *testing.T) {
	here, elsewhere, e := storage.FileID{Inode: 1}, storage.FileID{Inode: 2}, &job.Entry{Path: strings.Repeat("n", 255)}
	name := NewName(here, e, DataSuffix)
	if !IsName(here, name) || OwnerOf(name) != Self() {
		t.Errorf("%s is not recognised", name)
	}
	if IsName(elsewhere, name) {
		t.Errorf("%s is recognised in another directory", name)
	}
	if NewName(here, e, DataSuffix) == name {
		t.Error("two attempts share a name")
	}
	released := WithoutOwner(here, name)
	if !IsName(here, released) || !IsReleased(released) || !SameVersion(released, e) || IsReleased(name) {
		t.Errorf("%s is not %s without its owner", released, name)
	}
}

// startProcess returns the Owner of a running process, and a function that ends it.
func startProcess(t *testing.T) (_ Owner, kill func()) {
	child := exec.Command("sleep", "60")
	check.Must(t, child.Start())
	return newOwner(child.Process.Pid, startTime(child.Process.Pid)), func() {
		check.Must(t, child.Process.Kill())
		_ = child.Wait()
	}
}

func TestOnlyADeadJobsFileIsAbandoned(t *testing.T) {
	owner, kill := startProcess(t)
	expect := func(what string, idle time.Duration, want bool) {
		t.Helper()
		name := nameFor(storage.FileID{}, &job.Entry{}, owner, 0, DataSuffix)
		if got := IsAbandoned(name, job.Time{Sec: time.Now().Add(-idle).Unix()}, RemoveAfter); got != want {
			t.Errorf("%s: abandoned is %v", what, got)
		}
	}
	expect("a running owner", 2*RemoveAfter, false)
	kill()
	expect("a dead owner", 0, true)
	owner[0]++
	expect("another host", 0, false)
	expect("another host, long ago", 2*RemoveAfter, true)
}

// A lack of descriptors hides a process here. So does a /proc with hidepid, for one worker from another.
func TestAnOwnerThatCannotBeLookedAtIsNotDead(t *testing.T) {
	running := Self()
	gone, kill := startProcess(t)
	kill()

	var limit syscall.Rlimit
	check.Must(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	check.Must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: limit.Max}))
	runningIsDead, goneIsDead := running.Dead(), gone.Dead()
	check.Must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit))
	if runningIsDead || !goneIsDead {
		t.Errorf("dead is %v for a running owner, and %v for one that has ended", runningIsDead, goneIsDead)
	}
}

func FuzzIsName(f *testing.F) {
	f.Add(NewName(storage.FileID{}, &job.Entry{}, DataSuffix))
	f.Add(Prefix + strings.Repeat("0", 2*fieldsEnd) + DataSuffix)
	f.Fuzz(func(t *testing.T, name string) {
		if IsName(storage.FileID{}, name) && (IsName(storage.FileID{Inode: 1}, name) || !strings.HasPrefix(name, Prefix)) {
			t.Fatalf("%q is taken for haul's", name)
		}
	})
}
