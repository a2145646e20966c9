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
	// Setup is the first.
	Setup *Setup
	// Open comes with the control stream, and then the file of each bucket that limits the session.
	Open *Open
	// Lane comes with its socket.
	Lane *Lane
	// Proceed answers a Began that is Receiving.
	Proceed uint64
	Renew   *Renew
	End     *End
	// Drain ends each FTP session that is idle. Stop ends all sessions, and then the worker.
	Drain, Stop bool
}

// Setup sizes a worker.
type Setup struct {
	Memory     int64
	RDMADevice string
	// Idle is how long it is without sessions before it gives memory back.
	Idle time.Duration
}

// Open begins a session whose client has logged in.
type Open struct {
	Session       uint64
	Local, Client netip.AddrPort
	// Listen is the address that the server is bound to, and not valid for all.
	Listen  netip.Addr
	View    access.View
	Secrets posix.SecretList
	Network config.Network
	Buckets int
	// Hello has no secret but the session's. It is nil for FTP, whose state the rest is.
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

// Report is a message to the front door. One of its pointers and counts is set.
type Report struct {
	Began *Began
	Ended *Ended
	// Moved has the bytes of the activities that run.
	Moved map[uint64]int64
	// Closed is a session that is over.
	Closed uint64
	// Secure is an FTP session that wants TLS on a data connection. It comes with that socket, with one
	// for the clear data, and with one for Outcomes.
	Secure uint64

	// Each has these.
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
}

// Outcomes are the bytes with which the door says what the clear stream cannot.
const (
	// Shaken says that the handshake is done.
	Shaken byte = iota
	// Unresumed says instead that the peer has not resumed the control connection's session, and is turned away.
	Unresumed
	// ReadWhole or ReadCut says how the peer ended its data. It comes before the end of the clear data.
	ReadWhole
	ReadCut
	// Asking says nothing, and can be written only while the worker listens.
	Asking
	// WroteWhole says that all data has left, and been ended properly.
	WroteWhole
)
