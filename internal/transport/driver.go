package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"net/netip"
	"time"

	"haul/internal/wire"
	"haul/negotiate"
	"haul/pipeline"
)

// Driver connects a transport to sessions. Package drivers has the table of them.
//
// The client makes an offer in its login and the server answers it. The client then ranks all transports, and
// dials the best one. TCP lanes open during the login and stay as a standby, so a blocked transport delays no data.
type Driver interface {
	// Names returns the transports that the driver provides, in the order of preference.
	Names() []string
	// Offer adds the driver's details to c.Hello. The error says why this client cannot use the driver.
	Offer(c *Client) (Dialer, error)
	// Answer adds the driver's names and details to the server's answer, or else the reason why it has none.
	// The Acceptor is nil if the session will not use the driver. An error refuses the login.
	Answer(s Session, hello *wire.Hello, welcome *wire.Welcome) (Acceptor, error)
}

// Table is a list of drivers in the order of preference.
type Table []Driver

// Names returns the transports of all drivers, in the order of preference.
func (t Table) Names() (names []string) {
	for _, driver := range t {
		names = append(names, driver.Names()...)
	}
	return names
}

// Endpoint is what a driver keeps for one end of one session.
type Endpoint interface {
	// Handle reports whether a control message is the driver's, and acts on it if so.
	// It runs in the goroutine that reads the control connection, so it must not block.
	Handle(*wire.Message) bool
	// Close frees what the endpoint holds. It may be called again, but not while Dial or Accept runs.
	Close()
}

// Dialer is a client's endpoint. Apart from Handle and Close, the session calls
// its methods one at a time, and only after the server has answered the login.
type Dialer interface {
	Endpoint
	// Predict returns a choice for each of the driver's names. It is called again after Probe.
	Predict() []negotiate.Choice
	// Expect tells the driver that it ranks first, before the next control message is read. It must not block.
	Expect()
	// Probe measures the path for a driver that ranks first. After an error the driver counts as unusable.
	Probe(ctx context.Context) error
	// Decline tells the driver that the session is about to try another one. Probe or Decline always precedes Dial.
	Decline()
	// Dial attaches lanes of the named transport until ctx ends, or returns why the transport has failed.
	Dial(ctx context.Context, name string) error
}

// ErrDeclined is what Dial returns if the driver has already given up. The user is not told again.
var ErrDeclined = errors.New("the transport has been declined")

// NotOffered is the reason for a transport that an end has left out without saying why.
const NotOffered = "it is not on offer"

// TooOld is the reason for a transport that an end does not know.
const TooOld = "haul is too old for it; upgrade haul there"

// Acceptor is a server's endpoint.
type Acceptor interface {
	Endpoint
	// Accept serves the client's Dial. It returns when ctx ends, at the latest.
	Accept(ctx context.Context)
}

// NoSetUp is embedded by an endpoint that needs no probe and no control messages. Its methods do nothing.
type NoSetUp struct{}

func (NoSetUp) Handle(*wire.Message) bool   { return false }
func (NoSetUp) Expect()                     {}
func (NoSetUp) Probe(context.Context) error { return nil }
func (NoSetUp) Decline()                    {}
func (NoSetUp) Accept(context.Context)      {}
func (NoSetUp) Close()                      {}

// Session is what a driver may use of a session, at either end. It is safe for concurrent use.
type Session interface {
	RTT() time.Duration
	// LocalAddr and PeerAddr are the two ends of the control connection.
	LocalAddr() netip.Addr
	PeerAddr() netip.Addr
	// SendUrgent sends a control message to the peer's Endpoint.Handle.
	SendUrgent(*wire.Message) error
	// AttachLane hands a lane over to the session.
	AttachLane(name string, id uint32, lane Lane)
	CloseLane(id uint32)
	// HoldTCP keeps blocks off the TCP lanes for at most limit from now, while better lanes are expected. Zero ends a hold.
	HoldTCP(limit time.Duration)
	// AwaitRing waits until a job uses the lanes. It returns the job's ring, whether
	// this end sends, and how many goroutines move the ring's slots to or from storage.
	AwaitRing(ctx context.Context) (ring *pipeline.Ring, sending bool, workers int, err error)
}

// Client is what a driver may use of a client's session.
type Client struct {
	Session
	Hello *wire.Hello
	// Welcome is nil until the server has answered the login.
	Welcome *wire.Welcome
	// Bind, if it is valid, is the address that the user wants to send from.
	Bind netip.Addr
	// LaneTLS proves the session's secret.
	LaneTLS *tls.Config
	// Lanes, unless it is 0, is the number of lanes that the user has asked for.
	Lanes int
	// Tuned reports a decision about the link to the user.
	Tuned func(string)
	// NewLaneID returns an id that no other lane of the session has.
	NewLaneID func() uint32
	// Maintain opens lanes, replaces those that fail and tunes their number, until ctx ends.
	// It returns an error if the first lane does not open.
	Maintain func(context.Context, LaneSource) error
}

// LaneSource describes a transport whose lanes open and fail one by one.
type LaneSource struct {
	Name string
	Dial func(ctx context.Context, id uint32) (Lane, error)
	// Lanes, unless 0, is how many to keep if the user has named no number. It is for lanes whose rate does not grow with their number.
	Lanes int
	// FirstLaneLimit is how long the first lane may take. Unanswered is the error if the peer is silent for that long.
	FirstLaneLimit time.Duration
	Unanswered     error
	// StallRemedy tells a user who named this transport what to check if data stops arriving.
	StallRemedy string
}

// StallDetector marks a lane that fails by itself when it stalls, so that the session need not watch it.
type StallDetector interface{ DetectsStalls() }
