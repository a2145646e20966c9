package door

import (
	"context"
	"fmt"
	"net"
	"os"
	"time"

	"haul/internal/auth"
	"haul/internal/rpc"
	"haul/internal/session"
	"haul/internal/wire"
	"haul/internal/worker"
	"haul/prefork"
)

// managerLimits returns how many management sessions there may be, in all and of one user. Each takes one descriptor.
// They are counted apart, so that users who watch their jobs take no session from those jobs.
func managerLimits() (all, perUser int) {
	all = min(max(maxSessions()/2, 2), 1024)
	return all, min(all/2, 128)
}

// methodsFor returns the management requests that a client may make. Each method acts with that login's identity.
func (d *door) methodsFor(cc *clientConn) *rpc.Mux {
	methods := new(rpc.Mux)
	tokenService{d, cc.identity, cc.client.RemoteAddr().String()}.handle(methods)
	if cc.isJobCredential() {
		return methods
	}
	d.addJobMethods(methods, cc)
	return methods
}

// operatorMethods returns the management requests of the operator, who has reached a socket in the state directory.
func (d *door) operatorMethods() *rpc.Mux {
	methods := new(rpc.Mux)
	d.handleOperatorsTokens(methods)
	d.addOperatorJobMethods(methods)
	return methods
}

// manage runs a management session, which needs no worker. An error says why the session did not begin.
func (d *door) manage(ctx context.Context, cc *clientConn, hello *wire.Hello) error {
	if cc.user == auth.Anonymous {
		return refusal("an anonymous login has no jobs and no tokens", "log in as a user")
	}
	sessionCtx, end := context.WithCancelCause(context.WithoutCancel(ctx))
	defer end(nil)
	defer context.AfterFunc(ctx, func() { end(worker.ErrShutdown) })()
	cc.protocol, cc.endManagement = "haul", end
	err := d.registerManager(cc)
	defer d.unregisterManager(cc)
	if err == nil && !cc.client.Admitted() {
		err = busy("too many clients are logging in")
	}
	if err != nil {
		d.noteTurnedAway(cc, err)
		return err
	}
	d.metrics.logins.WithLabelValues("accepted").Inc()
	if err := session.AcceptManagement(cc.client, hello, cc.site.Advertise); err != nil {
		return err
	}
	rpc.Serve(sessionCtx, cc.client, d.methodsFor(cc))
	return nil
}

// registerManager counts a management session against the limits, and has it reviewed from now on.
func (d *door) registerManager(cc *clientConn) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	own := 0
	for _, other := range d.managers {
		if other.user == cc.user {
			own++
		}
	}
	most, mostOwn := managerLimits()
	switch {
	case d.draining.Load():
		return worker.ErrShutdown
	case len(d.managers) >= most:
		return busy(fmt.Sprintf("it has its limit of %d sessions for jobs and tokens", most))
	case own >= mostOwn:
		return busy(fmt.Sprintf("this user has their limit of %d sessions for jobs and tokens", mostOwn))
	}
	d.lastID++
	cc.id = d.lastID
	d.managers[cc.id] = cc
	d.wake.Raise()
	return nil
}

func (d *door) unregisterManager(cc *clientConn) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.managers, cc.id)
	d.lastUsed = time.Now()
}

// serveOperator answers the operator's requests on a socket, which it owns.
func (d *door) serveOperator(ctx context.Context, file *os.File) {
	socket, err := prefork.Socket[*net.UnixConn](file)
	if err != nil {
		return
	}
	sessionCtx, end := context.WithCancelCause(context.WithoutCancel(ctx))
	defer end(nil)
	defer context.AfterFunc(ctx, func() { end(worker.ErrShutdown) })()
	rpc.Serve(sessionCtx, socket, d.operatorMethods())
}
