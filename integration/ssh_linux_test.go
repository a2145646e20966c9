package integration

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"haul/internal/lab"
)

const farHost = lab.SSHHost + ":"

// sshRig is a real sshd whose sessions find haul in their PATH.
type sshRig struct {
	*lab.SSHD
	t testing.TB
	// near launches the client, and pids has a line for each far end.
	near launcher
	pids string
}

func newSSHRig(t testing.TB, o lab.SSHDOptions) *sshRig {
	t.Helper()
	r := &sshRig{t: t, near: direct, pids: filepath.Join(tempDir(t), "pids")}
	o.Path, o.Startup = filepath.Dir(binary), fmt.Sprintf("echo $$ >>%s\n%s", r.pids, o.Startup)
	r.SSHD = lab.StartSSHD(t, o)
	return r
}

// launch leaves -e free to override the environment.
func (r *sshRig) launch(args ...string) *exec.Cmd {
	cmd := r.near(args...)
	cmd.Env = append(cmd.Environ(), "HAUL_RSH="+r.Shell())
	return cmd
}

// run checks that a command logs in once, and that its far end goes with it.
func (r *sshRig) run(args ...string) *result {
	r.t.Helper()
	before := r.Logins()
	result := run(r.t, r.launch, args...)
	if logins := r.Logins() - before; logins != 1 {
		r.t.Fatalf("%v logged in %d times:\n%s", args, logins, result.stderr)
	}
	r.awaitFarEnds()
	if strings.Contains(result.stderr, "DATA RACE") {
		r.t.Fatal(result.stderr)
	}
	return result
}

func (r *sshRig) farEnds() (pids []int) {
	text, _ := os.ReadFile(r.pids)
	for word := range strings.FieldsSeq(string(text)) {
		pid, err := strconv.Atoi(word)
		must(r.t, err)
		pids = append(pids, pid)
	}
	return pids
}

func (r *sshRig) awaitFarEnds() {
	r.t.Helper()
	for _, pid := range r.farEnds() {
		eventually(r.t, "the far end has exited", func() bool {
			program, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid))
			return program != binary
		})
	}
}

func (r *result) over(transport string) *result {
	r.t.Helper()
	if r.Transport != transport {
		r.t.Fatalf("the transport is %q, want %q\n%s", r.Transport, transport, r.stderr)
	}
	return r
}

const shellBait = `a b 'c' "d" $(touch run) ` + "`touch run`" + `;*\`

func sshTree(t *testing.T) string {
	t.Helper()
	dir := tempDir(t)
	write(t, filepath.Join(dir, "big"), randomBytes(1, 5<<20))
	for i, name := range []string{shellBait, "-rf", "line\nbreak", "$HOME/~", "caf\xe9"} {
		write(t, filepath.Join(dir, name), randomBytes(byte(i), 1000*i))
	}
	return dir
}

func TestSSHPushAndPullMatch(t *testing.T) {
	t.Parallel()
	for flag, transport := range map[string]string{"auto": "tcp", "quic": "quic", "udp": "udp", "ssh": "ssh"} {
		t.Run(flag, func(t *testing.T) {
			t.Parallel()
			r, source, back := newSSHRig(t, lab.SSHDOptions{}), sshTree(t), tempDir(t)
			pushed := r.run("sync", source, farHost+shellBait, "--transport", flag).want(0).over(transport)
			wantMirror(t, source, filepath.Join(r.Home, shellBait))
			r.run("sync", farHost+"~/"+shellBait, back, "--transport", flag).want(0).over(transport)
			wantMirror(t, source, back)
			if !pushed.Verified || !pushed.Durable || len(pushed.ofType("notice")) > 0 || pushed.stderr != "" {
				t.Errorf("the push ended with %+v\n%s", pushed.lines, pushed.stderr)
			}
			if entries, _ := os.ReadDir(r.Home); len(entries) != 1 {
				t.Errorf("the far home holds %v", entries)
			}
		})
	}
}

func TestSSHServesEveryCommand(t *testing.T) {
	t.Parallel()
	r, source, outside := newSSHRig(t, lab.SSHDOptions{Startup: "cd /"}), tempDir(t), tempDir(t)
	write(t, filepath.Join(source, "a.visit"), []byte("parts/one.vtk\n"))
	write(t, filepath.Join(source, "parts/one.vtk"), []byte("one"))

	r.run("cp", "--set", filepath.Join(source, "a.visit"), farHost+"run/").want(0)
	wantContents(t, source, filepath.Join(r.Home, "run"))
	r.run("verify", source, farHost+"../home/run").want(0).over("ssh")
	if listing := r.run("ls", farHost).want(0); listing.lines[0].Path != "run" {
		t.Errorf("the home is listed as %+v", listing.lines)
	}
	list := filepath.Join(outside, "list")
	write(t, list, []byte("f97c5d29941bfb1b2fdab0874906ab82  one.vtk\n"))
	r.run("sum", "--check", list, farHost+"run/parts/one.vtk").want(0) // it asks twice
	r.run("clean", farHost+"run").want(0)
	if sums := r.run("sum", "--algo=md5", farHost+"run").want(0).ofType("sum"); len(sums) != 2 {
		t.Errorf("the sums are %+v", sums)
	}
	r.run("set", "ls", farHost+"run/a.visit").want(0)
	r.run("set", "check", farHost+"run/a.visit").want(0)
	r.run("cp", "--set", "--base", "~/run", farHost+"run/a.visit", outside+"/tilde").want(0)
	r.run("cp", "--set", "--base", r.Home+"/run", farHost+r.Home+"/run/a.visit", outside+"/absolute").want(0)
	r.run("set", "mv", farHost+"run/a.visit", farHost+outside+"/moved/").want(0)
	for _, name := range []string{"tilde", "absolute", "moved"} {
		wantContents(t, source, filepath.Join(outside, name))
	}
	r.run("set", "rm", farHost+outside+"/moved/a.visit").want(0)
	r.run("ls", farHost+outside+"/moved/a.visit").want(6, farHost+outside+`/moved/a.visit": the source does not exist`)
}

func TestSSHIsMeasured(t *testing.T) {
	t.Parallel()
	r := newSSHRig(t, lab.SSHDOptions{})
	for _, transport := range []string{"tcp", "ssh"} {
		measured := r.run("perf", "--time=10ms", "--dir", r.Home, "--transport", transport, farHost).want(0)
		links := measured.ofType("link")
		if len(measured.ofType("storage")) != 2 || len(links) != 2 || links[0].Transport != transport || min(links[0].Rate, links[1].Rate) == 0 {
			t.Errorf("over %s it measured %+v", transport, measured.lines)
		}
	}
	// QUIC and UDP take turns with a single port.
	free, err := net.ListenPacket("udp", "127.0.0.1:0")
	must(t, err)
	_, port, _ := net.SplitHostPort(free.LocalAddr().String())
	must(t, free.Close())
	lines := r.run("doctor", "--ports", port, farHost).want(0).lines
	for _, transport := range []string{"quic", "udp"} {
		if !slices.ContainsFunc(lines, func(l line) bool { return l.Transport == transport && l.Works }) {
			t.Errorf("of %s the doctor says %+v", transport, lines)
		}
	}
}

func TestSSHWithoutAFreePort(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer taken.Close()
	_, port, _ := net.SplitHostPort(taken.Addr().String())
	r, source := newSSHRig(t, lab.SSHDOptions{}), sshTree(t)
	r.run("sync", source, farHost+"copy", "--ports", port).want(0).over("ssh").noticed("got no port of TCP " + port)
	wantMirror(t, source, filepath.Join(r.Home, "copy"))
}

// A far end that does not know its address is in the place of one behind NAT.
func TestSSHLanesDialWhatSSHDialled(t *testing.T) {
	t.Parallel()
	site := lab.Start(t, lab.Config{}).B // it then listens on all addresses
	r := newSSHRig(t, lab.SSHDOptions{Site: site, Startup: "unset SSH_CONNECTION"})
	r.near = func(args ...string) *exec.Cmd { return site.Command(t.Context(), binary, args...) }
	r.run("sync", sshTree(t), farHost+"copy").want(0).over("tcp")
}

func TestSSHTakesAJumpHostAndAsksOnce(t *testing.T) {
	t.Parallel()
	gateway, r, source, dir := lab.StartSSHD(t, lab.SSHDOptions{}), newSSHRig(t, lab.SSHDOptions{}), sshTree(t), tempDir(t)
	must(t, exec.Command("ssh-keygen", "-p", "-a", "1", "-N", "sesame", "-f", r.Key).Run())
	must(t, os.WriteFile(dir+"/ask", []byte("#!/bin/sh\necho asked >>"+dir+"/log\necho sesame\n"), 0o755))
	r.near = func(args ...string) *exec.Cmd {
		cmd := direct(args...)
		cmd.Env = append(cmd.Environ(), "SSH_ASKPASS="+dir+"/ask", "SSH_ASKPASS_REQUIRE=force")
		return cmd
	}
	shell := r.Shell("-o BatchMode=no -o RequestTTY=force", `-o "ProxyCommand=`+gateway.Shell("-W %h:%p gateway")+`"`)
	r.run("sync", "-e", shell, source, farHost+"copy").want(0).over("tcp")
	wantMirror(t, source, filepath.Join(r.Home, "copy"))
	if asked, _ := os.ReadFile(dir + "/log"); string(asked) != "asked\n" || gateway.Logins() != 1 {
		t.Errorf("the user was %q, and the gateway had %d logins", asked, gateway.Logins())
	}
}

func TestSSHKeepsPrivilegesOnlyIfAsked(t *testing.T) {
	t.Parallel()
	r, source := newSSHRig(t, lab.SSHDOptions{}), filepath.Join(tempDir(t), "tool")
	write(t, source, []byte("x"))
	must(t, syscall.Chmod(source, 0o4755))
	for name, want := range map[string]os.FileMode{"false": 0o755, "true": os.ModeSetuid | 0o755} {
		r.run("cp", "--allow-privileged="+name, source, farHost+name).want(0)
		if info, err := os.Stat(filepath.Join(r.Home, name)); err != nil || info.Mode() != want {
			t.Errorf("with --allow-privileged=%s: %v, %v", name, info, err)
		}
	}
}

// Both ends share one login, which a watch makes for the source.
func TestSSHKeepsPrivilegesWithinOneHost(t *testing.T) {
	t.Parallel()
	r := newSSHRig(t, lab.SSHDOptions{})
	write(t, r.Home+"/from/tool", []byte("x"))
	must(t, syscall.Chmod(r.Home+"/from/tool", 0o4755))
	job := (&link{t: t, launch: r.launch, from: farHost + "from", to: farHost + "to"}).startWatch("--allow-privileged")
	job.awaitFile(r.Home + "/to/tool")
	job.endWatch()
	if info, err := os.Stat(r.Home + "/to/tool"); err != nil || info.Mode() != os.ModeSetuid|0o755 {
		t.Errorf("%v, %v", info, err)
	}
	r.awaitFarEnds()
}

func TestSSHIgnoresChatter(t *testing.T) {
	t.Parallel()
	r := newSSHRig(t, lab.SSHDOptions{Startup: `echo Welcome; head -c 100000 /dev/zero; printf 'no newline \000\377haul'
printf 'quota \033[2J\r\233 is full\n' >&2
(while kill -0 $$; do echo tick; sleep 0.005; done 2>/dev/null) &`})
	source, back := sshTree(t), tempDir(t)
	r.run("sync", farHost+source, back, "--transport", "ssh").want(0, `quota \x1b[2J\x9b is full`+"\n")
	wantMirror(t, source, back)
}

func TestSSHFindsHaulWhereItIsTold(t *testing.T) {
	t.Parallel()
	r := newSSHRig(t, lab.SSHDOptions{Startup: "PATH=/usr/bin"})
	r.run("ls", farHost).want(1, "haul cannot be run there", "haul install far", "--remote-haul")
	r.run("ls", farHost, "--remote-haul", "/bin/true").want(1, "before haul answered")
	must(t, os.Symlink(binary, filepath.Join(r.Home, shellBait)))
	r.run("ls", farHost, "--remote-haul", "~/"+shellBait).want(0)
}

func TestInstallPutsHaulWhereSSHFindsIt(t *testing.T) {
	t.Parallel()
	r := newSSHRig(t, lab.SSHDOptions{Startup: "PATH=/usr/bin:/bin"})
	installed := filepath.Join(r.Home, ".local/bin/haul")
	if said, err := r.launch("install", lab.SSHHost).CombinedOutput(); err != nil || string(said) != "Installed "+installed+" on far\n" {
		t.Fatalf("%v: %s", err, said)
	}
	r.run("ls", farHost).want(0)

	// A program that does not run there leaves the old one in place.
	if said, err := r.launch("install", lab.SSHHost, "--binary", "/bin/false").CombinedOutput(); err == nil || !strings.Contains(string(said), "does not run on that host") {
		t.Fatalf("%v: %s", err, said)
	}
	r.run("ls", farHost).want(0)
	if left, _ := os.ReadDir(filepath.Dir(installed)); len(left) != 1 {
		t.Errorf("the directory holds %v", left)
	}
}

func TestSSHLoginFailures(t *testing.T) {
	t.Parallel()
	r, source := newSSHRig(t, lab.SSHDOptions{}), tempDir(t)
	for _, c := range []struct {
		shell       string
		code, tries int
		text        string
	}{
		{r.Shell("-o PubkeyAuthentication=no"), 5, 1, "the login failed"},
		{r.Shell("-o HostKeyAlias=stranger"), 5, 1, "Host key verification failed"},
		{r.Shell("-o ProxyCommand=false"), 4, 0, "haul: far: cannot connect"},
		{r.Shell("-o NoSuchOption=1"), 2, 0, "Bad configuration option"},
		{filepath.Join(source, "missing"), 2, 0, "cannot run"},
		{"ssh 'open", 2, 0, "closing '"},
	} {
		before := r.Connections()
		run(t, r.launch, "sync", source, farHost+"copy", "-e", c.shell).want(c.code, c.text)
		if tries := r.Connections() - before; tries != c.tries {
			t.Errorf("-e %q connected %d times", c.shell, tries)
		}
	}
	run(t, r.launch, "sync", source, farHost, "--ports", "9-1").want(2, "--ports")
	run(t, r.launch, "sync", source, tempDir(t), "--transport", "ssh").want(2, "host:path")
	if r.Logins() > 0 {
		t.Error("one of them logged in")
	}
}
