package run

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"

	"haul/internal/auth"
	"haul/internal/job"
	"haul/internal/session"
)

// Unattended says how the jobs that run without their user reach their servers.
type Unattended struct {
	// Credentials, unless nil, returns those to use at a haul:// location in place of the ones that the Caller gives.
	Credentials func(at Location, given auth.Credentials) auth.Credentials
	// OnWait, unless nil, is told of each failure after which a request waits for a lost or busy server.
	// It takes the place of the notices about that, and may be called by several goroutines at once.
	OnWait func(cause *job.Error)
	// SSHDir, unless empty, is the directory in which ssh is started.
	SSHDir string
	// Host, unless nil, is the server that runs the jobs.
	Host *Host
}

// NewUnattendedLogins returns logins that never need a user, nor anything of a user's session. The caller must close them.
func NewUnattendedLogins(u Unattended) *Logins {
	l := NewLogins()
	l.isUnattended, l.unattended = true, u
	return l
}

// Host is a server that acts as the client of a job between itself and another server.
type Host struct {
	// Name is the Host of the job's own end, and IsDest says which end that is. It is dialled at Address, whatever its name.
	Name, Address string
	IsDest        bool
	// PeerAddresses, each as HOST:PORT, lead to the other end. Only the IP addresses that AllowPeer accepts are dialled.
	PeerAddresses []string
	AllowPeer     func(context.Context, netip.Addr) bool
}

// checkLogin keeps a job on a server from logging in with the files of the server's own account. A nil Host allows all.
func (h *Host) checkLogin(at Location, c auth.Credentials) error {
	if h == nil || at.User == auth.Anonymous && len(c.Tokens) == 0 {
		return nil
	}
	if len(c.Tokens) == 1 {
		if _, err := auth.ParseToken(c.Tokens[0]); err == nil {
			return nil
		}
	}
	return &job.Error{Code: job.ErrRefused, Path: at.At("").String(), Cause: "the job has no credential for this server"}
}

// dial calls connect with each way to one end of the job, until one works. A nil Host calls it once, with the link as it is.
func (h *Host) dial(ctx context.Context, at Location, link session.DialOptions, connect func(session.DialOptions) error) (err error) {
	if h == nil {
		return connect(link)
	}
	addresses := []string{h.Address}
	if at.Host != h.Name {
		addresses, err = h.allowedAddresses(ctx)
	}
	link.Lanes = session.NoLanes // Only lanes would go to the further addresses that a server advertises.
	for _, address := range addresses {
		link.Routes = []session.Route{{Remote: address}}
		err = connect(link)
		if err == nil || ctx.Err() != nil {
			return err
		}
	}
	if failure, ok := errors.AsType[*job.Error](err); ok { // The user knows the server by its name.
		named := *failure
		named.Path = at.Host
		return &named
	}
	return err
}

// allowedAddresses looks the peer's names up once, so that the addresses which are dialled are the ones that were checked.
func (h *Host) allowedAddresses(ctx context.Context) (allowed []string, err error) {
	err = &job.Error{Code: job.ErrRefused, Cause: "it is not among the peers of the server that runs the job", Remedy: "ask that server's operator to add it"}
	for i, address := range h.PeerAddresses {
		name, port, _ := net.SplitHostPort(address)
		found, lookupErr := net.DefaultResolver.LookupNetIP(ctx, "ip", name)
		if lookupErr != nil && i == 0 {
			err = &job.Error{Code: job.ErrConnection, Cause: "the server that runs the job cannot look it up: " + session.Reason(lookupErr)}
		}
		for _, ip := range found {
			checked := net.JoinHostPort(ip.Unmap().String(), port)
			if len(allowed) < session.MaxRoutes && !slices.Contains(allowed, checked) && h.AllowPeer(ctx, ip.Unmap()) {
				allowed = append(allowed, checked)
			}
		}
	}
	if len(allowed) == 0 {
		return nil, err
	}
	return allowed, nil
}

// dialFrom returns the attempt at a job on a Host. Its own end always dials, so that its own list of peers decides.
func (o *operation) dialFrom(h *Host) attemptFunc {
	dialer, listener := o.source, o.dest
	if h.IsDest {
		dialer, listener = listener, dialer
	}
	return func(ctx context.Context) (job.Summary, *session.Client, error) {
		summary, s, obstacle, err := o.connectServers(ctx, dialer, listener)
		if obstacle != nil {
			failure := *obstacle
			failure.Path = listener.At("").String()
			return summary, nil, &failure
		}
		return summary, s, err
	}
}

// noteWait tells the owner of unattended logins why the operation is about to wait.
func (o *operation) noteWait(ctx context.Context, err error) {
	onWait := o.logins.unattended.OnWait
	if onWait == nil || ctx.Err() != nil {
		return
	}
	if server := o.soleServer(); server != nil {
		err = attribute(ctx, server.Location, err)
	}
	onWait(job.AsError(err))
}

// waitNotice tells a user who watches that the operation waits.
func (o *operation) waitNotice(text string) {
	if o.logins.unattended.OnWait == nil {
		o.linkNotice(text)
	}
}
