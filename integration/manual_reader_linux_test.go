package integration

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"haul/internal/lab"
)

// manualDirs are the absolute paths that the manual's commands may name. Each stands for a directory of the test's.
var manualDirs = []string{"/archive", "/backup", "/bb", "/etc", "/projects", "/scratch"}

// sshStandIn runs its command on this host, in the far home. That home's haul is not in its PATH, as with a real login.
const sshStandIn = `#!/bin/sh
while case $1 in -o) shift ;; -*) ;; *) false ;; esac; do shift; done
[ "$1" = 127.0.0.1 ] || exit 255
shift
export HOME="$TOP/far" PATH="$TOP/tools:/usr/bin:/bin" SSH_CONNECTION='127.0.0.1 50000 127.0.0.1 22'
cd && exec sh -c "$*"
`

// manualReader follows the steps of a page as a user would, in a shell. Both hosts are this one, and both homes are temporary.
type manualReader struct {
	t   *testing.T
	top string
	// steps are those that are still to be done.
	steps []manualStep
	// account is nobody if the tests run as root, so that permissions count. Otherwise it is nil.
	account *syscall.Credential
	// standIns has pairs of a word in the manual and the word that takes its place here.
	standIns []string
	// status is the exit code of the last command.
	status int
	server *server
	// tokenSocket, unless empty, takes the place of the socket at which a site gives its users tokens.
	tokenSocket string
}

func newManualReader(t *testing.T, text string) *manualReader {
	t.Helper()
	lab.NeedProgram(t, "bash")
	r := &manualReader{t: t, top: tempDir(t), steps: manualSteps(t, text)}
	if os.Geteuid() == 0 {
		r.account = &syscall.Credential{Uid: lab.Nobody, Gid: lab.Nobody}
	}
	r.standIns = []string{"far.example.org", "127.0.0.1"}
	for _, dir := range manualDirs {
		r.standIns = append(r.standIns, dir, r.top+dir)
	}
	must(t, os.Mkdir(r.path("/here"), 0o777))
	must(t, os.Chmod(r.path("/here"), 0o777))
	r.shell(`cd "$TOP"; mkdir -p tools tmp far here/.local/bin; ln -s "$1" here/.local/bin/haul`, binary)
	r.saveProgram("/tools/ssh", sshStandIn)
	return r
}

// path returns where a path of the manual lies. The two homes are /here and /far.
func (r *manualReader) path(name string) string { return r.top + name }

func (r *manualReader) read(name string) string {
	r.t.Helper()
	text, err := os.ReadFile(r.path(name))
	must(r.t, err)
	return string(text)
}

// command prepares a program with only the environment that a login has. It inherits nothing from the tests' own.
func (r *manualReader) command(home string, args ...string) *exec.Cmd {
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir = r.path(home)
	cmd.Env = []string{
		"HAUL_TOKEN_SOCKET=" + cmp.Or(r.tokenSocket, "none"),
		"HOME=" + cmd.Dir, "PATH=" + cmd.Dir + "/.local/bin:" + r.cronPath(), "TMPDIR=" + r.path("/tmp"), "TOP=" + r.top, "LC_ALL=C",
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: r.account, Setpgid: true}
	return cmd
}

// rootCommand prepares a command that root types on the far host.
func (r *manualReader) rootCommand(command string) *exec.Cmd {
	cmd := r.command("/far", "bash", "-c", command)
	cmd.SysProcAttr.Credential = nil
	return cmd
}

// cronPath lacks haul, as cron's own does.
func (r *manualReader) cronPath() string { return r.path("/tools") + ":/usr/bin:/bin" }

// finish runs a shell to its end, and returns its output and its exit code.
func (r *manualReader) finish(cmd *exec.Cmd) (string, int) {
	r.t.Helper()
	cmd.WaitDelay = processLimit // A job that a script leaves running holds the output open.
	p := start(r.t, cmd)
	<-p.exited
	return p.stdout.String() + p.stderr.String(), cmd.ProcessState.ExitCode()
}

// shell runs commands of the test's own, in the reader's name. They must succeed.
func (r *manualReader) shell(script string, args ...string) {
	r.t.Helper()
	output, status := r.finish(r.command("/here", append([]string{"sh", "-ec", "umask 022; " + script, "sh"}, args...)...))
	if status != 0 {
		r.t.Fatalf("%s\nexit code %d: %s", script, status, output)
	}
}

// save has another process write the file, because a program that this one had open while it forked could not be started.
func (r *manualReader) save(name, text string) {
	r.t.Helper()
	r.shell(`mkdir -p "${1%/*}"; printf %s "$2" >"$1"`, r.path(name), text)
}

func (r *manualReader) saveProgram(name, text string) {
	r.t.Helper()
	r.save(name, text)
	must(r.t, os.Chmod(r.path(name), 0o755))
}

// followThrough does the steps up to and including the next one that holds text.
func (r *manualReader) followThrough(text string) {
	r.t.Helper()
	last := slices.IndexFunc(r.steps, func(s manualStep) bool { return strings.Contains(s.text, text) })
	if last < 0 {
		r.t.Fatalf("no further step holds %q", text)
	}
	for range last + 1 {
		r.followNext()
	}
}

// wantFinished fails the test if the page has steps that no check has led to.
func (r *manualReader) wantFinished() {
	r.t.Helper()
	if len(r.steps) > 0 {
		r.t.Errorf("no check covers the steps from this one on: %s", r.steps[0].text)
	}
}

func (r *manualReader) followNext() {
	r.t.Helper()
	step := r.steps[0]
	r.steps = r.steps[1:]
	text := r.localize(step.text)
	var output string
	switch {
	case step.kind == saveScript:
		r.save("/here/"+scriptFile.FindStringSubmatch(text)[1], text)
	case step.kind == schedule: // It must print nothing, or else cron would send mail.
		cmd := r.command("/here", "sh", "-c", text)
		cmd.Env = append(cmd.Env, "PATH="+r.cronPath())
		output, r.status = r.finish(cmd)
	case step.kind == typeFar && strings.HasPrefix(text, "haul serve "):
		output = r.serve(text)
	case step.kind == typeFarAsRoot:
		output, r.status = r.finish(r.rootCommand(text))
	case step.kind == typeFar:
		output = r.typeIn("/far", text)
	default:
		output = r.typeIn("/here", text)
	}
	if output = r.generalize(output); !slices.Equal(stableLines(output), stableLines(step.shown)) {
		r.t.Errorf("$ %s\nprinted\n%s\nbut the page shows\n%s", strings.TrimSpace(step.text), output, step.shown)
	}
	if statusIsShown := len(r.steps) > 0 && r.steps[0].text == "echo $?\n"; r.status != 0 && !statusIsShown {
		r.t.Fatalf("$ %s\nended with the exit code %d, which the page does not show", strings.TrimSpace(step.text), r.status)
	}
}

// typeIn gives each command a shell of its own, in which $? is that of the command before.
func (r *manualReader) typeIn(home, command string) (output string) {
	r.t.Helper()
	output, r.status = r.finish(r.command(home, "bash", "-c", fmt.Sprintf("umask 022; (exit %d); %s", r.status, command)))
	return output
}

// serve leaves a server running on a free loopback port, and returns its banner.
func (r *manualReader) serve(command string) string {
	r.t.Helper()
	command = "exec " + strings.TrimSpace(command) + " --listen 127.0.0.1:0"
	r.server = &server{process: start(r.t, r.command("/far", "bash", "-c", command))}
	r.server.awaitListening(r.t)
	eventually(r.t, "the banner is whole", func() bool { return strings.Contains(r.server.stdout.String(), "haul cp") })
	return r.server.stdout.String()
}

// stopServer is Ctrl-C in the server's terminal.
func (r *manualReader) stopServer() {
	r.t.Helper()
	must(r.t, r.server.cmd.Process.Signal(os.Interrupt))
	<-r.server.exited
}

var (
	absolutePath = regexp.MustCompile(`(?:^|[\s=:'<>]|\s")(/[\w.]+)`)
	// beyondTheTest matches what would reach another host, or the machine's own cron.
	beyondTheTest = regexp.MustCompile(`example\.\w+|\bcrontab\b`)
)

// localize puts the stand-ins into a step. It ends the test if the step would still reach outside the test's directory.
func (r *manualReader) localize(text string) string {
	r.t.Helper()
	for _, path := range absolutePath.FindAllStringSubmatch(text, -1) {
		if path[1] != "/dev" && !slices.Contains(manualDirs, path[1]) {
			r.t.Fatalf("%s has no stand-in: %s", path[1], text)
		}
	}
	if r.server != nil {
		text = strings.ReplaceAll(text, "haul://far.example.org", "haul://"+r.server.address)
	}
	text = strings.NewReplacer(r.standIns...).Replace(text)
	if word := beyondTheTest.FindString(text); word != "" {
		r.t.Fatalf("%s has no stand-in: %s", word, text)
	}
	return text
}

// generalize is the reverse of localize, for output.
func (r *manualReader) generalize(output string) string {
	pairs := append(slices.Clone(r.standIns), "/home/ann", r.path("/here"), "/home/ann", r.path("/far"))
	slices.Reverse(pairs)
	return strings.NewReplacer(pairs...).Replace(output)
}

func (r *manualReader) wantMirror(source, dest string) {
	r.t.Helper()
	wantMirror(r.t, r.path(source), r.path(dest))
}

func (r *manualReader) wantText(name, want string) {
	r.t.Helper()
	if got := r.read(name); got != want {
		r.t.Errorf("%s holds %.80q, want %.80q", name, got, want)
	}
}

// wantNames checks all the names in a directory, hidden ones too.
func (r *manualReader) wantNames(dir string, want ...string) {
	r.t.Helper()
	paths, err := filepath.Glob(r.path(dir) + "/*")
	must(r.t, err)
	var got []string
	for _, path := range paths {
		got = append(got, filepath.Base(path))
	}
	if !slices.Equal(got, want) {
		r.t.Errorf("%s holds %q, want %q", dir, got, want)
	}
}
