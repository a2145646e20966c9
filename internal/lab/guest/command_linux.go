package guest

import (
	"fmt"
	"net/rpc"
	"strings"
	"testing"
	"time"
)

const (
	// These timeouts only end a guest that hangs. They do not test speed.
	commandLimit = 4 * time.Minute
	answerLimit  = time.Minute
)

// Process is a script that runs in a guest.
type Process struct {
	// PID is that of its shell.
	PID int

	tb     testing.TB
	guest  *Guest
	script string
	result Result
	// ended is nil once the result is in.
	ended *rpc.Call
}

// Start runs a script as root in busybox's sh, which stops at the first command
// that fails. It is killed with its children at the end of the test.
func (g *Guest) Start(tb testing.TB, format string, args ...any) *Process {
	tb.Helper()
	p := &Process{tb: tb, guest: g, script: fmt.Sprintf(format, args...)}
	p.await(g.agent.Go("agent.Start", p.script, &p.PID, nil))
	p.ended = g.agent.Go("agent.Wait", p.PID, &p.result, nil)
	tb.Cleanup(func() { p.Kill() })
	return p
}

func (p *Process) await(call *rpc.Call) {
	p.tb.Helper()
	select {
	case <-call.Done:
		p.check(call)
	case <-time.After(answerLimit):
		p.guest.agent.Close() // so that later tests fail at once
		p.tb.Fatalf("%s: the guest hangs\n%s", p.script, p.guest.Console())
	}
}

func (p *Process) check(call *rpc.Call) {
	p.tb.Helper()
	if call.Error != nil {
		p.tb.Fatalf("%s: %v\n%s", p.script, call.Error, p.guest.Console())
	}
}

// Wait returns when the script has ended.
func (p *Process) Wait() Result {
	p.tb.Helper()
	if call := p.ended; call != nil {
		select {
		case <-call.Done:
			p.ended = nil
			p.check(call)
		case <-time.After(commandLimit):
			p.tb.Fatalf("%s still ran after %v: %+v", p.script, commandLimit, p.Kill())
		}
	}
	return p.result
}

// Kill ends the script, if it still runs, and returns what it wrote.
func (p *Process) Kill() Result {
	p.tb.Helper()
	if call := p.ended; call != nil {
		p.ended = nil
		p.guest.agent.Go("agent.Kill", p.PID, new(struct{}), nil)
		p.await(call)
	}
	return p.result
}

// Run is Start and Wait for a script that must succeed. It returns its output, trimmed.
func (g *Guest) Run(tb testing.TB, format string, args ...any) string {
	tb.Helper()
	p := g.Start(tb, format, args...)
	r := p.Wait()
	if r.Status != 0 {
		tb.Fatalf("%s: exit status %d\n%s%s", p.script, r.Status, r.Stdout, r.Stderr)
	}
	return strings.TrimSpace(r.Stdout)
}
