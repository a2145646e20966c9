// Package wire encodes what two ends say to each other: control messages and
// data blocks. docs/dev/protocol.md describes both.
package wire

import (
	"slices"
	"time"

	"haul/internal/job"
	"haul/internal/ranges"
	"haul/negotiate"
)

// Version is the newest protocol version. Each end speaks all older ones too.
const Version = 1

// The FTP greeting and extension commands that lead into this protocol.
const (
	Greeting       = "haul ready"
	ControlCommand = "XHAUL"
	LaneCommand    = "XLANE"
)

// Message is one frame on the control connection. One field is set, or none if
// a newer peer sent a kind that this end does not know.
type Message struct {
	Hello     *Hello     `cbor:"1,keyasint,omitempty"`
	Welcome   *Welcome   `cbor:"2,keyasint,omitempty"`
	Request   *Request   `cbor:"3,keyasint,omitempty"`
	Names     *Names     `cbor:"4,keyasint,omitempty"`
	Begin     *Begin     `cbor:"5,keyasint,omitempty"`
	List      *List      `cbor:"6,keyasint,omitempty"`
	Answer    *Answer    `cbor:"7,keyasint,omitempty"`
	Sums      []Sum      `cbor:"8,keyasint,omitempty"`
	Ack       *Ack       `cbor:"9,keyasint,omitempty"`
	Report    *Report    `cbor:"10,keyasint,omitempty"`
	Abort     *job.Error `cbor:"11,keyasint,omitempty"`
	Heartbeat *Heartbeat `cbor:"12,keyasint,omitempty"`
	Channel   *Channel   `cbor:"13,keyasint,omitempty"`

	Measured  *Measured  `cbor:"14,keyasint,omitempty"`
	SetEvents *SetEvents `cbor:"15,keyasint,omitempty"`
	Chunks    *Chunks    `cbor:"16,keyasint,omitempty"`
	// Holes are wanted ranges that hold only zeros, and are not sent.
	Holes *Want `cbor:"17,keyasint,omitempty"`
	// Stalled are lanes that the sender has given up.
	Stalled []uint32 `cbor:"18,keyasint,omitempty"`
	// Retire are lanes that the client has no more use for.
	Retire []uint32 `cbor:"19,keyasint,omitempty"`
	// Search and Found need FeatureSearch.
	Search *job.Search `cbor:"20,keyasint,omitempty"`
	Found  *job.Found  `cbor:"21,keyasint,omitempty"`
	// Recheck and Rechecked need FeatureRecheck.
	Recheck   *Recheck   `cbor:"22,keyasint,omitempty"`
	Rechecked *Rechecked `cbor:"23,keyasint,omitempty"`
	// Digest needs FeatureStream.
	Digest *Digest `cbor:"24,keyasint,omitempty"`
	// GuardedRequest is a Request that a server without FeatureSearch skips, so the client need not wait
	// for the server's features before it sends one. Reader.Read moves it to Request.
	GuardedRequest *Request `cbor:"25,keyasint,omitempty"`
	// UDP is sent only if both ends have listed that transport.
	UDP *UDPPort `cbor:"26,keyasint,omitempty"`
	// Carriers needs FeatureTrial.
	Carriers *Carriers `cbor:"27,keyasint,omitempty"`
	// Watched has the state in which a Watch found the source.
	Watched *Watch `cbor:"40,keyasint,omitempty"`

	Grant   *Grant   `cbor:"50,keyasint,omitempty"`
	Outcome *Outcome `cbor:"51,keyasint,omitempty"`

	FileEvents *FileEvents `cbor:"100,keyasint,omitempty"`
	// End needs FeatureUnsized.
	End *End `cbor:"110,keyasint,omitempty"`
}

// SessionID names a session. The client chooses it at random.
type SessionID [16]byte

// Hello is the client's login and offer.
type Hello struct {
	Version     int       `cbor:"1,keyasint"`
	TokenSecret []byte    `cbor:"2,keyasint"`
	Session     SessionID `cbor:"3,keyasint"`
	// SessionSecret is the secret that lanes must prove they know.
	SessionSecret [32]byte      `cbor:"4,keyasint"`
	Transports    []string      `cbor:"5,keyasint"`
	RTT           time.Duration `cbor:"6,keyasint,omitempty"`
	// Clear asks that file data travel outside TLS.
	Clear bool  `cbor:"7,keyasint,omitempty"`
	Offer Offer `cbor:"8,keyasint,omitempty"`
	// User may be empty for a token or a certificate, which name their own.
	User     string   `cbor:"9,keyasint,omitempty"`
	Password string   `cbor:"10,keyasint,omitempty"`
	Features Features `cbor:"11,keyasint,omitempty"`
	// Keep asks that further sessions may follow on this connection.
	Keep bool `cbor:"40,keyasint,omitempty"`
	// Manage asks for management requests in place of a job. If the answer lists FeatureManage, package rpc's frames follow it.
	Manage bool `cbor:"150,keyasint,omitempty"`
}

// Welcome accepts a login.
type Welcome struct {
	Version    int      `cbor:"1,keyasint"`
	Transports []string `cbor:"2,keyasint"`
	Offer      Offer    `cbor:"3,keyasint,omitempty"`
	Features   Features `cbor:"4,keyasint,omitempty"`
}

// Check fails for an answer that a client cannot act on.
func (w *Welcome) Check() error {
	if w.Version < 1 || w.Version > Version {
		return job.Violation("it chose version %d, which was not offered", w.Version)
	}
	if slices.Contains(w.Transports, negotiate.QUIC) && len(w.Offer.QUICPorts) == 0 {
		return job.Violation("its answer to the login is inconsistent")
	}
	return nil
}

// Request starts a job, a listing or a measurement.
type Request struct {
	Spec job.Spec `cbor:"1,keyasint"`
	// Push makes the server the destination. Otherwise it is the source.
	Push    bool     `cbor:"2,keyasint,omitempty"`
	Measure *Measure `cbor:"3,keyasint,omitempty"`
	// OnSets, unless 0, is an operation that is carried out on the spec's sets instead of a job.
	OnSets job.SetOperation `cbor:"4,keyasint,omitempty"`
	// OnFiles, unless nil, is an operation that is carried out on the spec's operands instead of a job. It needs FeatureFiles.
	OnFiles *job.FileRequest `cbor:"100,keyasint,omitempty"`
	// Mark keeps a marker in the spec's destination. Search looks for markers in the spec's source. Both need FeatureSearch.
	Mark   bool        `cbor:"20,keyasint,omitempty"`
	Search *job.Search `cbor:"21,keyasint,omitempty"`
	// Grant and Peer are for a third-party job, whose other end is a server.
	// With Grant that server dials this one, and with Peer this one dials it.
	Grant bool  `cbor:"50,keyasint,omitempty"`
	Peer  *Peer `cbor:"51,keyasint,omitempty"`
	// Watch waits for the spec's source to change, and RemoveSources removes from it the Names that follow.
	Watch         *Watch `cbor:"40,keyasint,omitempty"`
	RemoveSources bool   `cbor:"41,keyasint,omitempty"`
	// Streams says that the client's own end streams. It only makes a requirement, and is not sent.
	Streams bool `cbor:"-"`
}

// Watch is answered once the source's state differs from Known, or after Limit unless that is 0.
type Watch struct {
	Known uint64        `cbor:"1,keyasint,omitempty"`
	Limit time.Duration `cbor:"2,keyasint,omitempty"`
}

// SetEvents is a part of the answer to an operation on sets. The final one has its failure, if any.
type SetEvents struct {
	Events []job.SetEvent `cbor:"1,keyasint,omitempty"`
	Final  bool           `cbor:"2,keyasint,omitempty"`
	Error  *job.Error     `cbor:"3,keyasint,omitempty"`
}

// Names is a part of a --files-from list, which follows a request whose spec is Selected. It also lists the sources to remove.
type Names struct {
	Paths []string `cbor:"1,keyasint,omitempty"`
	Final bool     `cbor:"2,keyasint,omitempty"`
	// Versions, after a request to remove sources, has for each path the version that may be removed.
	Versions []uint64 `cbor:"40,keyasint,omitempty"`
}

// Begin is the sender's first message. It has an origin for each operand.
type Begin struct {
	Origins []job.Origin `cbor:"1,keyasint"`
	// Features are those of the sender itself. The features that were listed at the login may be a relay's.
	Features Features `cbor:"2,keyasint,omitempty"`
	// Streaming is nil for a source with random access. It needs FeatureStream at the receiver.
	Streaming *job.Streaming `cbor:"3,keyasint,omitempty"`
}

// List is a part of the file list. Entries are numbered from 1 in the order
// sent. After the Final part, only replacements may follow.
type List struct {
	Entries []Listed `cbor:"1,keyasint,omitempty"`
	Final   bool     `cbor:"2,keyasint,omitempty"`
}

// Listed is an entry in a List.
type Listed struct {
	job.Entry
	// Shared is how many leading bytes the path has in common with the previous
	// one in the same List. Those bytes are left out on the wire. Encoding sets it, and decoding clears it.
	Shared int `cbor:"20,keyasint,omitempty"`
	// Replaces is the id of an earlier attempt at this file, which this one cancels.
	Replaces uint64 `cbor:"21,keyasint,omitempty"`
}

// InitialListCredit is the Cost that a sender may list before the first Ack.
const InitialListCredit = 1 << 20

// Cost returns the list credit that an entry uses up, which is about the memory that it takes.
func Cost(e *job.Entry) int64 {
	const perEntry, perPart = 384, 64
	n := perEntry + len(e.Path) + len(e.Target) + len(e.LinkTo) + len(e.Cause) + len(e.Digest)
	if x := e.Extra; x != nil {
		for _, who := range [...]*job.Principal{x.Owner, x.Group} {
			if who != nil {
				n += perPart + len(who.Name)
			}
		}
		for _, attr := range x.Attrs {
			n += perPart + len(attr.Name) + len(attr.Value)
		}
		for _, acl := range [...][]job.ACLEntry{x.ACL, x.DefaultACL} {
			for _, line := range acl {
				n += perPart + len(line.Who.Name)
			}
		}
	}
	return int64(n)
}

// Answer tells the sender what to do about files that have data. Each such file
// ends up in Skip or Want, perhaps after being in Hash.
type Answer struct {
	// Skip also cancels an earlier Want.
	Skip []uint64 `cbor:"1,keyasint,omitempty"`
	Want []Want   `cbor:"2,keyasint,omitempty"`
	Hash []uint64 `cbor:"3,keyasint,omitempty"`
	// A file may instead be in Part and Check any number of times, and then ends up in Skip.
	Part  []Want  `cbor:"4,keyasint,omitempty"`
	Check []Check `cbor:"5,keyasint,omitempty"`
	// Stream and Digest need FeatureStream. Stream is Part for a job in which one end streams:
	// zeros are sent like any other bytes, and a range may be asked for again.
	Stream []Want          `cbor:"6,keyasint,omitempty"`
	Digest []DigestRequest `cbor:"7,keyasint,omitempty"`
	// SparseSums has the files in Hash hashed in the way that skips holes. It needs FeatureSparseSum.
	SparseSums bool `cbor:"8,keyasint,omitempty"`
}

// DigestRequest asks for the hash of a range, by the algorithm of the end that streams.
type DigestRequest struct {
	_         struct{} `cbor:",toarray"`
	File      uint64
	Range     ranges.Range
	Algorithm string
}

// Digest answers a DigestRequest, and says that the file is still the version that was listed.
type Digest struct {
	Request DigestRequest `cbor:"1,keyasint"`
	// Sum is nil if the source gives none.
	Sum []byte `cbor:"2,keyasint,omitempty"`
}

// MaxUnsized is more than any stream holds. A receiver asks for that much of a file whose size is not known yet.
const MaxUnsized = 1 << 62

// End tells the size of the file in a job with Spec.FromStream, once the stream has ended. Its blocks may still be on their way.
type End struct {
	_    struct{} `cbor:",toarray"`
	File uint64
	Size int64
}

// Want is what the receiver lacks of one file.
type Want struct {
	_      struct{} `cbor:",toarray"`
	File   uint64
	Ranges ranges.Set
}

// Sum is the hash of a whole file, of the kind that the Answer has asked for.
type Sum struct {
	_    struct{} `cbor:",toarray"`
	File uint64
	Hash [32]byte
}

// Ack is the receiver's flow control.
type Ack struct {
	// Blocks were intact and have left the ring.
	Blocks []uint64 `cbor:"1,keyasint,omitempty"`
	// Credit is how many blocks the sender may have sent since the job began.
	// ListCredit is the same for the file list, as the total Cost of its entries.
	Credit     int64 `cbor:"2,keyasint,omitempty"`
	ListCredit int64 `cbor:"3,keyasint,omitempty"`
	// LostLanes will deliver nothing more.
	LostLanes []uint32 `cbor:"4,keyasint,omitempty"`
}

// Report tells the sender how the job goes.
type Report struct {
	// Events are sent only to a sender that is the client.
	Events  []job.Event `cbor:"1,keyasint,omitempty"`
	Summary job.Summary `cbor:"2,keyasint"`
	// Final ends the job. Error is then set if a part of it was refused.
	Final bool       `cbor:"3,keyasint,omitempty"`
	Error *job.Error `cbor:"4,keyasint,omitempty"`
}

// State is what an end is waiting for.
type State uint8

const (
	// StateIdle means that the end has no data to move.
	StateIdle State = iota
	StateNetwork
	StateStorage
	StateThrottled
)

// Occupied reports whether an end is slow for a reason of its own.
func (s State) Occupied() bool { return s == StateStorage || s == StateThrottled }

// Heartbeat shows that an end is alive, and has its running totals.
type Heartbeat struct {
	State   State         `cbor:"1,keyasint,omitempty"`
	Elapsed time.Duration `cbor:"2,keyasint,omitempty"`
	// Storage and Throttled are the time spent in those states.
	Storage   time.Duration `cbor:"3,keyasint,omitempty"`
	Throttled time.Duration `cbor:"4,keyasint,omitempty"`
	// CPU is the process's processor time divided by the cores that it may use.
	CPU time.Duration `cbor:"5,keyasint,omitempty"`
	// Received is the bytes that have arrived on this end's lanes.
	Received int64 `cbor:"6,keyasint,omitempty"`
	// Capped is the time for which this end held its lanes back from a full path.
	Capped time.Duration `cbor:"7,keyasint,omitempty"`
	// Echo is the peer's last Elapsed, plus the time since that arrived. The peer measures the round trip by it.
	Echo  time.Duration `cbor:"8,keyasint,omitempty"`
	Cores int           `cbor:"9,keyasint,omitempty"`
	// If HasLanes is set, Lanes has a count for each lane that has delivered anything.
	HasLanes bool        `cbor:"10,keyasint,omitempty"`
	Lanes    []LaneCount `cbor:"11,keyasint,omitempty"`
	// Yielded is the time in which loss shrank the windows of this end's lanes.
	Yielded time.Duration `cbor:"12,keyasint,omitempty"`
	// Hindered is the time in which random loss held this end's TCP lanes back while blocks waited for them.
	Hindered time.Duration `cbor:"13,keyasint,omitempty"`
	// Transports splits up what has been received on the path of the control connection.
	Transports []TransportCount `cbor:"14,keyasint,omitempty"`
}

// TransportCount is the bytes that have arrived over a transport.
type TransportCount struct {
	_         struct{} `cbor:",toarray"`
	Transport string
	Received  int64
}

// MaxCarriers is the most transports in a Carriers.
const MaxCarriers = 2

// Carriers names the transports that take blocks on the path of the control connection.
// If it names none that has a lane, TCP stands by for any other, as it does before the first Carriers.
type Carriers struct {
	Transports []string `cbor:"1,keyasint,omitempty"`
}

// LaneCount is the bytes that have arrived on a lane.
type LaneCount struct {
	_        struct{} `cbor:",toarray"`
	Lane     uint32
	Received int64
}
