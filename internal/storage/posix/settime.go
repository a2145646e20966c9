package posix

import (
	"context"

	"haul/internal/job"
)

// SetTime gives a file a modification time, and changes nothing else about it.
func (d *Dest) SetTime(ctx context.Context, path string, t job.Time) error {
	d.changed.Store(true)
	return d.fail(path, "set its time", d.at(path, func(dir *directory, name string) error { return setModTime(dir.fd, name, t) }))
}
