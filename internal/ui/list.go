package ui

import (
	"cmp"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"
	"time"

	"haul/internal/job"
	"haul/internal/sums"
)

// sortLimit is the most entries that a listing holds in order to sort them.
// Any more follow as they arrive, so that memory stays flat.
const sortLimit = 200_000

// Listing prints the entries of `haul ls`. It is used by one goroutine at a time.
type Listing struct {
	output
	long bool
	// algorithm is set for a list of checksums. terminal says that such a list goes to a terminal.
	algorithm string
	terminal  bool
	reporter  Reporter
	started   time.Time
	counts    job.Summary

	held      []job.Entry
	streaming bool
	// The columns of a long listing only ever widen.
	ownerWidth, groupWidth, sizeWidth int
}

// NewListing returns a listing of names, or if long is set, of their details.
func NewListing(o Options, long bool) *Listing {
	return &Listing{output: bufferedOutput(o), long: long, reporter: New(o), started: time.Now()}
}

// NewSumListing returns a listing in sha256sum's format.
func NewSumListing(o Options, algorithm string) *Listing {
	l := NewListing(o, false)
	l.algorithm, l.terminal = algorithm, isTerminal(o.Stdout)
	return l
}

// Add takes one entry. It returns an error once the output cannot be written.
func (l *Listing) Add(e job.Entry) error {
	switch e.Kind {
	case job.Unreadable:
		l.counts.Failed++
		l.flush() // The reporter must not write into the middle of a line.
		l.reporter.Event(job.Event{Type: job.Failed, Path: e.Path, Detail: e.Cause})
		return l.failure()
	case job.Dir:
	case job.File:
		l.counts.Files++
		l.counts.Bytes += e.Size
	default:
		l.counts.Files++
	}
	if l.long {
		l.widen(e)
	}
	if l.streaming {
		l.print(e)
	} else {
		l.held = append(l.held, e)
	}
	if len(l.held) == sortLimit {
		l.printHeld()
	}
	return l.failure()
}

// Finish prints what is left and the outcome, as Reporter's Finish does.
func (l *Listing) Finish(transport string, err error) error {
	l.printHeld()
	l.flush()
	if l.JSON { // As text, a listing has no summary line.
		l.counts.Transport, l.counts.Elapsed = transport, time.Since(l.started)
	}
	return l.reporter.Finish(l.counts, cmp.Or(l.failure(), err))
}

// printHeld prints the held entries in order. Later ones are printed as they come.
func (l *Listing) printHeld() {
	slices.SortFunc(l.held, func(a, b job.Entry) int { return strings.Compare(a.Path, b.Path) })
	for _, e := range l.held {
		l.print(e)
	}
	l.held, l.streaming = nil, true
}

func (l *Listing) print(e job.Entry) {
	switch {
	case l.algorithm != "" && l.JSON:
		l.emit(sumObject{"sum", newJSONPath(e.Path), e.Size, l.algorithm, hex.EncodeToString(e.Digest)})
	case l.algorithm != "" && l.terminal:
		l.printf("%x  %s\n", e.Digest, job.Printable(e.Path))
	case l.algorithm != "":
		l.printf("%s", sums.Line(e.Digest, e.Path))
	case l.JSON:
		l.emit(newEntryObject(e))
	case l.long:
		l.printLong(e)
	default:
		l.printf("%s%s\n", job.Printable(e.Path), setNote(e))
	}
}

func (l *Listing) widen(e job.Entry) {
	owner, group := principals(e)
	l.ownerWidth = max(l.ownerWidth, len(principalName(owner)))
	l.groupWidth = max(l.groupWidth, len(principalName(group)))
	l.sizeWidth = max(l.sizeWidth, len(strconv.FormatInt(e.Size, 10)))
}

func (l *Listing) printLong(e job.Entry) {
	owner, group := principals(e)
	name := job.Printable(e.Path)
	if e.Kind == job.Symlink {
		name += " -> " + job.Printable(e.Target)
	}
	l.printf("%s %-*s %-*s %*d %s %s%s\n", modeString(e.Kind, e.Mode),
		l.ownerWidth, principalName(owner), l.groupWidth, principalName(group), l.sizeWidth, e.Size,
		e.ModTime.Std().Format(time.DateTime), name, setNote(e))
}

func setNote(e job.Entry) string {
	if e.Set == nil {
		return ""
	}
	return "  [" + describeSet(e.Set) + "]"
}

func principals(e job.Entry) (owner, group *job.Principal) {
	if e.Extra == nil {
		return nil, nil
	}
	return e.Extra.Owner, e.Extra.Group
}

func principalName(p *job.Principal) string {
	switch {
	case p == nil:
		return "-"
	case p.Name == "":
		return strconv.FormatUint(uint64(p.ID), 10)
	}
	return job.Printable(p.Name)
}

// modeString writes a mode as ls does, which fs.FileMode does not.
func modeString(kind job.Kind, mode uint32) string {
	s := []byte("?rwxrwxrwx")
	switch kind {
	case job.File:
		s[0] = '-'
	case job.Dir:
		s[0] = 'd'
	case job.Symlink:
		s[0] = 'l'
	}
	for i := range 9 {
		if mode&(0o400>>i) == 0 {
			s[1+i] = '-'
		}
	}
	// Setuid, setgid and sticky take the places of the execute bits.
	for i, letters := range []string{"sS", "sS", "tT"} {
		switch at := 3 + 3*i; {
		case mode&(0o4000>>i) == 0:
		case s[at] == 'x':
			s[at] = letters[0]
		default:
			s[at] = letters[1]
		}
	}
	return string(s)
}
