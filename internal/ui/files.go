package ui

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize/english"

	"haul/internal/job"
	"haul/internal/run"
)

// FileReport shows an operation on files. It is used by one goroutine at a time.
type FileReport struct {
	output
	op job.FileOperation
	// itemized says that a failure has been shown.
	itemized bool
}

// NewFileReport returns a report, which Finish must end.
func NewFileReport(o Options, op job.FileOperation) *FileReport {
	return &FileReport{output: bufferedOutput(o), op: op}
}

type fileChangeObject struct {
	Type string `json:"type"`
	jsonPath
	To      string `json:"to,omitempty"`
	ExactTo []byte `json:"to_base64,omitempty"`
	Kind    string `json:"kind"`
	Size    int64  `json:"size"`
	DryRun  bool   `json:"dry_run,omitempty"`
}

type usageObject struct {
	Type string `json:"type"`
	jsonPath
	Kind  string `json:"kind"`
	Bytes int64  `json:"bytes"`
	Files int64  `json:"files"`
}

type fileSummaryObject struct {
	Type    string `json:"type"`
	Files   int64  `json:"files"`
	Dirs    int64  `json:"directories"`
	Bytes   int64  `json:"bytes"`
	Failed  int64  `json:"files_failed"`
	Durable bool   `json:"durable"`
	DryRun  bool   `json:"dry_run,omitempty"`
}

// fileVerbs has the words for each operation that changes names, and the type of its JSON objects.
var fileVerbs = map[job.FileOperation]struct{ did, would, object string }{
	job.RemoveFiles: {"removed", "would remove", "deleted"},
	job.MoveFiles:   {"moved", "would move", "moved"},
	job.MakeDirs:    {"made", "would make", "made"},
}

func (r *FileReport) verb() string { return r.tense(fileVerbs[r.op].did, fileVerbs[r.op].would) }

// printStderr flushes standard output first, to keep the two in order.
func (r *FileReport) printStderr(line string) {
	r.flush()
	fmt.Fprint(r.Stderr, line)
}

// Event shows one event. It returns an error once the output cannot be written.
func (r *FileReport) Event(e job.FileEvent) error {
	switch e.Type {
	case job.FileRemoved, job.FileMoved, job.DirMade:
		r.changed(e)
	case job.FileCounted:
		r.printf("%9s  %s\n", size(e.Size), job.Printable(e.Path))
		r.emit(usageObject{"usage", newJSONPath(e.Path), e.Kind.String(), e.Size, e.Files})
	case job.FileFailed:
		r.itemized = true
		r.emit(causeObject{Type: "error", jsonPath: newJSONPath(e.Path), Cause: e.Detail})
		r.printStderr(message("", e.Path, e.Detail))
	case job.FileNotice:
		if r.JSON && !r.Quiet {
			r.emit(messageObject{Type: "notice", jsonPath: newJSONPath(e.Path), Message: e.Detail})
		} else if !r.Quiet {
			r.printStderr(message("notice: ", e.Path, e.Detail))
		}
	}
	return r.failure()
}

func (r *FileReport) changed(e job.FileEvent) {
	if !r.shows(job.Deleted) {
		return
	}
	var slash string
	if e.Kind == job.Dir {
		slash = "/"
	}
	line := r.verb() + " " + job.Printable(e.Path+slash)
	if e.Type == job.FileMoved {
		line += " to " + job.Printable(e.To+slash)
	}
	r.printf("%s\n", line)
	r.emit(fileChangeObject{fileVerbs[r.op].object, newJSONPath(e.Path), e.To, bytesUnlessUTF8(e.To), e.Kind.String(), e.Size, r.DryRun})
}

// Finish reports the outcome, and returns like Reporter.Finish.
func (r *FileReport) Finish(t job.FileTotals, err error) error {
	// An error that only counts the failures already listed gets no object of its own.
	if err != nil && (!run.RanToEnd(err) || !r.itemized) {
		r.emit(newFailureObject(err))
	}
	r.emit(fileSummaryObject{"summary", t.Files, t.Dirs, t.Bytes, t.Failed, t.Durable, r.DryRun})
	r.flush()
	if r.op != job.CountFiles && t.Files+t.Dirs > 0 && !r.JSON && !r.Quiet {
		fmt.Fprintln(r.Stderr, r.summaryLine(t, err))
	}
	return r.conclude(err)
}

func (r *FileReport) summaryLine(t job.FileTotals, err error) string {
	var parts []string
	if t.Files > 0 {
		parts = append(parts, plural(t.Files, "file")+" ("+size(t.Bytes)+")")
	}
	if t.Dirs > 0 {
		parts = append(parts, english.Plural(int(t.Dirs), "directory", "directories"))
	}
	line := r.verb() + " " + strings.Join(parts, " and ")
	switch {
	case !run.RanToEnd(err):
		return "stopped early: " + line
	case !t.Durable && !r.DryRun:
		return line + "; not flushed to stable storage"
	}
	return line
}
