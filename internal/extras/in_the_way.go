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

var errMountInTheWay = &job.Error{
	Code:   job.ErrFailed,
	Cause:  "a directory that is or holds a mount point has this name at the destination",
	Remedy: "unmount that, or exclude the name",
}

// MustEmpty reports whether a directory that has a file's name must be emptied
// first. It returns an error if this job may not do that.
func MustEmpty(ctx context.Context, spec *job.Spec, dest storage.WriteFS, rules *filter.Filter, dir string) (bool, error) {
	if spec.Delete && spec.OneFileSystem && isMountPoint(ctx, dest, dir) {
		return false, errMountInTheWay
	}
	holdsAnything := false
	err := dest.List(ctx, dir, func(name string) error {
		holdsAnything = true
		if !spec.Delete {
			return storage.ErrDirInTheWay
		}
		if rules == nil && !spec.OneFileSystem {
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
