package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"haul/internal/lab/faultfs"
)

const seriesMembers = 8

// writeSeries writes one version of a set, its root last. All versions have one size.
func writeSeries(t testing.TB, dir string, version int) {
	t.Helper()
	var names string
	put := func(name, text string) {
		write(t, filepath.Join(dir, name), []byte(text))
		must(t, os.Chtimes(filepath.Join(dir, name), time.Time{}, storageLongAgo.Add(time.Duration(version)*time.Hour)))
	}
	for i := range seriesMembers {
		put(fmt.Sprintf("m%d.vtu", i), fmt.Sprintf("v%d of member %d", version, i))
		names += fmt.Sprintf(`<DataSet file="m%d.vtu"/>`, i)
	}
	put("r.pvd", fmt.Sprintf(`<VTKFile type="Collection"><Collection>%s</Collection></VTKFile><!-- v%d -->`, names, version))
}

// seriesIn returns the versions of a set's root and members, such as "v1" or "v1 v2". It is empty if there is no root.
func seriesIn(t testing.TB, dir string) string {
	t.Helper()
	root, err := os.ReadFile(filepath.Join(dir, "r.pvd"))
	if err != nil {
		return ""
	}
	words := strings.Fields(string(root))
	versions := []string{words[len(words)-2]}
	for i := range seriesMembers {
		text, err := os.ReadFile(filepath.Join(dir, fmt.Sprintf("m%d.vtu", i)))
		must(t, err)
		versions = append(versions, strings.Fields(string(text))[0])
	}
	slices.Sort(versions)
	return strings.Join(slices.Compact(versions), " ")
}

func wantSeries(t testing.TB, dir, want string) {
	t.Helper()
	if got := seriesIn(t, dir); got != want {
		t.Fatalf("the set in %s is %q, want %q", dir, got, want)
	}
}

// rewritingRig has version 1 of a set at the destination and version 2 at the source. The source gets its next
// version whenever the destination has been given a whole one, up to some number of times. So all of it has been read by then.
func rewritingRig(t *testing.T, r route, rewrites int) *storageRig {
	return newStorageRig(t, r).rewriting(rewrites)
}

func (s *storageRig) rewriting(rewrites int) *storageRig {
	t := s.t
	writeSeries(t, s.dest, 1)
	writeSeries(t, s.source, 2)
	var written atomic.Int32
	sizeOf := func(name string) int {
		text, err := os.ReadFile(filepath.Join(s.source, name))
		must(t, err)
		return len(text)
	}
	sizes := []int{sizeOf("m0.vtu"), sizeOf("r.pvd")}
	s.mountDest(faultfs.Faults{BeforeIO: func(op faultfs.Op, _ string, _ int64, length int) syscall.Errno {
		if op != faultfs.OpWrite || !slices.Contains(sizes, length) {
			return 0
		}
		if n := int(written.Add(1)); n%(seriesMembers+1) == 0 && n/(seriesMembers+1) <= rewrites {
			writeSeries(t, s.source, 2+n/(seriesMembers+1))
		}
		return 0
	}})
	return s
}

func (s *storageRig) wantSeriesAlone(want string) {
	s.t.Helper()
	wantSeries(s.t, s.dest, want)
	s.wantNothingStaged()
}

func TestASetThatIsRewrittenDuringAJobArrivesInItsNewVersion(t *testing.T) {
	t.Parallel()
	wantSilentSuccess := func(s *storageRig, r *result) {
		if len(r.want(0).ofType("error")) > 0 {
			s.t.Errorf("a job that succeeded told of failures:\n%s", r.stderr)
		}
		s.wantSeriesAlone("v3")
	}
	eachRoute(t, func(t *testing.T, r route) {
		s := rewritingRig(t, r, 1)
		s.connect(direct)
		if r == push {
			wantSilentSuccess(s, s.run("cp", "--set", s.from+"r.pvd", s.to))
		} else {
			wantSilentSuccess(s, s.sync())
		}
	})
	for name, flags := range map[string][]string{"between servers": nil, "relayed": {"--relay"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := rewritingRig(t, local, 1)
			wantSilentSuccess(s, pairOf(t, serve(t, direct, s.source, peerFlags...), serve(t, direct, s.destView, peerFlags...), direct).sync(flags...))
		})
	}
}

func TestASetThatKeepsChangingLeavesTheOldOneWhole(t *testing.T) {
	t.Parallel()
	s := rewritingRig(t, push, 3)
	s.connect(direct)
	s.sync().want(3, "r.pvd: the root is held back", "has changed at the source")
	wantSeries(t, s.dest, "v1")
	s.sync().want(0)
	s.wantSeriesAlone("v5")
}

func TestASetThatChangesWaitsAndIsNotDrained(t *testing.T) {
	t.Parallel()
	s := rewritingRig(t, pull, 1)
	s.connect(direct)
	s.sync("--settle=0", "--remove-source-files").want(0)
	s.wantSeriesAlone("v1")
	wantSeries(t, s.source, "v3")
}

func TestShardsPublishOneVersionOfASetThatIsRewritten(t *testing.T) {
	t.Parallel()
	s := rewritingRig(t, local, 2) // once after the shards' shares, and once after the last pass has sent it all again
	s.connect(direct)
	together(3, func(index int) *process { return s.startShard(index, shardCount) })
	wantSeries(t, s.dest, "v1")
}

// rewriteAtSecondRead mounts a source whose set gets version 3 once one member has been read whole.
func rewriteAtSecondRead(t *testing.T, source string) (view string) {
	var first atomic.Value
	var rewrite sync.Once
	read := make(chan struct{})
	noteRead := sync.OnceFunc(func() { close(read) })
	return faultfs.Mount(t, source, faultfs.Faults{Before: func(op faultfs.Op, name string) syscall.Errno {
		if !strings.HasSuffix(name, ".vtu") {
			return 0
		}
		first.CompareAndSwap(nil, name)
		switch isFirst := first.Load() == name; {
		case op == faultfs.OpFlush && isFirst:
			noteRead()
		case op == faultfs.OpOpen && !isFirst:
			select {
			case <-read:
				rewrite.Do(func() { writeSeries(t, source, 3) })
			case <-t.Context().Done():
			}
		}
		return 0
	}})
}

func TestTheReleaseAtEitherEndGetsNoSetOfTwoVersions(t *testing.T) {
	t.Parallel()
	eachMix(t, func(t *testing.T, client, server launcher) {
		source, dest := tempDir(t), tempDir(t)
		writeSeries(t, dest, 1)
		writeSeries(t, source, 2)
		l := push.connectMixed(t, client, server, rewriteAtSecondRead(t, source), dest)
		l.sync().want(3, "r.pvd: ")
		wantSeries(t, dest, "v1")
		l.sync().want(0)
		wantSeries(t, dest, "v3")
	})
}

func TestASetThatIsRewrittenOnAnFTPServerArrivesInItsNewVersion(t *testing.T) {
	t.Parallel()
	eachForeign(t, "vsftpd haul", func(t *testing.T, f *foreign) {
		s := newStorageRig(t, local)
		s.source = f.far
		s.rewriting(1)
		f.run("sync", f.url(""), s.destView).want(0)
		s.wantSeriesAlone("v3")
	})
}

// wantOneOfTwo runs two jobs at once, which write the versions 2 and 3 of a set into one directory.
func wantOneOfTwo(t *testing.T, dest string, startJob func(source string) *process) {
	t.Helper()
	var sources []string
	for version := 2; version <= 3; version++ {
		sources = append(sources, tempDir(t))
		writeSeries(t, sources[version-2], version)
	}
	first, second := startJob(sources[0]), startJob(sources[1])
	a, b := first.wait(), second.wait()
	got := seriesIn(t, dest)
	if winner := map[string]*result{"v2": a, "v3": b}[got]; winner == nil || winner.code != 0 {
		t.Fatalf("the set is %q after the exit codes %d and %d:\n%s%s", got, a.code, b.code, a.stderr, b.stderr)
	}
	if locks, _ := filepath.Glob(dest + "/.haul-*"); len(locks) > 0 && a.code+b.code == 0 {
		t.Fatalf("left behind: %q", locks)
	}
}

func TestTwoJobsLeaveOneVersionOfASet(t *testing.T) {
	t.Parallel()
	t.Run("through two mounts", func(t *testing.T) {
		t.Parallel()
		dest := tempDir(t)
		writeSeries(t, dest, 1)
		slowly := faultfs.Faults{Before: func(op faultfs.Op, _ string) syscall.Errno {
			if op == faultfs.OpRename {
				time.Sleep(20 * time.Millisecond) // so that the swaps would overlap
			}
			return 0
		}}
		wantOneOfTwo(t, dest, func(source string) *process {
			return start(t, direct("sync", source, faultfs.Mount(t, dest, slowly), "--json"))
		})
	})
	eachForeign(t, "vsftpd haul", func(t *testing.T, f *foreign) {
		for range 2 { // the set is new, and then replaced
			wantOneOfTwo(t, f.far, func(source string) *process { return start(t, f.launch("sync", source, f.url(""), "--json")) })
		}
	})
}
