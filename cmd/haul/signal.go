package main

import (
	"context"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// signalError is the cause of a context that a signal ended.
type signalError syscall.Signal

func (e signalError) Error() string {
	if syscall.Signal(e) == syscall.SIGINT {
		return "interrupted; run the command again to carry on"
	}
	return "terminated; run the command again to carry on"
}

// stallLimit is how long a process may outlive a signal while nobody reads its output.
const stallLimit = 5 * time.Second

// watchSignals returns a context that the first SIGINT or SIGTERM ends. A second
// one ends the process, for when cleaning up hangs on dead storage.
func watchSignals() (ctx context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		first, open := <-signals
		if open {
			cancel(signalError(first.(syscall.Signal)))
			exitIfStuck(first, signals)
		}
	})
	return ctx, func() {
		signal.Ignore(syscall.SIGINT, syscall.SIGTERM) // A late signal must not hide the outcome.
		close(signals)
		watcher.Wait()
		cancel(nil)
	}
}

// exitIfStuck ends the process at a further signal, or when its output has stalled
// for stallLimit. That covers the writers which no outputStream can release, such as
// the progress bar and a server's children. It returns when signals is closed.
func exitIfStuck(first os.Signal, signals <-chan os.Signal) {
	ticker := time.NewTicker(100 * time.Millisecond)
	defer ticker.Stop()
	lastWritable := time.Now()
	for {
		select {
		case next, open := <-signals:
			if !open {
				return
			}
			os.Exit(exitCode(signalError(next.(syscall.Signal))))
		case <-ticker.C:
			if !outputBlocks() {
				lastWritable = time.Now()
			} else if time.Since(lastWritable) > stallLimit {
				os.Exit(exitCode(signalError(first.(syscall.Signal))))
			}
		}
	}
}

// outputBlocks reports whether a write to standard output or standard error would wait.
func outputBlocks() bool {
	streams := []unix.PollFd{{Fd: 1, Events: unix.POLLOUT}, {Fd: 2, Events: unix.POLLOUT}}
	ready, err := unix.Poll(streams, 0)
	return err == nil && ready < len(streams)
}
