package background

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/sshlaunch"
)

const (
	// startLimit is how long the process may take to begin its work.
	startLimit = 30 * time.Second
	// maxLog is the size above which the process's log is begun anew.
	maxLog = 1 << 20
)

// runArguments have haul run the queue in a process that was started for nothing else. Programs of every version use them.
var runArguments = []string{"jobs", "run", "--background"}

// IsRunning reports whether a process runs the queue on this host.
func (h *Host) IsRunning() bool { return h.queue.HasRunner() }

// Wake starts haul in the background, if this host has work and no process for it. Only then does it ask for haul's path.
func (h *Host) Wake(ctx context.Context, findProgram func() (string, error)) error {
	if h.queue.HasRunner() || !h.queue.HasWork() {
		return nil
	}
	program, err := findProgram()
	if err != nil {
		return err
	}
	log, err := os.OpenFile(h.file(".log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return cannotStart(err.Error())
	}
	defer log.Close()
	if info, err := log.Stat(); err == nil && info.Size() > maxLog {
		_ = log.Truncate(0) // At worst it grows further.
	}
	var exited <-chan error
	if !logoutKills(ctx) || startAsService(ctx, program, log) != nil {
		exited, err = startInOwnSession(program, log)
		if err != nil {
			return cannotStart(err.Error())
		}
	}
	poll, limit := time.NewTicker(pollEvery), time.After(startLimit)
	defer poll.Stop()
	for !h.queue.HasRunner() && h.queue.HasWork() {
		select {
		case err := <-exited:
			if err != nil {
				return cannotStart(fmt.Sprintf("%v (see %s)", err, log.Name()))
			}
		case <-limit:
			return cannotStart(fmt.Sprintf("it has not begun within %v (see %s)", startLimit, log.Name()))
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-poll.C:
		}
	}
	return nil
}

func cannotStart(why string) error {
	return &job.Error{Code: job.ErrFailed, Cause: "cannot start the background process for this host's jobs: " + why, Remedy: "run `haul jobs run` to see why"}
}

// startInOwnSession starts the process without a terminal, so that a logout sends it no signal. The channel gets its outcome.
func startInOwnSession(program string, log *os.File) (<-chan error, error) {
	cmd := exec.Command(program, runArguments...) //nolint:noctx // It outlives its caller.
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = "/", log, log, &syscall.SysProcAttr{Setsid: true}
	cmd.Env = slices.DeleteFunc(sshlaunch.WithoutSession(os.Environ()), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return slices.Contains([]string{"HAUL_TOKEN", "HAUL_PASSWORD", "HAUL_RSH", "NETRC", "PWD"}, name)
	})
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }() // It ends with the process, so that a program which lives on has no zombie.
	return exited, nil
}

// CloseInherited closes the descriptors that this process has inherited, other than the standard three.
// One of them may be a lock or a pipe, whose other users would wait for as long as the jobs run.
func CloseInherited() {
	entries, _ := os.ReadDir("/dev/fd")
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		// All that Go opens itself is closed on exec.
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd > 2 && err == nil && flags&unix.FD_CLOEXEC == 0 {
			_ = unix.Close(fd)
		}
	}
}
