package ui

import (
	"errors"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"haul/internal/job"
)

var (
	sampleSummary = job.Summary{
		Files: 513, Bytes: 1 << 30, BytesSent: 1 << 30, Elapsed: 9800 * time.Millisecond,
		Transport: "tcp", Lanes: 16, LimitedBy: job.LimitNetwork, Verified: true, Durable: true,
	}
	sampleEvents = []job.Event{
		{Type: job.Progressed}, // a peer may leave the counts out
		{Type: job.Copied, Path: "d", Kind: job.Dir},
		{Type: job.Deleted, Path: "old", Size: 3},
		{Type: job.Differs, Path: "x", Detail: "sizes differ"},
		{Type: job.Failed, Path: "bad", Detail: "unreadable"},
		{Type: job.Notice, Detail: "times are rounded"},
		{Type: job.Tuned, Detail: "16 lanes"},
		{Type: 200, Detail: "from the future"},
	}
	errPartial = &job.Error{Code: job.ErrPartial, Cause: "1 file failed"}
)

// report plays a whole job to a reporter, and returns what that wrote.
func report(t *testing.T, o Options, events []job.Event, s job.Summary, err error) (stdout, stderr string) {
	t.Helper()
	var out, errOut strings.Builder
	o.Stdout, o.Stderr = &out, &errOut
	r := New(o)
	for _, e := range events {
		r.Event(e)
	}
	if got := r.Finish(s, err); !errors.Is(got, err) {
		t.Errorf("Finish returned %v, want %v", got, err)
	}
	return out.String(), errOut.String()
}

func expect(t *testing.T, what, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("%s:\n got %q\nwant %q", what, got, want)
	}
}

// playProgress reports 1 MB four times a second. It needs a synctest bubble.
func playProgress(r Reporter, d time.Duration) {
	for i := range int64(d/(250*time.Millisecond)) + 1 {
		r.Event(job.Event{Type: job.Progressed, Progress: &job.Progress{Bytes: i * 1e6, BytesTotal: 2e8, FilesTotal: 1}})
		time.Sleep(250 * time.Millisecond)
	}
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, syscall.ENOSPC }

func TestTextVolume(t *testing.T) {
	const (
		differs = "differs x: sizes differ\n"
		failed  = "haul: bad: unreadable\n"
		notice  = "haul: notice: times are rounded\n"
	)
	for name, c := range map[string]struct {
		opts           Options
		stdout, stderr string
	}{
		"default": {Options{}, differs, failed + notice},
		"quiet":   {Options{Quiet: true, DryRun: true}, differs, failed},
		"verbose": {Options{Verbose: true}, "copied d/\ndeleted old\n" + differs, failed + notice + "haul: tuning: 16 lanes\n"},
		"dry run": {Options{DryRun: true}, "would copy d/\nwould delete old\n" + differs, failed + notice},
	} {
		stdout, stderr := report(t, c.opts, sampleEvents, sampleSummary, nil)
		if !c.opts.Quiet {
			c.stderr += summaryLine(c.opts, sampleSummary, nil) + "\n"
		}
		expect(t, name+" stdout", stdout, c.stdout)
		expect(t, name+" stderr", stderr, c.stderr)
	}
}

func TestSummaryLine(t *testing.T) {
	local := job.Summary{Files: 1, Bytes: 2000, Skipped: 2, Deleted: 3, Elapsed: time.Second, Transport: "local", Verified: true}
	for _, c := range []struct {
		opts    Options
		summary job.Summary
		err     error
		want    string
	}{
		{Options{}, sampleSummary, nil,
			"copied 513 files, 1.1 GB in 9.8s at 110 MB/s (877 Mbit/s), tcp, 16 lanes, limited by network"},
		{Options{}, local, nil,
			"copied 1 file, 2.0 kB in 1s at 2.0 kB/s (16.0 kbit/s), local; 2 skipped, 3 deleted; not flushed to stable storage"},
		{Options{DryRun: true}, local, nil, "would copy 1 file, 2.0 kB; 2 skipped, 3 to delete"},
		{Options{Verify: true}, job.Summary{Differing: 2, Failed: 1}, job.ErrDiffers, "verified 0 files, 0 B in 0s; 2 differing, 1 failed"},
		{Options{}, job.Summary{Transport: "tcp", Lanes: 1}, job.ErrConnection, "stopped early: copied 0 files, 0 B in 0s, tcp, 1 lane"},
	} {
		expect(t, "summary", summaryLine(c.opts, c.summary, c.err), c.want)
	}
}

func TestJobThatNeverStartedHasNoSummaryLine(t *testing.T) {
	err := &job.Error{Code: job.ErrNoSource, Path: "a", Cause: "missing", Remedy: "check the name"}
	_, stderr := report(t, Options{}, nil, job.Summary{}, err)
	expect(t, "stderr", stderr, "haul: \"a\": missing; check the name\n")
}

func TestPeerTextCannotSteerATerminal(t *testing.T) {
	const hostile = "\x1b[2J\u009b\x7f\nforged"
	var events []job.Event
	for kind := job.Copied; kind <= job.Tuned; kind++ {
		events = append(events, job.Event{Type: kind, Path: hostile, Detail: hostile})
	}
	for _, asJSON := range []bool{false, true} {
		stdout, stderr := report(t, Options{Verbose: true, JSON: asJSON}, events,
			job.Summary{Transport: "tcp", LimitedBy: hostile}, errors.New(hostile))
		if all := stdout + stderr; strings.ContainsAny(all, "\x1b\u009b\x7f") || strings.Contains(all, "\nforged") {
			t.Errorf("unescaped output: %q", all)
		}
	}
}

func TestLostOutputFailsTheCommand(t *testing.T) {
	for _, asJSON := range []bool{false, true} {
		var stderr strings.Builder
		r := New(Options{Stdout: fullDisk{}, Stderr: &stderr, JSON: asJSON, DryRun: true})
		r.Event(job.Event{Type: job.Copied, Path: "a"})
		if err := r.Finish(sampleSummary, nil); !errors.Is(err, job.ErrFailed) || !strings.Contains(stderr.String(), "standard output") {
			t.Errorf("got %v, and on stderr %q", err, stderr.String())
		}
	}
}

func TestLogGetsAnOccasionalLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stderr strings.Builder
		playProgress(New(Options{Stderr: &stderr}), 25*time.Second)
		expect(t, "log", stderr.String(), "40.0 MB of 200 MB, 0 of 1 files, 4.0 MB/s, 40s left\n"+
			"80.0 MB of 200 MB, 0 of 1 files, 4.0 MB/s, 30s left\n")
	})
}

// The bubble also fails the test if the bar leaves a goroutine behind.
func TestTerminalKeepsMessagesAndDropsTheBar(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var screen strings.Builder
		r := newTextReporter(Options{Stdout: fullDisk{}, Stderr: &screen, Verbose: true})
		r.live, r.shared = true, true
		playProgress(r, 2*time.Second)
		r.Event(job.Event{Type: job.Copied, Path: "a"})
		r.Event(job.Event{Type: job.Failed, Path: "b", Detail: "unreadable"})
		if err := r.Finish(sampleSummary, nil); err != nil {
			t.Fatal(err)
		}
		got := screen.String()
		for _, want := range []string{"8.0 MB of 200 MB, 0 of 1 files, 4.0 MB/s, 48s left [", "copied a\n", "haul: b: unreadable\n"} {
			if !strings.Contains(got, want) {
				t.Errorf("%q is missing from %q", want, got)
			}
		}
		if !strings.HasSuffix(got, "limited by network\n") {
			t.Errorf("the summary is not last in %q", got)
		}
	})
}
