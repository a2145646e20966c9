package run

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize/english"

	"haul/internal/job"
	"haul/internal/session"
)

// SettingError is a failure whose message names settings, which each kind of caller has its own words for.
// In its texts, {Name} stands for the setting of that name in package client, and {0} for the first of Args.
// It unwraps to a *job.Error that uses those Go names. A command line gets its own with Names.Apply.
type SettingError struct {
	Code          job.Code
	Path          string
	Cause, Remedy string
	// Alternative, unless empty, is a second remedy, which a caller that lacks its setting may clear.
	Alternative string
	// Args hold all text that comes from a user or a peer, so that none of it is taken for a setting.
	Args []string
}

// Usage returns the refusal of a request that cannot be right. Its texts are those of a SettingError.
func Usage(cause, remedy string, args ...string) error {
	return &SettingError{Code: job.ErrUsage, Cause: cause, Remedy: remedy, Args: args}
}

func (e *SettingError) Error() string { return e.Unwrap().Error() }
func (e *SettingError) Unwrap() error { return Names(nil).Apply(e) }

// Names has a caller's words for the settings. One that it lacks keeps its Go name.
type Names map[string]string

var placeholder = regexp.MustCompile(`\{[\w. ]+\}`)

// Apply turns a SettingError into a *job.Error that uses these names. It returns any other error as it is.
func (n Names) Apply(err error) error {
	e, ok := errors.AsType[*SettingError](err)
	if !ok {
		return err
	}
	fill := func(text string) string {
		return placeholder.ReplaceAllStringFunc(text, func(name string) string {
			name = strings.Trim(name, "{}")
			if i, err := strconv.Atoi(name); err == nil {
				return e.Args[i]
			}
			return cmp.Or(n[name], name)
		})
	}
	remedy := e.Remedy
	if e.Alternative != "" {
		remedy += ", or " + e.Alternative
	}
	return &job.Error{Code: e.Code, Path: e.Path, Cause: fill(e.Cause), Remedy: fill(remedy)}
}

// Outcome returns the error of a job that ran to its end with this summary, or nil.
func Outcome(s job.Summary) error {
	switch {
	case s.Differing > 0:
		return &job.Error{Code: job.ErrDiffers, Cause: english.Plural(int(s.Differing), "entry differs", "entries differ")}
	case s.Incomplete:
		return &job.Error{Code: job.ErrDiffers, Cause: "a set is incomplete, and was left out"}
	case s.Failed > 0:
		return &job.Error{
			Code:   job.ErrPartial,
			Cause:  english.Plural(int(s.Failed), "entry", "entries") + " failed and the rest is done",
			Remedy: "see to the causes and run the same command again",
		}
	}
	return nil
}

// RanToEnd reports whether a job that has returned err went through all its files, even if some of them failed or differ.
func RanToEnd(err error) bool {
	return err == nil || errors.Is(err, job.ErrPartial) || errors.Is(err, job.ErrDiffers)
}

// IsConnectionLoss reports whether connecting again may mend a failure.
func IsConnectionLoss(err error) bool {
	failure, ok := errors.AsType[*job.Error](err)
	return ok && failure.Code == job.ErrConnection && !failure.Permanent
}

// storageError is a failure of a back end, which has done its own retrying. It does not unwrap,
// so that it is never taken for the loss of a haul server at the job's other end.
type storageError struct{ cause error }

func (e storageError) Error() string { return e.cause.Error() }

// attribute prepares an error for the caller. If it came from the haul server at a location, or
// from the connection to that, its path becomes a whole location, so that the user sees which host failed.
func attribute(ctx context.Context, at Location, err error) error {
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if e, ok := errors.AsType[storageError](err); ok {
		return attribute(ctx, Location{}, e.cause)
	}
	if e, ok := errors.AsType[*SettingError](err); ok {
		return e
	}
	failure, ok := errors.AsType[*job.Error](err)
	if !ok {
		return err
	}
	named := *failure
	_, fromPeer := errors.AsType[*session.PeerError](err)
	if !at.isServer() || !fromPeer && named.Code != job.ErrConnection {
		return &named
	}
	if named.Code == job.ErrNoSource && at.Scheme != SSH {
		named.Remedy = "check the path, which begins at what the server offers: `haul ls " + at.At("").String() + "` lists that"
	}
	if named.Path == "" || named.Path == at.Host { // A failure to connect has the address for its path.
		named.Path = strings.TrimSuffix(at.At("").String(), ":")
	} else {
		named.Path = at.At(named.Path).String()
	}
	return &named
}
