package main

import (
	"context"
	"os"
	"os/signal"
	"sync"
	"syscall"
)

// signalError is the cause of a context that a signal ended.
type signalError syscall.Signal

func (e signalError) Error() string {
	if syscall.Signal(e) == syscall.SIGINT {
		return "interrupted; run the command again to carry on"
	}
	return "terminated; run the command again to carry on"
}

// watchSignals returns a context that the first SIGINT or SIGTERM ends. A second
// one ends the process, for when cleaning up hangs on dead storage.
func watchSignals() (ctx context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for sig := range signals {
			cause := signalError(sig.(syscall.Signal))
			if ctx.Err() != nil {
				os.Exit(exitCode(cause))
			}
			cancel(cause)
		}
	})
	return ctx, func() {
		signal.Ignore(syscall.SIGINT, syscall.SIGTERM) // a late one must not hide the outcome
		close(signals)
		watcher.Wait()
		cancel(nil)
	}
}

// rootCause prefers the signal that ended ctx to a failure that may follow from it.
func rootCause(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
