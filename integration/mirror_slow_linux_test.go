package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"haul/internal/lab/faultfs"
)

func TestAWriteThatHangsIsNotTakenForALostConnection(t *testing.T) {
	t.Parallel()
	const longerThanSilence = 23 * time.Second
	s := newStorageRig(t, push)
	for i := range 40 {
		s.put(s.source, strconv.Itoa(i), []byte("packed with the others"))
	}
	hang := sync.OnceFunc(func() { time.Sleep(longerThanSilence) })
	s.mountDest(faultfs.Faults{Before: func(op faultfs.Op, _ string) syscall.Errno {
		if op == faultfs.OpWrite {
			hang()
		}
		return 0
	}})
	s.connect(direct)
	if r := s.sync().want(0); r.LimitedBy != "destination storage" {
		t.Errorf("limited by %s", r.LimitedBy)
	}
	wantMirror(t, s.source, s.dest)
}

func TestAJobThatEndsLateLeavesItsRerunsMirrorExact(t *testing.T) {
	t.Parallel()
	s := newStorageRig(t, push)
	s.put(s.source, "locked/file", randomBytes(1, 8<<20))
	must(t, os.Chmod(filepath.Join(s.source, "locked"), 0o555))
	s.connectUnprivileged()
	lingering := s.startSync("--bwlimit", "100kB/s")
	eventually(t, "a file is staged", func() bool {
		staged, _ := filepath.Glob(filepath.Join(s.dest, "locked", ".haul-*.part"))
		return len(staged) > 0
	})
	s.sync().want(0)
	must(t, lingering.cmd.Process.Kill())
	must(t, s.server.cmd.Process.Signal(syscall.SIGTERM))
	<-s.server.exited
	wantMirror(t, s.source, s.dest)
}

func TestOutputThatIsReadLateIsWhole(t *testing.T) {
	t.Parallel()
	const files, longerThanLinger = 1200, "12"
	s := newStorageRig(t, push)
	for i := range files {
		s.put(s.source, fmt.Sprintf("%0150d", i), nil)
	}
	s.connect(direct)
	haul := s.launch("sync", "-n", s.from, s.to)
	paged := exec.Command("bash", append([]string{"-c", `set -o pipefail; "$@" | (sleep $0; grep -c "^would copy")`, longerThanLinger}, haul.Args...)...)
	if out, err := paged.Output(); err != nil || strings.TrimSpace(string(out)) != strconv.Itoa(files) {
		t.Errorf("%q lines: %v", out, err)
	}
}

func TestTwoJobsShareAReadOnlyDirectory(t *testing.T) {
	t.Parallel()
	s := newStorageRig(t, local)
	s.put(s.source, "locked/slow", randomBytes(1, 1<<20))
	must(t, os.Chmod(filepath.Join(s.source, "locked"), 0o555))
	s.connectUnprivileged()
	slow := s.startSync("--bwlimit", "300kB/s")
	eventually(t, "the slow job has begun", func() bool {
		begun, _ := filepath.Glob(filepath.Join(s.dest, "locked", "*"))
		return len(begun) > 0
	})
	s.sync("--exclude", "slow").want(0)
	slow.wait().want(0)
	wantMirror(t, s.source, s.dest)
}
