package wire

import "haul/internal/job"

// Grant admits one peer, once, to the one job that a client has asked a server for.
type Grant struct {
	Session SessionID `cbor:"1,keyasint"`
	Secret  [32]byte  `cbor:"2,keyasint"`
}

// Peer is the other server of a third-party job. The server that gets the request must dial it.
type Peer struct {
	Grant Grant `cbor:"1,keyasint"`
	// Addresses are HOST:PORT, and are tried in order.
	Addresses []string `cbor:"2,keyasint"`
	Transport string   `cbor:"3,keyasint,omitempty"`
	Lanes     int      `cbor:"4,keyasint,omitempty"`
}

// Outcome ends a job with a Peer.
type Outcome struct {
	// Reached says that the peer took the grant. Otherwise Error is why it did not.
	Reached bool        `cbor:"1,keyasint,omitempty"`
	Summary job.Summary `cbor:"2,keyasint"`
	Error   *job.Error  `cbor:"3,keyasint,omitempty"`
	// AtPeer says that the error happened at the peer, so its path is one of the peer's.
	AtPeer bool `cbor:"4,keyasint,omitempty"`

	// These complete the summary. The dialling server has measured them.
	LimitedBy job.Limit       `cbor:"5,keyasint,omitempty"`
	Transport string          `cbor:"6,keyasint,omitempty"`
	Lanes     int             `cbor:"7,keyasint,omitempty"`
	Paths     []job.PathShare `cbor:"8,keyasint,omitempty"`
}
