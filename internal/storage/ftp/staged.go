package ftp

import (
	"context"
	"errors"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/storage"
	"haul/internal/storage/posix"
)

// resumable is the least of an unfinished file that is worth leaving on the server for a rerun.
const resumable = 1 << 20

// staged is a file under its temporary name on the server. One goroutine at a time has it.
type staged struct {
	dest  *Dest
	entry *job.Entry
	name  posix.ForeignName
	// begun says that the server may have some of it, and whole that it has been checked.
	begun, whole bool
	// fromElsewhere says that a job on another host began it.
	fromElsewhere bool
}

var errSymlink = &job.Error{Code: job.ErrFailed, Cause: "FTP cannot make a symlink", Remedy: "copy what it points to with -L, or exclude it"}

// Create begins a new version of e. The server hears of it only if its name has to be tried.
func (d *Dest) Create(ctx context.Context, e *job.Entry) (storage.Writer, error) {
	f, err := d.newStaged(e)
	if err != nil {
		return nil, err
	}
	return f, nil
}

func (d *Dest) newStaged(e *job.Entry) (*staged, error) {
	if e.Kind != job.File {
		return nil, errSymlink
	}
	if err := d.admit(e.Path, job.File); err != nil {
		return nil, err
	}
	f := &staged{dest: d, entry: e, name: posix.NewForeignName(d.stagedAs(e))}
	d.heartbeat.hold(f.parked().HiddenPath())
	return f, nil
}

// restart discards what has been sent, and takes a new name, which no earlier transfer can still have open.
func (f *staged) restart() {
	f.Discard()
	f.name, f.fromElsewhere = posix.NewForeignName(f.dest.stagedAs(f.entry)), false
	f.dest.heartbeat.hold(f.parked().HiddenPath())
}

// stagedAs keeps what was sent in blocks, and may have gaps, from passing for the first part of a stream.
func (d *Dest) stagedAs(e *job.Entry) *job.Entry {
	_, name := d.split(e.Path)
	as := &job.Entry{Path: name, Size: e.Size, ModTime: e.ModTime}
	if d.server.takesBlocks() {
		as.Size = ^as.Size
	}
	return as
}

func (f *staged) parked() storage.Staged {
	return storage.Staged{Path: f.entry.Path, Name: string(f.name)}
}
func (f *staged) file() string { return f.dest.locate(f.parked().HiddenPath()) }

var errCarried = errors.New("a file on an FTP server is written only by its carrier")

func (*staged) WriteAt([]byte, int64) (int, error)           { return 0, errCarried }
func (*staged) ID() storage.FileID                           { return storage.FileID{} }
func (*staged) Zero(ranges.Range) error                      { return errCarried }
func (*staged) CopyFrom(storage.Reader, []byte, int64) error { return errCarried }
func (*staged) Open() (storage.Reader, error)                { return nil, errCarried }
func (*staged) Checkpoint() error                            { return nil }

// Contents lends the source's file, which is what has been sent.
func (f *staged) Contents(use func(fileset.Contents)) {
	if file := f.dest.openOrigin(f.entry.Path, f.entry.Size, f.entry.ModTime); file != nil {
		defer file.Close()
		use(file)
	}
}

// Seal sends an empty file, which the carrier is not given.
func (f *staged) Seal() error {
	if f.whole {
		return nil
	} else if f.entry.Size > 0 {
		return errCarried
	}
	return (&upload{staged: f, step: blockSize}).run(f.dest.job)
}

func (f *staged) Discard() {
	if f.begun {
		f.begun = false
		f.dest.discard(f.parked())
	} else if !f.whole { // Or else Park has handed it on.
		f.dest.heartbeat.release(f.parked().HiddenPath())
	}
}

func (f *staged) KeepForResume() {
	if f.begun && (f.whole || f.entry.Size >= resumable) {
		f.dest.KeepForResume(context.TODO(), f.parked(), f.entry.Size)
	} else {
		f.Discard()
	}
}

// discard removes a staged file. What cannot be removed now is swept by the next job.
func (d *Dest) discard(p storage.Staged) {
	if err := d.removeOwn("DELE", d.locate(p.HiddenPath())); err != nil {
		posix.ForeignName(p.Name).Forsake()
	}
	d.catalog.remove(d.split(p.HiddenPath()))
	d.heartbeat.release(p.HiddenPath())
}

// KeepForResume keeps a staged file for a rerun to take up, unless it is empty.
func (d *Dest) KeepForResume(ctx context.Context, p storage.Staged, size int64) {
	if size == 0 {
		d.discard(p)
		return
	}
	posix.ForeignName(p.Name).Forsake()
	d.heartbeat.release(p.HiddenPath())
}

// Discard removes a staged file, or else leaves that to the next job.
func (d *Dest) Discard(_ context.Context, p storage.Staged) { d.discard(p) }
