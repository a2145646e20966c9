package sshlaunch

import (
	"context"
	"fmt"
	"io"
	"os/exec"
	"runtime"
	"strconv"
	"strings"

	"haul/internal/job"
)

// installScript stores its standard input, whose size is $1, as ~/.local/bin/haul. The old file stays unless the new
// one is whole and runs. It has no quote, exclamation mark or newline that csh or fish would read inside single quotes.
const installScript = `set -e; dir=$HOME/.local/bin; new=$dir/.haul-new-$$; mkdir -p "$dir"; trap "rm -f \"\$new\"" EXIT; ` +
	`cat >"$new"; test $(wc -c <"$new") -eq $1; chmod 755 "$new"; ` +
	`"$new" version >/dev/null || { echo; echo "haul-unfit $(uname -sm)"; exit 1; }; mv -f "$new" "$dir/haul"; ` +
	`PATH=$PATH:$dir; echo; echo "haul-installed $dir/haul"; echo "haul-found $(command -v haul)"`

// Installed is the result of Install.
type Installed struct {
	// Path is where the program now lies. Found is the haul that a login runs, which differs if its PATH has another.
	Path, Found string
}

// Install puts a program of some size on the far host, where a login looks for haul. It logs in once.
func Install(ctx context.Context, t *Target, program io.Reader, size int64) (Installed, error) {
	line, err := newCommandLine(t)
	if err != nil {
		return Installed{}, err
	}
	line.far = []string{"sh", "-c", "'" + installScript + "'", "sh", strconv.FormatInt(size, 10)}
	said, printed := transcript{out: t.Stderr}, transcript{}
	cmd := line.command(ctx)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = program, &printed, &said
	err = cmd.Run()
	complaint, output := said.end(), printed.end()
	switch {
	case ctx.Err() != nil:
		return Installed{}, context.Cause(ctx)
	case cmd.ProcessState == nil:
		return Installed{}, line.cannotRun(err)
	}
	return t.explainInstall(cmd, complaint, output)
}

// explainInstall reads the outcome from the standard error and the standard output of a login that has ended.
func (t *Target) explainInstall(cmd *exec.Cmd, complaint, output string) (Installed, error) {
	reported := func(label string) string {
		_, rest, _ := strings.Cut("\n"+output, "\n"+label+" ")
		value, _, _ := strings.Cut(rest, "\n")
		return value
	}
	installed := Installed{Path: reported("haul-installed"), Found: reported("haul-found")}
	failure := &job.Error{Code: job.ErrFailed, Path: t.Host}
	switch status := cmd.ProcessState.ExitCode(); {
	case status == 0 && installed.Path != "":
		return installed, nil
	case status == sshFailed || status < 0:
		return Installed{}, t.explainExit(cmd.Args[0], status, complaint, output)
	case reported("haul-unfit") != "":
		failure.Cause = fmt.Sprintf("this haul is for %s/%s, and does not run on that host, which is %s", runtime.GOOS, runtime.GOARCH, reported("haul-unfit"))
		failure.Remedy = "name a build for that host with --binary"
	default:
		failure.Cause = "haul was not installed: " + lastLine(cmd.Args[0], status, complaint, output)
		failure.Remedy = "check that the account may run commands, and may write to ~/.local/bin"
	}
	return Installed{}, failure
}
