package integration

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"haul/internal/lab"
)

const selfService = `
[log]
audit_file = "audit.json"
[tokens]
max_life = "7d"
[users.ann]
account = "61001:61001"
[users.bob]
account = "61002:61002"
[exports.common]
path = "common"
write = ["*"]
`

// withSocket runs haul as an account, with a home of its own and the site's socket in place of the host's.
func (s *site) withSocket(t *testing.T, uid uint32) launcher {
	home := tempDir(t)
	return func(args ...string) *exec.Cmd {
		cmd := direct(args...)
		cmd.Env = append(cmd.Environ(), "HAUL_TOKEN_SOCKET="+s.path("run/tokens.sock"), "HOME="+home, "XDG_CONFIG_HOME=")
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
		return cmd
	}
}

var tokenID = regexp.MustCompile(`(?m)^[0-9a-f]{12}`)

func TestAccountsHelpThemselvesToTokens(t *testing.T) {
	t.Parallel()
	lab.NeedRoot(t)
	s := newSite(t, "common")
	ann, bob, stranger := s.withSocket(t, 61001), s.withSocket(t, 61002), s.withSocket(t, 61003)
	wantExit := func(cmd *exec.Cmd, code int, text string) {
		t.Helper()
		p := start(t, cmd)
		<-p.exited
		if p.cmd.ProcessState.ExitCode() != code || !strings.Contains(p.stderr.String(), text) {
			t.Fatalf("%v: %v: %s", cmd.Args, p.cmd.ProcessState, p.stderr.String())
		}
	}
	wantExit(ann("token", "new"), 4, "no server gives out tokens")
	s.start(t, s.withSocket(t, 0), selfService)
	holding := func(cmd *exec.Cmd) *server {
		held := *s.server
		held.tokenFile = tempDir(t) + "/token"
		write(t, held.tokenFile, []byte(printed(t, cmd)))
		return &held
	}
	ids := func(cmd *exec.Cmd) []string { return tokenID.FindAllString(printed(t, cmd), -1) }
	top := s.url("common")

	fromOperator := s.token("--user", "ann")
	own, bobs := holding(ann("token", "new")), holding(bob("token", "new"))
	narrow := holding(direct("token", "new", "--at", s.url(""), "--token-file", own.tokenFile, "--path", "common", "--rights", "read"))
	narrow.run("ls", top).want(0)
	narrow.run("mkdir", top+"/new").want(5, "read-only")
	own.run("mkdir", top+"/new").want(0)
	if info, err := os.Stat(s.path("common/new")); err != nil || info.Sys().(*syscall.Stat_t).Uid != 61001 {
		t.Errorf("her directory is %+v, %v", info, err)
	}
	wantExit(stranger("token", "new"), 5, "no user of this server")
	wantExit(ann("token", "new", "--expires", "8d"), 2, "7d at most")
	wantExit(ann("token", "new", "--user", "bob"), 2, "no users")

	hers := ids(ann("token", "ls"))
	if all := ids(direct("token", "ls", "--config", s.config)); len(hers) != 3 || len(all) != 4 {
		t.Fatalf("she has %v of %v", hers, all)
	}
	wantExit(bob("token", "revoke", hers[0]), 2, "no token has that id")
	printed(t, ann("token", "revoke", hers[0]))
	fromOperator.run("ls", top).want(5)

	copying := own.begin("sync", "--bwlimit", "100kB/s", slowSource(t), top+"/slow")
	printed(t, direct("disconnect", "--config", s.config, awaitJobs(t, s.options(), 1).Jobs[0].Session))
	copying.wait().want(5, "operator has ended")
	if out := printed(t, direct("token", "revoke", "--config", s.config, "--user", "ann")); out != "Revoked 2 tokens of ann." {
		t.Errorf("it prints %q", out)
	}
	own.run("ls", top).want(5)
	narrow.run("ls", top).want(5)
	audit, err := os.ReadFile(s.path("audit.json"))
	must(t, err)
	if strings.Count(string(audit), `"token new"`) != 4 || strings.Count(string(audit), `"token revoke"`) != 3 {
		t.Errorf("the audit log has\n%s", audit)
	}

	// A token dies with its user's UID, and does not come back with a later user of that name.
	bobs.run("ls", top).want(0)
	s.reload(strings.ReplaceAll(selfService, "61002", "61004"))
	bobs.run("ls", top).want(5, "earlier user or account")
	s.reload(strings.ReplaceAll(selfService, "bob", "carol"))
	s.reload(selfService)
	bobs.run("ls", top).want(5)
}

func TestASocketThatAnyoneCouldHaveMadeIsNotTrusted(t *testing.T) {
	t.Parallel()
	lab.NeedRoot(t)
	s := newSite(t, "common")
	s.start(t, s.withSocket(t, 61003), "[users.ann]\n[exports.common]\npath = \"common\"\nwrite = [\"*\"]\n")
	p := start(t, s.withSocket(t, 61001)("token", "new"))
	<-p.exited
	if p.stdout.String() != "" || !strings.Contains(p.stderr.String(), "the socket may not be the server's") {
		t.Errorf("it prints %q and %q", p.stdout.String(), p.stderr.String())
	}
}
