package amrex

import (
	"errors"
	"io"
	"math"
	"strconv"
	"strings"

	"haul/fileset/internal/format"
	"haul/fileset/internal/text"
)

// maxLine leaves room for the domain boxes of every level.
const maxLine = 64 << 10

// header reads the lines of a header. After an error it returns zero values.
type header struct {
	lines *text.Lines
	err   error
}

func newHeader(file format.File) *header { return &header{lines: text.NewLines(file)} }

func (h *header) line() string {
	if h.err != nil {
		return ""
	}
	line, err := h.lines.Next(maxLine)
	switch {
	case errors.Is(err, io.EOF):
		h.err = text.ErrTruncated
	case err != nil:
		h.err = err
	case h.lines.Clipped:
		h.err = format.Unsupported("it has a line of more than %d bytes", maxLine)
	}
	return strings.TrimSpace(string(line))
}

func (h *header) skip(lines int64) {
	for ; lines > 0 && h.err == nil; lines-- {
		h.line()
	}
}

func (h *header) unexpected(found, wanted string) {
	switch {
	case h.err != nil:
	case h.lines.Unterminated:
		h.err = text.ErrTruncated
	default:
		h.err = format.Bad("it has %.60q in place of %s", found, wanted)
	}
}

// number parses a field that must be from 0 to limit.
func (h *header) number(field, what string, limit int64) int64 {
	n, err := strconv.ParseInt(field, 10, 64)
	if err != nil || n < 0 || n > limit {
		h.unexpected(field, what+", from 0 to "+strconv.FormatInt(limit, 10))
		return 0
	}
	return n
}

func (h *header) count(what string) int64 { return h.number(h.line(), what, format.MaxMembers) }

func (h *header) fields(n int, what string) []string {
	line := h.line()
	fields := strings.Fields(line)
	if len(fields) != n {
		h.unexpected(line, what)
		return make([]string, n)
	}
	return fields
}

// finish returns the first error. AMReX ends every header with a newline.
func (h *header) finish() error {
	if h.err == nil && h.lines.Unterminated {
		return text.ErrTruncated
	}
	return h.err
}

// maxSize bounds offsets and products, so that the sum of a few cannot overflow.
const maxSize = math.MaxInt64 / 4

// product multiplies sizes, and stops at maxSize.
func product(a, b int64) int64 {
	if b > 0 && a > maxSize/b {
		return maxSize
	}
	return a * b
}
