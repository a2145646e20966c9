package sshlaunch

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"io"

	"haul/internal/job"
)

// Whatever the far shell started shares standard output with haul. So each frame
// begins with a marker, and is small enough for a pipe to take it in one piece.
const (
	marker = "\x00\xffhaul\xfe\x01"
	// After the marker come a checksum (4), the kind (1), the stream (4) and the length (2).
	checkedFrom = len(marker) + 4
	headerSize  = checkedFrom + 7
	maxFrame    = 4096
	maxPayload  = maxFrame - headerSize
)

type frameKind byte

// These are the kinds of frame. Their numbers are part of the protocol.
const (
	greetingFrame frameKind = iota
	openFrame
	dataFrame
	creditFrame
	closeFrame
	pingFrame
	pongFrame
)

type frame struct {
	kind    frameKind
	stream  uint32
	payload []byte
}

func (f frame) appendTo(out []byte) []byte {
	start := len(out)
	out = append(append(out, marker...), 0, 0, 0, 0, byte(f.kind))
	out = binary.BigEndian.AppendUint32(out, f.stream)
	out = append(binary.BigEndian.AppendUint16(out, uint16(len(f.payload))), f.payload...)
	binary.BigEndian.PutUint32(out[start+len(marker):], crc32.ChecksumIEEE(out[start+checkedFrom:]))
	return out
}

var errGarbled = &job.Error{
	Code: job.ErrConnection, Cause: "what came through ssh is garbled", Permanent: true,
	Remedy: "keep ssh from opening a terminal, and the far shell's start-up files from filtering its output",
}

type frameReader struct {
	in *bufio.Reader
	// noise gets the output that lies between frames.
	noise io.Writer
}

func newFrameReader(in io.Reader, noise io.Writer) *frameReader {
	return &frameReader{bufio.NewReaderSize(in, 16*maxFrame), noise}
}

// next returns a frame whose payload lasts until the next call.
func (r *frameReader) next() (frame, error) {
	header, err := r.in.Peek(headerSize)
	for !bytes.HasPrefix(header, []byte(marker)) && len(header) > 0 {
		skip := 1 + bytes.IndexByte(header[1:], marker[0])
		if skip == 0 {
			skip = len(header)
		}
		_, _ = r.noise.Write(header[:skip])
		_, _ = r.in.Discard(skip)
		header, err = r.in.Peek(headerSize)
	}
	if err != nil {
		return frame{}, err
	}
	size := headerSize + int(binary.BigEndian.Uint16(header[headerSize-2:]))
	if size > maxFrame {
		return frame{}, errGarbled
	}
	whole, err := r.in.Peek(size)
	if err != nil {
		return frame{}, err
	}
	_, _ = r.in.Discard(size)
	if binary.BigEndian.Uint32(whole[len(marker):]) != crc32.ChecksumIEEE(whole[checkedFrom:]) {
		return frame{}, errGarbled
	}
	return frame{frameKind(whole[checkedFrom]), binary.BigEndian.Uint32(whole[checkedFrom+1:]), whole[headerSize:]}, nil
}
