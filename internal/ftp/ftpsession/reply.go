package ftpsession

import (
	"errors"
	"fmt"
	"strings"

	"haul/internal/job"
	"haul/internal/storage"
)

// reply is a code and its text, whose lines are separated by line feeds. As an error, it is a failure that has chosen its
// own code.
type reply struct {
	code int
	text string
}

func (r *reply) Error() string { return r.text }

// replyf makes a reply of one line, whatever its arguments hold.
func replyf(code int, format string, args ...any) *reply {
	text := []byte(fmt.Sprintf(format, args...))
	for i, b := range text {
		if b < ' ' || b == 0x7f {
			text[i] = '?'
		}
	}
	return &reply{code, string(text)}
}

// oneLine replaces the characters that would end a line. It keeps all others, so that a client can send a name back.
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

// failure turns an error about a path into a reply. It uses the given code unless the error calls for another.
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
