package run

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/storage"
	"haul/internal/storage/pipe"
)

// Download writes a job's Sources to a stream, one after the other, as client.Download describes. The job has no Dest.
func (r *Runner) Download(ctx context.Context, j Job, c Caller, to io.Writer) (job.Summary, error) {
	t, release := r.newTask(j, c)
	defer release()
	if err := t.checkStream(downloadFields); err != nil {
		return job.Summary{}, err
	}
	if len(j.Sources) == 0 {
		return job.Summary{}, Usage("there is no source", "name at least one")
	}
	t.Mode, t.Dest, t.Follow = job.Copy, streamEnd, true
	if r.Logins == nil { // Each file is a job of its own, and they share their logins.
		t.logins.keepOpen, t.logins.sshListens = true, !j.DryRun
	}
	return t.logged(ctx, r.Names, func(t task, ctx context.Context) (job.Summary, error) { return t.download(ctx, to) })
}

func (t task) download(ctx context.Context, to io.Writer) (job.Summary, error) {
	d := download{task: t, to: to}
	started := time.Now()
	err := d.writeAll(ctx, t.Sources)
	d.total.Elapsed, d.total.Durable = time.Since(started), false
	d.total.Verified = err == nil && !t.DryRun && !d.unverified
	return d.total, err
}

// download writes files to one stream.
type download struct {
	task
	to    io.Writer
	total job.Summary
	// unverified says that some file was checked by its size alone.
	unverified bool
}

func (d *download) writeAll(ctx context.Context, operands []Location) error {
	ask := d.AskPassword
	for i, operand := range operands {
		d.Sources = []Location{operand}
		if i == 0 || operand.At("") != operands[i-1].At("") { // A password is asked for once, and never offered to another server.
			d.AskPassword = ask
			d.rememberPasswords()
		}
		expanded, err := d.expandWildcards(ctx)
		if err != nil {
			expanded.Sources = nil
			err = d.failAlone(ctx, operand, err, len(operands) == 1)
		}
		for j := 0; j < len(expanded.Sources) && err == nil; j++ {
			err = d.writeOne(ctx, expanded.Sources[j], len(operands) == 1 && len(expanded.Sources) == 1)
		}
		if err != nil {
			return err
		}
	}
	return Outcome(d.total)
}

// writeOne returns an error if the download must end. One of several files fails alone, unless a part of it has been written.
func (d *download) writeOne(ctx context.Context, source Location, isOnly bool) error {
	output := pipe.NewOutput(d.to)
	summary, err := d.transferTo(ctx, source, output)
	earlier := d.total
	d.total = AddAttempt(earlier, summary)
	d.total.Failed = earlier.Failed + summary.Failed
	d.unverified = d.unverified || summary.Files > 0 && !summary.Verified
	switch {
	case err == nil && summary.Failed == 0:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case output.Err() != nil:
		return output.Err()
	case output.Written() > 0:
		return cutShort(source, output.Written(), err)
	case err == nil: // The job has reported its one entry as failed.
		return nil
	}
	return d.failAlone(ctx, source, err, isOnly)
}

// failAlone reports the failure of one of several sources, or returns it if there are no others, or they would meet it too.
func (d *download) failAlone(ctx context.Context, source Location, err error, isOnly bool) error {
	if isOnly || ctx.Err() != nil || errors.Is(err, job.ErrConnection) {
		return err
	}
	d.total.Failed++
	if d.OnEvent != nil {
		d.OnEvent(job.Event{Type: job.Failed, Path: source.String(), Detail: job.AsError(err).Detail()})
	}
	return nil
}

// cutShort is the error for a file of which only a part is in the stream. Err is nil if the job has reported the cause as an event.
func cutShort(source Location, written int64, err error) error {
	failure := job.Error{Code: job.ErrFailed, Cause: "it could not be read"}
	if err != nil {
		failure = *job.AsError(err)
	}
	failure.Path, failure.Remedy = source.String(), "discard the output, and run the whole command again"
	failure.Cause += fmt.Sprintf("; the output has only its first %d bytes", written)
	return &failure
}

// transferTo runs the job for one file.
func (d *download) transferTo(ctx context.Context, source Location, output *pipe.Output) (job.Summary, error) {
	t := d.task
	// A directory is let through, so that the Output refuses it in its own words.
	t.Sources, t.Recursive = []Location{source}, true
	o, err := t.newStream()
	if err != nil {
		return job.Summary{}, err
	}
	o.dest.storage = streamStorage{dest: output}
	if source.IsForeign() {
		opened, err := o.source.open(ctx)
		if err != nil {
			return job.Summary{}, attribute(ctx, source, err)
		}
		o.source.storage = &orderedStorage{Storage: opened}
	}
	summary, err := o.runStream(ctx, func(loss *job.Error) error {
		if output.CanResume() {
			return nil
		}
		return &job.Error{Code: job.ErrConnection, Permanent: true, Cause: loss.Cause + ", and the haul there is too old to carry on with the same version"}
	})
	if failure, ok := errors.AsType[*job.Error](err); ok && failure.Path == "" {
		failure.Path = source.String() // attribute has made a copy.
	}
	return summary, err
}

// orderedStorage makes storage that streams fit to be the source of a download.
type orderedStorage struct {
	Storage
	source pipe.Ordered
}

func (s *orderedStorage) OpenSource(ctx context.Context, spec *job.Spec, selection *filter.Selection) (storage.Source, error) {
	source, err := s.Storage.OpenSource(ctx, spec, selection)
	if err != nil || source.Caps().Streaming.Streams == 0 {
		return source, err
	}
	s.source.Source = source
	return &s.source, nil
}

func (s *orderedStorage) Amend(summary *job.Summary) {
	s.Storage.Amend(summary)
	summary.Verified = summary.Verified && s.source.Proved()
}
