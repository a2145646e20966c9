package ftp

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"

	"haul/internal/job"
	"haul/internal/storage"
)

const (
	// maxLine bounds a line of a reply or of a listing, and maxReply all of a reply's.
	maxLine, maxReply = 64 << 10, 256 << 10
	maxQuoted         = 300
)

// reply is what a server answers. As an error it is a refusal, after which the session goes on.
type reply struct {
	code int
	// lines are without their codes.
	lines []string
}

var errNoReply = errors.New("what it sends is not FTP")

func readReply(from *bufio.Reader) (r reply, err error) {
	var code string
	for size := 0; size < maxReply; {
		raw, err := from.ReadSlice('\n')
		if errors.Is(err, bufio.ErrBufferFull) {
			break
		} else if err != nil {
			return r, err
		}
		size += len(raw)
		line := strings.TrimRight(string(raw), "\r\n")
		if code == "" {
			code = line[:min(len(line), 3)]
			r.code, _ = strconv.Atoi(code)
			if r.code < 100 || len(line) > 3 && line[3] != ' ' && line[3] != '-' {
				break
			}
		}
		if strings.HasPrefix(line+" ", code+" ") {
			r.lines = append(r.lines, strings.TrimPrefix(line[len(code):], " "))
			return r, nil
		}
		r.lines = append(r.lines, strings.TrimPrefix(line, code+"-"))
	}
	return r, errNoReply
}

func (r reply) preliminary() bool { return r.code < 200 }

// ok includes the replies that ask for a further command.
func (r reply) ok() bool { return r.code >= 200 && r.code < 400 }

// value returns the last line, which has the answer in replies such as that to SIZE. It is empty unless the reply is ok.
func (r reply) value() string {
	if !r.ok() {
		return ""
	}
	return strings.TrimSpace(r.lines[len(r.lines)-1])
}

// err is nil for a reply that is ok.
func (r reply) err() error {
	if r.ok() {
		return nil
	}
	return r
}

// Error keeps, of the many lines that Globus gives, the one that tells the cause.
func (r reply) Error() string {
	lines := slices.DeleteFunc(slices.Clone(r.lines), func(line string) bool { return line == "End." })
	text := strings.Join(strings.Fields(strings.Join(lines, " ")), " ")
	for _, lead := range []string{"GridFTP-Error-String: ", "A system call failed: "} {
		if _, cause, found := strings.Cut(text, lead); found {
			text = cause
		}
	}
	return fmt.Sprintf("the server says %d %s", r.code, strings.TrimSuffix(text[:min(len(text), maxQuoted)], "."))
}

// endsWith reports whether a line ends in one of the phrases. Only the words tell the cause, since Globus has
// one code for most. They count only at the end of a line, where the system's message stands and a file's name seldom does.
func (r reply) endsWith(phrases ...string) bool {
	return slices.ContainsFunc(r.lines, func(line string) bool {
		line = strings.TrimRight(strings.ToLower(line), ". ")
		return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.HasSuffix(line, phrase) })
	})
}

func (r reply) denied() bool {
	return r.code == 530 || r.code == 532 || r.endsWith("permission denied", "not allowed", "not permitted", "read-only file system")
}

func (r reply) full() bool {
	return r.code == 452 || r.code == 552 || r.endsWith("no space left on device", "quota exceeded", "disk full - please upload later")
}

// truncates reports whether the end of a listing says, as Pure-FTPd's does, that names were left out.
func (r reply) truncates() bool {
	return slices.ContainsFunc(r.lines, func(line string) bool { return strings.Contains(line, "Output truncated") })
}

// writeError is a server's failure to write what it was receiving. That is how vsftpd, Pure-FTPd and ProFTPD report a full disk.
type writeError struct{ reply }

func (e writeError) Unwrap() error { return e.reply }

// lacksRoom reports whether an upload has failed, or may have, because the server's disk or quota is full.
func lacksRoom(err error) bool {
	_, unwritten := errors.AsType[writeError](err)
	r, refused := errors.AsType[reply](err)
	return unwritten || refused && r.full()
}

// dataLost reports whether the reply says that the network has ended a transfer.
func (r reply) dataLost() bool {
	return r.code == 425 || r.code == 426 || r.endsWith("reset by peer", "broken pipe", "end of file occurred", "timed out")
}

// transientError is a failure that trying again may mend.
type transientError struct {
	cause string
	// unreachable says that no connection could be made. harmless says that nothing is wrong with the server.
	unreachable, harmless bool
}

func (c *transientError) Error() string { return c.cause }

func connectionLost(err error) error {
	return &transientError{cause: "the connection was lost: " + networkCause(err)}
}

// networkCause returns the text of a network error without the addresses, which the user knows.
func networkCause(err error) string {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return "the server closed it"
	} else if errors.Is(err, os.ErrDeadlineExceeded) {
		return "the server stays silent"
	} else if e, ok := errors.AsType[*os.SyscallError](err); ok {
		return e.Err.Error()
	} else if e, ok := errors.AsType[*net.DNSError](err); ok {
		return e.Err
	}
	return err.Error()
}

// userError gives an error about a path on the server its cause and remedy, unless it has them already.
func (c *Client) userError(file, doing string, err error) error {
	if _, worded := errors.AsType[*job.Error](err); worded || err == nil || errors.Is(err, storage.ErrChanged) {
		return err
	}
	e := &job.Error{Code: job.ErrFailed, Path: c.URL + file, Cause: fmt.Sprintf("cannot %s: %v", doing, err), Remedy: "run the same command again"}
	switch r, refused := errors.AsType[reply](err); {
	case !refused:
	case lacksRoom(err):
		e.Remedy = "free some space on the server or have the quota raised, and run the same command again"
		e.Topic = job.DestinationFull
		return storage.NoRoomError{Cause: e, Full: true}
	case r.denied():
		e.Code, e.Remedy = job.ErrRefused, "check what the login may do there"
	default:
		e.Remedy = "check the path on the server, and what the login may do there"
	}
	return e
}

// checkName refuses a path that a command cannot carry as it is.
func (c *Client) checkName(file string) error {
	var cause string
	switch {
	case strings.ContainsAny(file, "\r\n\x00") || strings.Contains(file, "\xff"):
		cause = "FTP cannot name a file with a line break or the byte 255 in its path"
	case c.server.asciiOnly && strings.ContainsFunc(file, func(r rune) bool { return r > '~' || r < ' ' && r != '\t' }):
		cause = "this server takes only plain ASCII in a path"
	case c.server.trims && strings.TrimRight(file, " \t") != file:
		cause = "this server drops the white space at the end of a name"
	case c.server.backslashSeparates && strings.Contains(file, `\`):
		cause = "this server takes a backslash in a name for a slash"
	default:
		return nil
	}
	return &job.Error{Code: job.ErrUsage, Path: c.URL + file, Cause: cause, Remedy: "rename it, or exclude it"}
}
