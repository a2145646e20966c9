package ftpsession

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"haul/internal/job"
	"haul/internal/storage"
)

// reply is a code and its text, in which a line feed parts lines. As an error it is a failure that has its code.
type reply struct {
	code int
	text string
}

func (r *reply) Error() string { return r.text }

// replyf makes one line, whatever its arguments hold.
func replyf(code int, format string, args ...any) *reply {
	text := []byte(fmt.Sprintf(format, args...))
	for i, b := range text {
		if b < ' ' || b == 0x7f {
			text[i] = '?'
		}
	}
	return &reply{code, string(text)}
}

// oneLine keeps a name from ending a line, and otherwise as it is, so that a client can give it back.
var oneLine = strings.NewReplacer("\r", "?", "\n", "?").Replace

func multiline(code int, lines ...string) *reply {
	for i, line := range lines {
		lines[i] = oneLine(line)
	}
	return &reply{code, strings.Join(lines, "\n")}
}

// String indents the inner lines, so that none can pass for the last.
func (r *reply) String() string {
	lines := strings.Split(r.text, "\n")
	last := len(lines) - 1
	end := fmt.Sprintf("%d %s\r\n", r.code, lines[last])
	if last == 0 {
		return end
	}
	return fmt.Sprintf("%d-%s\r\n%s", r.code, strings.Join(lines[:last], "\r\n "), end)
}

// send is safe for concurrent use. A reply that cannot be sent ends the session.
func (c *conversation) send(r *reply) {
	c.replying.Lock()
	defer c.replying.Unlock()
	_ = c.Control.SetWriteDeadline(time.Now().Add(c.timing.stall)) // if it is closed, the write says so
	if _, err := io.WriteString(c.Control, r.String()); err != nil {
		c.hangUp(errQuit)
	}
}

// failure words an error about a path, under the given code unless it has one of its own.
func failure(code int, path string, err error) *reply {
	if own, ok := errors.AsType[*reply](err); ok {
		return own
	}
	switch {
	case storage.IsFatal(err):
		code = 552
	case errors.Is(err, storage.ErrCannotResume):
		code = 554
	case errors.Is(err, storage.ErrBusy):
		code = 450
	}
	return replyf(code, "%s: %s", path, job.AsError(err).Detail())
}

// outcome is the reply to a command that has no transfer.
func outcome(path string, err error, success *reply) *reply {
	if err != nil {
		return failure(550, path, err)
	}
	return success
}
