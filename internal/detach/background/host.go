// Package background has the queue of a user's own host, and the process that runs it.
//
// Commands work on the queue's directory directly, so that they need no process to be up, and work on every host that
// shares the home. Each job is pinned to the host that it was submitted on. That host's process runs it, and ends when it is idle.
package background

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"haul/internal/async"
	"haul/internal/config"
	"haul/internal/detach"
	"haul/internal/job"
	"haul/internal/queue"
)

// StateDir returns the directory in which haul keeps a user's jobs. It need not exist.
func StateDir() (string, error) {
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "haul"), nil
	}
	if home, _ := os.UserHomeDir(); filepath.IsAbs(home) {
		return filepath.Join(home, ".local", "state", "haul"), nil
	}
	return "", job.Usage("there is no directory to keep jobs in", "set HOME or XDG_STATE_HOME to an absolute path")
}

const queueDir = "jobs"

// IsInUse reports whether a job has ever been submitted to the user's own queue.
func IsInUse() bool {
	dir, err := StateDir()
	if err == nil {
		_, err = os.Stat(filepath.Join(dir, queueDir))
	}
	return err == nil
}

// Host is the user's own queue. It holds nothing that needs closing.
type Host struct {
	// Service has the user's jobs, also those of other hosts that share the directory.
	queue.Service
	queue *queue.Queue
	dir   string
	// Settings are the user's. They are the defaults if SettingsErr is not nil.
	Settings    config.Jobs
	SettingsErr error
}

// Open makes the queue's directory if it is missing. onProblem is as in queue.Options.
func Open(onProblem func(error)) (*Host, error) {
	dir, err := StateDir()
	if err != nil {
		return nil, err
	}
	h := &Host{dir: dir}
	h.Settings, h.SettingsErr = config.LoadPersonalJobs()
	var name string
	err = os.MkdirAll(dir, 0o700)
	if err == nil {
		name, err = userName(dir)
	}
	if err == nil {
		s := h.Settings
		settings := queue.Settings{Running: s.User.Running, RunningPerUser: s.User.Running, Patience: s.Deadline, History: s.History}
		h.queue, err = queue.Open(filepath.Join(dir, queueDir), queue.Options{Settings: settings, IsPersonal: true, OnProblem: onProblem})
	}
	if err != nil {
		return nil, &job.Error{Code: job.ErrFailed, Cause: "cannot keep jobs on this host: " + err.Error(), Remedy: "set XDG_STATE_HOME to a directory that you may write"}
	}
	h.Service = h.queue.As(name)
	return h, nil
}

// userName returns the name under which the queue knows its user. It is kept in a symlink, which is made in one step,
// since an account of a directory service has a name only in those environments that set USER.
func userName(dir string) (string, error) {
	link := filepath.Join(dir, "user")
	if name, err := os.Readlink(link); err == nil {
		return name, nil
	}
	name := strconv.Itoa(os.Getuid())
	if account, err := user.Current(); err == nil {
		name = account.Username
	}
	if err := os.Symlink(name, link); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	return os.Readlink(link)
}

// Name returns this host's name, as records have it.
func (h *Host) Name() string { return h.queue.Node() }

// file returns the path of a file that is this host's alone.
func (h *Host) file(extension string) string {
	return filepath.Join(h.dir, strings.ReplaceAll(h.Name(), "/", "_")+extension)
}

// Run carries out this host's jobs until none is left, or until ctx ends. It returns soon if another process does that already.
// With setsUmask it sets the process's umask to that of the jobs.
func (h *Host) Run(ctx context.Context, e queue.Executor, setsUmask bool) error {
	lock, err := os.OpenFile(h.file(".lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer lock.Close()
	// Whoever holds the lock either has seen all jobs so far, or is about to end. On storage without locks, the queue's own leases suffice.
	for errors.Is(unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) {
		if h.queue.HasRunner() {
			return nil
		}
		if err := async.Sleep(ctx, pollEvery); err != nil {
			return context.Cause(ctx)
		}
	}
	if setsUmask {
		e = &umaskSetter{Executor: e, running: make(map[string]uint32)}
	}
	h.queue.RunUntilIdle(ctx, e)
	return context.Cause(ctx)
}

// pollEvery is the time between two looks for a process that is starting or ending.
const pollEvery = 20 * time.Millisecond

// umaskSetter gives each job the umask that it was submitted with. A process has only one, so jobs that run together share the strictest.
type umaskSetter struct {
	queue.Executor
	mu sync.Mutex
	// running has the umask of each job, under its id.
	running map[string]uint32
}

func (u *umaskSetter) Run(ctx context.Context, a queue.Attempt) queue.Outcome {
	if task, err := detach.DecodeTask(a.Task); err == nil && task.OnHost != nil {
		u.change(func() { u.running[a.Record.ID] = task.OnHost.Umask })
		defer u.change(func() { delete(u.running, a.Record.ID) })
	}
	return u.Executor.Run(ctx, a)
}

func (u *umaskSetter) change(running func()) {
	u.mu.Lock()
	defer u.mu.Unlock()
	running()
	var strictest uint32
	for _, mask := range u.running {
		strictest |= mask
	}
	if len(u.running) == 0 {
		strictest = 0o077
	}
	syscall.Umask(int(strictest & 0o077)) // The queue must be able to use its own files.
}
