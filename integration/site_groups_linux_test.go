package integration

import (
	"fmt"
	"net/textproto"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"haul/internal/auth"
	"haul/internal/config"
	"haul/internal/lab"
)

const (
	groupSize, firstMemberUID = 3000, 62000
	groupSettings             = "ftp.allow_clear = true\n[groups.hpc]\n[exports.own]\npath = \"data/{user}\"\nwrite = [\"*\"]\n[exports.data]\npath = \"data\"\nwrite = [\"@hpc\"]\n"
)

func memberName(i int) string { return fmt.Sprintf("u%04d", i) }

// groupSite is a site on a system with 3,000 accounts in the group hpc, and the account guest outside it.
type groupSite struct {
	*site
	system system
	// group is the text of /etc/group at the start.
	group string
}

func newGroupSite(t testing.TB) *groupSite {
	lab.NeedRoot(t)
	lab.NeedProgram(t, "unshare")
	g := &groupSite{site: newSite(t, "data"), system: system{t, tempDir(t)}}
	var passwd, shadow strings.Builder
	passwd.WriteString("root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/false\nguest:x:61001:61001::/:/bin/sh\n")
	names := []string{"root", "nobody"}
	for i := range groupSize {
		names = append(names, memberName(i))
		fmt.Fprintf(&passwd, "%s:x:%d:%[2]d::/:/bin/sh\n", memberName(i), firstMemberUID+i)
		fmt.Fprintf(&shadow, "%s:*:20000:0:99999:7:::\n", memberName(i))
	}
	g.group = "hpc:x:61010:" + strings.Join(names, ",") + "\n"
	g.system.set("passwd", passwd.String())
	g.system.set("shadow", shadow.String())
	g.system.set("group", g.group)
	return g
}

func (g *groupSite) newToken(user string) *exec.Cmd {
	return g.system.launch("token", "new", "--config", g.config, "--user", user)
}

// as returns the server as the holder of a new token sees it.
func (g *groupSite) as(user string) *server {
	held := *g.server
	held.tokenFile = g.path(user)
	write(g.t, held.tokenFile, []byte(printed(g.t, g.newToken(user))))
	return &held
}

// issueTokens gives the first members a token each, faster than the command would. It returns their FTP passwords.
func (g *groupSite) issueTokens(t testing.TB, members int) (passwords []string) {
	identity, err := auth.LoadKey(config.KeyFile(g.path("state")))
	must(t, err)
	store, err := auth.OpenTokenStore(g.path("state"))
	must(t, err)
	defer store.Dir.Close()
	for i := range members {
		token, err := store.Issue(identity, &auth.Issued{User: memberName(i), UID: uint32(firstMemberUID + i), Rights: "read,write"})
		must(t, err)
		passwords = append(passwords, token.FTPPassword())
	}
	return passwords
}

// visit logs in over FTP, has the worker make a directory, and leaves.
func (g *groupSite) visit(t testing.TB, user, password string) {
	control, err := textproto.Dial("tcp", g.address)
	must(t, err)
	defer control.Close()
	_, _, err = control.ReadResponse(220)
	must(t, err)
	wantReply(t, control, "USER "+user, 331)
	wantReply(t, control, "PASS "+password, 230)
	wantReply(t, control, "MKD /data/"+user, 257)
}

func wantOwnedBy(t testing.TB, path string, uid int) {
	t.Helper()
	info, err := os.Stat(path)
	must(t, err)
	if owner := info.Sys().(*syscall.Stat_t).Uid; int(owner) != uid {
		t.Errorf("%s belongs to %d, want %d", path, owner, uid)
	}
}

func TestALargeGroupHasWorkersOnlyForItsActiveMembers(t *testing.T) {
	t.Parallel()
	const visitors, most = 12, 4
	g := newGroupSite(t)
	settings := fmt.Sprintf("workers = { max = %d, warm = [\"u2999\"], keep_warm = \"1s\", idle = \"1s\" }\n", most) + groupSettings
	g.start(t, g.system.launch, settings)
	onlyTheWarm := func() bool {
		workers := statusOf(t, g.options()).Workers
		return len(workers) == 1 && workers[0].User == "u2999"
	}
	eventually(t, "the warm member alone has a worker", onlyTheWarm)
	for i, password := range g.issueTokens(t, visitors) {
		g.visit(t, memberName(i), password)
		wantOwnedBy(t, g.path("data/"+memberName(i)), firstMemberUID+i)
	}
	g.as("u0007").run("cp", g.config, g.url("own/")).want(0)
	wantOwnedBy(t, g.path("data/u0007/haul.toml"), firstMemberUID+7)
	eventually(t, "the visitors' workers have ended", onlyTheWarm)

	for user, why := range map[string]string{"guest": "in no group", "root": "root", "nobody": "own account", "u3000": "does not exist"} {
		if out, err := g.newToken(user).CombinedOutput(); err == nil || !strings.Contains(string(out), why) {
			t.Errorf("a token for %s: %v, %s", user, err, out)
		}
	}
}

func TestMembershipTakesEffectWithoutAReload(t *testing.T) {
	t.Parallel()
	g := newGroupSite(t)
	g.start(t, g.system.launch, slowUsers+groupSettings)
	leaver, stayer, source := g.as("u0001"), g.as("u0002"), endless(t, tempDir(t))
	ended, kept := leaver.begin("cp", source, g.url("data/a")), stayer.begin("cp", "--retry-for=0", source, g.url("data/b"))
	awaitJobs(t, g.options(), 2)

	g.system.set("group", edited(t, g.group, "u0001", "guest"))
	g.as("guest").run("ls", g.url("data")).want(0)
	ended.wait().want(5, "in no group")
	g.reload(groupSettings)
	kept.wait().want(0)
	leaver.run("ls", g.url("data")).want(5, "in no group")

	// The directory knows nothing for a time, and the server restarts meanwhile.
	g.system.set("group", "")
	must(t, g.cmd.Process.Signal(os.Interrupt))
	<-g.exited
	g.start(t, g.system.launch, groupSettings)
	leaver.address, stayer.address = g.address, g.address
	stayer.run("ls", g.url("data")).want(5, "in no group")
	g.system.set("group", g.group)
	leaver.runUntil(0, "ls", g.url("data"))
	stayer.run("ls", g.url("data")).want(0)

	// A table takes the group's place for her, and then gives it back.
	g.reload(groupSettings + "[users.u0001]\ndisabled = true\n")
	leaver.run("ls", g.url("data")).want(5, "settings say so")
	g.reload(groupSettings)
	leaver.run("ls", g.url("data")).want(0)
}

func TestOnlyAProvedNameIsLookedUp(t *testing.T) {
	t.Parallel()
	g, tools := newGroupSite(t), tempDir(t)
	getent, err := exec.LookPath("getent")
	must(t, err)
	install := exec.Command("install", "/dev/stdin", filepath.Join(tools, "getent"))
	install.Stdin = strings.NewReader(fmt.Sprintf("#!/bin/sh\necho \"$*\" >>%s/calls\n[ ! -e %[1]s/down ] && exec %s \"$@\"\n", tools, getent))
	printed(t, install)
	launch := func(args ...string) *exec.Cmd {
		cmd := g.system.launch(args...)
		cmd.Env = append(cmd.Environ(), "PATH="+tools+":"+os.Getenv("PATH"))
		return cmd
	}
	authority, stranger := lab.NewCertificate(t, g.dir, "ca", nil), lab.NewCertificate(t, g.dir, "other-ca", nil)
	lab.NewCertificate(t, g.dir, "site", authority)
	const tls = "tls = { certificate = \"site.pem\", key = \"site.key\", client_ca = \"ca.pem\" }\n"
	g.start(t, launch, tls+edited(t, groupSettings, "[groups.hpc]\n", "[users.u0004]\n[groups.hpc]\ncertificate = \"{user}\"\n"))
	upload := func(user string, flags ...string) *result {
		return run(t, direct, append([]string{"cp", g.config, "haul://" + user + "@" + g.address + "/data/" + user, "--ca-file", authority.CertFile, "--retry-for=0"}, flags...)...)
	}
	withCertificate := func(user string, signer *lab.Certificate) *result {
		certificate := lab.NewCertificate(t, tempDir(t), user, signer)
		return upload(user, "--cert", certificate.CertFile, "--key", certificate.KeyFile)
	}
	write(t, g.path("guess"), []byte("sesame"))
	upload("u0001", "--password-file", g.path("guess")).want(5, "user or the password is wrong")
	withCertificate("u0002", stranger).want(5)
	withCertificate("u0003", authority).want(0)
	withCertificate("u0004", authority).want(5, "not this user's")
	withCertificate("guest", authority).want(5, "in no group")
	calls, err := os.ReadFile(filepath.Join(tools, "calls"))
	must(t, err)
	if text := string(calls); strings.Contains(text, "u0001") || strings.Contains(text, "u0002") || !strings.Contains(text, "u0003") {
		t.Errorf("the server has looked up\n%s", text)
	}

	write(t, filepath.Join(tools, "down"), nil)
	withCertificate("u0003", authority).want(0)
	withCertificate("u0005", authority).want(4, "directory of accounts does not answer")
}

// BenchmarkLargeGroup starts a site of 3,000 members who have a token each, and has 600 of them log in, one after the other.
// It reports the median login of the first hundred and of the last, each up to its worker's first answer.
func BenchmarkLargeGroup(b *testing.B) {
	for b.Loop() {
		g := newGroupSite(b)
		passwords := g.issueTokens(b, groupSize)
		began := time.Now()
		g.start(b, g.system.launch, groupSettings)
		b.ReportMetric(time.Since(began).Seconds()*1000, "ms/start")
		var logins []time.Duration
		for i, password := range passwords[:600] {
			began = time.Now()
			g.visit(b, memberName(i), password)
			logins = append(logins, time.Since(began))
		}
		median := func(some []time.Duration) float64 {
			return slices.Sorted(slices.Values(some))[len(some)/2].Seconds() * 1000
		}
		b.ReportMetric(median(logins[:100]), "ms/first-logins")
		b.ReportMetric(median(logins[500:]), "ms/last-logins")
		b.ReportMetric(float64(len(statusOf(b, g.options()).Workers)), "workers")
	}
}
