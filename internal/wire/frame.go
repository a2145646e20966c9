package wire

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"slices"

	"github.com/fxamacker/cbor/v2"

	"haul/internal/job"
)

const (
	// MaxFrame is the longest control message, and MaxHello the longest that a
	// server reads before the login.
	MaxFrame = 4 << 20
	MaxHello = 4 << 10
	// MaxListEntries is the most entries in one List.
	MaxListEntries = 1024

	lengthSize = 4

	maxArrayElements = job.MaxOperands
	maxMapPairs      = 64
	maxNesting       = 16
)

// File names may hold any bytes, so every string travels as a CBOR byte string.
var (
	encoding = must(cbor.EncOptions{String: cbor.StringToByteString}.UserBufferEncMode())
	decoding = decodingWith(cbor.ExtraDecErrorNone, maxNesting)
	// strictDecoding fails at a field that this end does not know.
	strictDecoding = decodingWith(cbor.ExtraDecErrorUnknownField, maxNesting)
)

func decodingWith(extraErrors cbor.ExtraDecErrorCond, nesting int) cbor.DecMode {
	return must(cbor.DecOptions{
		ExtraReturnErrors:  extraErrors,
		ByteStringToString: cbor.ByteStringToStringAllowed,
		MaxArrayElements:   maxArrayElements,
		MaxMapPairs:        maxMapPairs,
		MaxNestedLevels:    nesting,
		IndefLength:        cbor.IndefLengthForbidden,
		TagsMd:             cbor.TagsForbidden,
	}.DecMode())
}

func must[T any](mode T, err error) T {
	if err != nil {
		panic(err)
	}
	return mode
}

// AppendFrame appends a framed message to buf. It shortens a List's paths in place, so the caller may not use them afterwards.
func AppendFrame(buf *bytes.Buffer, m *Message) error {
	if m.List != nil {
		m.List.shorten()
	}
	start := buf.Len()
	buf.Write(make([]byte, lengthSize))
	if err := encode(buf, m); err != nil {
		return err
	}
	size := buf.Len() - start - lengthSize
	if size > MaxFrame {
		return &job.Error{
			Code:   job.ErrUsage,
			Cause:  fmt.Sprintf("the request takes %d bytes, and the limit is %d", size, MaxFrame),
			Remedy: "name fewer operands and patterns, or use --files-from",
		}
	}
	binary.BigEndian.PutUint32(buf.Bytes()[start:], uint32(size))
	return nil
}

func encode(buf *bytes.Buffer, m *Message) error {
	done := appendByHand(buf, m)
	if done {
		return nil
	}
	return encoding.MarshalToBuffer(m, buf)
}

func decode(body []byte) (*Message, error) {
	if m := decodeByHand(body); m != nil {
		return m, nil
	}
	m := new(Message)
	return m, decoding.Unmarshal(body, m)
}

// Reader reads framed messages. It never reads past the end of a frame.
type Reader struct {
	stream io.Reader
	buf    []byte
}

// NewReader returns a Reader of stream.
func NewReader(stream io.Reader) *Reader { return &Reader{stream: stream} }

// Read returns the next message. A frame that is longer than limit or malformed
// is a *job.Error; any other error is the stream's.
func (r *Reader) Read(limit int) (*Message, error) {
	frame, err := readFrame(r.stream, r.buf, limit)
	if err != nil {
		return nil, err
	}
	r.buf = frame
	m, err := decode(frame[lengthSize:])
	if err != nil {
		return nil, job.Violation("a malformed frame (%v)", err)
	}
	if m.GuardedRequest != nil {
		m.Request, m.GuardedRequest = m.GuardedRequest, nil
	}
	if m.Request != nil {
		if err := checkRequest(frame[lengthSize:], m.Request); err != nil {
			return nil, err
		}
	}
	if m.List != nil {
		if err := m.List.expand(); err != nil {
			return nil, err
		}
	}
	return m, nil
}

// EmptyFrame ends a session on a connection that is kept.
const EmptyFrame = "\x00\x00\x00\x00"

// ReadFrame returns the next frame without decoding it, including its length prefix.
func ReadFrame(stream io.Reader) ([]byte, error) { return readFrame(stream, nil, MaxFrame) }

// readFrame is ReadFrame with a limit. It uses buf if the frame fits.
func readFrame(stream io.Reader, buf []byte, limit int) ([]byte, error) {
	prefix := slices.Grow(buf[:0], lengthSize)[:lengthSize]
	if _, err := io.ReadFull(stream, prefix); err != nil {
		return nil, err
	}
	size := int64(binary.BigEndian.Uint32(prefix))
	if size > int64(limit) {
		return nil, job.Violation("a frame of %d bytes is over the limit of %d", size, limit)
	}
	frame := slices.Grow(prefix, int(size))[:lengthSize+size]
	_, err := io.ReadFull(stream, frame[lengthSize:])
	return frame, err
}

func (l *List) shorten() {
	var previous string
	for i := range l.Entries {
		e := &l.Entries[i]
		n := 0
		for n < len(previous) && n < len(e.Path) && previous[n] == e.Path[n] {
			n++
		}
		previous, e.Shared, e.Path = e.Path, n, e.Path[n:]
	}
}

// expand restores the paths, and checks all that can be checked of an entry alone.
func (l *List) expand() error {
	if len(l.Entries) > MaxListEntries {
		return job.Violation("a list of %d entries is over the limit of %d", len(l.Entries), MaxListEntries)
	}
	var previous string
	var cost int64
	for i := range l.Entries {
		e := &l.Entries[i]
		if e.Shared < 0 || e.Shared > len(previous) {
			return job.Violation("a path shares %d bytes with one of %d", e.Shared, len(previous))
		}
		e.Path, e.Shared = previous[:e.Shared]+e.Path, 0
		previous = e.Path
		if err := checkEntry(&e.Entry); err != nil {
			return err
		}
		cost += Cost(&e.Entry)
		if cost > MaxFrame {
			return job.Violation("a list costs more than %d", MaxFrame)
		}
	}
	return nil
}

func checkEntry(e *job.Entry) error {
	if !job.ValidPath(e.Path) {
		return &job.Error{
			Code:   job.ErrRefused,
			Path:   e.Path,
			Cause:  "the peer sent a name that is malformed or leads out of the destination",
			Remedy: "check that it runs an unmodified haul",
		}
	}
	if e.Kind > job.Unreadable || e.Size < 0 || e.Mode > 0o7777 || e.ModTime.Nsec < 0 || e.ModTime.Nsec >= 1e9 ||
		(e.Kind == job.Special && (e.Size != 0 || e.Target != "")) || (e.LinkTo != "" && (e.Kind == job.Dir || !job.ValidPath(e.LinkTo))) {
		return job.Violation("the entry for %q is malformed", e.Path)
	}
	return nil
}

// MarshalEntry encodes an entry, so that it can be stored.
func MarshalEntry(e *job.Entry) []byte { return must(encoding.Marshal(e)) }

// UnmarshalEntry decodes what MarshalEntry returned.
func UnmarshalEntry(data []byte) (*job.Entry, error) {
	e := new(job.Entry)
	return e, decoding.Unmarshal(data, e)
}
