package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// stalledPipe returns the writing end of a pipe of one page that nobody reads.
func stalledPipe(t *testing.T) *os.File {
	r, w, err := os.Pipe()
	must(t, err)
	t.Cleanup(func() { r.Close(); w.Close() })
	_, err = unix.FcntlInt(w.Fd(), unix.F_SETPIPE_SZ, 1)
	must(t, err)
	return w
}

// stoppedTerminal returns a terminal whose output is suspended, as by Ctrl-S.
func stoppedTerminal(t *testing.T) *os.File {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	must(t, err)
	t.Cleanup(func() { master.Close() })
	must(t, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(master.Fd()), unix.TIOCGPTN)
	must(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	must(t, err)
	t.Cleanup(func() { terminal.Close() })
	must(t, unix.IoctlSetWinsize(int(terminal.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: 24, Col: 80}))
	must(t, unix.IoctlSetInt(int(terminal.Fd()), unix.TCXONC, unix.TCOOFF))
	return terminal
}

// startWriting is start for a command that has been given its own output.
func startWriting(t *testing.T, cmd *exec.Cmd) {
	cmd.Env = append(cmd.Environ(), "GORACE=atexit_sleep_ms=0", "TERM=xterm")
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Process.Kill(); _ = cmd.Wait() })
}

// signalAndWait returns the exit code with which a signal ends a command.
func signalAndWait(t *testing.T, cmd *exec.Cmd, signal syscall.Signal) int {
	t.Helper()
	must(t, cmd.Process.Signal(signal))
	eventually(t, "the signal ends haul", func() bool {
		var info unix.Siginfo
		must(t, unix.Waitid(unix.P_PID, cmd.Process.Pid, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil))
		return info.Signo != 0
	})
	_ = cmd.Wait()
	return cmd.ProcessState.ExitCode()
}

func awaitFull(t *testing.T, pipe *os.File) {
	t.Helper()
	eventually(t, "the pipe is full", func() bool {
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(pipe.Fd()), Events: unix.POLLOUT}}, 0)
		return err == nil && ready == 0
	})
}

func awaitBlockedOnStderr(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	eventually(t, "a write to standard error blocks", func() bool {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/syscall", cmd.Process.Pid))
		for _, thread := range threads {
			call, err := os.ReadFile(thread)
			if os.IsPermission(err) {
				t.Skip("this host does not show a child's system calls")
			}
			if strings.HasPrefix(string(call), fmt.Sprint(unix.SYS_WRITE, " 0x2 ")) {
				return true
			}
		}
		return false
	})
}

// longNames returns a directory whose listing overflows a page of any size.
func longNames(t *testing.T) string {
	dir := memoryDir(t)
	for i := range 400 {
		write(t, filepath.Join(dir, fmt.Sprint(i, strings.Repeat("n", 200))), nil)
	}
	return dir
}

func TestASignalEndsACommandWhoseReaderHasStalled(t *testing.T) {
	t.Parallel()
	source := longNames(t)
	for name, c := range map[string]struct {
		args   []string
		signal syscall.Signal
		code   int
	}{
		"sync":      {[]string{"sync", "-v", source, memoryDir(t)}, syscall.SIGINT, 130},
		"sync json": {[]string{"sync", "-v", "--json", source, memoryDir(t)}, syscall.SIGTERM, 143},
		"verify":    {[]string{"verify", source, memoryDir(t)}, syscall.SIGTERM, 143},
		"ls":        {[]string{"ls", source}, syscall.SIGTERM, 143},
		"sum":       {[]string{"sum", source}, syscall.SIGHUP, -1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cmd, pipe := direct(c.args...), stalledPipe(t)
			cmd.Stdout, cmd.Stderr = pipe, pipe
			startWriting(t, cmd)
			awaitFull(t, pipe)
			if code := signalAndWait(t, cmd, c.signal); code != c.code {
				t.Errorf("exit code %d, want %d", code, c.code)
			}
		})
	}
}

func TestASignalEndsAJobOnAStoppedTerminal(t *testing.T) {
	t.Parallel()
	source, dest := tempDir(t), tempDir(t)
	write(t, filepath.Join(source, "large"), randomBytes(1, 4<<20))
	cmd := direct("sync", "--bwlimit=100kB/s", source, dest)
	cmd.Stderr = stoppedTerminal(t)
	startWriting(t, cmd)
	awaitBlockedOnStderr(t, cmd) // only the progress bar writes this early
	if code := signalAndWait(t, cmd, syscall.SIGTERM); code != 143 {
		t.Errorf("exit code %d, want 143", code)
	}
}

func TestASignalEndsAServerWhoseLogHasStalled(t *testing.T) {
	t.Parallel()
	s := &server{process: &process{}, tokenFile: filepath.Join(tempDir(t), "token")}
	cmd, log := direct("serve", tempDir(t), "--listen", "127.0.0.1:0", "--token-file", s.tokenFile), stalledPipe(t)
	_, err := log.Write(make([]byte, os.Getpagesize()))
	must(t, err)
	cmd.Stdout, cmd.Stderr = &s.stdout, log
	startWriting(t, cmd)
	s.awaitListening(t)
	start(t, s.client(direct)("sync", tempDir(t), s.url("copy"))) // a job for the server to log
	awaitBlockedOnStderr(t, cmd)
	if code := signalAndWait(t, cmd, syscall.SIGTERM); code != 0 && code != 143 {
		t.Errorf("exit code %d, want 0 or 143", code)
	}
}

func TestOutputThatCannotBeWrittenIsAFailure(t *testing.T) {
	t.Parallel()
	dir := tempDir(t)
	write(t, filepath.Join(dir, "f"), []byte("data"))
	s := serve(t, direct, dir)
	full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
	must(t, err)
	defer full.Close()
	r, closed, err := os.Pipe()
	must(t, err)
	defer closed.Close()
	must(t, r.Close())

	for _, args := range [][]string{
		{"ls", dir}, {"sum", dir}, {"sync", "--json", dir, tempDir(t)}, {"--help"}, {"passwd"},
		{"token", "new", "--token-file", s.tokenFile}, {"token", "ls", "--token-file", s.tokenFile},
		{"token", "ftp", "--token-file", s.tokenFile}, {"status", "--token-file", s.tokenFile},
	} {
		var stderr strings.Builder
		cmd := direct(args...)
		cmd.Env = append(cmd.Environ(), "GORACE=atexit_sleep_ms=0")
		cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader("a password\n"), full, &stderr
		_ = cmd.Run()
		if code := cmd.ProcessState.ExitCode(); code != 1 || strings.Count(stderr.String(), "cannot write to standard output") != 1 {
			t.Errorf("haul %v on a full disk: exit code %d\n%s", args, code, &stderr)
		}
	}
	cmd := direct("sum", dir)
	cmd.Stdout = closed
	if cmd.Run() == nil {
		t.Error("haul sum succeeded into a closed pipe")
	}
}
