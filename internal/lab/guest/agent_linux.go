package guest

import (
	"io"
	"net/rpc"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"syscall"
)

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	// Status is -1 after a signal.
	Status int
}

// Serve is the guest's half. It writes one byte when it is ready, and then takes calls.
func Serve(port io.ReadWriteCloser) error {
	server := rpc.NewServer()
	if err := server.RegisterName("agent", new(agent)); err != nil {
		return err
	}
	if _, err := port.Write([]byte{0}); err != nil {
		return err
	}
	server.ServeConn(port)
	return nil
}

type agent struct {
	// running maps a process id to its *command.
	running sync.Map
}

// command writes to files, so that it can end while a child of it lives on.
type command struct {
	*exec.Cmd
	stdout, stderr *os.File
}

func (a *agent) Start(script string, pid *int) (err error) {
	c := &command{Cmd: exec.Command("sh", "-ec", script)}
	for _, file := range []**os.File{&c.stdout, &c.stderr} {
		*file, err = os.CreateTemp("/run", "")
		if err != nil {
			return err
		}
	}
	c.Stdout, c.Stderr, c.SysProcAttr = c.stdout, c.stderr, &syscall.SysProcAttr{Setpgid: true}
	if err := c.Start(); err != nil {
		return err
	}
	*pid = c.Process.Pid
	a.running.Store(*pid, c)
	return nil
}

func (a *agent) Wait(pid int, result *Result) error {
	found, ok := a.running.LoadAndDelete(pid)
	if !ok {
		return os.NewSyscallError("wait for "+strconv.Itoa(pid), syscall.ECHILD)
	}
	c := found.(*command)
	_ = c.Wait() // the status says it all
	*result = Result{consume(c.stdout), consume(c.stderr), c.ProcessState.ExitCode()}
	return nil
}

func (a *agent) Kill(pid int, _ *struct{}) error { return syscall.Kill(-pid, syscall.SIGKILL) }

func consume(file *os.File) string {
	file.Close()
	text, _ := os.ReadFile(file.Name())
	_ = os.Remove(file.Name())
	return string(text)
}
