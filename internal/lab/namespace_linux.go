package lab

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const threadNamespace = "/proc/thread-self/ns/net"

// A namespace is a network namespace that is kept alive by a descriptor.
type namespace struct {
	mu   sync.RWMutex // held for writing only to close file
	file *os.File
}

func newNamespace() (*namespace, error) {
	n := new(namespace)
	err := restoringNamespace(func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("making a network namespace, which needs root: %w", err)
		}
		n.file, err = os.Open(threadNamespace)
		return err
	})
	return n, err
}

// restoringNamespace calls f, which may move its thread to another network namespace, and then moves the thread back.
// Letting the thread end would be simpler, but would send the parent-death signal to any command that the thread had
// started.
func restoringNamespace(f func() error) error {
	runtime.LockOSThread()
	home, err := os.Open(threadNamespace)
	if err != nil {
		runtime.UnlockOSThread()
		return err
	}
	before, _ := os.Readlink(threadNamespace)
	defer func() {
		// An ordinary user never left, and would not be allowed back.
		if after, _ := os.Readlink(threadNamespace); after != before {
			if err := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); err != nil {
				panic(fmt.Sprintf("lab: a thread is stranded in a site: %v", err))
			}
		}
		_ = home.Close()
		runtime.UnlockOSThread()
	}()
	return f()
}

func (n *namespace) do(f func() error) error {
	return restoringNamespace(func() error {
		n.mu.RLock()
		err := unix.Setns(int(n.file.Fd()), unix.CLONE_NEWNET)
		n.mu.RUnlock()
		if err != nil {
			return fmt.Errorf("entering a site: %w", err)
		}
		return f()
	})
}

// path names the namespace for other processes; once closed, it names nothing.
func (n *namespace) path() string {
	n.mu.RLock()
	defer n.mu.RUnlock()
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), int(n.file.Fd()))
}

// close kills the processes inside, which would keep the namespace alive.
func (n *namespace) close() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	return errors.Join(n.killAll(), n.file.Close())
}

func (n *namespace) killAll() error {
	self, err := n.file.Stat()
	if err != nil {
		return err
	}
	// A process may fork while it is being killed, so look until none is left.
	for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		if found, err := killInside(self); err != nil || !found {
			return err
		}
	}
	return errors.New("a process at a site does not die")
}

func killInside(ns os.FileInfo) (found bool, err error) {
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return false, err
	}
	for _, e := range entries {
		pid, err := strconv.Atoi(e.Name())
		if err != nil || pid == os.Getpid() {
			continue
		}
		// The handle comes before the check, so that a reused id is never hit.
		p, err := os.FindProcess(pid)
		if err != nil {
			continue
		}
		if its, err := os.Stat("/proc/" + e.Name() + "/ns/net"); err == nil && os.SameFile(its, ns) {
			found = true
			_ = p.Kill() // it may have just ended
		}
		_ = p.Release()
	}
	return found, nil
}
