package text

import (
	"bufio"
	"bytes"
	"errors"
	"io"

	"haul/fileset/internal/format"
)

// Lines reads the lines of a text that are not blank.
type Lines struct {
	source *bufio.Reader
	line   []byte
	// Clipped says that the last line was too long, and only its start was returned.
	Clipped bool
	// Unterminated says that the last line had no newline.
	Unterminated bool
}

// NewLines starts at a file's first line.
func NewLines(file format.File) *Lines { return &Lines{source: open(file)} }

// Next returns a line without its end, or io.EOF. The line is valid until the next call.
// Of a line much longer than limit it returns the start, and has not yet read the rest.
func (l *Lines) Next(limit int) ([]byte, error) {
	for l.Clipped {
		if err := l.read(bufferSize); err != nil {
			return nil, err
		}
	}
	for {
		if err := l.read(limit); err != nil {
			return nil, err
		}
		if len(bytes.TrimSpace(l.line)) > 0 || l.Clipped {
			return bytes.TrimRight(l.line, "\r\n"), nil
		}
	}
}

func (l *Lines) read(limit int) error {
	l.line, l.Clipped = l.line[:0], false
	for {
		part, err := l.source.ReadSlice('\n')
		l.line = append(l.line, part...)
		switch {
		case errors.Is(err, bufio.ErrBufferFull):
			l.Clipped = len(l.line) > limit
			if l.Clipped {
				return nil
			}
		case errors.Is(err, io.EOF) && len(l.line) > 0:
			l.Unterminated = true
			return nil
		default:
			return err
		}
	}
}
