package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"haul/internal/lab"
	"haul/internal/lab/faultfs"
)

// onAnotherNode runs haul under another host name, so that it cannot tell whether this host's processes run.
func onAnotherNode(t *testing.T) launcher {
	lab.NeedRoot(t)
	lab.NeedProgram(t, "unshare")
	return func(args ...string) *exec.Cmd {
		return exec.Command("unshare", append([]string{"--uts", "sh", "-c", `hostname another-node && exec "$0" "$@"`, binary}, args...)...)
	}
}

// fromAnotherNode returns the same trees as a job on another node sees them, without the source's gate.
func (s *storageRig) fromAnotherNode() *storageRig {
	other := *s
	other.sourceView = s.source
	other.connect(onAnotherNode(s.t))
	return &other
}

func wantSentAtMost(r *result, most int64) {
	r.t.Helper()
	if r.BytesSent > most {
		r.t.Errorf("%d bytes were sent, want at most %d", r.BytesSent, most)
	}
}

func wantNoticeOf(r *result, text string) {
	r.t.Helper()
	for _, notice := range r.ofType("notice") {
		if strings.Contains(notice.Message, text) {
			return
		}
	}
	r.t.Errorf("no notice says %q:\n%s", text, r.stderr)
}

func TestAnotherNodeAdoptsAKilledJobsFile(t *testing.T) {
	t.Parallel()
	lab.NeedRoot(t)
	eachRoute(t, func(t *testing.T, r route) {
		h := startHalfDone(t, r, "--retry-for=0")
		h.end(syscall.SIGKILL, h.receiver)
		staged, err := os.Stat(h.leftover(".part"))
		must(t, err)
		wantSentAtMost(h.fromAnotherNode().sync().want(0), resumeSize/2)
		wantMirror(t, h.source, h.dest)
		if final, err := os.Stat(filepath.Join(h.dest, storageVictim)); err != nil || !os.SameFile(staged, final) {
			t.Errorf("the staged file was copied, which takes room for two (%v)", err)
		}
	})
}

func TestAnotherNodeOnlyReadsAFileWhoseJobMayRun(t *testing.T) {
	t.Parallel()
	lab.NeedRoot(t)
	withoutLease := func(h *halfDone) {
		leases, _ := filepath.Glob(filepath.Join(h.dest, ".haul-*.link"))
		for _, lease := range leases {
			must(h.t, os.RemoveAll(lease))
		}
	}
	for name, prepare := range map[string]func(*halfDone){
		"running":         func(*halfDone) {},
		"stopped":         func(h *halfDone) { must(h.t, h.job.cmd.Process.Signal(syscall.SIGSTOP)) },
		"without a lease": withoutLease,
		"through a mount that shares no locks": func(h *halfDone) {
			h.mountDest(faultfs.Faults{})
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := startHalfDone(t, local)
			staged := h.leftover(".part")
			prepare(h)
			other := h.fromAnotherNode()
			other.run("clean", other.to).want(0)
			second := other.sync().want(0)
			wantSentAtMost(second, resumeSize/2)
			wantNoticeOf(second, "may still run")
			h.wantFile(storageVictim, randomBytes(1, resumeSize))
			if h.leftover(".part") != staged {
				t.Fatal("the first job's file was taken")
			}
			must(t, h.job.cmd.Process.Signal(syscall.SIGCONT))
			h.gate.open()
			h.job.wait().want(0)
			wantMirror(t, h.source, h.dest)
		})
	}
}

func TestAnotherNodeCleansUpAfterAKilledJob(t *testing.T) {
	t.Parallel()
	lab.NeedRoot(t)
	h := startHalfDone(t, local)
	h.end(syscall.SIGKILL, h.job)
	other := h.fromAnotherNode()
	other.run("clean", other.to).want(0)
	h.wantNothingStaged()
}

func TestAnotherNodeCarriesOnFromKilledShards(t *testing.T) {
	t.Parallel()
	lab.NeedRoot(t)
	s := newStorageRig(t, local)
	s.put(s.source, storageVictim, randomBytes(1, 8<<20))
	s.connect(direct)
	job := s.startShard(0, 2, "--job=killed")
	eventually(t, "the shard has brought its share", func() bool {
		records, _ := filepath.Glob(filepath.Join(s.dest, ".haul-*", "*", "done-0"))
		return len(records) > 0
	})
	job.killAtOnce()
	<-job.exited
	other := s.fromAnotherNode()
	first, second := other.startShard(0, 2), other.startShard(1, 2)
	if sent := first.wait().want(0).BytesSent + second.wait().want(0).BytesSent; sent > 5<<20 {
		t.Errorf("the shards sent %d bytes", sent)
	}
	wantMirror(t, s.source, s.dest)
}

func TestAJobReportsTheHiddenFilesThatItLeaves(t *testing.T) {
	t.Parallel()
	h := startHalfDone(t, local)
	h.end(syscall.SIGKILL, h.job)
	h.put(h.source, "unrelated", []byte("x"))
	wantNoticeOf(h.run("cp", h.source+"/unrelated", h.to+storageVictimDir+"/").want(0), "haul clean")
	must(t, os.Remove(filepath.Join(h.source, "unrelated")))
	must(t, os.Remove(filepath.Join(h.dest, storageVictimDir, "unrelated")))
	h.wantRerunToSend(1, resumeSize/2)
}

func TestAJobReportsWhatItsCutRunLeftInADirectoryThatTheSourceHasLost(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			h := startHalfDone(t, local)
			h.end(signal, h.job)
			must(t, os.RemoveAll(filepath.Join(h.source, storageVictimDir)))
			wantNoticeOf(h.sync().want(0), storageVictimDir+"/.haul-")
			h.run("clean", h.to).want(0)
			h.wantNothingStaged()
		})
	}
}

const smallMembers, smallMemberSize = 40, 3000

// putSmallSet writes a root and its members, the last of which is called "z.vtu".
func (s *storageRig) putSmallSet(top string, version byte) {
	root := `<?xml version="1.0"?><VTKFile type="Collection" version="0.1"><Collection><DataSet file="z.vtu"/>`
	write(s.t, filepath.Join(top, "z.vtu"), randomBytes(version, storageSize+int(version)))
	for i := range smallMembers {
		name := fmt.Sprintf("m%d.vtu", i)
		write(s.t, filepath.Join(top, name), randomBytes(version+byte(i), smallMemberSize+int(version)))
		root += fmt.Sprintf(`<DataSet file="%s"/>`, name)
	}
	write(s.t, filepath.Join(top, "root.pvd"), []byte(root+"</Collection></VTKFile>"+strings.Repeat("\n", int(version))))
}

func TestSmallMembersOfAReplacedSetAreKept(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name   string
		route  route
		signal syscall.Signal
		// elsewhere has the rerun on another node, and damaged a byte changed in one kept member.
		elsewhere, damaged bool
	}{
		{name: "interrupted", route: pull, signal: syscall.SIGINT},
		{name: "killed", route: local, signal: syscall.SIGKILL, damaged: true},
		{name: "server killed", route: push, signal: syscall.SIGKILL, elsewhere: true},
		{name: "a member failed", route: local},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			s, gate := newStorageRig(t, c.route), newStorageGate(t)
			s.putSmallSet(s.dest, 1)
			s.putSmallSet(s.source, 2)
			s.mountSource(faultfs.Faults{BeforeIO: func(_ faultfs.Op, path string, offset int64, _ int) syscall.Errno {
				if path != "z.vtu" || offset < 3*storageBlock {
					return 0
				}
				gate.hold()
				return syscall.EIO
			}})
			s.connect(direct)
			job := s.startSync("--retry-for=0")
			var members []string
			eventually(t, "the small members are staged", func() bool {
				members = nil
				for _, name := range s.staged() {
					if info, err := os.Stat(filepath.Join(s.dest, name)); err == nil && info.Size() == smallMemberSize+2 {
						members = append(members, name)
					}
				}
				return len(members) == smallMembers
			})
			switch {
			case c.signal == syscall.SIGKILL && c.route == push:
				s.server.killAtOnce()
				<-s.server.exited
			case c.signal == syscall.SIGKILL:
				job.killAtOnce()
			case c.signal != 0:
				must(t, job.cmd.Process.Signal(c.signal))
			}
			gate.open()
			<-job.exited
			if c.damaged {
				write(t, filepath.Join(s.dest, members[0]), make([]byte, smallMemberSize+2))
			}
			s.sourceView = s.source
			if c.elsewhere {
				s = s.fromAnotherNode()
			} else {
				s.connect(direct)
			}
			wantSentAtMost(s.sync().want(0), storageSize+4*smallMemberSize)
			wantMirror(t, s.source, s.dest)
		})
	}
}
