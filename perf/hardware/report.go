package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"haul/internal/job"
)

const leftOut = `The report leaves out the nodes' names and addresses, user names, temporary directories and the token.
The check leaves out QUIC and UDP, long and lossy paths, several jobs at once, and faults such as a pulled cable.
Its copies are too short to show a rate.`

// report prints results as they come, as plain text without what is private.
type report struct {
	out io.Writer
	// private maps a text to what is printed in its place.
	private map[string]string
	failed  []string
}

func (r *report) hide(text, instead string) { r.private[text] = instead }

func (r *report) heading(title string) { fmt.Fprintf(r.out, "\n%s\n", title) }

// printf prints indented lines.
func (r *report) printf(format string, args ...any) {
	// One address may begin with the other, so the longer text is tried first.
	var pairs []string
	for _, text := range slices.SortedFunc(maps.Keys(r.private), func(a, b string) int { return cmp.Compare(len(b), len(a)) }) {
		pairs = append(pairs, text, r.private[text])
	}
	text := strings.NewReplacer(pairs...).Replace(fmt.Sprintf(format, args...))
	for line := range strings.SplitSeq(strings.TrimRight(text, "\n"), "\n") {
		fmt.Fprintln(r.out, " ", job.Printable(strings.ReplaceAll(line, "\t", "    ")))
	}
}

// result records a check, which has passed if err is nil.
func (r *report) result(check string, err error) {
	if err == nil {
		r.printf("PASS %s", check)
		return
	}
	r.failed = append(r.failed, check)
	r.printf("FAIL %s: %v", check, err)
}

func (r *report) finish() (passed bool) {
	r.heading("Left out")
	r.printf(leftOut)
	if len(r.failed) > 0 {
		r.heading("Result: FAIL (" + strings.Join(r.failed, "; ") + ")")
		return false
	}
	r.heading("Result: PASS")
	return true
}
