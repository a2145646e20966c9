package rsync

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"haul/internal/job"
)

func TestExitCodesAreRsyncs(t *testing.T) {
	ran := job.Summary{Transport: "tcp"}
	failed, vanished := job.Summary{Transport: "tcp", Failed: 2, Vanished: 1}, job.Summary{Transport: "tcp", Failed: 1, Vanished: 1}
	lost, refused := &job.Error{Code: job.ErrConnection}, &job.Error{Code: job.ErrRefused}
	tooMany := &job.Error{Code: job.ErrUsage, Topic: job.DeletionRefused}
	for _, c := range []struct {
		line    string
		summary job.Summary
		err     error
		want    ExitCode
	}{
		{"s d", job.Summary{}, job.Usage("", ""), 1},
		{"s h:d", ran, job.Violation(""), 2},
		{"s haul://h/d", job.Summary{}, refused, 5},
		{"s haul://h/d", job.Summary{}, lost, 10},
		{"s d", ran, errors.New("input/output error"), 11},
		{"s h:d", ran, lost, 12},
		{"s d", job.Summary{}, refused, 23},
		{"s d", failed, &job.Error{Code: job.ErrPartial}, 23},
		{"s d", failed, tooMany, 23},
		{"s d", vanished, &job.Error{Code: job.ErrPartial}, 24},
		{"s d", ran, tooMany, 25},
		{"--timeout=9 s h:d", ran, lost, 30},
		{"--stop-after=1 s d", ran, errOutOfTime, 30},
	} {
		if got := mustParse(t, c.line).exitCode(t.Context(), c.summary, c.err); got != c.want || meanings[got] == "" {
			t.Errorf("%s, after %+v, exits %d; want %d", c.line, c.err, got, c.want)
		}
	}
	signalled, cancel := context.WithCancel(t.Context())
	cancel()
	if got := mustParse(t, "s h:d").exitCode(signalled, ran, lost); got != 20 {
		t.Errorf("a signal gives %d", got)
	}
}

func TestNumbersLookAsInRsync(t *testing.T) {
	for style, want := range []string{"1234567 999 1234.50", "1,234,567 999 1,234.50", "1.23M 999 1.23K", "1.18M 999 1.21K"} {
		n := numberStyle(style)
		if got := n.whole(1234567) + " " + n.whole(999) + " " + n.fraction(1234.5); got != want {
			t.Errorf("style %d gives %s, want %s", style, got, want)
		}
	}
}

func TestOptionsChooseTheOutput(t *testing.T) {
	events := []job.Event{
		{Type: job.Copied, Path: "a\n\x1b\xff", Size: 1500, Changes: job.IsNew},
		{Type: job.Updated, Path: "b", Changes: job.NewMode},
		{Type: job.Deleted, Path: "c", Kind: job.Dir},
		{Type: job.Notice, Topic: job.AboutLink, Detail: "slow"},
		{Type: job.Notice, Path: "d", Detail: "odd"},
		{Type: job.Failed, Path: "e", Vanished: true},
	}
	const name, odd, gone = `a\#012\#033\#377`, "haul: notice: d: odd\n", "file has vanished: \"e\"\n"
	for flags, want := range map[string]string{
		"-a":                        odd + gone,
		"-avq --stats":              gone,
		"-ai":                       ">f+++++++++ " + name + "\n.f...p..... b\n*deleting   c/\n" + odd + gone,
		"-a --out-format=%o:%6'l%%": "send: 1,500%\ndel.:     0%\n" + odd + gone,
		"-av --info=stats0":         "sending incremental file list\n" + name + "\ndeleting c/\nhaul: notice: slow\n" + odd + gone,
	} {
		var out strings.Builder
		c := mustParse(t, flags+" s/ d")
		p := &printer{Output: Output{Stdout: &out, Stderr: &out}, command: c, verbosity: c.verbosity, started: time.Now()}
		for _, e := range events {
			p.event(e)
		}
		p.finish(job.Summary{}, true)
		if out.String() != want {
			t.Errorf("%s prints\n%s\nwant\n%s", flags, &out, want)
		}
	}
}
