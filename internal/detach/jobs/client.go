// Package jobs is the user's side of detached jobs. It hands a job to the queue that is to run it, on a server or on this host,
// remembers where each one went, and finds it again by its id or its name.
package jobs

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"haul/internal/auth"
	"haul/internal/detach"
	"haul/internal/detach/background"
	"haul/internal/job"
	"haul/internal/queue"
	"haul/internal/queue/queuerpc"
	"haul/internal/record"
	"haul/internal/run"
)

// Client submits and manages one user's jobs. It is for one goroutine.
type Client struct {
	// Backends and Names are as in run.Runner.
	Backends map[string]run.Connector
	Names    job.SettingNames
	// Caller has the user's own logins. Its List and Records are those of a job that is submitted.
	Caller run.Caller
	// At, unless zero, is the only server to ask.
	At run.Location
	// Operator, unless nil, has all the jobs of a server on this host. With IsOnlyOperator nothing else is asked.
	Operator       queue.Service
	IsOnlyOperator bool
	// Program is the haul that runs this host's jobs. Empty is the one in PATH.
	Program string
	// StartsNothing leaves it to the caller to have them run, as RunHere does.
	StartsNothing bool
	// TrustsServer lets Retry make credentials for a task that it cannot tell to be the user's own.
	TrustsServer bool
	// Notice, unless nil, is told what the user should know and what fails nothing.
	Notice func(text string)

	// runner and host are nil until they are needed.
	runner *run.Runner
	host   *background.Host
}

// Job is a job's record, and the server that keeps it. At is zero for the user's own queue, and for the operator.
type Job struct {
	queue.Record
	At run.Location
}

// Close logs out.
func (c *Client) Close() {
	if c.runner != nil {
		c.runner.Logins.Close()
	}
}

// run returns a runner that asks for each password only once.
func (c *Client) run() *run.Runner {
	if c.runner == nil {
		c.runner = &run.Runner{Backends: c.Backends, Names: c.Names, Logins: run.NewUnattendedLogins(run.Unattended{})}
	}
	return c.runner
}

func (c *Client) notice(text string) {
	if c.Notice != nil {
		c.Notice(text)
	}
}

// openHost returns the user's own queue, and makes it if it is missing.
func (c *Client) openHost() (_ *background.Host, err error) {
	if c.host == nil {
		c.host, err = background.Open(nil)
	}
	return c.host, err
}

// program returns the path of the haul that runs this host's jobs.
func (c *Client) program() (string, error) {
	path, err := exec.LookPath(cmp.Or(c.Program, "haul"))
	if err != nil {
		return "", run.Usage("a job on this host needs the haul program: {0}", "install it; or, in Go, name it in Background.Program, or set Background.NoProcess and call RunJobs", err.Error())
	}
	return filepath.Abs(path)
}

// wake starts the background process, if this host has jobs to run and none runs them.
func (c *Client) wake(ctx context.Context) error {
	if c.IsOnlyOperator || c.StartsNothing || !background.IsInUse() {
		return nil
	}
	host, err := c.openHost()
	if err != nil {
		return err
	}
	return host.Wake(ctx, c.program)
}

// wakeOrTell is wake for a command that can do its own work all the same.
func (c *Client) wakeOrTell(ctx context.Context) {
	if err := c.wake(ctx); err != nil && ctx.Err() == nil {
		c.notice(job.AsError(c.Names.Apply(err)).Error())
	}
}

// RunHere runs this host's jobs in this process, until none is left or ctx ends. setsUmask is as in background.Host.Run.
func (c *Client) RunHere(ctx context.Context, setsUmask bool) error {
	host, err := background.Open(func(err error) { c.notice(err.Error()) })
	if err != nil {
		return err
	}
	if host.SettingsErr != nil {
		c.notice(host.SettingsErr.Error())
	}
	return host.Run(ctx, detach.NewHostExecutor(c.Backends, c.Names), setsUmask)
}

// place is a queue that may have a job.
type place struct {
	// service is nil for a server, which is reached at at, with login.
	service queue.Service
	// isOperator says that the service is the Client's Operator.
	isOperator bool
	at         run.Location
	login      auth.Credentials
	// receipt, unless nil, is that of the job which is looked for.
	receipt *receipt
}

// use calls do with the place's queue.
func (c *Client) use(ctx context.Context, p place, do func(queue.Service) error) error {
	if p.service != nil {
		return do(p.service)
	}
	conn, err := c.run().Manage(ctx, p.at, run.Caller{Credentials: p.login})
	if err != nil {
		return err
	}
	defer conn.Close()
	return do(queuerpc.NewClient(conn))
}

func (c *Client) placeOf(r *receipt) place {
	return place{at: r.At, login: withFiles(c.Caller.Credentials, r.Logins), receipt: r}
}

// withFiles adds to a user's credentials the files that a job was submitted with, as far as they are still there.
func withFiles(c auth.Credentials, f detach.LoginFiles) auth.Credentials {
	isGone := func(file string) bool {
		_, err := os.Stat(file)
		return err != nil
	}
	if len(c.TokenFiles)+len(c.Tokens) == 0 && c.Password+c.PasswordFile+c.CertFile == "" {
		c.PasswordFile, c.CertFile, c.KeyFile = f.PasswordFile, f.CertFile, f.KeyFile
	}
	c.TokenFiles = slices.Concat(c.TokenFiles, slices.DeleteFunc(slices.Clone(f.TokenFiles), isGone))
	c.CAFile = cmp.Or(c.CAFile, f.CAFile)
	return c
}

// find returns where the job with an id or a name is, and its id if that is known. It asks no server.
func (c *Client) find(ctx context.Context, idOrName string) (place, string, error) {
	switch {
	case c.IsOnlyOperator:
		return place{service: c.Operator, isOperator: true}, idOrName, nil
	case c.At != run.Location{}:
		return place{at: c.At, login: c.Caller.Credentials}, idOrName, nil
	}
	if r := readReceipt(idOrName); r != nil {
		return c.placeOf(r), r.ID, nil
	}
	if background.IsInUse() {
		host, err := c.openHost()
		if err == nil {
			_, err = host.Show(ctx, idOrName)
		}
		if !isNotFound(err) {
			return place{service: host}, idOrName, err
		}
	}
	for _, r := range slices.Backward(readReceipts()) {
		if r.Name == idOrName && idOrName != "" {
			return c.placeOf(r), r.ID, nil
		}
	}
	if c.Operator != nil {
		return place{service: c.Operator, isOperator: true}, idOrName, nil
	}
	return place{}, "", unknownHere(idOrName)
}

func isNotFound(err error) bool { return errors.Is(err, job.ErrNoSource) }

func unknownHere(name string) error {
	return &job.SettingError{
		Code: job.ErrNoSource, Path: name, Cause: "no job with this id or name was submitted on this host", Remedy: "name the server that has it with {At}",
	}
}

// ask makes one request about a job.
func (c *Client) ask(ctx context.Context, idOrName string, request func(s queue.Service, id string) (queue.Record, error)) (found Job, err error) {
	c.wakeOrTell(ctx)
	p, id, err := c.find(ctx, idOrName)
	if err != nil {
		return found, err
	}
	found.At = p.at
	err = c.use(ctx, p, func(s queue.Service) (err error) {
		found.Record, err = request(s, id)
		return err
	})
	return found, err
}

// Show returns the job with an id or a name.
func (c *Client) Show(ctx context.Context, idOrName string) (Job, error) {
	return c.ask(ctx, idOrName, func(s queue.Service, id string) (queue.Record, error) { return s.Show(ctx, id) })
}

// Cancel ends a job. One that has ended already is returned as it is.
func (c *Client) Cancel(ctx context.Context, idOrName string) (Job, error) {
	defer c.wakeOrTell(ctx) // The job's credentials are yet to be ended.
	return c.ask(ctx, idOrName, func(s queue.Service, id string) (queue.Record, error) { return s.Cancel(ctx, id) })
}

// Fetch copies a job's failed list or manifest to w.
func (c *Client) Fetch(ctx context.Context, idOrName string, file queue.File, w io.Writer) error {
	_, err := c.ask(ctx, idOrName, func(s queue.Service, id string) (queue.Record, error) {
		r, err := s.Show(ctx, id)
		if err == nil {
			err = fetch(ctx, s, r, file, w)
		}
		return r, err
	})
	return err
}

// Save is Fetch to a file, which it replaces in one step.
func (c *Client) Save(ctx context.Context, idOrName string, file queue.File, name string) error {
	return record.Write(name, func(w io.Writer) error { return c.Fetch(ctx, idOrName, file, w) })
}

// fetch is Service.Fetch, and says why a job lacks a file.
func fetch(ctx context.Context, s queue.Service, r queue.Record, file queue.File, w io.Writer) error {
	err := s.Fetch(ctx, r.ID, file, w)
	switch {
	case isNotFound(err) && file == queue.ManifestFile:
		return &job.SettingError{
			Code: job.ErrNoSource, Path: r.ID, Cause: "the job has no manifest", Remedy: "a job has one if it was submitted with {Manifest}, and has gone through all its files",
		}
	case isNotFound(err) && file == queue.FailedFile:
		return &job.Error{Code: job.ErrNoSource, Path: r.ID, Cause: "the job has no failed list, as it has not started"}
	}
	return err
}
