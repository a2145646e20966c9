package record

import (
	"bufio"
	"cmp"
	"strings"

	"github.com/zeebo/xxh3"

	"haul/internal/filter"
	"haul/internal/job"
)

// FailedList is the file that names what a job has left undone, in the form that filter.ReadSelection reads.
// Until the job has run to its end, that is all of the job. So the file is empty only if nothing needs another try.
type FailedList struct {
	name, path string
	format     filter.ListFormat
	// whole is the job's own list of files, or nil.
	whole *filter.Selection

	// The next four concern the present attempt. failures counts its events, and err is the first from its table.
	failed   *filter.Selection
	failures int64
	err      error
	// unusable says that one of its events had a path which cannot be listed.
	unusable bool

	// written is the hash of what the file holds.
	written xxh3.Uint128
}

// OpenFailedList replaces a file with the list of a whole job. The selection is the job's own, may be nil, and must stay open.
func OpenFailedList(name string, format filter.ListFormat, whole *filter.Selection) (*FailedList, error) {
	l := &FailedList{name: name, path: Resolve(name), format: format, whole: whole, failed: new(filter.Selection)}
	if err := l.write(l.eachOfWhole); err != nil {
		return nil, failure(job.ErrUsage, "FailedList", name, err)
	}
	return l, nil
}

// Close releases the list's tables.
func (l *FailedList) Close() { l.failed.Close() }

// BeginAttempt forgets all failures, since a further attempt meets again those that last.
func (l *FailedList) BeginAttempt() {
	l.failed.Close()
	l.failed, l.failures, l.unusable, l.err = new(filter.Selection), 0, false, nil
}

// Note takes an event of the present attempt.
func (l *FailedList) Note(e job.Event) {
	if e.Type == job.HeldBack {
		l.add(e.Path)
	}
	if e.Type != job.Failed && e.Type != job.NoRoom {
		return
	}
	l.failures++
	switch {
	case e.Vanished: // There is nothing left to copy, and a list that named it would fail for ever.
	case e.Extra: // The source lacks it. Only a job that takes its whole directory deletes it.
		dir, _ := job.Split(e.Path)
		l.add(dir)
	case e.Target != "": // A further name can be linked only in a job that has the first.
		l.add(e.Target)
		l.add(e.Path)
	default:
		l.add(e.Path)
	}
}

// add takes a path below the destination.
func (l *FailedList) add(path string) {
	within, isWithin := cmp.Or(l.format.Within, "."), true
	if within != "." {
		path, isWithin = strings.CutPrefix(path, within+"/")
	}
	if !isWithin || !job.ValidPath(path) || path == "." {
		l.unusable = true
		return
	}
	l.err = cmp.Or(l.err, l.failed.Add(path))
}

// Save writes the list for a job, or a pass of one, that has ended with a summary and an error.
func (l *FailedList) Save(s job.Summary, jobErr error) error {
	// An older server does not name all that did not fit, and the removal of sources has failures of its own.
	allNamed := l.failures >= s.Failed && !l.unusable && l.err == nil
	each := l.eachOfWhole
	switch {
	case jobErr == nil:
		each = func(func(string) error) error { return nil }
	case job.RanToEnd(jobErr) && s.Failed == 0: // Another shard has the failures, and may have written them to this very file.
		return nil
	case job.RanToEnd(jobErr) && allNamed:
		each = l.failed.Each
	}
	if err := l.write(each); err != nil {
		return failure(job.ErrFailed, "FailedList", l.name, err)
	}
	return nil
}

func (l *FailedList) eachOfWhole(visit func(path string) error) error {
	if l.whole == nil {
		return visit(".")
	}
	return l.whole.Each(visit)
}

// write leaves a file alone that has these paths already. A watch would take a rewrite inside its source for a change.
func (l *FailedList) write(each func(visit func(path string) error) error) error {
	hash, needsHeading := xxh3.New(), false
	err := each(func(path string) error {
		needsHeading = needsHeading || l.format.Within != "" || l.format.MustQuote(path)
		_, err := hash.WriteString(path + "\x00")
		return err
	})
	if err != nil || hash.Sum128() == l.written {
		return err
	}
	err = replace(l.path, func(w *bufio.Writer) error {
		if needsHeading {
			_, _ = w.WriteString(l.format.Heading()) // The next write returns its error too.
		}
		return each(func(path string) error {
			_, err := w.WriteString(l.format.Item(path))
			return err
		})
	})
	if err == nil {
		l.written = hash.Sum128()
	}
	return err
}
