package rsync

import (
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"haul/internal/job"
	"haul/internal/run"
)

// verbosity says what is printed, beside errors.
type verbosity struct {
	// levels has rsync's level of each --info item. An item that is absent is off.
	levels map[infoItem]int
	// format is that of a line about a changed entry. It is empty if there are no such lines.
	format  lineFormat
	numbers numberStyle
	// notices is 1 for those that concern the files, 2 to add those about the link, and 3 to add tuning decisions.
	notices int
}

// verbosity works out what the options imply for each other. What --info names counts for most.
func (s *settings) verbosity() verbosity {
	v := verbosity{levels: map[infoItem]int{}, numbers: numberStyle(s.humanReadable)}
	if s.quiet {
		return v
	}
	v.notices, v.levels[infoSkipped] = 1+s.verbose, 1
	if s.verbose > 0 {
		v.levels[infoDeleted], v.levels[infoFileList], v.levels[infoName], v.levels[infoStats] = 1, 1, 1, 1
	}
	if s.verbose > 1 {
		v.levels[infoRemoved] = 1
	}
	if s.stats {
		v.levels[infoStats] = 2
	}
	if s.progress {
		v.levels[infoName], v.levels[infoFileList], v.levels[infoProgress] = 1, 2, 1
	}
	maps.Copy(v.levels, s.info)
	switch {
	case s.outFormat != "":
		v.format = lineFormat(s.outFormat)
	case s.itemize > 0:
		v.format = "%i %n%L"
	case v.levels[infoName] > 0:
		v.format = "%n%L"
	}
	return v
}

// needsEvents reports whether the job must report each entry that it changes.
func (v verbosity) needsEvents() bool {
	return v.format != "" || v.levels[infoDeleted] > 0 || v.levels[infoRemoved] > 0
}

// printer shows one run of a command. It is used by one goroutine at a time.
// The caller of Run learns from its own streams whether a write has failed.
type printer struct {
	Output
	verbosity
	command *Command
	started time.Time

	announced bool
	progress  job.Progress
	// progressShown is when the line of progress was last written. That line has no end until endProgress gives it one.
	progressShown time.Time
	progressOpen  bool
}

func (p *printer) println(w io.Writer, line string) {
	p.endProgress()
	fmt.Fprintln(w, line)
}

// announce prints the line with which rsync begins, once.
func (p *printer) announce() {
	if p.announced || p.levels[infoFileList] == 0 {
		return
	}
	p.announced = true
	j, pulls := &p.command.Job, p.command.pulls()
	switch {
	case j.Recursive && pulls:
		p.println(p.Stdout, "receiving incremental file list")
	case j.Recursive:
		p.println(p.Stdout, "sending incremental file list")
	case j.Dirs == job.ShallowDirs && pulls:
		p.println(p.Stdout, "receiving file list ... done")
	case j.Dirs == job.ShallowDirs:
		p.println(p.Stdout, "building file list ... done")
	}
}

func (p *printer) event(e job.Event) {
	p.announce()
	switch e.Type {
	case job.Copied, job.Updated:
		p.changed(e)
	case job.Deleted:
		p.deleted(e)
	case job.Removed:
		if p.levels[infoRemoved] > 0 {
			p.println(p.Stdout, "sender removed "+escape(e.Path))
		}
	case job.Failed:
		p.failed(e)
	case job.Notice:
		p.notice(e)
	case job.Tuned:
		if p.notices >= 3 {
			p.println(p.Stderr, message("", e))
		}
	case job.Progressed:
		p.progressed(e.Progress)
	}
}

func (p *printer) changed(e job.Event) {
	if e.Linked && e.Earlier != "" { // A file that has not changed since the earlier copy is no news.
		return
	}
	if e.Path == "." && isNew(e) {
		e.Type = job.Copied
		if p.levels[infoName] > 0 || p.format.has("i") {
			p.println(p.Stdout, "created directory "+escape(strings.TrimSuffix(p.command.Job.Dest.Path, "/")))
		}
		if !p.command.listsTop() {
			return
		}
	}
	// Without %i, a line would not tell a change of metadata from a copy. rsync still names such a directory.
	if p.format != "" && (e.Type == job.Copied || e.Kind == job.Dir || p.format.has("i")) {
		p.println(p.Stdout, p.command.line(p.format, e))
	}
}

// listsTop reports whether the destination directory is itself the copy of a source.
func (c *Command) listsTop() bool {
	j := &c.Job
	if !j.Recursive && j.Dirs == job.SkipDirs || j.Selected {
		return false
	}
	return slices.ContainsFunc(j.Sources, func(source run.Location) bool {
		if _, kept, marked := strings.Cut(source.Path, "/./"); j.Relative && marked {
			return path.Clean(kept) == "."
		}
		return standsForContents(source) && (!j.Relative || path.Clean(source.Path) == ".")
	})
}

func (p *printer) deleted(e job.Event) {
	switch {
	case p.format.has("io"):
		p.println(p.Stdout, p.command.line(p.format, e))
	case p.format != "" || p.levels[infoDeleted] > 0:
		p.println(p.Stdout, p.command.line("deleting %n", e))
	}
}

func (p *printer) failed(e job.Event) {
	if e.Vanished {
		p.println(p.Stderr, `file has vanished: "`+escape(e.Path)+`"`)
	} else {
		p.println(p.Stderr, message("", e))
	}
}

func (p *printer) notice(e job.Event) {
	switch e.Topic {
	case job.Reminder: // The user of rsync's flags knows their meaning.
	case job.KindSkipped:
		if e.Kind == job.Dir && p.notices > 0 {
			p.println(p.Stdout, "skipping directory "+escape(e.Path))
		} else if e.Kind != job.Dir && p.levels[infoSkipped] > 0 {
			p.println(p.Stdout, `skipping non-regular file "`+escape(e.Path)+`"`)
		}
	case job.AboutLink:
		if p.notices >= 2 {
			p.println(p.Stderr, message("notice: ", e))
		}
	default:
		if p.notices >= 1 {
			p.println(p.Stderr, message("notice: ", e))
		}
	}
}

func message(label string, e job.Event) string {
	return "haul: " + label + (&job.Error{Path: e.Path, Cause: e.Detail}).Error()
}

// finish ends the output of a job. As in rsync, only one that ran to its end has statistics.
func (p *printer) finish(s job.Summary, ranToEnd bool) {
	if !ranToEnd {
		p.endProgress()
		return
	}
	p.announce()
	if p.levels[infoProgress] > 0 && p.progress.FilesTotal > 0 {
		p.showProgress()
	}
	p.endProgress()
	p.stats(s)
}

// fail shows why a run has failed, unless that is nil, and then rsync's last line.
func (p *printer) fail(why error, code ExitCode) error {
	if why != nil {
		p.println(p.Stderr, "haul: "+job.AsError(p.Explain(why)).Error())
	}
	p.println(p.Stderr, code.Error())
	return code
}
