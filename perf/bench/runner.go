//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"haul/internal/lab"
)

// A runner runs rows, and owns the directories that they use.
type runner struct {
	options
	log      *log.Logger
	memory   string                  // below options.memoryDir
	disk     string                  // below options.diskDir, if a row needs it
	programs string                  // holds copies of haul; memory is often mounted noexec
	written  map[string]lab.Workload // what each source directory holds
}

// A result is what one mover achieved in one row: its runs, or why they ended.
type result struct {
	mover mover
	runs  []sample
	err   error
}

// newRunner checks what the rows will need, so that a mistake shows at once.
func newRunner(opts options, rows []row, stderr io.Writer) (_ *runner, err error) {
	if !opts.verbose {
		stderr = io.Discard
	}
	t := &runner{options: opts, log: log.New(stderr, "", 0), written: make(map[string]lab.Workload)}
	defer func() {
		if err != nil {
			err = errors.Join(err, t.close())
		}
	}()
	t.memory, err = makeOpenDir(opts.memoryDir)
	if err != nil {
		return nil, fmt.Errorf("-memory: %w", err)
	}
	if slices.ContainsFunc(rows, func(r row) bool { return r.disk }) {
		if err = checkDisk(opts.diskDir); err == nil {
			t.disk, err = makeOpenDir(opts.diskDir)
		}
		if err != nil {
			return nil, fmt.Errorf("-disk: %w", err)
		}
	}
	if slices.ContainsFunc(rows, func(r row) bool { return slices.ContainsFunc(r.movers, mover.isHaul) }) {
		t.programs, err = makeOpenDir(os.TempDir())
		if err == nil {
			t.haul, err = copyProgram(opts.haul, filepath.Join(t.programs, "haul"))
		}
		if err != nil {
			return nil, fmt.Errorf("-haul: %w", err)
		}
		if opts.oldHaul != "" {
			t.oldHaul, err = copyProgram(opts.oldHaul, filepath.Join(t.programs, "old-haul"))
		}
		if err != nil {
			return nil, fmt.Errorf("-old: %w", err)
		}
	}
	return t, nil
}

// makeOpenDir makes a temporary directory that an ordinary user can enter.
func makeOpenDir(parent string) (string, error) {
	parent, err := filepath.Abs(parent)
	if err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp(parent, "haul-bench-")
	if err != nil {
		return "", err
	}
	return dir, os.Chmod(dir, 0o755)
}

// copyProgram puts a program where an ordinary user can run it, and where a
// rebuild during the benchmark cannot change it.
func copyProgram(name, to string) (string, error) {
	path, err := exec.LookPath(name)
	if err != nil {
		return "", err
	}
	program, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	return to, os.WriteFile(to, program, 0o755)
}

func (t *runner) close() error {
	return errors.Join(os.RemoveAll(t.memory), os.RemoveAll(t.disk), os.RemoveAll(t.programs))
}

// writeSource returns a directory with the row's workload, which an earlier row may have written.
func (t *runner) writeSource(ctx context.Context, r row) (string, error) {
	src := filepath.Join(t.memory, "src")
	if r.cold {
		src = filepath.Join(t.disk, "src")
	}
	if t.written[src] == r.workload {
		return src, nil
	}
	if err := os.RemoveAll(src); err != nil {
		return "", err
	}
	if err := r.workload.Write(ctx, src); err != nil {
		return "", err
	}
	t.written[src] = r.workload
	return src, nil
}

// runRow runs a row. The movers take turns, so that a slow spell of the machine affects all of them. One that fails or
// passes the cap is not run again.
func (t *runner) runRow(ctx context.Context, r row) ([]result, error) {
	src, err := t.writeSource(ctx, r)
	if err != nil {
		return nil, err
	}
	results := make([]result, len(r.movers))
	for run := range t.runs {
		r.link.Seed = uint64(run)
		for i, m := range r.movers {
			res := &results[i]
			res.mover = m
			if res.err != nil {
				continue
			}
			s, err := t.runOnce(ctx, r, m, src)
			if ctx.Err() != nil {
				return nil, context.Cause(ctx)
			}
			res.err = err
			if err != nil {
				t.log.Printf("%s %s, run %d: %v", r.name, m.name, run+1, err)
				continue
			}
			t.log.Printf("%s %s, run %d: %.2f s", r.name, m.name, run+1, s.seconds())
			res.runs = append(res.runs, s)
		}
	}
	return results, nil
}
