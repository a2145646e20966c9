package queue

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"haul/internal/job"
	"haul/internal/wording"
)

// maxComplaint is how many bytes of a failed program's standard error are kept.
const maxComplaint = 512

func (q *Queue) notifyProgram(s *stored) []string {
	if len(s.Notify) > 0 && q.options.IsPersonal {
		return s.Notify
	}
	return q.settings.Load().Notify
}

// runNotify gives a program a job's record as one line of JSON. Nothing of the job reaches its arguments or its environment.
func runNotify(ctx context.Context, program []string, limit time.Duration, r Record) error {
	line, err := json.Marshal(r.Object())
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var stderr firstBytes
	cmd := exec.CommandContext(ctx, program[0], program[1:]...)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(append(line, '\n')), &stderr
	// The program has a process group of its own, so that its children are killed with it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second
	err = cmd.Run()
	name := job.Printable(program[0])
	switch complaint := strings.TrimSpace(string(stderr)); {
	case err == nil || errors.Is(err, exec.ErrWaitDelay): // A mailer may leave a child behind that delivers.
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("the notify program %s was killed after %s", name, wording.Duration(limit))
	case complaint != "":
		return fmt.Errorf("the notify program %s failed: %w: %s", name, err, job.Printable(complaint))
	}
	return fmt.Errorf("the notify program %s failed: %w", name, err)
}

// firstBytes keeps the beginning of what is written to it.
type firstBytes []byte

func (b *firstBytes) Write(p []byte) (int, error) {
	*b = append(*b, p[:min(len(p), maxComplaint-len(*b))]...)
	return len(p), nil
}
