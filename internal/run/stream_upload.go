package run

import (
	"context"
	"io"
	"strings"

	"haul/internal/job"
	"haul/internal/storage"
	"haul/internal/storage/pipe"
)

// Upload writes a stream to the file that a job's Dest names, as client.Upload describes. The job has no Sources.
func (r *Runner) Upload(ctx context.Context, j Job, c Caller, from io.Reader) (job.Summary, error) {
	t, release := r.newTask(j, c)
	defer release()
	if err := t.checkStream(uploadFields); err != nil {
		return job.Summary{}, err
	}
	t.Mode, t.Sources = job.Copy, []Location{streamEnd}
	return t.logged(ctx, r.Names, func(t task, ctx context.Context) (job.Summary, error) { return t.upload(ctx, from) })
}

func (t task) upload(ctx context.Context, from io.Reader) (job.Summary, error) {
	name := t.Dest.Path[strings.LastIndexByte(t.Dest.Path, '/')+1:]
	if name == "" || name == "." || name == ".." {
		return job.Summary{}, storage.StreamNeedsName(t.Dest.String())
	}
	o, err := t.newStream()
	if err != nil {
		return job.Summary{}, err
	}
	o.spec.FromStream, o.spec.Operands[0].Name = true, name
	// A new file gets its mode as if a shell at the destination had made it. Where the mode has to be set, this host's umask stands in.
	mode := uint32(0o666)
	o.spec.Omit.Modes = t.Chmod == "" && !t.Dest.IsForeign()
	if !o.spec.Omit.Modes {
		mode &^= umask
	}
	input := pipe.NewInput(from, name, mode)
	defer input.Stop()
	o.source.storage = streamStorage{source: input}
	summary, err := o.runStream(ctx, func(loss *job.Error) error { return cannotUploadAgain(input, loss) })
	if err == nil && summary.Failed > 0 {
		err = &job.Error{Code: job.ErrFailed, Cause: "the stream was not stored", Remedy: "see to the cause and run the whole command again"}
	}
	return summary, err
}

// cannotUploadAgain returns nil if an upload that has lost its server can begin again.
func cannotUploadAgain(input *pipe.Input, loss *job.Error) error {
	failure := &job.Error{Code: job.ErrConnection, Path: loss.Path, Permanent: true, Remedy: "run the whole command again"}
	switch forgotten, ended := input.Progress(); {
	case ended:
		failure.Cause = loss.Cause + "; the stream had ended, so the file is either as it was or the whole stream"
	case forgotten:
		failure.Cause = loss.Cause + "; a stream cannot be read twice, so the file is as it was"
	default:
		return nil
	}
	return failure
}
