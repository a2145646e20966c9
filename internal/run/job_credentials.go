package run

import (
	"context"
	"errors"
	"time"

	"haul/internal/access"
	"haul/internal/auth"
	"haul/internal/derived"
	"haul/internal/job"
	"haul/internal/rpc"
)

// A job that outlives its client logs in with credentials of its own. Each is a token for one end, which admits to that
// job's requests alone. It ends with the login that has asked for it, and lapses unless it is renewed within its life.

// Side names one end of a job.
type Side bool

// The two ends.
const (
	AtSource Side = false
	AtDest   Side = true
)

// IssueCredential has the haul server at one end of a job make the job's credential, and returns that token's line.
// It returns an empty line for an anonymous end, which needs none. The credential also covers dry runs of the job, and
// retries of its failures unless it IsHeldToList. At the source of a job that is Selected it reads c.List, unless that is nil.
func (r *Runner) IssueCredential(ctx context.Context, j Job, c Caller, end Side, jobID string, life time.Duration) (string, error) {
	t, release := r.newTask(j, c)
	defer release()
	if len(j.Sources) == 0 || j.Mode > job.Sync || j.Shard != nil {
		return "", Usage("only a whole copy or sync has credentials of its own", "run it with your own login")
	}
	var scope access.Scope
	var err error
	at := j.Dest
	if end == AtDest {
		scope.Dest = t.destScope(ctx)
	} else {
		at = j.Sources[0]
		scope.Source, err = t.sourceScope(ctx)
	}
	if err != nil {
		return "", err
	}
	login := Caller{Credentials: t.credentials(end == AtDest)}
	shared := &Runner{Backends: r.Backends, Logins: t.logins} // The user is asked for a password only once.
	return shared.issue(ctx, j, at, login, derived.JobRequest{Job: jobID, Life: life, Scope: scope})
}

// IssueTreeCredential is IssueCredential for work of many jobs, such as a plan. It admits to the requests of jobs that stay in
// the directory at a location, with no more than the given rights. Those jobs may also link to the earlier copies in linkDest.
func (r *Runner) IssueTreeCredential(ctx context.Context, at Location, c Caller, rights access.Rights, jobID string, life time.Duration, linkDest ...string) (string, error) {
	deletes := rights&access.Delete != 0
	var scope access.Scope
	if rights&access.Read != 0 {
		scope.Source = &access.SourceScope{Operands: access.Paths{Literal: []string{at.Path}}, Recursive: true, Removes: deletes, Watches: true, Tree: true}
	}
	if rights&access.Write != 0 {
		scope.Dest = &access.DestScope{Path: at.Path, Names: access.Paths{Literal: []string{"."}}, Deletes: deletes, Confirms: true, LinkDest: linkDest, Tree: true}
	}
	return r.issue(ctx, Job{}, at, c, derived.JobRequest{Job: jobID, Life: life, Scope: scope})
}

func (r *Runner) issue(ctx context.Context, j Job, at Location, c Caller, request derived.JobRequest) (string, error) {
	if at.User == auth.Anonymous && c.CertFile == "" {
		return "", nil
	}
	conn, err := r.ManageFor(ctx, j, at, c)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	conn.Where = ""
	made, err := derived.Issue(ctx, conn, request)
	if err != nil {
		return "", attribute(ctx, at, err)
	}
	return made.Line, nil
}

// RenewCredential gives a job's credential its whole life again. If the credential has ended, the error is job.ErrRefused.
func (r *Runner) RenewCredential(ctx context.Context, at Location, token string) error {
	return r.callAsJob(ctx, at, token, derived.MethodRenew)
}

// EndCredential revokes a job's credential, and so ends its sessions. One that has ended already is no error.
func (r *Runner) EndCredential(ctx context.Context, at Location, token string) error {
	if err := r.callAsJob(ctx, at, token, derived.MethodEnd); !errors.Is(err, job.ErrRefused) {
		return err
	}
	return nil
}

func (r *Runner) callAsJob(ctx context.Context, at Location, token, method string) error {
	if token == "" { // The end is anonymous. A login without a token would take this account's own.
		return nil
	}
	conn, err := r.Manage(ctx, at, Caller{Credentials: auth.Credentials{Tokens: []string{token}}})
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = rpc.Call[derived.Nothing, derived.Nothing](ctx, conn, method, derived.Nothing{})
	return err
}
