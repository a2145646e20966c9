package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"haul/internal/lab"
	"haul/internal/lab/faultfs"
)

// wantUnpublished checks that all is as age left it, but for new files that are no roots.
func (s *shardRig) wantUnpublished() {
	s.t.Helper()
	for name, text := range s.old.contents {
		s.wantFile(name, []byte(text))
	}
	for _, name := range []string{"extra", "data/huge", "data/pointer", "data/0/file 3/in the way"} {
		s.wantFile(name, storageOld())
	}
	if _, err := os.Stat(s.dest + "/new.pvd"); err == nil {
		s.t.Fatal("a new root stands")
	}
}

func newAgedShardRig(t *testing.T, r route) *shardRig {
	s := newShardRig(t, r)
	s.age()
	s.put(s.source, "new.pvd", []byte(s.fresh.contents["flow.pvd"]))
	return s
}

func (p *process) awaitBytes(least int64) {
	p.t.Helper()
	arrived := regexp.MustCompile(`"bytes":(\d+)`)
	eventually(p.t, "data has arrived", func() bool {
		return slices.ContainsFunc(arrived.FindAllStringSubmatch(p.stdout.String(), -1), func(match []string) bool {
			var bytes int64
			_, err := fmt.Sscan(match[1], &bytes)
			return err == nil && bytes >= least
		})
	})
}

func TestAKilledShardHoldsTheJobBackAndFinishesItAlone(t *testing.T) {
	t.Parallel()
	onRoutes(t, []route{push, local}, func(t *testing.T, r route) {
		s := newAgedShardRig(t, r)
		s.connect(direct)
		victim := s.startShard(2, shardCount, "--bwlimit=20kB/s")
		victim.awaitBytes(1)
		var others []*process
		for _, index := range []int{0, 1, 3} {
			others = append(others, s.startShard(index, shardCount, "--retry-for=1s"))
		}
		eventually(t, "the others have brought their shares", func() bool { return len(shardFiles(s.dest, "done-*")) == len(others) })
		must(t, victim.cmd.Process.Kill())
		for _, other := range others {
			if said := other.wait().want(3).stderr; !regexp.MustCompile(`shards? [\d, ]*2[\d, ]* of 4 \w+ missing`).MatchString(said) {
				t.Errorf("a shard said %s", said)
			}
		}
		s.wantUnpublished()
		s.shardAlone(0, shardCount).want(3, "shard 2 of 4 is missing", "--shard 2/4 --job test")
		s.wantUnpublished()

		rerun := s.shardAlone(2, shardCount).want(0)
		wantMirror(t, s.source, s.dest)
		if rerun.BytesSent > shardHuge/2 {
			t.Errorf("the rerun sent %d bytes", rerun.BytesSent)
		}
	})
}

// onAnotherHost runs haul where it sees no other process, and none sees it.
func onAnotherHost(args ...string) *exec.Cmd {
	cmd := direct(args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID}
	return cmd
}

func TestAShardIsRerunOnAnotherHost(t *testing.T) {
	t.Parallel()
	lab.NeedRoot(t)
	s := newStorageRig(t, local)
	s.put(s.source, "first", randomBytes(1, 4<<20))
	s.put(s.source, "second", randomBytes(2, 4<<20))
	s.connect(onAnotherHost)
	s.shardAlone(0, 2).want(3)
	victim := s.startShard(1, 2, "--bwlimit=500kB/s")
	victim.awaitBytes(1 << 20)
	must(t, victim.cmd.Process.Kill())
	victim.wait().want(-1)
	s.connect(direct)
	if rerun := s.shardAlone(1, 2).want(0); rerun.BytesSent >= 4<<20 {
		t.Errorf("the rerun sent %d bytes", rerun.BytesSent)
	}
	wantMirror(t, s.source, s.dest)
}

func TestAFinisherThatIsKilledInASwapIsRerunOnAnotherHost(t *testing.T) {
	t.Parallel()
	s := newAgedShardRig(t, local)
	var victim atomic.Pointer[process]
	s.mountDest(faultfs.Faults{Before: func(op faultfs.Op, _ string) syscall.Errno {
		if _, err := os.Stat(s.dest + "/dump.root"); op == faultfs.OpRename && err != nil {
			if finisher := victim.Swap(nil); finisher != nil {
				_ = finisher.cmd.Process.Kill()
			}
		}
		return 0
	}})
	s.connect(onAnotherHost)
	s.shardAlone(0, 2).want(3)
	finisher := s.startShard(1, 2)
	victim.Store(finisher)
	finisher.wait().want(-1)
	s.connect(direct)
	s.shardAlone(1, 2).want(0)
	wantMirror(t, s.source, s.dest)
}

func TestAShardWhoseFlushFailsDoesNotCountAsDone(t *testing.T) {
	t.Parallel()
	s := newStorageRig(t, local)
	s.put(s.source, "dir/file", []byte("data"))
	var struck atomic.Bool
	s.mountDest(storageFailing(faultfs.OpFsyncDir, syscall.EIO, func(path string) bool {
		_, err := os.Stat(s.dest + "/dir/file")
		return path == "dir" && err == nil && !struck.Swap(true)
	}))
	s.connect(direct)
	first, second := s.shardAlone(0, 2), s.shardAlone(1, 2)
	if !struck.Load() || first.code == 0 || second.code == 0 {
		t.Errorf("struck %v, and the shards exit %d and %d", struck.Load(), first.code, second.code)
	}
}

func TestShardsRepairAFurtherNameThatIsACopy(t *testing.T) {
	t.Parallel()
	s := newStorageRig(t, local)
	s.put(s.source, "a", []byte("data"))
	mirrorDir{t, s.source}.hardLink("b", "a")
	s.mountDest(storageRefusing(syscall.EPERM, faultfs.OpLink))
	s.connect(direct)
	s.allShards()
	for _, name := range []string{"a", "b"} {
		info, err := os.Stat(s.dest + "/" + name)
		must(t, err)
		must(t, os.WriteFile(s.dest+"/"+name, []byte("rot!"), 0o644))
		must(t, os.Chtimes(s.dest+"/"+name, time.Time{}, info.ModTime()))
		s.allShards("--checksum", "--job="+name)
		s.wantFile(name, []byte("data"))
	}
}

func TestAnotherShardTakesOverFromAFinisherThatIsKilled(t *testing.T) {
	t.Parallel()
	s := newAgedShardRig(t, local)
	var shards [2]*process
	var starting sync.Mutex
	renames := 0
	s.mountDest(faultfs.Faults{Before: func(op faultfs.Op, _ string) syscall.Errno {
		starting.Lock()
		defer starting.Unlock()
		if claims := shardFiles(s.dest, "claim-1"); op == faultfs.OpRename && len(claims) == 1 {
			renames++
			if renames == 20 {
				holder, _ := os.ReadFile(claims[0])
				_ = shards[strings.TrimPrefix(string(holder), "here-")[0]-'0'].cmd.Process.Kill()
			}
		}
		return 0
	}})
	s.connect(direct)
	starting.Lock()
	shards = [2]*process{s.startShard(0, 2), s.startShard(1, 2)}
	starting.Unlock()
	if first, second := shards[0].wait(), shards[1].wait(); min(first.code, second.code) != -1 || max(first.code, second.code) != 0 {
		t.Fatalf("the shards ended with %d and %d\n%s%s", first.code, second.code, first.stderr, second.stderr)
	}
	wantMirror(t, s.source, s.dest)
}

func TestAShardThatComesDuringTheFinishChecksForItself(t *testing.T) {
	t.Parallel()
	s := newStorageRig(t, local)
	s.put(s.source, "locked/file", storageOld())
	mirrorDir{t, s.source}.chmod("locked", 0o555)
	s.connect(direct)
	s.shardAlone(0, 2).want(3)
	// Shard 1 has the turn, and is past the directory when shard 0 comes again and unlocks it.
	records, _ := strings.CutSuffix(shardFiles(s.dest, "done-0")[0], "done-0")
	write(t, records+"claim-1", []byte("1"))
	s.put(s.dest, "locked/file", storageOld())
	mirrorDir{t, s.dest}.chmod("locked", 0o555)
	late := s.startShard(0, 2)
	eventually(t, "the directory is unlocked", func() bool { return mirrorDir{t, s.dest}.stat("locked").Mode&0o200 != 0 })
	time.Sleep(200 * time.Millisecond) // the outcome matters most once it waits
	write(t, records+"end-1", []byte(`{"published":true,"durable":true}`))
	eventually(t, "it has left or taken a turn", func() bool { return len(shardFiles(s.dest, "here-*")) == 0 || len(shardFiles(s.dest, "claim-2")) > 0 })
	if len(shardFiles(s.dest, "claim-2")) == 0 {
		_ = os.RemoveAll(filepath.Dir(filepath.Dir(records))) // as the finisher would
	}
	late.wait().want(0)
	mirrorDir{t, s.dest}.wantMode("locked", 0o555)
}

func TestOtherRecordsCountForNothing(t *testing.T) {
	t.Parallel()
	s := newAgedShardRig(t, push)
	s.connect(direct)
	s.shardAlone(0, 2).want(3, "shard 1 of 2 is missing")
	records := shardFiles(s.dest, "done-0")
	record, err := os.ReadFile(records[0])
	must(t, err)
	others := func() {
		t.Helper()
		s.shardAlone(1, 2, "--job=other").want(3, "shard 0 of 2 is missing")
		s.shardAlone(1, 3).want(3, "shards 0, 2 of 3 are missing", "some count 2 shards")
		s.shardAlone(1, 2, "--exclude=empty").want(3, "shard 0 of 2 is missing", "disagree")
		s.shardAlone(1, 2, "--no-fsync").want(3, "shard 0 of 2 is missing", "disagree")
		s.wantUnpublished()
	}
	others()
	// Nor does a record count for lying in another job's directory.
	for _, own := range shardFiles(s.dest, "done-1") {
		write(t, strings.TrimSuffix(own, "1")+"0", record)
	}
	others()

	s.shardAlone(1, 2).want(0)
	wantMirror(t, s.source, s.dest)
}

func TestWhatChangesBetweenShardsIsNotMixed(t *testing.T) {
	t.Parallel()
	s := newAgedShardRig(t, local)
	s.connect(direct)
	s.shardAlone(0, 2).want(3)
	// The manifest stays, as sizes and times do.
	s.put(s.source, "data/huge", randomBytes(9, shardHuge))
	// What the first shard has put in place goes missing.
	for _, dir := range []string{"data/1", "data/2"} {
		must(t, os.RemoveAll(s.dest+"/"+dir))
	}
	s.shardAlone(1, 2).want(0)
	wantMirror(t, s.source, s.dest)
}

func TestWhatShardsAbandonIsTakenUpOrCleaned(t *testing.T) {
	t.Parallel()
	s := newStorageRig(t, local)
	s.put(s.source, "data/huge", randomBytes(1, shardHuge))
	s.put(s.source, "data/small", storageNew())
	s.connect(direct)
	copyAll := func(flags ...string) *result {
		t.Helper()
		return s.run(append([]string{"cp", "-r", s.from + "data", s.to, "--retry-for=0"}, flags...)...)
	}
	abandon := func() {
		t.Helper()
		s.put(s.dest, "data/small", storageOld())
		must(t, os.RemoveAll(s.dest+"/data/huge"))
		copyAll("--shard=0/2", "--job="+time.Now().Format(time.RFC3339Nano)).want(3)
	}
	wantHalfSent := func(got *result) {
		t.Helper()
		wantContents(t, s.source, s.dest)
		if got.BytesSent > shardHuge*3/4 {
			t.Errorf("%d bytes were sent", got.BytesSent)
		}
	}
	abandon()
	wantHalfSent(copyAll().want(0))

	abandon()
	copyAll("--shard=1/2", "--job=new").want(3)
	if got := copyAll("--shard=0/2", "--job=new").want(0); got.BytesSent > storageSize {
		t.Errorf("a job with a new id sent %d bytes again", got.BytesSent)
	}
	wantContents(t, s.source, s.dest)

	abandon()
	s.run("clean", s.to).want(0)
	s.wantNothingStaged()
}
