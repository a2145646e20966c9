package settle

import (
	"bytes"
	"path"
	"regexp"
	"strings"
	"time"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/storage"
)

const (
	// textSample is how much of a file's beginning tells whether it is text.
	textSample = 4096
	// Text that has gained less than trickleRate bytes a second over trickleTime is no dump, which is written at once.
	trickleRate, trickleTime = 100_000, time.Minute
)

// logName matches, in lower case, names such as log.run, run_log.txt, slurm-7.out, job.o7 and events.jsonl.
var logName = regexp.MustCompile(`(^|[._-])(log|stdout|stderr)(\.|$)|\.(out|err|jsonl|ndjson|[oe][0-9]+)$`)

// namedLikeLog reports whether a file's name is one that logs commonly have.
func namedLikeLog(name string) bool { return logName.MatchString(strings.ToLower(name)) }

// isLog reports whether each state of a growing file is of use to a reader. A dump that is being
// written for the first time only grows too, and must wait until it has settled. So a file needs some evidence.
func isLog(files storage.GrowingFiles, item *storage.Info, seen growth) bool {
	_, name := job.Split(item.Path)
	if fileset.NamedLikeRoot(name) {
		return false
	}
	if strings.EqualFold(path.Ext(name), ".log") {
		return true
	}
	head, err := files.Head(item, textSample)
	if err != nil || !isPlainText(head) {
		return false
	}
	trickles := seen.over >= trickleTime && float64(seen.bytes) < trickleRate*seen.over.Seconds()
	return namedLikeLog(name) || trickles || files.HasAppender(item)
}

// isPlainText is false for binary data, and for XML and VTK, which cannot be read without their end.
func isPlainText(head []byte) bool {
	start := bytes.TrimLeft(head, "\ufeff \t\r\n")
	if bytes.HasPrefix(start, []byte("<")) || bytes.HasPrefix(start, []byte("# vtk")) {
		return false
	}
	const usualControls = "\a\b\t\n\v\f\r\x1b"
	return !bytes.ContainsFunc(head, func(r rune) bool { return r < ' ' && !strings.ContainsRune(usualControls, r) })
}
