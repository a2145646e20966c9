package queue

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/fxamacker/cbor/v2"
	"github.com/zeebo/xxh3"

	"haul/internal/job"
)

const (
	magic         = "haul-job"
	formatVersion = 1
	headerSize    = len(magic) + 4
	checksumSize  = 8
)

// Strings are stored as bytes, because a name need not be UTF-8.
var (
	encoding, _ = cbor.EncOptions{String: cbor.StringToByteString, Time: cbor.TimeRFC3339NanoUTC}.EncMode()
	decoding, _ = cbor.DecOptions{ByteStringToString: cbor.ByteStringToStringAllowed, ByteStringToTime: cbor.ByteStringToTimeAllowed}.DecMode()
)

var errDamaged = errors.New("its file is damaged")

// stored is what a job's file holds.
type stored struct {
	Record  Record `cbor:"1,keyasint"`
	Secrets []byte `cbor:"2,keyasint,omitempty"`
	// Fingerprint is equal for submissions that ask for the same. TaskSum and ListSize show damage to those files.
	Fingerprint string   `cbor:"3,keyasint"`
	TaskSum     uint64   `cbor:"4,keyasint"`
	ListSize    int64    `cbor:"5,keyasint,omitempty"`
	Notify      []string `cbor:"6,keyasint,omitempty"`

	// Patience is how long the job may make no progress, and Stalled is how much of that it has used up.
	Patience time.Duration `cbor:"7,keyasint"`
	Stalled  time.Duration `cbor:"8,keyasint,omitempty"`
	// Pause is the time before the next attempt. It is not an instant, since the nodes' clocks may differ.
	Pause time.Duration `cbor:"9,keyasint,omitempty"`
	// Enqueued is when the job was submitted or retried, and so got its Secrets.
	Enqueued   time.Time `cbor:"10,keyasint"`
	OnlyFailed bool      `cbor:"11,keyasint,omitempty"`
	// Furthest is the most that has ever been done. Only work beyond it counts as progress.
	Furthest job.Progress `cbor:"12,keyasint,omitzero"`

	// Holder is the runner that is making an attempt. IsCancelling asks it to stop.
	Holder       string `cbor:"15,keyasint,omitempty"`
	IsCancelling bool   `cbor:"16,keyasint,omitempty"`
	// ByOperator says who has last cancelled or retried the job.
	ByOperator bool `cbor:"17,keyasint,omitempty"`

	// Endings are those that still need work, and Closer is the runner that does it.
	// There are several if the job was retried and has ended again meanwhile.
	Endings []ending `cbor:"18,keyasint,omitempty"`
	Closer  string   `cbor:"19,keyasint,omitempty"`
	// Ends counts the times that the job has ended.
	Ends int `cbor:"20,keyasint,omitempty"`
}

// ending is what is left to do after a job's end.
type ending struct {
	// Record is the job as it ended.
	Record       Record `cbor:"1,keyasint"`
	Secrets      []byte `cbor:"2,keyasint,omitempty"`
	NeedsRelease bool   `cbor:"3,keyasint,omitempty"`
	NeedsNotify  bool   `cbor:"4,keyasint,omitempty"`
	// Number is the value of stored.Ends.
	Number int `cbor:"5,keyasint"`
}

// plainRecord is a Record without its methods.
type plainRecord Record

// fullRecord adds the fields that job.Summary leaves out of its own CBOR form.
type fullRecord struct {
	plainRecord
	Elapsed   time.Duration   `cbor:"40,keyasint,omitempty"`
	LimitedBy job.Limit       `cbor:"41,keyasint,omitempty"`
	Transport string          `cbor:"42,keyasint,omitempty"`
	Removed   int64           `cbor:"43,keyasint,omitempty"`
	Lanes     int             `cbor:"44,keyasint,omitempty"`
	Paths     []job.PathShare `cbor:"45,keyasint,omitempty"`
}

// MarshalCBOR implements cbor.Marshaler.
func (r Record) MarshalCBOR() ([]byte, error) {
	s := r.Summary
	return encoding.Marshal(fullRecord{plainRecord(r), s.Elapsed, s.LimitedBy, s.Transport, s.Removed, s.Lanes, s.Paths})
}

// UnmarshalCBOR implements cbor.Unmarshaler.
func (r *Record) UnmarshalCBOR(data []byte) error {
	var full fullRecord
	if err := decoding.Unmarshal(data, &full); err != nil {
		return err
	}
	*r = Record(full.plainRecord)
	s := &r.Summary
	s.Elapsed, s.LimitedBy, s.Transport = full.Elapsed, full.LimitedBy, full.Transport
	s.Removed, s.Lanes, s.Paths = full.Removed, full.Lanes, full.Paths
	return nil
}

// seal puts the header before a body, and the checksum after it.
func seal(body []byte) []byte {
	data := binary.BigEndian.AppendUint32([]byte(magic), formatVersion)
	data = append(data, body...)
	return binary.BigEndian.AppendUint64(data, xxh3.Hash(data))
}

// unseal is the inverse of seal.
func unseal(data []byte) ([]byte, error) {
	if len(data) < headerSize+checksumSize || !bytes.HasPrefix(data, []byte(magic)) {
		return nil, errDamaged
	}
	if version := binary.BigEndian.Uint32(data[len(magic):]); version != formatVersion {
		return nil, fmt.Errorf("its file has version %d, and this haul knows only version %d", version, formatVersion)
	}
	end := len(data) - checksumSize
	if binary.BigEndian.Uint64(data[end:]) != xxh3.Hash(data[:end]) {
		return nil, errDamaged
	}
	return data[headerSize:end], nil
}

// encodeJob puts the events last, so that a listing need not decode them.
func encodeJob(s stored) ([]byte, error) {
	events, err := encoding.Marshal(s.Record.Events)
	if err != nil {
		return nil, err
	}
	s.Record.Events = nil
	body, err := encoding.Marshal(s)
	return seal(append(body, events...)), err
}

// detail says how much of a job's file to decode.
type detail bool

const (
	withEvents    detail = true
	withoutEvents detail = false
)

func decodeJob(data []byte, d detail) (*stored, error) {
	body, err := unseal(data)
	if err != nil {
		return nil, err
	}
	var s stored
	events, err := decoding.UnmarshalFirst(body, &s)
	if err == nil && d == withEvents {
		err = decoding.Unmarshal(events, &s.Record.Events)
	}
	if err != nil || !isID(s.Record.ID) || !s.Record.State.isKnown() {
		return nil, errDamaged
	}
	return &s, nil
}

func (s State) isKnown() bool {
	switch s {
	case Queued, Running, Waiting, Succeeded, Partial, Failed, Cancelled:
		return true
	}
	return false
}
