package ftp

import (
	"context"
	"errors"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

// resumable is the least of an unfinished file that is worth leaving on the server for a rerun.
const resumable = 1 << 20

// writer is a storage.Uploader for a file under its staging name on the server. One goroutine at a time has it.
type writer struct {
	dest *Dest
	// ctx is that of Create or Resume, and is for Seal and Contents.
	ctx   context.Context
	entry *job.Entry
	name  string
	// begun says that the server may have some of it, and whole that it has been checked.
	begun, whole bool
	// fromElsewhere says that a job on another host began it.
	fromElsewhere bool
}

var errSymlink = &job.Error{Code: job.ErrFailed, Cause: "FTP cannot make a symlink", Remedy: "copy what it points to with -L, or exclude it"}

// Create begins a new version of e. It sends commands only if the name has to be tried.
func (d *Dest) Create(ctx context.Context, e *job.Entry) (storage.Writer, error) {
	if e.Kind != job.File {
		return nil, errSymlink
	}
	if err := d.trials.checkNewName(ctx, e.Path, job.File); err != nil {
		return nil, err
	}
	w := &writer{dest: d, ctx: ctx, entry: e, name: newStagingName(d.stagedAs(e))}
	d.heartbeat.hold(w.staged().HiddenPath())
	return w, nil
}

// restart discards what has been sent, and takes a new name, which no earlier transfer can still have open.
func (w *writer) restart() {
	w.Discard()
	w.name, w.fromElsewhere = newStagingName(w.dest.stagedAs(w.entry)), false
	w.dest.heartbeat.hold(w.staged().HiddenPath())
}

// stagedAs returns the entry from which a file's staging name is made. An upload in MODE E
// may have gaps, so it gets another name than a stream, and is never resumed as one.
func (d *Dest) stagedAs(e *job.Entry) *job.Entry {
	_, name := d.split(e.Path)
	as := &job.Entry{Path: name, Size: e.Size, ModTime: e.ModTime}
	if d.client.server.takesBlocks() {
		as.Size = ^as.Size
	}
	return as
}

func (w *writer) staged() storage.Staged {
	return storage.Staged{Path: w.entry.Path, Name: w.name}
}
func (w *writer) file() string { return w.dest.locate(w.staged().HiddenPath()) }

func (*writer) WriteAt([]byte, int64) (int, error)           { return 0, errors.ErrUnsupported }
func (*writer) ID() storage.FileID                           { return storage.FileID{} }
func (*writer) Zero(ranges.Range) error                      { return errors.ErrUnsupported }
func (*writer) CopyFrom(storage.Reader, []byte, int64) error { return errors.ErrUnsupported }
func (*writer) Open() (storage.Reader, error)                { return nil, errors.ErrUnsupported }
func (*writer) Checkpoint() error                            { return nil }

// Contents lends the original if there is one, since reading the file back takes a transfer.
func (w *writer) Contents(use func(fileset.Contents)) {
	file := w.dest.contents(w.ctx, w.file(), w.entry)
	defer file.Close()
	use(file)
}

// Seal sends an empty file, for which Upload is not called.
func (w *writer) Seal() error {
	if w.whole {
		return nil
	} else if w.entry.Size > 0 {
		return errors.ErrUnsupported
	}
	return (&upload{writer: w}).run(w.ctx)
}

func (w *writer) Discard() {
	if w.begun {
		w.begun = false
		w.dest.discard(w.staged())
	} else if !w.whole { // A whole file that is not begun has been handed on by Stage.
		w.dest.heartbeat.release(w.staged().HiddenPath())
	}
}

func (w *writer) KeepForResume() {
	if w.begun && !w.entry.Unsized && (w.whole || w.entry.Size >= resumable) {
		w.dest.resumer.KeepForResume(w.ctx, w.staged(), w.entry.Size)
	} else {
		w.Discard()
	}
}

// discard removes a staged file. What cannot be removed now is swept by the next job.
func (d *Dest) discard(p storage.Staged) {
	if err := d.client.removeOwn("DELE", d.locate(p.HiddenPath())); err != nil {
		staging.Release(p.Name)
	}
	d.catalog.remove(d.split(p.HiddenPath()))
	d.heartbeat.release(p.HiddenPath())
}

// Discard removes a staged file, or else leaves that to the next job.
func (d *Dest) Discard(_ context.Context, p storage.Staged) { d.discard(p) }
