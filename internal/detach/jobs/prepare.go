package jobs

import (
	"cmp"
	"crypto/sha256"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"haul/internal/auth"
	"haul/internal/detach"
	"haul/internal/job"
	"haul/internal/queue"
	"haul/internal/replicate"
	"haul/internal/run"
	"haul/internal/wording"
)

// This file turns a request into a task that means the same in another process, in another directory and at another time.

// capturer makes paths absolute, and keeps the first reason why one cannot be.
type capturer struct{ err error }

// ownPaths begin the names of the files that only the process which has them open can read.
var ownPaths = []string{"/dev/fd/", "/dev/std", "/dev/tty", "/proc/self/"}

func isOwnToProcess(path string) bool {
	return slices.ContainsFunc(ownPaths, func(prefix string) bool { return strings.HasPrefix(path, prefix) })
}

// absolute keeps the path's spelling, since a final slash or dot has a meaning.
func (c *capturer) absolute(path string) string {
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	dir, err := os.Getwd()
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		c.err = cmp.Or(c.err, job.Usage("cannot find the working directory: "+err.Error(), "give absolute paths"))
	}
	return strings.TrimSuffix(dir, "/") + "/" + path
}

// lasting is absolute for a file that the job itself opens.
func (c *capturer) lasting(path string) string {
	if isOwnToProcess(path) {
		c.err = cmp.Or(c.err, error(&job.Error{Code: job.ErrUsage, Path: path, Cause: "it ends with this command, so a detached job cannot use it", Remedy: "name a file"}))
	}
	return c.absolute(path)
}

func (c *capturer) location(at run.Location) run.Location {
	if at.IsLocal() {
		at.Path = c.lasting(cmp.Or(at.Path, "."))
	}
	return at
}

// loginFiles returns the names of the user's credential files that another process could read too.
func (c *capturer) loginFiles(given auth.Credentials) detach.LoginFiles {
	name := func(file string) string {
		if info, err := os.Stat(file); err != nil || !info.Mode().IsRegular() || isOwnToProcess(file) {
			return ""
		}
		return c.absolute(file)
	}
	files := detach.LoginFiles{PasswordFile: name(given.PasswordFile), CertFile: name(given.CertFile), KeyFile: name(given.KeyFile), CAFile: name(given.CAFile)}
	for _, file := range given.TokenFiles {
		if file = name(file); file != "" {
			files.TokenFiles = append(files.TokenFiles, file)
		}
	}
	return files
}

// newTask returns a request as a task for this host. Its sources may still have wildcards.
func (c *Client) newTask(r Request) (*detach.Task, error) {
	var paths capturer
	ssh, records := c.Caller.SSH.WithAbsoluteProgram(), c.Caller.Records
	if slices.Contains([]string{records.FailedList, records.Manifest, records.Log}, "-") {
		return nil, run.Usage(`{FailedList}, {Manifest} and {LogFile} do not take "-" for standard output`, "name a file")
	}
	t := &detach.Task{KeepsManifest: records.Manifest != "", OnHost: &detach.OnHost{
		Umask: run.Umask(), Logins: paths.loginFiles(c.Caller.Credentials), Shell: ssh.Shell, RemoteHaul: ssh.RemoteHaul, Ports: ssh.Ports,
		FailedList: paths.lasting(records.FailedList), Manifest: paths.lasting(records.Manifest), Log: paths.lasting(records.Log),
	}}
	if ssh.Shell != "" {
		t.OnHost.ShellDir = paths.absolute(".")
	}
	if r.Plan != nil {
		t.Plan = new(*r.Plan)
		t.Plan.File = paths.lasting(r.Plan.File)
	} else {
		t.Job = paths.job(*r.Job)
	}
	return t, paths.err
}

func (c *capturer) job(j run.Job) *run.Job {
	j.Sources, j.Dest = slices.Clone(j.Sources), c.location(j.Dest)
	for i, source := range j.Sources {
		j.Sources[i] = c.location(source)
	}
	if len(j.Sources) > 0 && j.Sources[0].IsLocal() && !strings.Contains(j.Base, "://") {
		j.Base = c.absolute(j.Base)
	}
	if j.Chmod != "" {
		j.Umask = new(run.Umask())
	}
	j.RetryFor, j.Itemize = 0, false
	return &j
}

// planOptions returns the options with which the user would run a task's plan now.
func (c *Client) planOptions(t *detach.Task) replicate.Options {
	o := t.PlanOptions()
	o.Backends, o.Names, o.Logins, o.Credentials = c.Backends, c.Names, c.run().Logins, withFiles(c.Caller.Credentials, t.OnHost.Logins)
	return o
}

// commandSum is the hash of all that decides what a task does, wherever it runs.
func commandSum(t *detach.Task) ([]byte, error) {
	encoded, err := (&detach.Task{Job: t.Job, Plan: t.Plan, KeepsManifest: t.KeepsManifest}).Encode()
	sum := sha256.Sum256(encoded)
	return sum[:], err
}

// capturedList is a list of files in a temporary file without a name. A nil one is no list.
type capturedList struct {
	file *os.File
	size int64
	sum  []byte
}

// captureList keeps what fill writes. The caller must close the list.
func captureList(fill func(io.Writer) error) (*capturedList, error) {
	file, err := os.CreateTemp("", "haul-list-")
	if err != nil {
		return nil, err
	}
	_ = os.Remove(file.Name())
	hash, l := sha256.New(), &capturedList{file: file}
	if err := fill(io.MultiWriter(l, hash)); err != nil {
		file.Close()
		return nil, err
	}
	l.sum = hash.Sum(nil)
	return l, nil
}

func (l *capturedList) Write(p []byte) (int, error) {
	if l.size += int64(len(p)); l.size > queue.MaxList {
		return 0, job.Usage("the job's list of files is larger than "+wording.Size(queue.MaxList), "split it into several jobs")
	}
	return l.file.Write(p)
}

// reader returns the whole list anew.
func (l *capturedList) reader() io.Reader {
	if l == nil {
		return nil
	}
	return io.NewSectionReader(l.file, 0, l.size)
}

func (l *capturedList) close() {
	if l != nil {
		l.file.Close()
	}
}
