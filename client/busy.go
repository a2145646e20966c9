package client

import (
	"context"

	"haul/internal/session"
)

// whileBusy waits for a busy server, within RetryFor.
func (t *transfer) whileBusy(ctx context.Context, request func() error) error {
	return session.WhileBusy(ctx, t.options.retryFor(), func(text string) { t.emit(Event{Type: Notice, Detail: text}) }, request)
}
