package session

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"reflect"
	"slices"
	"strings"
	"time"

	"haul/internal/job"
)

// PeerError is a failure that the other end reported.
type PeerError struct{ Err *job.Error }

func (e *PeerError) Error() string { return e.Err.Error() }
func (e *PeerError) Unwrap() error { return e.Err }

// UnconfirmedError is the loss of the connection after a sender has sent all that it was asked for. The job may have
// succeeded all the same: the receiver does not wait for its last report to arrive, so only the receiver knows.
type UnconfirmedError struct{ Cause error }

func (e *UnconfirmedError) Error() string { return e.Cause.Error() }
func (e *UnconfirmedError) Unwrap() error { return e.Cause }

// Reason returns the text of a network error without the addresses, which the user knows.
func Reason(err error) string {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.ErrClosedPipe) {
		return "the other end closed it"
	}
	if e, ok := errors.AsType[*os.SyscallError](err); ok {
		return e.Err.Error()
	}
	if e, ok := errors.AsType[*net.DNSError](err); ok {
		return e.Err
	}
	return err.Error()
}

// connectionLost words a failure to read from the control connection.
func connectionLost(err error) error {
	if _, ok := errors.AsType[*job.Error](err); ok {
		return err
	}
	// The server checks a client's certificate only after the client has finished its handshake.
	if alert, ok := remoteAlert(err); ok && slices.Contains(certificateAlerts, alert) {
		return &job.Error{Code: job.ErrRefused, Cause: "the server refused the certificate: " + alert.Error(), Remedy: "check --cert with the server's operator"}
	}
	return &job.Error{Code: job.ErrConnection, Cause: "the connection was lost: " + Reason(err), Remedy: "run the same command again to carry on"}
}

// certificateAlerts are the TLS alerts about a certificate, from RFC 8446 and RFC 6066.
var certificateAlerts = []tls.AlertError{42, 43, 44, 45, 46, 48, 111, 113, 114, 116}

// remoteAlert returns the TLS alert that the peer has sent. Over TCP, crypto/tls has only an unexported integer type for it.
func remoteAlert(err error) (tls.AlertError, bool) {
	failure, ok := errors.AsType[*net.OpError](err)
	if !ok || failure.Op != "remote error" {
		return 0, false
	}
	number := reflect.ValueOf(failure.Err)
	if !number.CanUint() {
		return 0, false
	}
	return tls.AlertError(number.Uint()), true
}

func silenceError(limit time.Duration) error {
	return connectionLost(fmt.Errorf("nothing was heard for %v", limit))
}

func busyError(cause string) *job.Error {
	return &job.Error{Code: job.ErrConnection, Cause: "the server is busy: " + cause, Remedy: "retry later", RetryAfter: 4 * time.Second}
}

// dialError words a failure to connect or to log in.
func dialError(ctx context.Context, address string, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if failure, ok := errors.AsType[*TransportError](err); ok {
		failure.Server = address
		return failure
	}
	if known, ok := errors.AsType[*job.Error](err); ok {
		named := *known
		named.Path = address
		return &named
	}
	cause := "cannot connect: " + Reason(err)
	if timedOut(err) {
		cause = fmt.Sprintf("cannot connect: no answer within %v", connectLimit)
	}
	return &job.Error{
		Code:   job.ErrConnection,
		Path:   address,
		Cause:  cause,
		Remedy: "check the address, that `haul serve` runs there, and that no firewall blocks its port",
	}
}

func timedOut(err error) bool {
	timeout, ok := errors.AsType[net.Error](err)
	return ok && timeout.Timeout()
}

// AnyTransport is the last remedy for a transport that the user named and that cannot work.
const AnyTransport = "leave out --transport"

// TransportError is the failure of a transport that the user named.
type TransportError struct {
	// Server, if known, is the address that the error is reported under.
	Server    string
	Transport string
	// Reason may come from the server, and has the form that job.ParseDetail reads.
	Reason string
}

func (e *TransportError) Error() string { return e.Unwrap().Error() }

// Unwrap returns the failure as a *job.Error.
func (e *TransportError) Unwrap() error {
	reason, remedy := job.ParseDetail(e.Reason), AnyTransport
	if reason.Remedy != "" {
		remedy = reason.Remedy + ", or " + AnyTransport
	}
	return &job.Error{Code: job.ErrConnection, Path: e.Server, Cause: "cannot use " + e.Transport + ": " + reason.Cause, Remedy: remedy, Permanent: true}
}

// Obstacle words the failure of a named transport for a user who did not name it, and so cannot follow AnyTransport.
func Obstacle(err error) *job.Error {
	if failure, ok := errors.AsType[*TransportError](err); ok {
		return job.ParseDetail(failure.Reason)
	}
	failure := *job.AsError(err)
	failure.Remedy = strings.TrimSuffix(failure.Remedy, ", or "+AnyTransport) // A server's refusal ends with it too.
	return &failure
}
