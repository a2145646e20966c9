package ui

import (
	"encoding/json"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"haul/internal/job"
)

func TestJSONObjects(t *testing.T) {
	stdout, stderr := report(t, Options{JSON: true, Verbose: true}, sampleEvents, sampleSummary, errPartial)
	expect(t, "stdout", stdout, `{"type":"copied","path":"d","kind":"directory","size":0}
{"type":"deleted","path":"old","kind":"file","size":3}
{"type":"differs","path":"x","cause":"sizes differ"}
{"type":"error","path":"bad","cause":"unreadable"}
{"type":"notice","path":"","message":"times are rounded"}
{"type":"tuned","path":"","message":"16 lanes"}
{"type":"summary","files":513,"files_skipped":0,"files_failed":0,"files_deleted":0,"files_differing":0,`+
		`"bytes":1073741824,"bytes_sent":1073741824,"seconds":9.8,"transport":"tcp","lanes":16,`+
		`"limited_by":"network","verified":true,"durable":true}
`)
	expect(t, "stderr", stderr, "haul: bad: unreadable\nhaul: 1 file failed\n")
}

func TestJSONEndsWithTheSummaryAfterAFailure(t *testing.T) {
	err := &job.Error{Code: job.ErrNoSource, Path: "a\xff", Cause: "missing", Remedy: "check the name"}
	stdout, _ := report(t, Options{JSON: true, DryRun: true}, nil, job.Summary{}, err)
	first, last, _ := strings.Cut(stdout, "\n")
	expect(t, "error", first,
		`{"type":"error","path":"a\ufffd","path_base64":"Yf8=","cause":"missing; check the name","code":"no-source"}`)
	if !strings.HasPrefix(last, `{"type":"summary",`) || !strings.HasSuffix(last, `,"dry_run":true}`+"\n") {
		t.Errorf("the last line is %q", last)
	}
}

func TestJSONNamesLoseNothing(t *testing.T) {
	for _, name := range []string{"<a&b>", "line\nbreak\"\\", "é\u009b\x7f😀", "\ufffd", "\xff\xc3"} {
		var got jsonPath
		if err := json.Unmarshal(jsonLine(newJSONPath(name)), &got); err != nil {
			t.Fatal(err)
		}
		if got.Exact != nil {
			got.Path = string(got.Exact)
		}
		expect(t, "name", got.Path, name)
	}
}

func TestJSONProgressComesOnceASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stdout strings.Builder
		playProgress(New(Options{Stdout: &stdout, JSON: true}), 2500*time.Millisecond)
		expect(t, "stdout", stdout.String(),
			`{"type":"progress","files":0,"files_total":1,"bytes":4000000,"bytes_total":200000000,"scanning":false,"bytes_per_second":4000000,"seconds_left":49}
{"type":"progress","files":0,"files_total":1,"bytes":8000000,"bytes_total":200000000,"scanning":false,"bytes_per_second":4000000,"seconds_left":48}
`)
	})
}
