package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

const (
	// marker ends the output of a script, and is followed by its exit status.
	marker = "haul-check-hardware-status "
	// exitLimit is how long a shell has for cleaning up, once its input has ended.
	exitLimit = 30 * time.Second
)

// shell is a POSIX shell that reads scripts from its standard input, one at a time. So an account's
// login shell, whose quoting is unknown, sees only the word sh.
type shell struct {
	cmd     *exec.Cmd
	in, out *os.File
	lines   *bufio.Reader
}

// localShell has a process group of its own, so that it outlives an interrupt and cleans up after the others.
func localShell() (*shell, error) {
	cmd := exec.CommandContext(context.Background(), "sh")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return startShell(cmd)
}

// login returns a shell on another host, which ends with ctx. What ssh says goes to standard error, and not into the report.
func login(ctx context.Context, host string) (*shell, error) {
	s, err := startShell(exec.CommandContext(ctx, "ssh", "-T", "-a", "-x", "-oClearAllForwardings=yes", "-oPermitLocalCommand=no",
		"-oRemoteCommand=none", "-oConnectTimeout=30", "-oServerAliveInterval=15", "--", host, "sh"))
	if errors.Is(err, exec.ErrNotFound) {
		return nil, errors.New("there is no ssh in the PATH; install OpenSSH's client")
	} else if err != nil {
		return nil, fmt.Errorf("cannot log in to %s; check that `ssh %[1]s true` works", host)
	}
	return s, nil
}

func startShell(cmd *exec.Cmd) (*shell, error) {
	theirIn, in, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirIn.Close()
	out, theirOut, err := os.Pipe()
	if err != nil {
		in.Close()
		return nil, err
	}
	s := &shell{cmd: cmd, in: in, out: out, lines: bufio.NewReader(out)}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = theirIn, theirOut, os.Stderr
	cmd.Cancel, cmd.WaitDelay = in.Close, exitLimit
	err = cmd.Start()
	theirOut.Close()
	if err == nil {
		_, err = s.run(":") // This drops what the start-up files have printed.
	}
	if err != nil {
		_ = s.close()
		return nil, err
	}
	return s, nil
}

// quote makes one word of any text.
func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// run returns what a script has printed. If the script fails, that is in the error.
func (s *shell) run(script string) (string, error) {
	fmt.Fprintf(s.in, "{ %s\n} </dev/null 2>&1; printf '\\n%s%%s\\n' $?\n", script, marker)
	return s.await()
}

// handOver starts a command that reads the shell's own input. It returns when the shell has read all that is meant for itself.
func (s *shell) handOver(command string) error {
	fmt.Fprintf(s.in, "{ printf '\\n%s0\\n'; %s\n}\n", marker, command)
	_, err := s.await()
	return err
}

func (s *shell) await() (string, error) {
	var printed strings.Builder
	for {
		line, err := s.lines.ReadString('\n')
		if err != nil {
			return "", errors.New("its shell has ended")
		}
		status, ended := strings.CutPrefix(line, marker)
		if !ended {
			printed.WriteString(line)
			continue
		}
		text := strings.TrimSpace(printed.String())
		if status != "0\n" {
			return "", errors.New(text)
		}
		return text, nil
	}
}

// install copies a program to a path at the shell's host.
func (s *shell) install(program, path string) error {
	file, err := os.Open(program)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	// After a failure the shell must exit, or it would take the rest of the program for commands.
	err = s.handOver(fmt.Sprintf("head -c %d >%s || exit; printf '%s0\\n'", info.Size(), quote(path), marker))
	if err != nil {
		return err
	}
	if _, err := io.CopyN(s.in, file, info.Size()); err != nil {
		return err
	}
	if _, err := s.await(); err != nil {
		return err
	}
	_, err = s.run("chmod u+x " + quote(path))
	return err
}

// close ends the shell's input, and returns how it has exited.
func (s *shell) close() error {
	s.in.Close()
	defer s.out.Close()
	if s.cmd.Process == nil {
		return nil
	}
	stuck := time.AfterFunc(exitLimit, func() { _ = s.cmd.Process.Kill() })
	defer stuck.Stop()
	return s.cmd.Wait()
}
