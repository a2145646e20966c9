package worker

import (
	"net/netip"
	"time"

	"haul/internal/access"
	"haul/internal/config"
	"haul/internal/job"
	"haul/internal/storage/posix"
	"haul/internal/wire"
	"haul/zerocopy"
)

// Order is a message from the front door. One field is set. Both ends are one program, so the format is free to change.
type Order struct {
	// Setup is the first order.
	Setup *Setup
	// Open comes with the control stream, and then the file of each bucket that limits the session.
	Open *Open
	// Lane comes with its socket.
	Lane *Lane
	// Proceed answers a Began that is Receiving, and has its id. It says that no silent job holds the destination any more.
	Proceed uint64
	Renew   *Renew
	End     *End
	// Lent answers a Borrow.
	Lent *Loan
	// Recall asks for the loan back, since a session waits for that memory.
	Recall bool
	// Drain ends each FTP session that is idle. Stop ends all sessions, and then the worker.
	Drain, Stop bool
}

// Setup sizes a worker.
type Setup struct {
	// Memory is the worker's own share, and MostLent what it could borrow beside that from an idle server.
	Memory     int64
	MostLent   Loan
	RDMADevice string
	// Idle is how long it is without sessions before it gives memory back.
	Idle time.Duration
}

// Loan is all the memory that a worker has beside its own, in shares of the size of its own.
type Loan struct{ Shares int }

// Open begins a session whose client has logged in.
type Open struct {
	Session       uint64
	Local, Client netip.AddrPort
	// Listen is the address that the server is bound to. It is the zero value for all addresses.
	Listen netip.Addr
	View   access.View
	// Scope, unless nil, limits the session to the requests of one job.
	Scope   *access.Scope
	Secrets posix.SecretList
	Network config.Network
	Buckets int
	// Hello is a login of haul's protocol, without the client's credentials. It is nil for FTP. Secure then says that the
	// control connection has TLS, and Protected that the client has sent PROT P.
	Hello             *wire.Hello
	Secure, Protected bool
}

// Lane is a connection that has named its session, with what the door has read beyond that.
type Lane struct {
	Session wire.SessionID
	Unread  []byte
}

// Renew has what a session may reach under new settings. The worker ends it if it uses anything else.
type Renew struct {
	Session uint64
	View    access.View
	Peers   access.Peers
	Secrets posix.SecretList
}

// End ends a session, and tells its client why.
type End struct {
	Session uint64
	Why     *job.Error
}

// Report is a message to the front door. At most one field of the first group is set.
type Report struct {
	Began *Began
	Ended *Ended
	// Moved has the bytes of the activities that run.
	Moved map[uint64]int64
	// Closed is a session that is over.
	Closed uint64
	// Secure is an FTP session that wants TLS on a data connection. It comes with three sockets: that connection, one for the
	// clear data, and one for the outcomes below.
	Secure uint64
	// Borrow is the loan that the worker wants from now on. It has stopped using any more than that.
	Borrow *Loan

	// Every report has these.
	PID           int
	Registrations zerocopy.Registrations
}

// Began announces an activity. Its id is the worker's.
type Began struct {
	Session, ID uint64
	Activity    access.Activity
}

// Ended has an activity's outcome.
type Ended struct {
	ID      uint64
	Summary job.Summary
	Error   *job.Error
	// Unpaired says that Error is only why two servers did not meet.
	Unpaired bool
	// Unconfirmed says that Error is only why the outcome is unknown.
	Unconfirmed bool
}

// The door sends these outcomes, of one byte each, to say what the clear stream cannot.
const (
	// HandshakeDone says that data may flow.
	HandshakeDone byte = iota
	// Unresumed says instead that the peer has not resumed the control connection's session, and is turned away.
	Unresumed
	// ReadWhole says that the peer has ended TLS properly, and ReadCut that it has not. Either comes before the end of the
	// clear data.
	ReadWhole
	ReadCut
	// Probe means nothing. The door learns from writing it whether the worker still listens.
	Probe
	// WroteWhole says that all data has left, and been ended properly.
	WroteWhole
)
