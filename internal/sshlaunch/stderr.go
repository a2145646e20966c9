package sshlaunch

import (
	"cmp"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"haul/internal/job"
)

// transcript keeps the end of a program's output, and passes all of it on in a form that cannot steer a terminal. It does
// not wait for the end of a line, since a prompt has none.
type transcript struct {
	mu      sync.Mutex
	out     io.Writer
	partial []byte
	tail    []byte
}

func (t *transcript) Write(p []byte) (int, error) {
	const kept = 4 << 10
	t.mu.Lock()
	defer t.mu.Unlock()
	var safe []byte
	rest := append(t.partial, p...)
	for len(rest) > 0 && utf8.FullRune(rest) {
		r, size := utf8.DecodeRune(rest)
		if r == '\n' || r == '\t' || unicode.IsGraphic(r) && (r != utf8.RuneError || size > 1) {
			safe = append(safe, rest[:size]...)
		} else if r != '\r' {
			safe = append(safe, strings.Trim(strconv.Quote(string(rest[:size])), `"`)...)
		}
		rest = rest[size:]
	}
	t.partial, t.tail = rest, append(t.tail, safe...)
	t.tail = t.tail[max(len(t.tail)-kept, 0):]
	if t.out != nil {
		_, _ = t.out.Write(safe)
	}
	return len(p), nil
}

// end stops passing output on, and returns the last of it.
func (t *transcript) end() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.out != nil && len(t.tail) > 0 && t.tail[len(t.tail)-1] != '\n' {
		_, _ = io.WriteString(t.out, "\n")
	}
	t.out = nil
	return strings.TrimSpace(string(t.tail))
}

// ssh has one exit status for all its own failures, so only its messages tell them apart.
var (
	refusal = regexp.MustCompile(`(?m)^.*(Permission denied( \(|, please|\.$)|Host key verification failed|[Aa]uthentication fail|No more authentication methods|account has expired).*$`)
	// unreachable matches the failures that may pass, and so are worth another login.
	unreachable = regexp.MustCompile(`connect to host|Could not resolve|Connection (closed|reset|timed out|refused)|_exchange_identification|Broken pipe|open failed`)
	misuse      = regexp.MustCompile(`(?m)^.*(Bad configuration option|Bad port|bad configuration options|Can't open user config|unknown option|illegal option).*$`)
	notFound    = regexp.MustCompile(`Command not found|Exec format error`)
)

// These are the exit statuses of ssh itself, and of a shell that cannot run or find a program.
const sshFailed, cannotRun, missing = 255, 126, 127

// lastLine returns the last thing that a program said or printed, or else its status.
func lastLine(program string, status int, said, printed string) string {
	last := cmp.Or(said, printed, fmt.Sprintf("%s ended with status %d", program, status))
	return strings.ReplaceAll(last[strings.LastIndexByte(last, '\n')+1:], "\t", " ")
}

// explainExit returns the error for a login in which no haul answered. Said is the program's standard error, and printed
// its standard output.
func (t *Target) explainExit(program string, status int, said, printed string) error {
	last := lastLine(program, status, said, printed)
	e := &job.Error{Code: job.ErrFailed, Path: t.Host, Topic: job.NoAnswer}
	if status == sshFailed {
		e.Topic = job.ShellFailed
	}
	try := fmt.Sprintf("check that `%s %s true` works", cmp.Or(t.Shell, program), t.login())
	switch refused := refusal.FindAllString(said, -1); {
	case status == sshFailed && refused != nil:
		e.Code, e.Cause, e.Remedy = job.ErrRefused, "the login failed: "+refused[len(refused)-1], try
	case status == sshFailed && misuse.MatchString(said):
		e.Code, e.Cause, e.Remedy = job.ErrUsage, "ssh cannot start: "+misuse.FindString(said), "correct -e or ssh's configuration"
	case status == sshFailed || status < 0:
		e.Code, e.Cause, e.Remedy, e.Permanent = job.ErrConnection, "cannot connect: "+last, try, !unreachable.MatchString(said)
		if strings.Contains(last, "Could not resolve") {
			e.Remedy += ", or write a local name with a colon as ./name"
		}
	case status == missing || status == cannotRun || notFound.MatchString(said):
		e.Cause, e.Topic = "haul cannot be run there: "+last, job.NoFarHaul
		e.Remedy = "put it there with `haul install " + t.login() + "`, or give its path with --remote-haul"
	case strings.Contains(said, "unknown command") && strings.Contains(said, Command):
		e.Cause, e.Remedy = "the haul there is too old to be started through ssh", "update it, or name another with --remote-haul"
	default:
		e.Cause, e.Remedy = "the login ended before haul answered: "+last, "check that the account may run commands, and that --remote-haul names haul"
	}
	return e
}

func (t *Target) login() string { return strings.TrimPrefix(t.User+"@", "@") + t.Host }
