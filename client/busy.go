package client

import (
	"context"

	"haul/internal/session"
)

// whileBusy waits for a busy server, within RetryFor.
func (t *transfer) whileBusy(ctx context.Context, request func() error) error {
	defer t.crowded.Store(false)
	waiting := func(text string) {
		t.crowded.Store(true)
		t.emit(Event{Type: Notice, Detail: text})
	}
	return session.WhileBusy(ctx, t.options.retryFor(), waiting, request)
}
