package job

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// Code is the kind of an error. It is itself an error, for errors.Is.
type Code string

// The codes. Their text is part of the wire protocol.
const (
	ErrFailed     Code = "failed"
	ErrUsage      Code = "usage"
	ErrPartial    Code = "partial"
	ErrConnection Code = "connection"
	ErrRefused    Code = "refused"
	ErrNoSource   Code = "no-source"
	ErrDiffers    Code = "differs"
	ErrRunning    Code = "running"
	// ErrUnchecked says that the ends could not look for an overlap by markers. A client answers it by comparing them itself.
	ErrUnchecked Code = "unchecked"
)

func (c Code) Error() string { return string(c) }

// Is matches the client.Code of the same name, with which programs also test the errors of packages server and perf.
func (c Code) Is(target error) bool {
	public, ok := target.(interface{ Kind() string })
	return ok && public.Kind() == string(c)
}

// Error is a failure that ends a job. Its Path, Cause and Remedy may come from the peer, and may hold any bytes.
type Error struct {
	Code Code `cbor:"1,keyasint"`
	// Path is the file, location or address concerned, if there is one.
	Path  string `cbor:"2,keyasint,omitempty"`
	Cause string `cbor:"3,keyasint"`
	// Remedy says what to do next.
	Remedy string `cbor:"4,keyasint,omitempty"`
	// Permanent marks a connection failure that retrying would not mend.
	Permanent bool `cbor:"5,keyasint,omitempty"`
	// RetryAfter, unless 0, says that the server was busy and did nothing, and how long to wait before retrying.
	RetryAfter time.Duration `cbor:"6,keyasint,omitempty"`
	Topic      Topic         `cbor:"140,keyasint,omitempty"`
}

// Detail is the cause and the remedy, without the path.
func (e *Error) Detail() string {
	if e.Remedy == "" {
		return e.Cause
	}
	return e.Cause + "; " + e.Remedy
}

// ParseDetail is the inverse of Detail. It is for the reasons that the protocol carries as one text, such as why an end has no RDMA.
func ParseDetail(detail string) *Error {
	cause, remedy, _ := strings.Cut(detail, "; ")
	return &Error{Code: ErrFailed, Cause: cause, Remedy: remedy}
}

// Error is one line that is safe to print.
func (e *Error) Error() string {
	if e.Path == "" {
		return Printable(e.Detail())
	}
	if e.Code == ErrNoSource { // The quotes show a blank at either end.
		return strconv.Quote(e.Path) + ": " + Printable(e.Detail())
	}
	return Printable(e.Path) + ": " + Printable(e.Detail())
}

func (e *Error) Unwrap() error { return e.Code }

// AsError returns the *Error in err's chain, or else err as a plain failure.
func AsError(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	return &Error{Code: ErrFailed, Cause: err.Error()}
}

// RanToEnd reports whether a job that has returned err went through all its files, even if some of them failed or differ.
func RanToEnd(err error) bool {
	return err == nil || errors.Is(err, ErrPartial) || errors.Is(err, ErrDiffers)
}

// Usage returns the refusal of a request that cannot be right.
func Usage(cause, remedy string) error { return &Error{Code: ErrUsage, Cause: cause, Remedy: remedy} }

// Violation reports a peer that broke the protocol.
func Violation(format string, args ...any) *Error {
	return &Error{
		Code:   ErrFailed,
		Topic:  BrokenProtocol,
		Cause:  "the peer broke the protocol: " + fmt.Sprintf(format, args...),
		Remedy: "check that both ends run an unmodified haul",
	}
}

// Printable returns s as it is if it is plain text, and otherwise as a quoted Go
// string, so that it can neither start a line nor steer a terminal.
func Printable(s string) string {
	if !utf8.ValidString(s) || (s != "" && s[0] == '"') {
		return strconv.Quote(s)
	}
	for _, r := range s {
		if !strconv.IsPrint(r) {
			return strconv.Quote(s)
		}
	}
	return s
}
