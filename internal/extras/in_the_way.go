package extras

import (
	"context"

	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/storage"
)

var errExcludedInTheWay = &job.Error{
	Code:   job.ErrFailed,
	Cause:  "a directory that holds excluded files has this name at the destination",
	Remedy: "move it away, or do not exclude them",
}

// MustEmpty reports whether a directory that has a file's name must be emptied
// first. It returns an error if this job may not do that.
func MustEmpty(ctx context.Context, spec *job.Spec, dest storage.WriteFS, rules *filter.Filter, dir string) (bool, error) {
	holdsAnything := false
	err := dest.List(ctx, dir, func(name string) error {
		holdsAnything = true
		if !spec.Delete {
			return storage.ErrDirInTheWay
		}
		if rules == nil {
			return nil
		}
		inside, err := dest.Stat(ctx, job.Join(dir, name))
		switch {
		case inside == nil:
		case rules.Excludes(inside.Path, inside.Kind == job.Dir):
			err = errExcludedInTheWay
		case inside.Kind == job.Dir:
			_, err = MustEmpty(ctx, spec, dest, rules, inside.Path)
		}
		return err
	})
	return holdsAnything && err == nil, err
}
