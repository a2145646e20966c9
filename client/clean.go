package client

import (
	"context"

	"haul/internal/job"
)

// Leftover is the standing of a staged file.
type Leftover = job.Leftover

// The values of Leftover.
const (
	Abandoned = job.Abandoned
	InUse     = job.InUse
)

// Clean is List for the staged files below the directory at loc. It removes those
// that are Abandoned, unless Options.DryRun is set, and spares those that are InUse.
func Clean(ctx context.Context, loc Location, o Options, each func(Entry) error) error {
	o.Recursive, o.FilesFrom, o.Sets, o.Follow = true, nil, false, false
	spec, err := newSpec(job.List, []Location{loc}, Location{}, &o)
	if err != nil {
		return err
	}
	spec.Clean = true
	return list(ctx, loc, spec, &o, nil, each)
}
