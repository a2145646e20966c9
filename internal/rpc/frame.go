// Package rpc carries management requests, such as those about jobs and tokens, over any stream.
// A client calls a method by its name, and gets any number of answers and then an outcome. One call runs at a time.
// docs/dev/protocol.md describes the frames.
package rpc

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/fxamacker/cbor/v2"

	"haul/internal/job"
	"haul/internal/wire"
)

const (
	// PieceSize is how much of a file or an upload goes into one frame.
	PieceSize = 256 << 10

	lengthSize = 4
	// silenceLimit is how long an end may send nothing before it counts as lost.
	silenceLimit = 20 * time.Second
	// heartbeatsPerLimit is how many heartbeats an end sends in that time.
	heartbeatsPerLimit = 4
)

// File names may hold any bytes, so every string travels as a CBOR byte string. These fixed options cannot fail.
var (
	encoding, _ = cbor.EncOptions{String: cbor.StringToByteString, Time: cbor.TimeRFC3339Nano}.EncMode()
	decoding, _ = decodingWith(cbor.ExtraDecErrorNone)
	// strictDecoding is for requests, since a field that the server ignored could change their meaning.
	strictDecoding, _ = decodingWith(cbor.ExtraDecErrorUnknownField)
)

func decodingWith(extraErrors cbor.ExtraDecErrorCond) (cbor.DecMode, error) {
	return cbor.DecOptions{
		ExtraReturnErrors: extraErrors, ByteStringToString: cbor.ByteStringToStringAllowed, ByteStringToTime: cbor.ByteStringToTimeAllowed,
		IndefLength: cbor.IndefLengthForbidden, TagsMd: cbor.TagsForbidden,
	}.DecMode()
}

// kind says what a frame is. An end skips a kind that it does not know.
type kind uint8

const (
	// kindHeartbeat shows that its sender is alive.
	kindHeartbeat kind = iota
	// kindCall begins a call, and abandons the one before.
	kindCall
	// kindPiece has the next bytes of a call's upload. One without any ends the upload.
	kindPiece
	// kindCancel abandons a call.
	kindCancel
	// kindAnswer is one of a call's answers.
	kindAnswer
	// kindEnd is the last frame of a call, with its error if it has failed.
	kindEnd
	// kindAbort says why the server ends the session.
	kindAbort
)

type frame struct {
	Kind kind `cbor:"1,keyasint,omitempty"`
	// Call is the number of the call that the frame belongs to.
	Call   uint64     `cbor:"2,keyasint,omitempty"`
	Method string     `cbor:"3,keyasint,omitempty"`
	Body   []byte     `cbor:"4,keyasint,omitempty"`
	Error  *job.Error `cbor:"5,keyasint,omitempty"`
}

// link is what both ends do with the stream. Any goroutine may send, and one at a time may receive.
type link struct {
	stream net.Conn
	// patience is how long the other end may be silent.
	patience time.Duration
	// writeLimit, unless 0, is how long a frame may take to leave.
	writeLimit time.Duration
	sending    sync.Mutex
}

func (l *link) send(f *frame) error {
	body, err := encoding.Marshal(f)
	if err != nil {
		return err
	}
	if len(body) > wire.MaxFrame {
		return job.Usage(fmt.Sprintf("the message takes %d bytes, and the limit is %d", len(body), wire.MaxFrame), "name fewer operands and patterns, or use --files-from")
	}
	framed := binary.BigEndian.AppendUint32(make([]byte, 0, lengthSize+len(body)), uint32(len(body)))
	framed = append(framed, body...)
	l.sending.Lock()
	defer l.sending.Unlock()
	if l.writeLimit > 0 {
		_ = l.stream.SetWriteDeadline(time.Now().Add(l.writeLimit)) // If this fails, so does the write.
	}
	if _, err := l.stream.Write(framed); err != nil {
		return l.lost(err)
	}
	return nil
}

func (l *link) receive() (*frame, error) {
	framed, err := wire.ReadFrame(l)
	if err != nil {
		return nil, l.lost(err)
	}
	f := new(frame)
	if err := decoding.Unmarshal(framed[lengthSize:], f); err != nil {
		return nil, job.Violation("a malformed frame (%v)", err)
	}
	return f, nil
}

// Read reads from the stream, and fails if that stays silent for too long.
func (l *link) Read(p []byte) (int, error) {
	if err := l.stream.SetReadDeadline(time.Now().Add(l.patience)); err != nil {
		return 0, err
	}
	return l.stream.Read(p)
}

// sendHeartbeats returns when ctx has ended or the stream has failed.
func (l *link) sendHeartbeats(ctx context.Context) {
	ticker := time.NewTicker(l.patience / heartbeatsPerLimit)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			if err := l.send(&frame{Kind: kindHeartbeat}); err != nil {
				return
			}
		}
	}
}

// lost words a failure of the stream.
func (l *link) lost(err error) error {
	if _, ok := errors.AsType[*job.Error](err); ok {
		return err
	}
	reason := err.Error()
	if failure, ok := errors.AsType[*os.SyscallError](err); ok {
		reason = failure.Err.Error()
	} else if errors.Is(err, os.ErrDeadlineExceeded) {
		reason = fmt.Sprintf("nothing was heard for %v", l.patience)
	} else if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		reason = "the other end closed it"
	}
	return &job.Error{Code: job.ErrConnection, Cause: "the connection was lost: " + reason, Remedy: "run the same command again"}
}
