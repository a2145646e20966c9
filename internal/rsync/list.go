package rsync

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/run"
)

// mostSorted is how many entries of a listing are kept to be sorted. Any more follow as they are found.
const mostSorted = 200_000

var errListedTop = errors.New("the directory itself is all that was asked for")

// lister prints the lines of --list-only.
type lister struct {
	*printer
	rules *filter.Filter
	// held is printed, in rsync's order, when it is full or the listing ends.
	held      []job.Entry
	streaming bool
	failed    int64
}

func (p *printer) list(ctx context.Context, runner *run.Runner, caller run.Caller) error {
	rules, err := filter.Compile(p.command.Job.Rules)
	if err != nil {
		return err
	}
	l := &lister{printer: p, rules: rules}
	defer l.flush()
	for _, source := range p.command.Job.Sources {
		err := l.listSource(ctx, runner, caller, source)
		if errors.Is(err, job.ErrNoSource) {
			l.failed++
			p.println(p.Stderr, "haul: "+err.Error())
		} else if !run.RanToEnd(err) && !errors.Is(err, errListedTop) {
			return err
		}
	}
	return run.Outcome(job.Summary{Failed: l.failed})
}

func (l *lister) listSource(ctx context.Context, runner *run.Runner, caller run.Caller, source run.Location) error {
	j := l.command.Job
	j.Sources, j.AllowPrivileged, j.MissingFailsAlone, j.Dirs = []run.Location{source}, false, false, job.RefuseDirs
	name := path.Base(source.Path)
	if name != "." { // The rules see the directory's own name, which is not in the paths at the source.
		j.Rules = nil
	}
	top := "."
	return runner.ListWithTop(ctx, j, caller, func(e job.Entry) error {
		isTop := e.Path == "."
		if isTop {
			top = name
		}
		e.Path = job.Join(top, e.Path)
		l.add(e)
		if isTop && name != "." && !j.Recursive {
			return errListedTop
		}
		return nil
	})
}

func (l *lister) add(e job.Entry) {
	switch {
	case l.excludes(e):
	case e.Kind == job.Unreadable:
		l.failed++
		l.println(l.Stderr, message("", job.Event{Path: e.Path, Detail: e.Cause}))
	default:
		l.held = append(l.held, e)
		l.streaming = l.streaming || len(l.held) == mostSorted
		if l.streaming {
			l.flush()
		}
	}
}

// excludes reports whether the rules leave out an entry, or a directory above it.
func (l *lister) excludes(e job.Entry) bool {
	for p := e.Path; p != "."; p, _ = job.Split(p) {
		if l.rules.Excludes(p, p != e.Path || e.Kind == job.Dir) {
			return true
		}
	}
	return false
}

func (l *lister) flush() {
	slices.SortFunc(l.held, compareListed)
	for _, e := range l.held {
		l.println(l.Stdout, l.line(e))
	}
	l.held = l.held[:0]
}

// compareListed gives rsync's order: a directory, then its other entries by name, and then its directories.
func compareListed(a, b job.Entry) int {
	directory := func(e job.Entry) string {
		if e.Kind != job.Dir {
			e.Path, _ = job.Split(e.Path)
		}
		return strings.TrimPrefix(e.Path+"/", "./")
	}
	name := func(e job.Entry) string {
		if e.Kind == job.Dir {
			return ""
		}
		return e.Path
	}
	return cmp.Or(strings.Compare(directory(a), directory(b)), strings.Compare(name(a), name(b)))
}

func (l *lister) line(e job.Entry) string {
	width, target := 14, ""
	if l.numbers == digitsOnly {
		width = 11
	}
	if e.Kind == job.Symlink {
		e.Size, e.Mode = int64(len(e.Target)), 0o777
		if !l.command.Job.Omit.Symlinks {
			target = " -> " + escape(e.Target)
		}
	}
	return fmt.Sprintf("%s %*s %s %s%s", modeText(e), width, l.numbers.whole(e.Size), e.ModTime.Std().Format(timeLayout), escape(e.Path), target)
}

var (
	kindLetters    = map[job.Kind]byte{job.File: '-', job.Dir: 'd', job.Symlink: 'l'}
	specialLetters = map[job.SpecialType]byte{job.Pipe: 'p', job.Socket: 's', job.CharDevice: 'c', job.BlockDevice: 'b'}
)

// modeText writes an entry's type and mode as ls -l does.
func modeText(e job.Entry) string {
	text := []byte(fs.FileMode(e.Mode & 0o777).String())
	text[0] = cmp.Or(kindLetters[e.Kind], specialLetters[e.SpecialType], '?')
	for i, letters := range []string{"sS", "sS", "tT"} { // These are for setuid, setgid and sticky, with and without the right to execute.
		switch at := 3 + 3*i; {
		case e.Mode&(0o4000>>i) == 0:
		case text[at] == 'x':
			text[at] = letters[0]
		default:
			text[at] = letters[1]
		}
	}
	return string(text)
}
