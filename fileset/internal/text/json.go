package text

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"

	"haul/fileset/internal/format"
)

// JSON walks a JSON text. It exists because json.Decoder holds a whole value in order to
// skip it, and replaces the bytes of a name that are not UTF-8. What it skips is checked
// only for its quotes and the depth of its brackets.
type JSON struct {
	source *bufio.Reader
	token  []byte
}

// maxString leaves room for a name that is all escapes.
const maxString = 6 * format.MaxName

// NewJSON starts before a file's first value.
func NewJSON(file format.File) *JSON { return &JSON{source: open(file)} }

// Peek returns the first byte of the next value.
func (j *JSON) Peek() (byte, error) {
	for {
		c, err := j.source.ReadByte()
		if err != nil {
			return 0, truncated(err)
		}
		if c != ' ' && c != '\n' && c != '\r' && c != '\t' {
			return c, j.source.UnreadByte()
		}
	}
}

// take consumes the next byte, which must be one of those allowed.
func (j *JSON) take(allowed string) (byte, error) {
	c, err := j.Peek()
	if err != nil {
		return 0, err
	}
	if c == '/' {
		return 0, format.Unsupported("its JSON has a comment, which is not supported")
	}
	if strings.IndexByte(allowed, c) < 0 {
		return 0, format.Bad("its JSON has %q in place of one of %s", c, allowed)
	}
	return j.source.ReadByte()
}

// Object calls each for every key of an object. Each must consume the value.
func (j *JSON) Object(each func(key string) error) error {
	return j.sequence("{", ",}", func() error {
		key, err := j.String()
		if err != nil {
			return err
		}
		if _, err := j.take(":"); err != nil {
			return err
		}
		return each(key)
	})
}

// Field calls read for the value of one key of an object, and skips the others.
func (j *JSON) Field(key string, read func() error) error {
	return j.Object(func(found string) error {
		if found == key {
			return read()
		}
		return j.Skip()
	})
}

// Array calls each for every item of an array. Each must consume it.
func (j *JSON) Array(each func() error) error { return j.sequence("[", ",]", each) }

func (j *JSON) sequence(opening, commaOrClosing string, each func() error) error {
	if _, err := j.take(opening); err != nil {
		return err
	}
	if c, err := j.Peek(); err != nil {
		return err
	} else if c == commaOrClosing[1] {
		_, err := j.source.ReadByte()
		return err
	}
	for {
		if err := each(); err != nil {
			return err
		}
		if c, err := j.take(commaOrClosing); c != ',' {
			return err
		}
	}
}

// String reads a string that is short enough to be a name.
func (j *JSON) String() (string, error) {
	if _, err := j.take(`"`); err != nil {
		return "", err
	}
	j.token = j.token[:0]
	for escaped := false; len(j.token) <= maxString; {
		c, err := j.source.ReadByte()
		if err != nil {
			return "", truncated(err)
		}
		if c == '"' && !escaped {
			return unescape(j.token)
		}
		escaped = c == '\\' && !escaped
		j.token = append(j.token, c)
	}
	return "", format.Unsupported("it holds a name of more than %d bytes", format.MaxName)
}

// unescape decodes the runs of ASCII, and keeps the bytes between them.
func unescape(raw []byte) (string, error) {
	if bytes.IndexByte(raw, '\\') < 0 {
		return string(raw), nil
	}
	var out strings.Builder
	for len(raw) > 0 {
		if raw[0] >= utf8.RuneSelf {
			out.WriteByte(raw[0])
			raw = raw[1:]
			continue
		}
		end := bytes.IndexFunc(raw, func(r rune) bool { return r >= utf8.RuneSelf })
		if end < 0 {
			end = len(raw)
		}
		var run string
		if err := json.Unmarshal([]byte(`"`+string(raw[:end])+`"`), &run); err != nil {
			return "", format.Bad("its JSON is corrupt: %v", err)
		}
		out.WriteString(run)
		raw = raw[end:]
	}
	return out.String(), nil
}

// Literal reads a number, true, false or null.
func (j *JSON) Literal() (string, error) {
	if _, err := j.Peek(); err != nil {
		return "", err
	}
	for j.token = j.token[:0]; len(j.token) <= maxString; {
		c, err := j.source.ReadByte()
		if err != nil {
			return "", truncated(err)
		}
		switch c {
		case ',', ':', '"', '{', '}', '[', ']', ' ', '\n', '\r', '\t':
			if len(j.token) == 0 {
				return "", format.Bad("its JSON has %q in place of a number", c)
			}
			return string(j.token), j.source.UnreadByte()
		}
		j.token = append(j.token, c)
	}
	return "", format.Unsupported("it holds a number of more than %d bytes", maxString)
}

// Int reads a whole number.
func (j *JSON) Int() (int64, error) {
	word, err := j.Literal()
	if err != nil {
		return 0, err
	}
	n, isWhole := ParseWhole(word)
	if !isWhole {
		return 0, format.Unsupported("it has %.40q in place of a whole number", word)
	}
	return n, nil
}

// ParseWhole reads a whole number, which may be written as a float.
func ParseWhole(word string) (n int64, isWhole bool) {
	const exactUpTo = 1 << 53
	if n, err := strconv.ParseInt(word, 10, 64); err == nil {
		return n, true
	}
	x, err := strconv.ParseFloat(word, 64)
	if err != nil || x != math.Trunc(x) || math.Abs(x) > exactUpTo {
		return 0, false
	}
	return int64(x), true
}

// StringReader returns a reader of the next string, which may have any length and must have no escapes.
func (j *JSON) StringReader() (io.Reader, error) {
	_, err := j.take(`"`)
	return untilQuote{j.source}, err
}

type untilQuote struct{ source *bufio.Reader }

func (u untilQuote) Read(p []byte) (int, error) {
	if _, err := u.source.Peek(1); err != nil {
		return 0, truncated(err)
	}
	chunk, _ := u.source.Peek(min(len(p), u.source.Buffered()))
	chunk, _, ended := bytes.Cut(chunk, []byte{'"'})
	if ended && len(chunk) == 0 {
		return 0, io.EOF
	}
	return u.source.Read(p[:len(chunk)])
}

var structural = [256]bool{'"': true, '\\': true, '{': true, '}': true, '[': true, ']': true}

// Skip passes over a value of any size.
func (j *JSON) Skip() error {
	first, err := j.Peek()
	if err != nil {
		return err
	}
	if first != '"' && first != '{' && first != '[' {
		_, err := j.Literal()
		return err
	}
	var state skipper
	for {
		if _, err := j.source.Peek(1); err != nil {
			return truncated(err)
		}
		chunk, _ := j.source.Peek(j.source.Buffered())
		used, done := state.scan(chunk)
		if state.depth > format.MaxDepth {
			return ErrDeep
		}
		if _, err := j.source.Discard(used); done || err != nil {
			return err
		}
	}
}

type skipper struct {
	depth  int
	quoted bool
	// escaped is 1 if the last chunk ended in a backslash.
	escaped int
}

func (s *skipper) scan(chunk []byte) (used int, done bool) {
	i := s.escaped
	for ; i < len(chunk); i++ {
		c := chunk[i]
		switch {
		case !structural[c]:
			continue
		case c == '"':
			s.quoted = !s.quoted
		case c == '\\':
			i++
		case s.quoted:
		case c == '{' || c == '[':
			s.depth++
		default:
			s.depth--
		}
		if s.depth == 0 && !s.quoted || s.depth > format.MaxDepth {
			return i + 1, true
		}
	}
	s.escaped = i - len(chunk)
	return len(chunk), false
}

// End refuses anything but white space after the top value.
func (j *JSON) End() error {
	_, err := j.Peek()
	if errors.Is(err, ErrTruncated) {
		return nil
	}
	if err == nil {
		return format.Bad("it goes on after the end of its JSON")
	}
	return err
}
