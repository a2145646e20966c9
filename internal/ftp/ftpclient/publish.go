package ftpclient

import (
	"cmp"
	"crypto/rand"
	"errors"

	"haul/internal/job"
	"haul/internal/store"
)

// Publish renames checked files into place. It returns each file's error, and discards those that have one.
func (d *Dest) Publish(batch []store.Staged) []error {
	parked, _ := d.Park(batch)
	return d.Place(parked)
}

// Park is Publish up to the rename, which leaves nothing to do.
func (d *Dest) Park(batch []store.Staged) ([]store.Parked, []error) {
	parked := make([]store.Parked, len(batch))
	for i, f := range batch {
		parked[i] = f.(*staged).parked()
		f.(*staged).begun = false // it is the caller's now
	}
	return parked, make([]error, len(batch))
}

// Place is the rest of Publish.
func (d *Dest) Place(batch []store.Parked) []error {
	errs := make([]error, len(batch))
	store.Each(len(batch), d.Sessions, func(i int) {
		p := batch[i]
		if errs[i] = d.explain(d.locate(p.Path), "rename it into place", d.replace(p)); store.Fatal(errs[i]) {
			store.ForeignName(p.Name).Forsake()
		} else if errs[i] != nil {
			d.Drop(p)
		}
	})
	return errs
}

// replace renames over whatever has the name, be it an empty directory.
func (d *Dest) replace(p store.Parked) error {
	old, err := d.catalog.get(d.split(p.Path))
	if err != nil {
		return err
	}
	if old != nil && old.Kind == job.Dir {
		if err := d.Remove(p.Path, job.Dir); err != nil {
			return err
		}
		old = nil
	}
	err = d.rename(p.Where(), p.Path)
	if _, refused := errors.AsType[targetError](err); !refused || old == nil {
		return err
	}
	// Servers on Windows do not rename over a file, so the old version steps aside.
	aside, asideErr := d.Withdraw(p.Path)
	if asideErr != nil {
		return err
	}
	if err = d.rename(p.Where(), p.Path); err != nil {
		return cmp.Or(d.putBack(aside), err)
	}
	d.Drop(aside)
	return nil
}

// putBack gives a file that may not have its name again one that is never swept away.
func (d *Dest) putBack(aside store.Parked) error {
	err := d.rename(aside.Where(), aside.Path)
	if _, refused := errors.AsType[targetError](err); !refused {
		return err
	}
	if kept := (store.Parked{Path: aside.Path, Name: ".haul-old-" + rand.Text()}); d.rename(aside.Where(), kept.Where()) == nil {
		aside = kept
	}
	return &job.Error{Code: job.ErrFailed, Cause: "the server lets nothing have this name (" + err.Error() + "), and its old version is now " + aside.Name + " beside it",
		Remedy: "rename that on the server before the next run"}
}

// Withdraw takes a file from under its final name. If the job dies, the next one sweeps it away.
func (d *Dest) Withdraw(at string) (store.Parked, error) {
	p := store.Parked{Path: at, Name: string(store.NewForeignName(&job.Entry{Path: at}))}
	return p, d.explain(d.locate(at), "withdraw it", d.rename(at, p.Where()))
}

// targetError is a rename that was refused for its new name.
type targetError struct{ reply }

func (e targetError) Unwrap() error { return e.reply }

// rename takes job's paths in one directory.
func (d *Dest) rename(from, to string) error {
	dir, oldName := d.split(from)
	n, err := d.catalog.get(dir, oldName)
	if err != nil {
		return err
	}
	tries := 0
	err = d.do(d.life, func(s *session) error {
		tries++
		replies, err := s.exchange("RNFR "+d.locate(from), "RNTO "+d.locate(to))
		switch {
		case err != nil:
			return err
		case !replies[0].ok():
			return replies[0]
		case !replies[1].ok():
			s.spoilt = true // a later RNTO might still apply to this file
			return targetError{replies[1]}
		}
		return nil
	})
	if _, refused := errors.AsType[reply](err); refused && tries > 1 && n != nil && d.hasArrived(n, from, to) {
		err = nil
	}
	if err != nil {
		return err
	}
	if d.catalog.remove(dir, oldName); n != nil {
		_, newName := d.split(to)
		n.Name = []byte(newName)
		d.catalog.put(dir, n)
	}
	return nil
}

// hasArrived reports whether a rename whose reply was lost has been carried out.
func (d *Dest) hasArrived(n *node, from, to string) bool {
	_, err := d.lookThrough(d.locate(from))
	now, _ := d.lookThrough(d.locate(to))
	return absent(err) && now != nil && now.Size == n.Size && (n.Rough || now.Rough || now.Time.Sec == n.Time.Sec)
}
