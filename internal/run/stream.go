package run

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"time"

	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/session"
	"haul/internal/storage"
)

// This file has what an upload from a stream and a download to a stream share.

// streamEnd stands for the stream wherever a job needs a location.
var streamEnd = Location{Path: "-"}

// The fields of a Job that apply to any stream, to an upload, and to a download. A field that is
// added to Job is refused for streams until it is listed here.
var (
	streamFields = []string{
		"Mode", "DryRun", "Itemize", "Clear", "Compress", "Transport", "RDMADevice", "RDMATrafficClass", "RDMAServiceLevel",
		"Via", "Bind", "RetryFor", "Lanes", "BytesPerSecond",
	}
	uploadFields   = []string{"Dest", "NoFsync", "BackupDir", "Chmod", "Chown", "AllowPrivileged"}
	downloadFields = []string{"Sources", "Follow"}
)

// checkStream refuses a task with a setting that does not apply to it. Own are the fields of its direction.
func (t task) checkStream(own []string) error {
	if t.Records.FailedList+t.Records.Manifest != "" {
		return Usage("{FailedList} and {Manifest} do not apply to a stream", "leave them out")
	}
	for field, value := range reflect.ValueOf(t.Job).Fields() {
		if value.IsZero() || slices.Contains(streamFields, field.Name) || slices.Contains(own, field.Name) {
			continue
		}
		name := field.Name
		if name == "Selected" {
			name = "FilesFrom"
		}
		return Usage("{"+name+"} does not apply to a stream", "leave it out")
	}
	return t.checkRecords()
}

// newStream returns the operation that moves one file. The caller gives it the storage of the end that is the stream.
func (t task) newStream() (*operation, error) {
	spec, err := t.newSpec()
	if err != nil {
		return nil, err
	}
	o := t.newRequest(spec)
	o.dest, o.noData = &endpoint{Location: t.Dest, op: o}, false
	return o, nil
}

// runStream is runOnce for a stream. When a server is lost, it connects again only if cannotResume returns nil.
func (o *operation) runStream(ctx context.Context, cannotResume func(loss *job.Error) error) (summary job.Summary, err error) {
	defer o.source.close()
	defer o.dest.close()
	started := time.Now()
	defer func() { summary.Elapsed = time.Since(started) }()
	server := o.soleServer()
	if server == nil {
		summary, _, err = o.attempt(ctx)
		return summary, attribute(ctx, Location{}, err)
	}
	summary, _, err = o.reconnecting(ctx, func(ctx context.Context) (job.Summary, *session.Client, error) {
		summary, s, err := o.attempt(ctx)
		if !IsConnectionLoss(err) {
			return summary, s, err
		}
		if summary.Files > 0 { // Only the last report was lost.
			return summary, s, nil
		}
		if refusal := cannotResume(job.AsError(err)); refusal != nil {
			err = refusal
		}
		return summary, s, err
	})
	return summary, attribute(ctx, server.Location, err)
}

// streamStorage is the Storage of a job's end that is a stream. It has either a source or a destination.
type streamStorage struct {
	source storage.Source
	dest   storage.WriteFS
}

func (s streamStorage) OpenSource(context.Context, *job.Spec, *filter.Selection) (storage.Source, error) {
	if s.source == nil {
		return nil, errors.ErrUnsupported
	}
	return s.source, nil
}

func (s streamStorage) OpenDest(context.Context, *job.Spec, bool) (storage.WriteFS, error) {
	if s.dest == nil {
		return nil, errors.ErrUnsupported
	}
	return s.dest, nil
}

func (streamStorage) Optional() storage.BackendOptional { return storage.BackendOptional{} }
func (streamStorage) Err() error                        { return nil }
func (streamStorage) Amend(*job.Summary)                {}
func (streamStorage) Close()                            {}
