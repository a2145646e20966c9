//go:build linux

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"haul/internal/lab"
)

// Each end of a transfer runs under a meter, which is this program started again
// with meterArg. A separate, small process is needed for two reasons. A child's
// ru_maxrss starts at its parent's peak, and the benchmark's is large, since it
// holds the packets in flight. And a meter adopts orphans, so its children's CPU
// time is exactly that of one end, however that end forks.
const meterArg = "-as-meter"

const (
	samplePeriod = 100 * time.Millisecond
	stopGrace    = 3 * time.Second // from SIGTERM to SIGKILL
)

// A meterSpec is a meter's argument.
type meterSpec struct {
	Argv     []string
	AsNobody bool
	Hosts    string // a file that the program sees as /etc/hosts, if any
}

// A usage is what a meter prints: the cost of a program and its descendants.
type usage struct {
	Elapsed  time.Duration // until the program itself ended
	CPU      time.Duration
	Peak     int64 // bytes resident
	ExitCode int   // negative for a signal
	output   string
}

// runAsMeter returns only if this process was not started as a meter.
func runAsMeter() {
	if len(os.Args) != 3 || os.Args[1] != meterArg {
		return
	}
	var spec meterSpec
	var u usage
	err := json.Unmarshal([]byte(os.Args[2]), &spec)
	if err == nil {
		u, err = meter(spec)
	}
	if err == nil {
		err = json.NewEncoder(os.Stdout).Encode(u)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func meter(spec meterSpec) (u usage, err error) {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM, os.Interrupt)
	// The program takes its mounts, priority and parent-death signal from this thread.
	runtime.LockOSThread()
	_ = unix.Setpriority(unix.PRIO_PROCESS, 0, 0) // refused only if raisePriority was too
	if err := errors.Join(unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0), replaceHosts(spec.Hosts)); err != nil {
		return u, err
	}
	cmd := exec.Command(spec.Argv[0], spec.Argv[1:]...)
	cmd.Stdout, cmd.Stderr = os.Stderr, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if spec.AsNobody {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: lab.Nobody, Gid: lab.Nobody}
	}
	start := time.Now()
	if err := cmd.Start(); err != nil {
		return u, err
	}

	allEnded := make(chan struct{})
	var sampled int64
	var watcher sync.WaitGroup
	watcher.Go(func() { sampled = watch(stop, allEnded) })
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, 0, nil)
		if pid == cmd.Process.Pid {
			u.Elapsed, u.ExitCode = time.Since(start), status.ExitStatus()
		} else if err != nil && !errors.Is(err, unix.EINTR) {
			break // no children are left
		}
	}
	close(allEnded)
	watcher.Wait()

	var total unix.Rusage
	if err := unix.Getrusage(unix.RUSAGE_CHILDREN, &total); err != nil {
		return u, err
	}
	u.CPU = time.Duration(total.Utime.Nano() + total.Stime.Nano())
	// ru_maxrss misses no spike, but covers one process, and may be the meter's own.
	u.Peak = sampled
	if largest := total.Maxrss << 10; largest > readStatus(os.Getpid()).peak {
		u.Peak = max(sampled, largest)
	}
	return u, nil
}

// watch returns the most memory that it saw the meter's descendants hold
// together. After a signal on stop, it ends them.
func watch(stop <-chan os.Signal, allEnded <-chan struct{}) (peak int64) {
	var tree processTree
	ticker := time.NewTicker(samplePeriod)
	defer ticker.Stop()
	var killAt time.Time
	for {
		peak = max(peak, tree.resident())
		select {
		case <-allEnded:
			return peak
		case <-stop:
			killAt = time.Now().Add(stopGrace)
			tree.signal(unix.SIGTERM)
		case now := <-ticker.C:
			if !killAt.IsZero() && now.After(killAt) {
				tree.signal(unix.SIGKILL)
			}
		}
	}
}

// replaceHosts mounts a file over /etc/hosts, for the calling thread alone.
func replaceHosts(path string) error {
	if path == "" {
		return nil
	}
	err := unix.Unshare(unix.CLONE_NEWNS)
	if err == nil {
		err = unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")
	}
	if err == nil {
		err = unix.Mount(path, "/etc/hosts", "", unix.MS_BIND, "")
	}
	if err != nil {
		return fmt.Errorf("giving the sites their own /etc/hosts: %w", err)
	}
	return nil
}
