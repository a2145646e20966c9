package integration

import (
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"haul/internal/lab"
	"haul/internal/lab/faultfs"
)

const resumeSize = 24 << 20

// halfDone is a job whose source has stopped answering in the middle of its one large file.
type halfDone struct {
	*storageRig
	job      *process
	receiver *process
	gate     *storageGate
}

func startHalfDone(t *testing.T, r route, flags ...string) *halfDone {
	t.Helper()
	h := &halfDone{storageRig: newStorageRig(t, r), gate: newStorageGate(t)}
	h.put(h.source, storageVictim, randomBytes(1, resumeSize))
	h.put(h.dest, storageVictim, storageOld())
	h.mountSource(faultfs.Faults{BeforeIO: func(_ faultfs.Op, _ string, offset int64, _ int) syscall.Errno {
		if offset >= resumeSize/2 {
			h.gate.hold()
		}
		return 0
	}})
	h.connect(direct)
	h.job = h.startSync(flags...)
	h.receiver = h.job
	if r == push {
		h.receiver = h.server.process
	}
	h.gate.await(h.job)
	eventually(t, "the first half is in the journal", func() bool {
		journal, _ := os.ReadFile(h.leftover(".jrnl"))
		return len(journal) == 44 && strings.Contains(string(journal[28:36]), "\x00\xc0\x00\x00") // one range, which ends at 12 MiB
	})
	return h
}

// leftover returns the path of the one staged file with a suffix, or nothing.
func (h *halfDone) leftover(suffix string) string {
	found, _ := filepath.Glob(filepath.Join(h.dest, storageVictimDir, ".haul-*"+suffix))
	return strings.Join(found, "")
}

// end signals processes, and leaves a server running for the rerun.
func (h *halfDone) end(signal syscall.Signal, victims ...*process) {
	h.t.Helper()
	for _, p := range victims {
		if signal == syscall.SIGKILL {
			p.killAtOnce()
		} else {
			must(h.t, p.cmd.Process.Signal(signal))
		}
	}
	if signal != syscall.SIGKILL {
		time.Sleep(200 * time.Millisecond) // a process cannot end while its storage owes it an answer, but it can stop reading
	}
	h.gate.open()
	<-h.job.exited
	for _, p := range victims {
		<-p.exited
		if h.server != nil && p == h.server.process {
			h.connect(direct)
		}
	}
	h.wantFile(storageVictim, storageOld())
}

func (h *halfDone) wantRerunToSend(least, most int64) {
	h.t.Helper()
	if sent := h.sync().want(0).BytesSent; sent < least || sent > most {
		h.t.Errorf("the rerun sent %d bytes, want %d to %d", sent, least, most)
	}
	wantMirror(h.t, h.source, h.dest)
}

func TestARerunSendsOnlyWhatIsMissing(t *testing.T) {
	t.Parallel()
	for name, victims := range map[string]func(*halfDone) []*process{
		"client": func(h *halfDone) []*process { return []*process{h.job} },
		"server": func(h *halfDone) []*process { return []*process{h.server.process} },
		"both":   func(h *halfDone) []*process { return []*process{h.job, h.server.process} },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eachRoute(t, func(t *testing.T, r route) {
				if r != local || name == "client" {
					h := startHalfDone(t, r, "--retry-for=0")
					h.end(syscall.SIGKILL, victims(h)...)
					h.wantRerunToSend(1, resumeSize/2)
				}
			})
		})
	}
}

func TestAnInterruptedJobSavesItsProgress(t *testing.T) {
	t.Parallel()
	eachRoute(t, func(t *testing.T, r route) {
		h := startHalfDone(t, r)
		h.end(syscall.SIGINT, h.job)
		h.job.wait().want(130)
		h.wantRerunToSend(0, resumeSize/2)
	})
}

func TestWhatIsKeptIsChecked(t *testing.T) {
	t.Parallel()
	const half = resumeSize / 2
	overwrite := func(t *testing.T, path string, offset int64, data []byte) {
		f, err := os.OpenFile(path, os.O_WRONLY, 0)
		must(t, err)
		_, err = f.WriteAt(data, offset)
		must(t, err)
		must(t, f.Close())
	}
	for name, c := range map[string]struct {
		spoil       func(*halfDone)
		least, most int64
	}{
		"a shortened file":    {func(h *halfDone) { must(h.t, os.Truncate(h.leftover(".part"), half/2)) }, half * 3 / 2, half * 3 / 2},
		"a lengthened file":   {func(h *halfDone) { overwrite(h.t, h.leftover(".part"), 2*resumeSize, []byte("more")) }, half, resumeSize},
		"another user's file": {func(h *halfDone) { must(h.t, os.Chown(h.leftover(".part"), lab.Nobody, lab.Nobody)) }, resumeSize, resumeSize},
		"a damaged journal":   {func(h *halfDone) { overwrite(h.t, h.leftover(".jrnl"), 30, []byte("wrong")) }, half, half},
		"no journal":          {func(h *halfDone) { must(h.t, os.Remove(h.leftover(".jrnl"))) }, half, half},
		"no staged file":      {func(h *halfDone) { must(h.t, os.Remove(h.leftover(".part"))) }, resumeSize, resumeSize},
		"zeros under the same time": {func(h *halfDone) {
			h.put(h.source, storageVictim, append(make([]byte, half), randomBytes(2, half)...))
		}, half, half},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := startHalfDone(t, local)
			h.end(syscall.SIGKILL, h.job)
			c.spoil(h)
			h.wantRerunToSend(c.least, c.most)
		})
	}
}

func TestARerunTakesOverFromAClientThatIsSilent(t *testing.T) {
	t.Parallel()
	h := startHalfDone(t, push, "--retry-for=0")
	must(t, h.job.cmd.Process.Signal(syscall.SIGSTOP))
	h.gate.open()
	h.wantRerunToSend(1, resumeSize/2)
	eventually(t, "the server says why the first job ended", func() bool { return strings.Contains(h.server.stderr.String(), "took over") })
}

func TestCleanSparesARunningJob(t *testing.T) {
	t.Parallel()
	eachRoute(t, func(t *testing.T, r route) {
		h := startHalfDone(t, r, "--retry-for=0")
		if got := h.run("clean", h.to).want(0); got.Deleted != 0 || got.Skipped != 2 {
			t.Errorf("beside a running job, the summary is %+v", got.line)
		}
		if listed := h.run("ls", "-r", h.to).want(0); listed.Files != 1 {
			t.Errorf("%d files are listed", listed.Files)
		}
		h.end(syscall.SIGKILL, h.receiver)
		if got := h.run("clean", "--dry-run", h.to).want(0); got.Deleted != 2 || len(h.staged()) != 2 {
			t.Errorf("a dry run would delete %d, and left %q", got.Deleted, h.staged())
		}
		h.run("clean", h.to).want(0)
		h.wantNothingStaged()
		h.wantFile(storageVictim, storageOld())
	})
}

func TestALeftoverGoesWithItsFileOrItsDirectory(t *testing.T) {
	t.Parallel()
	h := startHalfDone(t, local)
	h.end(syscall.SIGKILL, h.job)
	h.put(h.source, "other", nil)
	h.run("cp", h.from+"other", h.to+storageVictimDir).want(0)
	if len(h.staged()) != 2 {
		t.Errorf("a job for another file left %q", h.staged())
	}
	must(t, os.RemoveAll(filepath.Join(h.source, storageVictimDir)))
	h.sync("--delete").want(0)
	wantMirror(t, h.source, h.dest)
}

func TestALeftoverGoesWhateverBecomesOfItsName(t *testing.T) {
	t.Parallel()
	for name, rerun := range map[string]func(*halfDone) *result{
		"the destination's is newer": func(h *halfDone) *result {
			write(h.t, filepath.Join(h.dest, storageVictim), nil)
			return h.run("cp", "--update", h.from+storageVictim, h.to+storageVictim)
		},
		"it is a directory": func(h *halfDone) *result {
			must(h.t, os.Remove(filepath.Join(h.source, storageVictim)))
			must(h.t, os.Mkdir(filepath.Join(h.source, storageVictim), 0o755))
			return h.run("cp", "-r", h.from+storageVictim, h.to+storageVictimDir)
		},
		"its directory is a file": func(h *halfDone) *result {
			must(h.t, os.RemoveAll(filepath.Join(h.source, storageVictimDir)))
			h.put(h.source, storageVictimDir, nil)
			return h.sync("--delete")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := startHalfDone(t, local)
			h.end(syscall.SIGKILL, h.job)
			rerun(h).want(0)
			// The dead job's lease may lie above this one's destination.
			if staged := h.staged(); len(staged) > 0 {
				t.Errorf("left behind: %q", staged)
			}
		})
	}
}

func TestAStagedFileIsNotServedByName(t *testing.T) {
	t.Parallel()
	h := startHalfDone(t, push)
	h.run("cp", h.to+storageVictimDir+"/"+filepath.Base(h.leftover(".part")), tempDir(t)).want(6)
}

func TestARerunFlushesWhatADeadJobPutInPlace(t *testing.T) {
	t.Parallel()
	s := newStorageRig(t, local)
	s.put(s.source, storageVictim, storageNew())
	var failing atomic.Bool
	disk := faultfs.NewDisk(t, s.dest)
	faults := storageFailing(faultfs.OpFsyncDir, syscall.EIO, func(string) bool { return failing.Load() })
	faults.Disk = disk
	s.mountDest(faults)
	s.connect(direct)
	failing.Store(true)
	s.sync().want(3)
	failing.Store(false)
	if got := s.sync().want(0); got.Skipped != 1 {
		t.Fatalf("the file was not in place: %+v", got.line)
	}
	disk.LosePower(nil)
	wantMirror(t, s.source, s.dest)
}

func TestARerunFlushesAModeThatADeadJobCorrected(t *testing.T) {
	t.Parallel()
	s := newStorageRig(t, local)
	s.put(s.source, "file", storageOld())
	s.put(s.dest, "file", storageOld())
	must(t, os.Chmod(s.source+"/file", 0o400))
	var struck atomic.Bool
	disk := faultfs.NewDisk(t, s.dest)
	faults := storageFailing(faultfs.OpFsync, syscall.EIO, func(string) bool { return !struck.Swap(true) })
	faults.Disk = disk
	s.mountDest(faults)
	s.connect(direct)
	s.sync().want(3)
	s.sync().want(0)
	disk.LosePower(nil)
	wantMirror(t, s.source, s.dest)
}

func TestAJobOutlivesItsServer(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			eachRemoteRoute(t, func(t *testing.T, r route) {
				s := newStorageRig(t, r)
				s.put(s.source, storageVictim, randomBytes(1, resumeSize))
				s.connect(direct, "--drain=0s")
				// The relay keeps one address while the server behind it changes.
				var carried atomic.Int64
				first, halfway := s.server, make(chan struct{})
				var address atomic.Pointer[string]
				address.Store(&first.address)
				l := s.relayedTo(t, func() string { return *address.Load() }, func(_ *flow, chunk []byte) bool {
					if total := carried.Add(int64(len(chunk))); total >= resumeSize/2 && total-int64(len(chunk)) < resumeSize/2 {
						close(halfway)
					}
					if carried.Load() >= resumeSize/2 && address.Load() == &first.address {
						time.Sleep(20 * time.Millisecond)
					}
					return true
				})
				job := start(t, l.launch("sync", l.from, l.to, "--json"))
				<-halfway
				must(t, first.cmd.Process.Signal(signal))
				<-first.exited
				address.Store(&serve(t, direct, first.dir, "--token-file", first.tokenFile).address)
				got := job.wait().want(0)
				if notices := got.ofType("notice"); got.Files != 1 || len(notices) == 0 || !strings.Contains(notices[0].Message, "waiting to reconnect") {
					t.Errorf("the job copied %d files, and said %+v", got.Files, notices)
				}
				// The relay's count would include what died in the receiver's sockets.
				if got.BytesSent >= resumeSize*5/4 {
					t.Errorf("%d bytes arrived for a file of %d", got.BytesSent, resumeSize)
				}
				wantMirror(t, s.source, s.dest)
			})
		})
	}
}

func TestRetryingEnds(t *testing.T) {
	t.Parallel()
	h := startHalfDone(t, push, "--retry-for=1s")
	h.end(syscall.SIGKILL, h.receiver)
	h.job.wait().want(4, "1s of retrying did not help", "run the same command again")
	h.wantRerunToSend(1, resumeSize/2)
}
