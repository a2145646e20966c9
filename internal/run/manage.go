package run

import (
	"context"
	"net"
	"strings"

	"haul/internal/job"
	"haul/internal/rpc"
	"haul/internal/session"
)

// Manage logs in at a haul server for management requests, such as those about its jobs and tokens.
// The location's path does not count. The caller must close the connection.
func (r *Runner) Manage(ctx context.Context, at Location, c Caller) (*rpc.Conn, error) {
	return r.ManageFor(ctx, Job{}, at, c)
}

// ManageFor is Manage that reaches the server as a job would: by its Via and Bind, and waiting for a busy server for its RetryFor.
func (r *Runner) ManageFor(ctx context.Context, j Job, at Location, c Caller) (*rpc.Conn, error) {
	where := strings.TrimSuffix(at.At("").String(), ":")
	if !at.isServer() || at.Scheme == SSH {
		return nil, &job.Error{Code: job.ErrUsage, Path: at.String(), Cause: "only a haul server keeps jobs and tokens", Remedy: "name one, as haul://host[:port]"}
	}
	j.Sources, j.Dest, j.Clear = []Location{at}, Location{}, false
	t, release := r.newTask(j, c)
	defer release()
	o := t.newRequest(&job.Spec{Mode: job.List})
	if err := o.source.prepare(); err != nil {
		return nil, err
	}
	var stream net.Conn
	var addresses []string
	_, _, err := o.whileBusy(ctx, func(ctx context.Context) (job.Summary, *session.Client, error) {
		return job.Summary{}, nil, o.logins.unattended.Host.dial(ctx, at, o.source.link(), func(link session.DialOptions) (err error) {
			stream, addresses, err = session.DialManagement(ctx, link)
			return err
		})
	})
	if err != nil {
		return nil, attribute(ctx, at, err)
	}
	conn := rpc.NewConn(stream)
	conn.Where, conn.Addresses = where, addresses
	return conn, nil
}
