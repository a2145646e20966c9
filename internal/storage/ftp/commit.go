package ftp

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/zeebo/xxh3"

	"haul/internal/async"
	"haul/internal/job"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

// Stage only takes the files over, since FTP has no command that makes them durable.
func (d *Dest) Stage(ctx context.Context, batch []storage.Writer) ([]storage.Staged, []error) {
	parked := make([]storage.Staged, len(batch))
	for i, f := range batch {
		parked[i] = f.(*writer).staged()
		f.(*writer).begun = false // The caller owns the staged file now.
	}
	return parked, make([]error, len(batch))
}

// Commit renames the files, one on each session at a time.
func (d *Dest) Commit(_ context.Context, batch []storage.Staged) []error {
	ctx := d.client.cleanupCtx
	errs := make([]error, len(batch))
	async.Each(len(batch), d.client.Sessions, func(i int) {
		p := batch[i]
		errs[i] = d.client.userError(d.locate(p.Path), "rename it into place", d.replace(ctx, p))
		if storage.IsFatal(errs[i]) {
			staging.Release(p.Name)
			d.heartbeat.release(p.HiddenPath())
		} else if errs[i] != nil {
			d.discard(p)
		}
	})
	return errs
}

// replace gives a staged file its final name. An empty directory with that name is removed first.
func (d *Dest) replace(ctx context.Context, p storage.Staged) error {
	if err := d.trials.checkNewNameNow(ctx, p.Path, job.File); err != nil { // A lookalike may have come since it was staged.
		return err
	}
	old, err := d.catalog.get(d.split(p.Path))
	if err != nil {
		return err
	}
	if old != nil && old.Kind == job.Dir {
		if err := d.Remove(ctx, p.Path, job.Dir); err != nil {
			holdsAnything := errors.Is(d.List(ctx, p.Path, func(string) error { return storage.ErrDirInTheWay }), storage.ErrDirInTheWay)
			if holdsAnything && !storage.IsFatal(err) {
				return storage.ErrDirInTheWay
			}
			return err
		}
		old = nil
	}
	err = d.rename(ctx, p.HiddenPath(), p.Path)
	if _, refused := errors.AsType[targetError](err); refused && old != nil {
		err = d.replaceInSteps(ctx, p)
	}
	if err == nil {
		d.topChecker.note(p.Path)
		d.dropAside(p.Path)
	}
	return err
}

// asidePrefix begins the name of an old version that has stepped aside. It is removed only once another version has its name.
const asidePrefix = ownPrefix + "old-"

func asideName(name string) string { return fmt.Sprintf("%s%016x", asidePrefix, xxh3.HashString(name)) }

func (d *Dest) asideOf(at string) storage.Staged {
	_, name := d.split(at)
	return storage.Staged{Path: at, Name: asideName(name)}
}

// dropAside removes an old version that an earlier job has set aside. The path must be known to hold a file.
func (d *Dest) dropAside(at string) {
	aside := d.asideOf(at)
	if n, _ := d.catalog.get(d.split(aside.HiddenPath())); n != nil {
		d.discard(aside)
	}
}

// replaceInSteps is for servers on Windows, which do not rename over a file. The old version steps
// aside in the same batch in which the new one takes its name, so that no crash here can come between.
func (d *Dest) replaceInSteps(ctx context.Context, p storage.Staged) error {
	d.dropAside(p.Path)
	aside := d.asideOf(p.Path)
	err := d.rename(ctx, p.HiddenPath(), p.Path, "RNFR "+d.locate(p.Path), "RNTO "+d.locate(aside.HiddenPath()))
	if err == nil {
		d.discard(aside)
		return nil
	}
	backErr := d.rename(ctx, aside.HiddenPath(), p.Path)
	if _, refused := errors.AsType[targetError](backErr); !refused {
		return err
	}
	d.catalog.remove(d.split(p.Path))
	return &job.Error{Code: job.ErrFailed, Cause: "the server lets nothing have this name (" + err.Error() + "), and its old version is now " + aside.Name + " beside it",
		Remedy: "have that put right on the server; the old version stays until a new one has the name"}
}

// Withdraw takes a file from under its final name. If the job dies, the next one sweeps it away.
func (d *Dest) Withdraw(_ context.Context, at string) (storage.Staged, error) {
	ctx := d.client.cleanupCtx
	p := storage.Staged{Path: at, Name: newStagingName(&job.Entry{Path: at})}
	err := cmp.Or(d.trials.checkExisting(ctx, at, job.File), d.trials.checkHidden(at))
	if err == nil {
		err = d.rename(ctx, at, p.HiddenPath())
	}
	if err == nil {
		d.heartbeat.hold(p.HiddenPath())
	}
	return p, d.client.userError(d.locate(at), "withdraw it", err)
}

// targetError is a rename that was refused for its new name.
type targetError struct{ reply }

func (e targetError) Unwrap() error { return e.reply }

// rename takes two of the job's paths in one directory. It sends the commands ahead in the same batch,
// and also the one that gives an uploaded file its modification time.
func (d *Dest) rename(ctx context.Context, from, to string, ahead ...string) error {
	dir, oldName := d.split(from)
	n, err := d.catalog.get(dir, oldName)
	if err != nil {
		return err
	}
	unstamped := n != nil && n.PendingTime != nil
	if unstamped {
		n.Time = *n.PendingTime
		ahead = append(ahead, d.timeCommand(d.locate(from), n.Time))
	}
	tries := 0
	err = d.client.retryWithSession(d.client.cleanupCtx, func(s *session) error {
		tries++
		replies, err := s.exchange(append(ahead, "RNFR "+d.locate(from), "RNTO "+d.locate(to))...)
		if err != nil {
			return err
		}
		source, target := replies[len(ahead)], replies[len(ahead)+1]
		if !source.ok() {
			return source
		} else if !target.ok() {
			s.unusable = true // A later RNTO might still apply to this file.
			return targetError{target}
		}
		if unstamped {
			stamp := replies[len(ahead)-1]
			n.InexactTime = !stamp.ok()
			d.noteTime(stamp)
		}
		return nil
	})
	if _, refused := errors.AsType[reply](err); refused && tries > 1 && n != nil && d.hasArrived(ctx, n, from, to) {
		err = nil
	}
	if err != nil {
		return err
	}
	d.catalog.remove(dir, oldName)
	if n != nil {
		_, newName := d.split(to)
		n.Name, n.PendingTime = []byte(newName), nil
		d.catalog.put(dir, n)
	}
	d.heartbeat.release(from)
	return nil
}

// hasArrived reports whether a rename whose reply was lost has been carried out.
func (d *Dest) hasArrived(ctx context.Context, n *node, from, to string) bool {
	_, err := d.client.stat(ctx, d.locate(from))
	now, _ := d.client.stat(ctx, d.locate(to))
	if !isNotExist(err) || now == nil || now.Size != n.Size {
		return false
	}
	return n.InexactTime || now.InexactTime || d.metadata.noTimes.Load() || now.Time.Sec == n.Time.Sec
}
