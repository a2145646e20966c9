package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"haul/internal/lab"
)

const (
	shardCount = 4
	// shardHuge is more than a share, so that it has to be split.
	shardHuge = 6 << 20
)

// shardRig has two versions of a simulation's output, and around the new one a file of each kind.
type shardRig struct {
	*storageRig
	old, fresh *output
}

func newShardRig(t *testing.T, r route) *shardRig {
	s := &shardRig{newStorageRig(t, r), newOutput(1, outputPieces, false), newOutput(2, outputPieces+2, false)}
	s.fresh.save(t, s.source)
	s.put(s.source, "data/huge", randomBytes(1, shardHuge))
	for i := range 24 {
		s.put(s.source, fmt.Sprintf("data/%d/file %d", i%3, i), randomBytes(byte(i+2), 1+i*i*400))
	}
	source := mirrorDir{t, s.source}
	source.file("empty", "")
	source.mkdir("data/vacant")
	source.symlink("data/pointer", "huge")
	source.hardLink("data/0/other name", "data/2/file 5")
	source.chmod("data/1", 0o555)
	return s
}

// age gives the destination the old output, and names that are to be deleted or to change their kind.
func (s *shardRig) age() {
	s.old.save(s.t, s.dest)
	for _, name := range []string{"extra", "data/huge", "data/pointer", "data/0/file 3/in the way"} {
		s.put(s.dest, name, storageOld())
	}
}

func (l *link) startShard(index, count int, flags ...string) *process {
	args := []string{"sync", l.from, l.to, "--json", "--delete", "--job=test", fmt.Sprintf("--shard=%d/%d", index, count)}
	return start(l.t, l.launch(append(args, flags...)...))
}

// shardAlone runs a shard that waits for no other.
func (l *link) shardAlone(index, count int, flags ...string) *result {
	l.t.Helper()
	return l.startShard(index, count, append(flags, "--retry-for=0")...).wait()
}

// together starts all shards at once, and returns the summaries of those, which must end with code.
func together(code int, startShard func(index int) *process) (summaries []line) {
	var shards []*process
	for index := range shardCount {
		shards = append(shards, startShard(index))
	}
	for _, shard := range shards {
		shard.t.Helper()
		summaries = append(summaries, shard.wait().want(code).line)
	}
	return summaries
}

func (l *link) allShards(flags ...string) []line {
	l.t.Helper()
	return together(0, func(index int) *process { return l.startShard(index, shardCount, flags...) })
}

func sumUp(summaries []line) (total line) {
	for _, s := range summaries {
		total.Files, total.Skipped, total.Deleted = total.Files+s.Files, total.Skipped+s.Skipped, total.Deleted+s.Deleted
		total.Bytes, total.BytesSent = total.Bytes+s.Bytes, total.BytesSent+s.BytesSent
	}
	return total
}

func wantBalanced(t *testing.T, summaries []line) {
	t.Helper()
	var sent []int64
	for _, s := range summaries {
		sent = append(sent, s.BytesSent)
		if !s.Verified || !s.Durable {
			t.Errorf("a shard's summary is %+v", s)
		}
	}
	t.Log("bytes sent:", sent)
	if len(sent) != shardCount || 10*slices.Max(sent) > 11*slices.Min(sent) {
		t.Errorf("the shards sent %v bytes", sent)
	}
}

// wantLikeOneProcess has a launcher start the shards, and holds them to what one process does.
func (s *shardRig) wantLikeOneProcess(launch func(shard []string) *exec.Cmd) {
	t, alone := s.t, tempDir(s.t)
	want := run(t, direct, "sync", s.source, alone).want(0)
	shard := s.launch("sync", s.from, s.to, "--shard=auto", "--json", "-q").Args
	summaries := start(t, launch(shard[slices.Index(shard, binary):])).wait().want(0).ofType("summary")
	wantMirror(t, alone, s.dest)
	wantMirror(t, s.source, s.dest)
	wantBalanced(t, summaries)
	if got := sumUp(summaries); got.Files != want.Files || got.Bytes != want.Bytes || got.BytesSent != want.Bytes || got.Skipped != 0 {
		t.Errorf("the shards' summaries add up to %+v, and one process has %+v", got, want.line)
	}
}

func TestShardsUnderMpirun(t *testing.T) {
	t.Parallel()
	lab.NeedProgram(t, "mpirun")
	eachRoute(t, func(t *testing.T, r route) {
		s := newShardRig(t, r)
		s.connect(direct)
		s.wantLikeOneProcess(func(shard []string) *exec.Cmd {
			cmd := exec.Command("mpirun", append([]string{"--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", fmt.Sprint(shardCount)}, shard...)...)
			cmd.Env = append(os.Environ(), "TMPDIR="+tempDir(t), "OMPI_MCA_oob_tcp_if_include=lo")
			return cmd
		})
	})
}

func TestShardsReplaceSetsThroughDifferentServers(t *testing.T) {
	t.Parallel()
	eachRemoteRoute(t, func(t *testing.T, r route) {
		s := newShardRig(t, r)
		s.age()
		s.connectUnprivileged()
		links := []*link{s.link, r.connect(t, unprivileged, s.source, s.dest)}
		w := watch(t, s.dest, s.fresh, s.old)
		summaries := together(0, func(index int) *process { return links[index%2].startShard(index, shardCount) })
		w.finish()
		wantMirror(t, s.source, s.dest)
		if got := sumUp(summaries); got.Deleted != 2 || got.BytesSent != got.Bytes {
			t.Errorf("the summaries add up to %+v", got)
		}
		if again := sumUp(links[1].allShards()); again.Files+again.BytesSent != 0 {
			t.Errorf("a rerun's summaries add up to %+v", again)
		}
		wantMirror(t, s.source, s.dest)
	})
}

func TestShardsThroughSSH(t *testing.T) {
	t.Parallel()
	s, ssh := newShardRig(t, push), newSSHRig(t, lab.SSHDOptions{})
	s.link = &link{t: t, launch: ssh.launch, from: s.source, to: farHost + s.dest}
	wantBalanced(t, s.allShards())
	wantMirror(t, s.source, s.dest)
	if logins := ssh.Logins(); logins != shardCount {
		t.Errorf("there were %d logins", logins)
	}
}

func TestShardsAtASiteNeedTheRightToDelete(t *testing.T) {
	t.Parallel()
	lab.NeedRoot(t)
	s, site := newShardRig(t, push), newSite(t, "data").start(t, direct, oneUser)
	holding := func(rights string) *link {
		return &link{t: t, launch: site.token("--user", "ann", "--rights", rights).client(direct), from: s.source, to: site.url("data/run")}
	}
	holding("write").shardAlone(0, shardCount).want(5, "may not delete")
	wantContents(t, tempDir(t), site.path("data"))
	wantBalanced(t, holding("write,delete").allShards())
	wantMirror(t, s.source, site.path("data/run"))
}

func TestShardsBetweenServers(t *testing.T) {
	t.Parallel()
	s := newShardRig(t, push)
	l := pairOf(t, serve(t, direct, s.source, "--peer=127.0.0.1"), serve(t, direct, s.dest), direct)
	wantBalanced(t, together(0, func(index int) *process {
		return l.startShard(index, shardCount, fmt.Sprint("--relay=", index%2 == 1))
	}))
	wantMirror(t, s.source, s.dest)
}

func TestShardsSplitOneFile(t *testing.T) {
	t.Parallel()
	s := newStorageRig(t, push)
	data := randomBytes(1, shardHuge+1)
	s.put(s.source, "file", data)
	s.connect(direct)
	copyAs := func(flags ...string) []line {
		t.Helper()
		summaries := together(0, func(index int) *process {
			return start(t, s.launch(append(flags, "cp", s.from+"file", s.to+"renamed", "--json", "--job=test", fmt.Sprintf("--shard=%d/%d", index, shardCount))...))
		})
		s.wantFile("renamed", data)
		s.wantNothingStaged()
		return summaries
	}
	wantBalanced(t, copyAs())

	// Its size and time stay, so that only its contents tell.
	data[shardHuge/3]++
	s.put(s.source, "file", data)
	if sent := sumUp(copyAs("--checksum", "--delta")).BytesSent; sent != storageBlock {
		t.Errorf("%d bytes were sent for one that changed", sent)
	}

	clear(data[:shardHuge*5/8])
	write(t, s.source+"/file", data)
	if sent := sumUp(copyAs()).BytesSent; sent > shardHuge/2 {
		t.Errorf("%d bytes were sent of a file that is mostly zeros", sent)
	}
}

func TestShardsCopyASet(t *testing.T) {
	t.Parallel()
	s := newShardRig(t, pull)
	s.old.save(t, s.dest)
	s.connect(direct)
	copySets := func(index int) *process {
		return start(t, s.launch("cp", "--set", s.from+"flow.pvd", s.from+"dump.root", s.to, "--json", "--job=test", fmt.Sprintf("--shard=%d/%d", index, shardCount)))
	}
	w := watch(t, s.dest, s.fresh, s.old)
	together(0, copySets)
	w.finish()
	s.wantOutput(s.fresh)

	must(t, os.Remove(s.source+"/mesh.vtu"))
	together(7, copySets)
}

func TestShardsUnderUpdateTellOfASetThatGrew(t *testing.T) {
	t.Parallel()
	s := newShardRig(t, local)
	s.fresh.save(t, s.dest)
	must(t, os.Chtimes(s.dest+"/dump.root", time.Time{}, time.Now().AddDate(50, 0, 0)))
	must(t, os.Remove(s.dest+"/dump/d_0000003.json"))
	s.connect(direct)
	s.shardAlone(0, 2, "--update").want(3)
	last := s.shardAlone(1, 2, "--update").want(0)
	last.wantNotices(1, "its set has gained files")
	s.wantNothingStaged()
}

// shardFiles returns the names that match a pattern in the directories of a destination's jobs.
func shardFiles(dest, pattern string) []string {
	names, _ := filepath.Glob(filepath.Join(dest, ".haul-*", "*", pattern))
	return names
}
