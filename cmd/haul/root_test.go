package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"haul/internal/job"
)

// executeLine runs a command line in an empty directory.
func executeLine(t *testing.T, line string) (code int, stdout, stderr string) {
	t.Helper()
	t.Chdir(t.TempDir())
	var out, errOut strings.Builder
	err := execute(t.Context(), strings.Fields(line), strings.NewReader(""), &out, &errOut)
	return exitCode(err), out.String(), errOut.String()
}

func TestWrongUsageExits2(t *testing.T) {
	for line, want := range map[string]string{
		"":                                  "no command",
		"copy a b":                          "try 'haul cp'",
		"snyc a b":                          "try 'haul sync'",
		"token nwe":                         "try 'haul token new'",
		"set chek a":                        "try 'haul set check'",
		"sync -a a b":                       "'haul rsync'",
		"cp --itemize-changes a b":          "'haul rsync'",
		"sync a b --delte":                  "try --delete",
		"sync a b --dryrun":                 "try --dry-run",
		"sync a b --retry-for 5":            `--retry-for "5" has no unit`,
		"install a:b":                       "no host to log in to",
		"nonsense --help":                   "unknown command",
		"help nonsense":                     "unknown command",
		"-r cp a b":                         "put flags after the command",
		"cp a":                              "at least two operands",
		"cp a b --nonsense":                 "see 'haul cp --help'",
		"cp a b --delete":                   "haul sync --delete",
		"sync -avz a b":                     "always kept",
		"cp -rP a b":                        "always shows progress",
		"sync -r a b":                       "whole tree",
		"cp a :b":                           "./name",
		"sync a b c":                        "two operands",
		"sync a b -qv":                      "conflict",
		"sync a b --max-delete 1":           "add --delete",
		"sync a b --delete --max-delete -1": "negative",
		"sync a b -0":                       "add --files-from",
		"sync a b --files-from=":            "is empty",
		"sync a b --files-from missing":     "missing: no such file",
		"sync a b --files-from .":           "is a directory",
		"sync a b --exclude=":               "pattern is empty",
		"sync a b --lanes 129":              "1 to 128",
		"sync a b --lanes many":             "--lanes",
		"sync a b --bwlimit 50":             "50MB/s",
		"verify a b --delete":               "unknown flag",
		"ls":                                "one operand",
		"serve":                             "one operand",
		"serve missing --memory lots":       "512MiB",
		"cp -rh a b":                        "nothing was done",
		"cp a --help b":                     "nothing was done",
		"ls -lh .":                          "nothing was done",
		"verify a b -h":                     "nothing was done",
		"set rm -h a":                       "nothing was done",
		"set nonsense -h":                   "nothing was done",
		"serve . -h":                        "nothing was done",
		"-h sync a b":                       "haul --help",
		"-h -- sync a b":                    "nothing was done",
		"help sync a b":                     "takes only a command",
		"--version sync a b":                "unknown flag",
		"--version -- sync a b":             "put the command first",
		"version 1":                         "no operands",
	} {
		code, stdout, stderr := executeLine(t, line)
		if code != 2 || stdout != "" || !strings.Contains(stderr, want) {
			t.Errorf("haul %s: exit %d, stdout %q, stderr %q; want exit 2 and %q", line, code, stdout, stderr, want)
		}
	}
}

func TestWrongUsageAsJSON(t *testing.T) {
	for line, wantJSON := range map[string]bool{
		"cp --json a":                 true,
		"cp --nonsense --json a b":    true,
		"nonsense --json":             true,
		"ls --json sftp://site/":      true,
		"cp --nonsense -- --json b":   false,
		"sync --exclude --json a b c": false,
	} {
		code, stdout, stderr := executeLine(t, line)
		first, last, _ := strings.Cut(stdout, "\n")
		gotJSON := strings.HasPrefix(first, `{"type":"error",`) && strings.HasPrefix(last, `{"type":"summary",`)
		if code != 2 || gotJSON != wantJSON || strings.Count(stderr, "\n") != 1 {
			t.Errorf("haul %s: exit %d, stdout %q, stderr %q", line, code, stdout, stderr)
		}
	}
}

func TestEveryCommandHasExamples(t *testing.T) {
	lines := []string{"--help", "help"}
	for _, cmd := range listedCommands(newRootCommand()) {
		lines = append(lines, cmd.Name()+" --help", "help "+cmd.Name())
	}
	for _, line := range lines {
		if code, stdout, _ := executeLine(t, line); code != 0 || !strings.Contains(stdout, "Examples:") {
			t.Errorf("haul %s: exit %d, stdout %q", line, code, stdout)
		}
	}
}

func TestVersionCanBeSetByTheLinker(t *testing.T) {
	defer func(old string) { version = old }(version)
	version = "v1.2.3"
	for line, want := range map[string]string{
		"version":        "haul v1.2.3 (go",
		"--version":      "haul v1.2.3 (go",
		"version --json": `{"type":"version","version":"v1.2.3",`,
	} {
		if code, stdout, _ := executeLine(t, line); code != 0 || !strings.HasPrefix(stdout, want) {
			t.Errorf("haul %s: exit %d, stdout %q", line, code, stdout)
		}
	}
}

func TestExitCodes(t *testing.T) {
	for want, err := range map[int]error{
		0: nil, 1: errors.New("disk full"), 2: job.ErrUsage, 3: &job.Error{Code: job.ErrPartial},
		4: fmt.Errorf("dial: %w", job.ErrConnection), 5: job.ErrRefused, 6: job.ErrNoSource, 7: job.ErrDiffers,
		130: signalError(syscall.SIGINT), 143: signalError(syscall.SIGTERM),
	} {
		if got := exitCode(reported(err)); got != want {
			t.Errorf("%v exits %d, want %d", err, got, want)
		}
	}
}

func TestSignalOutranksTheFailureThatItCauses(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(signalError(syscall.SIGTERM))
	if got := exitCode(explain(ctx, job.ErrConnection)); got != 143 {
		t.Errorf("a job that the signal cut exits %d, want 143", got)
	}
	if err := explain(ctx, nil); err != nil {
		t.Errorf("a job that finished regardless fails with %v", err)
	}
}
