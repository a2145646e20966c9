package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"haul/internal/lab/faultfs"
)

// storageOnIO calls hook with the length of each read or write.
func storageOnIO(hook func(length int64)) faultfs.Faults {
	return faultfs.Faults{BeforeIO: func(_ faultfs.Op, _ string, _ int64, length int) syscall.Errno {
		hook(int64(length))
		return 0
	}}
}

// mountSlow makes one end serve a request at a time, at so long a block. Progress
// is told the bytes asked for so far, and holds up all requests while it runs.
func (s *storageRig) mountSlow(end string, perBlock time.Duration, progress func(total int64)) {
	var mu sync.Mutex
	var total int64
	faults := storageOnIO(func(length int64) {
		mu.Lock()
		defer mu.Unlock()
		time.Sleep(perBlock * time.Duration(length) / storageBlock)
		total += length
		progress(total)
	})
	if end == "source" {
		s.mountSource(faults)
	} else {
		s.mountDest(faults)
	}
}

// eachSlowEnd runs a test for each end on each route.
func eachSlowEnd(t *testing.T, test func(t *testing.T, s *storageRig, end string)) {
	t.Parallel()
	for _, end := range []string{"source", "destination"} {
		t.Run(end, func(t *testing.T) {
			t.Parallel()
			eachRoute(t, func(t *testing.T, r route) { test(t, newStorageRig(t, r), end) })
		})
	}
}

// putLarge makes a victim of whole blocks, none of which can be left unsent.
func (s *storageRig) putLarge(size int64) {
	s.put(s.source, storageVictim, nil)
	f, err := os.OpenFile(filepath.Join(s.source, storageVictim), os.O_WRONLY, 0)
	must(s.t, err)
	for range size / storageBlock {
		_, err := f.Write(storageNew()[:storageBlock])
		must(s.t, err)
	}
	must(s.t, f.Close())
}

func (s *storageRig) wantLargeArrived(job *process, size int64) {
	s.t.Helper()
	r := job.wait().want(0)
	info, err := os.Stat(filepath.Join(s.dest, storageVictim))
	must(s.t, err)
	if r.BytesSent != size || info.Size() != size {
		s.t.Errorf("%d bytes were sent and %d are there, want %d", r.BytesSent, info.Size(), size)
	}
}

func TestStorageSlowEndIsNamed(t *testing.T) {
	eachSlowEnd(t, func(t *testing.T, s *storageRig, end string) {
		s.put(s.source, storageVictim, randomBytes(1, 12*storageBlock))
		s.mountSlow(end, 250*time.Millisecond, func(int64) {})
		s.connect(direct)
		// A flush would let the real disk compete for the blame.
		if r := s.sync("--no-fsync").want(0); r.LimitedBy != end+" storage" {
			t.Errorf("limited by %q, want the %s's storage", r.LimitedBy, end)
		}
		wantMirror(t, s.source, s.dest)
	})
}

// storagePeakMemory is the most that a running process has had resident. The
// figure that wait returns would include the memory of the test that started it.
func storagePeakMemory(p *process) (bytes int64) {
	p.t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid))
	must(p.t, err)
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	_, err = fmt.Sscan(peak, &bytes)
	must(p.t, err)
	return bytes << 10
}

func TestStorageSlowEndLeavesMemoryFlat(t *testing.T) {
	// The allowance is for rings that are empty at first and fill later.
	const sample, size, allowance = 32 << 20, 256 << 20, 64 << 20
	eachSlowEnd(t, func(t *testing.T, s *storageRig, end string) {
		s.putLarge(size)
		early, late := newStorageGate(t), newStorageGate(t)
		s.mountSlow(end, time.Millisecond, func(total int64) {
			if total >= size {
				late.hold()
			} else if total >= sample {
				early.hold()
			}
		})
		s.connect(direct)
		job := s.startSync("--no-fsync", "--lanes", "2")
		ends := []*process{job}
		if s.server != nil {
			ends = append(ends, s.server.process)
		}
		early.await(job)
		before := make(map[*process]int64)
		for _, p := range ends {
			before[p] = storagePeakMemory(p)
		}
		early.open()
		late.await(job)
		for _, p := range ends {
			after := storagePeakMemory(p)
			t.Logf("%s: %d MiB after %d MiB of data, and %d MiB after %d", p.cmd.Args[1], before[p]>>20, sample>>20, after>>20, size>>20)
			// Growth alone would miss all being read before the first look.
			if after-before[p] > allowance || after >= size {
				t.Errorf("the memory of haul %s follows the size of the data", p.cmd.Args[1])
			}
		}
		late.open()
		s.wantLargeArrived(job, size)
	})
}

// storageSettled returns a count once it has stood still for a while.
func storageSettled(count *atomic.Int64, while time.Duration) int64 {
	for {
		before := count.Load()
		time.Sleep(while)
		if count.Load() == before {
			return before
		}
	}
}

func TestStorageReadersSleepBehindHeldWritesAndWakeForARun(t *testing.T) {
	const (
		// maxAhead is above what both rings at their longest, the readers, the
		// writers and the lanes hold together, in blocks.
		maxAhead = 320
		blocks   = 512
		// markGap is the least distance between a ring's marks.
		markGap = 4
	)
	t.Parallel()
	eachRoute(t, func(t *testing.T, r route) {
		s := newStorageRig(t, r)
		s.putLarge(blocks * storageBlock)
		var read atomic.Int64
		s.mountSource(storageOnIO(func(length int64) { read.Add(length) }))
		writes, oneWrite := newStorageGate(t), make(chan struct{})
		s.mountDest(storageOnIO(func(int64) {
			writes.reach()
			select {
			case <-oneWrite:
			case <-writes.opened:
			case <-t.Context().Done():
			}
		}))
		s.connect(direct)
		job := s.startSync("--no-fsync", "--lanes", "2")
		writes.await(job)
		ahead := storageSettled(&read, 500*time.Millisecond) / storageBlock
		if ahead > maxAhead {
			t.Fatalf("%d of %d blocks were read before any was written", ahead, blocks)
		}

		// Without marks, each write would free one slot and bring one read. A busy
		// machine can blur a cycle, so one clear cycle is enough.
		var readsPerWrite []int64
		for asleep, seen := 0, ahead; ; {
			if seen >= blocks {
				t.Fatalf("the readers never slept and then woke for a run; reads after each write: %v", readsPerWrite)
			}
			select {
			case oneWrite <- struct{}{}:
			case <-job.exited:
				t.Fatalf("the job ended early:\n%s", job.stderr.String())
			}
			run := storageSettled(&read, 30*time.Millisecond)/storageBlock - seen
			seen, readsPerWrite = seen+run, append(readsPerWrite, run)
			if asleep >= markGap-1 && run >= markGap {
				break
			}
			asleep++
			if run > 0 {
				asleep = 0
			}
		}
		t.Logf("%d blocks ahead; reads after each write: %v", ahead, readsPerWrite)
		writes.open()
		s.wantLargeArrived(job, blocks*storageBlock)
	})
}

func TestStorageFilesArriveBeforeTheScanEnds(t *testing.T) {
	eachStorageRig(t, func(t *testing.T, s *storageRig) {
		// Only a new file is published before the list is ahead.
		must(t, os.Remove(filepath.Join(s.dest, storageVictim)))
		// The scan is breadth first, so it comes to this directory last.
		s.put(s.source, "other/deep/last", []byte("last"))
		listing := newStorageGate(t)
		s.mountSource(faultfs.Faults{Before: func(op faultfs.Op, path string) syscall.Errno {
			if op == faultfs.OpReaddir && path == "other/deep" {
				listing.hold()
			}
			return 0
		}})
		s.connect(direct)
		job := s.startSync()
		listing.await(job)
		eventually(t, "a file is in place while the scan is held", func() bool {
			info, err := os.Stat(filepath.Join(s.dest, storageVictim))
			return err == nil && info.Size() == storageSize
		})
		s.wantFile(storageVictim, storageNew())
		listing.open()
		job.wait().want(0)
		wantMirror(t, s.source, s.dest)
	})
}
