package run

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/dustin/go-humanize/english"

	"haul/internal/job"
	"haul/internal/session"
)

// Usage returns the refusal of a request that cannot be right. Its texts are those of a job.SettingError.
func Usage(cause, remedy string, args ...string) error {
	return &job.SettingError{Code: job.ErrUsage, Cause: cause, Remedy: remedy, Args: args}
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

// RanToEnd is job.RanToEnd.
func RanToEnd(err error) bool { return job.RanToEnd(err) }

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
	if e, ok := errors.AsType[*job.SettingError](err); ok {
		return e
	}
	failure, ok := errors.AsType[*job.Error](err)
	if !ok {
		return err
	}
	named := *failure
	_, fromPeer := errors.AsType[*session.PeerError](err)
	if named.Code == job.ErrNoSource {
		if at.isServer() && fromPeer && at.Scheme != SSH {
			named.Remedy = "check the path, which begins at what the server offers: `haul ls " + at.At("").String() + "` lists that"
		}
		named.Remedy = cmp.Or(job.HintForMissing(named.Path), named.Remedy)
	}
	if !at.isServer() || !fromPeer && named.Code != job.ErrConnection {
		return &named
	}
	if named.Path == "" || named.Path == at.Host { // A failure to connect has the address for its path.
		named.Path = strings.TrimSuffix(at.At("").String(), ":")
	} else {
		named.Path = at.At(named.Path).String()
	}
	return &named
}
