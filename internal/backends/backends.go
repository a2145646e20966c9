// Package backends has the table of the kinds of storage that a job's runner can open itself.
// To add one, give its scheme a line in All and in run.ParseLocation.
package backends

import (
	"context"

	"haul/internal/job"
	"haul/internal/run"
	"haul/internal/storage"
	"haul/internal/storage/posix"
)

// All returns the value for run.Runner.Backends.
func All() map[string]run.Connector {
	return map[string]run.Connector{run.Local: connectLocal, run.FTP: connectFTP, run.FTPS: connectFTP}
}

// local is this host's file system, which has no connection to lose.
type local struct{ storage.Backend }

func connectLocal(context.Context, run.End) (run.Storage, error) { return local{posix.Local()}, nil }

func (local) Err() error         { return nil }
func (local) Amend(*job.Summary) {}
