package integration

import (
	"maps"
	"math/rand/v2"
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

// eachWayWithSets runs a test for a `cp --set` in which the client receives, and for a plain sync in which the server does.
// The order of a swap does not depend on the route, and package swap tests it at every operation.
func eachWayWithSets(t *testing.T, test func(t *testing.T, s *storageRig, command func() []string)) {
	t.Parallel()
	for way, r := range map[string]route{"set": pull, "sync": push} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			s := newStorageRig(t, r)
			test(t, s, func() []string {
				if way == "set" {
					return []string{"cp", "--set", s.from + "flow.pvd", s.from + "dump.root", s.to}
				}
				return []string{"sync", "--delete", s.from, s.to}
			})
		})
	}
}

func (s *storageRig) wantOutput(o *output) {
	s.t.Helper()
	seen := readOutput(s.t, s.dest)
	for name, text := range o.contents {
		if seen[name] != text {
			s.t.Fatalf("%s holds %.40q, want %.40q", name, seen[name], text)
		}
	}
	for name := range snapshot(s.t, s.dest, false) {
		if storageIsStaged(name) {
			s.t.Fatalf("%s was left behind", name)
		}
	}
}

func TestNoRootStandsWithoutItsMembers(t *testing.T) {
	eachWayWithSets(t, func(t *testing.T, s *storageRig, command func() []string) {
		s.connect(direct)
		var versions []*output
		for _, o := range []*output{
			newOutput(1, outputPieces, false), newOutput(2, outputPieces+3, false), newOutput(3, outputPieces-3, false),
			newOutput(4, outputPieces, true), newOutput(5, outputPieces, true),
		} {
			versions = append([]*output{o}, versions...)
			o.save(t, s.source)
			w := watch(t, s.dest, versions...)
			s.run(command()...).want(0)
			w.finish()
			s.wantOutput(o)
		}
		w := watch(t, s.dest, versions...)
		s.run(command()...).want(0)
		w.finish()
		if w.changes > 0 {
			t.Errorf("a rerun changed %d names", w.changes)
		}
	})
}

func TestARecursiveCopyBringsRootsLast(t *testing.T) {
	t.Parallel()
	onRoutes(t, []route{local}, func(t *testing.T, r route) {
		source, dest := tempDir(t), tempDir(t)
		l := r.connect(t, direct, source, dest)
		for _, dir := range outputDirs {
			must(t, os.MkdirAll(filepath.Join(dest, "run", dir), 0o755))
		}
		var versions []*output
		for version := 1; version <= 2; version++ {
			versions = append([]*output{newOutput(version, 3, false)}, versions...)
			versions[0].save(t, source+"/run")
			w := watch(t, dest+"/run", versions...)
			l.run("cp", "-r", l.from+"run", l.to).want(0)
			w.finish()
			wantMirror(t, source+"/run", dest+"/run")
		}
	})
}

func TestARerunFinishesASwapThatWasKilled(t *testing.T) {
	eachWayWithSets(t, func(t *testing.T, s *storageRig, command func() []string) {
		// The receiver dies just before a chosen change of a name.
		var left atomic.Int32
		var victim atomic.Pointer[process]
		s.mountDest(faultfs.Faults{Before: func(op faultfs.Op, _ string) syscall.Errno {
			if (op == faultfs.OpRename || op == faultfs.OpRemove) && left.Add(-1) == 0 {
				_ = victim.Load().cmd.Process.Kill()
				return syscall.EIO
			}
			return 0
		}})
		random := rand.New(rand.NewPCG(1, uint64(len(t.Name()))))
		var versions []*output
		for version := 1; version <= 5; version++ {
			o := newOutput(version, outputPieces-min(version, 4)%2, version > 3) // the last two have the same roots
			versions = append([]*output{o}, versions...)
			o.save(t, s.source)
			if s.link == nil || s.route == push {
				s.connect(direct)
			}
			w := watch(t, s.dest, versions...)
			receiver := start(t, s.launch(append(command(), "--json", "--retry-for=0")...))
			client := receiver
			if s.route == push {
				receiver = s.server.process
			}
			victim.Store(receiver)
			left.Store(1 + random.Int32N(int32(len(o.contents))))
			<-receiver.exited
			if client.wait().code == 0 {
				t.Fatal("the job outlived its receiver")
			}
			w.finish()

			if s.route == push {
				s.connect(direct)
			}
			s.run(command()...).want(0)
			w.finish()
			s.wantOutput(o)
		}
	})
}

func TestEachStepOfASwapIsDurableBeforeTheNext(t *testing.T) {
	eachWayWithSets(t, func(t *testing.T, s *storageRig, command func() []string) {
		o := newOutput(2, 3, false)
		newOutput(1, 3, false).save(t, s.dest)
		o.save(t, s.source)
		var mu sync.Mutex
		unflushed := make(map[string]bool) // the names that were changed since their directory's last flush
		renamed := 0
		s.mountDest(faultfs.Faults{Before: func(op faultfs.Op, name string) syscall.Errno {
			mu.Lock()
			defer mu.Unlock()
			switch op {
			case faultfs.OpFsyncDir:
				maps.DeleteFunc(unflushed, func(changed string, _ bool) bool { return filepath.Dir(changed) == name })
			case faultfs.OpRename:
				for changed := range unflushed {
					if slices.Contains(o.names[name], changed) || storageIsStaged(changed) && !storageIsStaged(name) {
						t.Errorf("%s was renamed before the change of %s was durable", name, changed)
					}
				}
				unflushed[name] = true
				renamed++
			}
			return 0
		}})
		s.connect(direct)
		s.run(command()...).want(0)
		mu.Lock()
		defer mu.Unlock()
		if want := len(o.contents) + len(o.names); renamed != want {
			t.Errorf("there were %d renames, want one for each file and one for each old root: %d", renamed, want)
		}
	})
}

func TestAFailedMemberHoldsBackItsSetAlone(t *testing.T) {
	eachWayWithSets(t, func(t *testing.T, s *storageRig, command func() []string) {
		var failing atomic.Bool
		s.mountDest(faultfs.Faults{Before: func(op faultfs.Op, name string) syscall.Errno {
			if op == faultfs.OpCreate && strings.HasPrefix(name, "dump/") && failing.Swap(false) {
				return syscall.EIO
			}
			return 0
		}})
		s.connect(direct)
		old, fresh := newOutput(1, outputPieces, false), newOutput(2, outputPieces-2, false)
		for _, o := range []*output{old, fresh} {
			o.save(t, s.source)
			before := readOutput(t, s.dest)
			w := watch(t, s.dest, o, old)
			failing.Store(true)
			s.run(command()...).want(3, "dump.root: the root is held back")
			w.finish()
			if w.seen["dump.root"] != before["dump.root"] || w.seen["flow.pvd"] != o.contents["flow.pvd"] {
				t.Fatal("the set with the failure was replaced, or the other was not")
			}
			s.run(command()...).want(0)
			w.finish()
			s.wantOutput(o)
		}
	})
}

func TestARootThatGrowsDuringTheJobIsHeldBack(t *testing.T) {
	eachWayWithSets(t, func(t *testing.T, s *storageRig, command func() []string) {
		newOutput(1, 3, false).save(t, s.source)
		grown := newOutput(1, 4, false)
		var rewrite sync.Once
		var way atomic.Value
		s.mountSource(faultfs.Faults{Before: func(op faultfs.Op, name string) syscall.Errno {
			// A sync first opens the root to send it, and --set a member once it has read the root.
			if op == faultfs.OpOpen && name == map[string]string{"sync": "dump.root", "cp": "dump/d_0000000.json"}[way.Load().(string)] {
				rewrite.Do(func() { _ = os.WriteFile(s.source+"/dump.root", []byte(grown.contents["dump.root"]), 0o644) })
			}
			return 0
		}})
		s.connect(direct)
		way.Store(command()[0])
		s.run(command()...).want(3, "dump.root: ", "run the same command again")
		if _, err := os.Lstat(s.dest + "/dump.root"); err == nil {
			t.Error("the root stands without its fourth member")
		}
	})
}

func TestARootInALaterDirectoryIsWithdrawnToo(t *testing.T) {
	t.Parallel()
	eachRoute(t, func(t *testing.T, r route) {
		s := newStorageRig(t, r)
		old, fresh := newOutput(1, 3, false), newOutput(2, 3, false)
		old.save(t, s.dest)
		fresh.save(t, s.source)
		must(t, os.Remove(s.dest+"/flow.pvd")) // nothing beside the mesh names it
		s.mountSource(faultfs.Faults{Before: func(op faultfs.Op, name string) syscall.Errno {
			if op == faultfs.OpReaddir && strings.HasPrefix(name, "step") {
				time.Sleep(200 * time.Millisecond) // so that the mesh arrives first
			}
			return 0
		}})
		s.connect(direct)
		w := watch(t, s.dest, fresh, old)
		s.sync().want(0)
		w.finish()
		s.wantOutput(fresh)
	})
}

func TestAnInterruptionDoesNotStopASwap(t *testing.T) {
	t.Parallel()
	s := newStorageRig(t, local)
	old, fresh := newOutput(1, 4, false), newOutput(2, 3, false)
	old.save(t, s.dest)
	fresh.save(t, s.source)
	// Both sets wait for the job's end, and so are swapped around its deletions.
	for _, name := range []string{"dump/d_0000000.json", "step0/p0.vtu"} {
		must(t, os.Rename(filepath.Join(s.source, name), filepath.Join(s.source, "first-"+filepath.Base(name))))
		must(t, os.Link(filepath.Join(s.source, "first-"+filepath.Base(name)), filepath.Join(s.source, name)))
	}
	gate := newStorageGate(t)
	s.mountDest(faultfs.Faults{Before: func(op faultfs.Op, name string) syscall.Errno {
		if op == faultfs.OpRename && name == "dump/d_0000001.json" {
			gate.hold()
		}
		return 0
	}})
	s.connect(direct)
	job := s.startSync("--delete")
	gate.await(job)
	must(t, job.cmd.Process.Signal(os.Interrupt))
	time.Sleep(200 * time.Millisecond) // for the signal to take effect
	gate.open()
	job.wait().want(130)
	s.wantOutput(fresh)
}
