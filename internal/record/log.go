package record

import (
	"cmp"
	"fmt"
	"os"
	"time"

	"haul/internal/job"
	"haul/internal/wording"
)

// logBuffer is how many bytes of changes may wait to be written. They also wait no longer than for the next event of another kind.
const logBuffer = 32 << 10

// Log is the file to which jobs append a line for each change, failure and outcome. Several processes may share it.
type Log struct {
	name  string
	file  *os.File
	words wording.Job
	// pending has whole lines, so that those of another process never land inside one.
	pending []byte
	err     error
}

// OpenLog opens a file, and appends a line that says what job begins.
func OpenLog(name string, words wording.Job, what string) (*Log, error) {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return nil, failure(job.ErrUsage, "LogFile", name, err)
	}
	words.Itemized = true
	l := &Log{name: name, file: file, words: words}
	l.Print(words.Tense("started ", "started a dry run of ") + what)
	if l.err != nil {
		file.Close()
		return nil, failure(job.ErrUsage, "LogFile", name, l.err)
	}
	return l, nil
}

// Note takes any event. Progress, which comes at least once a second, writes what is pending.
func (l *Log) Note(e job.Event) {
	if change := l.words.Change(e); change != "" {
		l.add(change)
		if len(l.pending) < logBuffer {
			return
		}
	}
	switch e.Type {
	case job.Failed:
		l.add("failed " + wording.About(e.Path, e.Detail))
	case job.NoRoom:
		l.add("failed " + wording.About(e.Path, "it does not fit at the destination"))
	case job.Notice:
		l.add("notice " + wording.About(e.Path, e.Detail))
	case job.Passed:
		if s := e.Summary; s.Files+s.Updated+s.Deleted+s.Removed+s.Failed > 0 {
			l.add("pass " + l.words.Summary(*s, nil))
		}
	}
	l.flush()
}

// Print appends a line at once. The text must be safe to print.
func (l *Log) Print(text string) {
	l.add(text)
	l.flush()
}

// Close appends the outcome of a job, and returns an error if any line was lost. A job that did not begin has an empty summary.
func (l *Log) Close(s job.Summary, jobErr error) error {
	if s.Transport != "" {
		l.add("summary " + l.words.Summary(s, jobErr))
	}
	if jobErr != nil {
		l.Print("error " + job.AsError(jobErr).Error())
	} else {
		l.Print("done")
	}
	if err := cmp.Or(l.err, l.file.Close()); err != nil {
		return failure(job.ErrFailed, "LogFile", l.name, err)
	}
	return nil
}

func (l *Log) add(text string) {
	l.pending = fmt.Appendf(l.pending, "%s [%d] %s\n", time.Now().Format(time.RFC3339), os.Getpid(), text)
}

// flush lets the job carry on if the log cannot be written.
func (l *Log) flush() {
	if len(l.pending) > 0 {
		_, err := l.file.Write(l.pending)
		l.pending, l.err = l.pending[:0], cmp.Or(l.err, err)
	}
}
