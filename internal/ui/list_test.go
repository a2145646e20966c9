package ui

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"haul/internal/job"
)

var (
	sampleTime    = job.Time{Sec: 1700000000, Nsec: 1200}
	sampleEntries = []job.Entry{
		{Path: "z\n", Size: 12345, Mode: 0o4754, ModTime: sampleTime,
			Extra: &job.Extra{Owner: &job.Principal{Name: "root"}, Group: &job.Principal{ID: 50}}},
		{Path: "locked", Kind: job.Unreadable, Cause: "permission denied"},
		{Path: "link", Kind: job.Symlink, Size: 1, Mode: 0o777, ModTime: sampleTime, Target: "\xff"},
		{Path: "dir", Kind: job.Dir, Mode: 0o3765, ModTime: sampleTime},
	}
)

func list(t *testing.T, asJSON, long bool, entries []job.Entry) (stdout, stderr string) {
	t.Helper()
	var out, errOut strings.Builder
	l := NewListing(Options{Stdout: &out, Stderr: &errOut, JSON: asJSON}, long)
	for _, e := range entries {
		if err := l.Add(e); err != nil {
			t.Fatal(err)
		}
	}
	if err := l.Finish("tcp", nil); err != nil {
		t.Fatal(err)
	}
	return out.String(), errOut.String()
}

func TestListNames(t *testing.T) {
	stdout, stderr := list(t, false, false, sampleEntries)
	expect(t, "stdout", stdout, "dir\nlink\n\"z\\n\"\n")
	expect(t, "stderr", stderr, "haul: locked: permission denied\n")
}

func TestListLong(t *testing.T) {
	stdout, _ := list(t, false, true, sampleEntries)
	expect(t, "stdout", stdout, fmt.Sprintf(`drwxrwSr-t -    -      0 %[1]s dir
lrwxrwxrwx -    -      1 %[1]s link -> "\xff"
-rwsr-xr-- root 50 12345 %[1]s "z\n"
`, sampleTime.Std().Format(time.DateTime)))
}

func TestListJSON(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stdout, _ := list(t, true, false, sampleEntries)
		expect(t, "stdout", stdout, fmt.Sprintf(`{"type":"error","path":"locked","cause":"permission denied"}
{"type":"entry","path":"dir","kind":"directory","size":0,"mode":"3765",%[1]s}
{"type":"entry","path":"link","kind":"symlink","size":1,"mode":"0777",%[1]s,"target":"\ufffd","target_base64":"/w=="}
{"type":"entry","path":"z\n","kind":"file","size":12345,"mode":"4754",%[1]s,"uid":0,"owner":"root","gid":50}
{"type":"summary","files":2,"files_skipped":0,"files_failed":1,"files_deleted":0,"files_differing":0,"bytes":12345,`+
			`"bytes_sent":0,"seconds":0,"transport":"tcp","lanes":0,"limited_by":"","verified":false,"durable":false}
`, `"mtime":"2023-11-14T22:13:20.000001200Z","mtime_sec":1700000000,"mtime_nsec":1200`))
	})
}

func TestListStreamsPastTheSortLimit(t *testing.T) {
	entries := make([]job.Entry, sortLimit+2)
	for i := range entries {
		entries[i].Path = fmt.Sprintf("%06d", len(entries)-i)
	}
	stdout, _ := list(t, false, false, entries)
	names := strings.Fields(stdout)
	if len(names) != len(entries) || !slices.IsSorted(names[:sortLimit]) {
		t.Fatalf("got %d names, want %d with the first %d sorted", len(names), len(entries), sortLimit)
	}
	expect(t, "the streamed names", strings.Join(names[sortLimit:], " "), "000002 000001")
}

func TestListFailsWhenOutputIsLost(t *testing.T) {
	l := NewListing(Options{Stdout: fullDisk{}, Stderr: io.Discard}, false)
	if err := errors.Join(l.Add(job.Entry{Path: "a"}), l.Finish("local", nil)); !errors.Is(err, job.ErrFailed) {
		t.Errorf("got %v, want a failure", err)
	}
}
