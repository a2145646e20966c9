package storage

import (
	"context"
	"errors"

	"haul/internal/job"
)

// Renamer moves names within a back end, for `haul mv`. Its paths are operands. It is safe for concurrent use.
type Renamer interface {
	// Rename gives a file, a symlink or a directory another name, in one step. It follows neither name. It replaces a file or
	// symlink, and for a directory an empty directory. That is durable after SyncDir of both directories.
	Rename(ctx context.Context, from, to string) error
	// SyncDir makes the names in a directory durable, if the storage can. A directory that has gone is no error.
	SyncDir(ctx context.Context, dir string) error
}

var (
	// ErrOtherFileSystem means that no rename leads from one of two directories to the other.
	ErrOtherFileSystem = errors.New("the two names lie on different file systems")
	// ErrIntoItself is the failure of a directory whose new name lies inside it.
	ErrIntoItself = &job.Error{Code: job.ErrUsage, Cause: "a directory cannot be moved into itself", Remedy: "name a destination outside it"}
)
