package sshlaunch

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"haul/internal/async"
	"haul/internal/job"
)

const (
	pingEvery = time.Second
	// staleAfter, beyond some round trips, is the silence after which a login is not used again.
	staleAfter = 4 * time.Second
	// flushLimit is how long ssh has to take the last frames, and exitLimit to end by itself.
	flushLimit, exitLimit = 500 * time.Millisecond, 5 * time.Second
	// stderrLimit ends the wait for the last output of an ssh whose children hold its pipe open.
	stderrLimit = 200 * time.Millisecond
)

// login is one run of ssh, with the far end behind it.
type login struct {
	*channel
	greeting greeting
	dataPath dataPath

	stdin  io.Closer
	stderr transcript
	kill   context.CancelFunc
	// status is set before exited is closed.
	status          int
	exited, flushed chan struct{}
	// stop ends tasks.
	stop  context.CancelFunc
	tasks sync.WaitGroup
}

// logIn starts the far end. It takes as long as ssh does, which may be prompting the user. The caller must call close.
func logIn(ctx context.Context, t *Target, sockets int) (_ *login, err error) {
	line, err := newCommandLine(t)
	if err != nil {
		return nil, err
	}
	l := &login{channel: newChannel(), stderr: transcript{out: t.Stderr}, exited: make(chan struct{}), flushed: make(chan struct{})}
	began := time.Now()
	stdin, stdout, err := l.start(line)
	if err != nil {
		return nil, line.cannotRun(err)
	}
	var own context.Context
	own, l.stop = context.WithCancel(context.WithoutCancel(ctx))
	go func() { l.write(stdin); close(l.flushed) }() // close ends this goroutine by closing stdin.
	dialled := l.lookUp(own, t, line)

	var printed transcript
	frames := newFrameReader(stdout, &printed)
	stopWatching := context.AfterFunc(ctx, func() { stdout.Close() })
	err = l.awaitGreeting(frames)
	interrupted := !stopWatching()
	if interrupted {
		err = context.Cause(ctx)
	} else if errors.Is(err, io.EOF) {
		err = t.explainExit(line.shell[0], l.awaitExit(), l.stderr.end(), printed.end())
	}
	if err != nil {
		stdout.Close()
		l.fail(err)
		l.close()
		return nil, err
	}
	l.lastReceived = time.Now()
	go func() { l.read(frames); stdout.Close() }() // This goroutine ends with ssh.
	l.tasks.Go(func() { l.keepAlive(own) })
	l.dataPath, err = l.findDataPath(ctx, own, t, dialled, guessSockets(sockets, time.Since(began)))
	if err != nil {
		l.close()
		return nil, err
	}
	return l, nil
}

func (l *login) start(line commandLine) (stdin io.Writer, stdout io.ReadCloser, err error) {
	stdout, far, err := os.Pipe() // Unlike StdoutPipe's, this pipe can be read after ssh has ended.
	if err != nil {
		return nil, nil, err
	}
	defer far.Close()
	var ctx context.Context
	ctx, l.kill = context.WithCancel(context.Background())
	cmd := line.command(ctx)
	cmd.Stdout, cmd.Stderr = far, &l.stderr
	in, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		l.kill()
		stdout.Close()
		return nil, nil, err
	}
	l.stdin = in
	go func() { // close makes sure that ssh ends.
		_ = cmd.Wait()
		l.status = cmd.ProcessState.ExitCode()
		close(l.exited)
		l.kill()
	}()
	return in, stdout, nil
}

func (l *login) awaitGreeting(frames *frameReader) error {
	f, err := frames.next()
	if err != nil {
		return err
	}
	decoded := f.kind == greetingFrame && json.Unmarshal(f.payload, &l.greeting) == nil
	if !decoded || l.greeting.Version < 1 || l.greeting.Version > version {
		return job.Violation("its greeting through ssh is malformed")
	}
	return nil
}

func (l *login) awaitExit() (status int) {
	defer time.AfterFunc(exitLimit, l.kill).Stop()
	<-l.exited
	return l.status
}

func (l *login) keepAlive(ctx context.Context) {
	l.ping()
	for async.Sleep(ctx, pingEvery) == nil {
		l.ping()
	}
}

// close closes the far end's input, which ends it. A healthy ssh is left to exit by itself, which takes round trips, since
// it may be the master connection of other logins.
func (l *login) close() {
	l.stop()
	l.tasks.Wait()
	l.finish()
	healthy := l.isAlive(staleAfter)
	if healthy {
		select {
		case <-l.flushed:
		case <-time.After(flushLimit):
		}
	}
	l.stderr.end()
	l.stdin.Close()
	if healthy {
		time.AfterFunc(exitLimit, l.kill)
	} else {
		l.kill()
		<-l.exited
	}
}
