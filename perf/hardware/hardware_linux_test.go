package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"haul/internal/lab"
	"haul/internal/lab/check"
	"haul/zerocopy"
)

// integration/rdma runs the whole check between two guests. These tests need no device.

func mustSay(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

func writeScript(t *testing.T, dir, name, script string) {
	check.Must(t, os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+script+"\n"), 0o755))
}

// useSSHD has ssh lead to a server of the test's own. Its sessions find their programs in the returned directory first.
func useSSHD(t *testing.T) (farPath string) {
	farPath, nearPath := t.TempDir(), t.TempDir()
	sshd := lab.StartSSHD(t, lab.SSHDOptions{Path: farPath, Startup: "printf welcome"})
	ssh, err := exec.LookPath("ssh")
	check.Must(t, err)
	writeScript(t, nearPath, "ssh", "exec "+quote(ssh)+" -F "+quote(sshd.Config)+` "$@"`)
	t.Setenv("PATH", nearPath+":"+os.Getenv("PATH"))
	return farPath
}

func TestItSaysWhyItCannotCheck(t *testing.T) {
	farPath := useSSHD(t)
	try := func(host string) error {
		_, err := checkNodes(t.Context(), options{host: host})
		return err
	}
	if len(zerocopy.Ports()) == 0 {
		mustSay(t, try(lab.SSHHost), "no RDMA device at this node or at far")
	} else {
		mustSay(t, try(lab.SSHHost), "this node's own address")
	}
	mustSay(t, try("no-such-user@"+lab.SSHHost), "cannot log in")
	writeScript(t, farPath, "uname", "echo Linux ppc64le")
	mustSay(t, try(lab.SSHHost), `far is "Linux ppc64le"`)
	t.Setenv("PATH", t.TempDir())
	mustSay(t, try(lab.SSHHost), "there is no ssh")
}

func TestACutLoginLeavesNothing(t *testing.T) {
	useSSHD(t)
	parent := filepath.Join(t.TempDir(), `it's $(a) "place"`)
	check.Must(t, os.Mkdir(parent, 0o755))
	far, err := login(t.Context(), lab.SSHHost)
	check.Must(t, err)
	dir, err := far.run("parent=" + quote(parent) + "\n" + makeDir)
	check.Must(t, err)
	if filepath.Dir(dir) != parent {
		t.Fatalf("the directory is %q", dir)
	}
	check.Must(t, far.install("/bin/sleep", "sleep"))
	_, err = far.run("./sleep 600 >log & server=$!")
	check.Must(t, err)
	check.Must(t, far.cmd.Process.Kill())
	_ = far.close()
	check.Must(t, exec.CommandContext(t.Context(), "timeout", "60", "sh", "-c", `while [ -e "$0" ]; do sleep 0.05; done`, dir).Run())
}

func TestAHostIsOnlyAName(t *testing.T) {
	for host, valid := range map[string]bool{
		"node2-ib0": true, "ann@node2.example.org": true, "192.0.2.2": true, "fe80::1%ib0": true,
		"-v": false, "a b": false, "a;b": false, "$(a)": false, "`a`": false, "a'b": false, "a\n": false,
	} {
		if hostName.MatchString(host) != valid {
			t.Errorf("%q: valid is %v", host, !valid)
		}
	}
}

// make would expand a variable that it exports, and some shells set HOST to the name of their own node.
func TestMakePassesHOSTOnAsText(t *testing.T) {
	lab.NeedProgram(t, "make")
	programs := t.TempDir()
	writeScript(t, programs, "check-hardware", `printf '[%s]' "$@"`)
	run := func(args ...string) (string, error) {
		cmd := exec.Command("make", append([]string{"-s", "-C", "../..", "-o", "hardware-programs", "check-hardware", "HARDWARE=" + programs}, args...)...)
		cmd.Env = append(os.Environ(), "HOST=this-node", "MAKEFLAGS=")
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	const text = "a 'b' \"c\" `d` $(error e) $f;#"
	got, err := run("HOST="+text, "DIR="+text)
	if want := "[-host][" + text + "][-device][][-dir][" + text + "]"; got != want || err != nil {
		t.Errorf("got %s (%v), want %s", got, err, want)
	}
	got, err = run()
	if err == nil || !strings.Contains(got, "name the other node") {
		t.Errorf("without HOST: %s (%v)", got, err)
	}
}

func TestTheReportIsPlainAndHidesWhatIsPrivate(t *testing.T) {
	var out strings.Builder
	r := &report{out: &out, private: map[string]string{"192.0.2.1": "NEAR", "192.0.2.10": "FAR"}}
	r.result("copy", errors.New("from 192.0.2.1 to 192.0.2.10\n\x1b[2J"))
	if want := "  FAIL copy: from NEAR to FAR\n  \"\\x1b[2J\"\n"; out.String() != want || r.finish() {
		t.Errorf("the report is %q", out.String())
	}
}

func TestARunThatTestsNoLaneFails(t *testing.T) {
	c := &checker{report: &report{out: new(strings.Builder)}}
	c.reportTests("--- PASS: TestBlocksArriveWhole (0.00s)\nPASS\n", nil)
	if c.report.finish() {
		t.Error("it has passed")
	}
}

func TestATransportThatDoesNotWorkFails(t *testing.T) {
	lines := []line{{Type: "probe", Transport: "tcp", Works: true}, {Type: "probe", Transport: "rdma", Cause: "it is blocked"}}
	check.Must(t, findWorking(lines, "probe", "tcp", ""))
	mustSay(t, findWorking(lines, "probe", "rdma", ""), "it is blocked")
	mustSay(t, findWorking(lines, "probe", "rdma-ud", ""), "was not tried")
}
