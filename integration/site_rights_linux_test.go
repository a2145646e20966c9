package integration

import (
	"fmt"
	"net/textproto"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"haul/internal/auth"
	"haul/internal/lab"
)

// userTable begins a user's table, with an account of their own if the server will be root.
func userTable(name string, uid int) string {
	if os.Geteuid() != 0 {
		return fmt.Sprintf("[users.%s]\n", name)
	}
	return fmt.Sprintf("[users.%s]\naccount = \"%d:%d\"\n", name, uid, uid)
}

// edited replaces each text with the one that follows it, and fails if one is missing.
func edited(t testing.TB, settings string, pairs ...string) string {
	t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		if !strings.Contains(settings, pairs[i]) {
			t.Fatalf("the settings lack %q", pairs[i])
		}
		settings = strings.Replace(settings, pairs[i], pairs[i+1], 1)
	}
	return settings
}

// endless is a file that no limited job finishes.
func endless(t testing.TB, dir string) string {
	file := filepath.Join(dir, "endless")
	write(t, file, randomBytes(1, 16<<20))
	return file
}

func TestASessionEndsWhenItLosesWhatItUses(t *testing.T) {
	t.Parallel()
	const slow = "limits.user.bandwidth = \"50kB/s\"\n"
	hash, err := auth.HashPassword("sesame")
	must(t, err)
	ann := userTable("ann", 61001) + fmt.Sprintf("password = %q\ncertificate = \"Ann\"\n", hash)
	const exportData = "[exports.data]\npath = \"data\"\nwrite = [\"ann\"]\n"
	settings := slow + "allow_clear = true\ntls = { certificate = \"site.pem\", key = \"site.key\", client_ca = \"ca.pem\" }\n" +
		ann + userTable("bob", 61002) + exportData + "[exports.bobs]\npath = \"other\"\nwrite = [\"bob\"]\n"
	source := endless(t, tempDir(t))

	for name, c := range map[string]struct {
		// job is what ann does. Her token is at hand for it.
		job  string
		edit []string
		says string
	}{
		"a user whom a list still names": {"push", []string{ann, ""}, "ask the server's operator"},
		"a user with a password":         {"password", []string{ann, ""}, "has been removed"},
		"a user whose entry is wrong":    {"push", []string{hash, "sesame"}, "is disabled"},
		"a password":                     {"password", []string{hash, strings.Replace(hash, "$10$", "$11$", 1)}, "password has been changed"},
		"a certificate":                  {"certificate", []string{`"Ann"`, `"Anne"`}, "no longer this user's"},
		"an authority":                   {"certificate", []string{"ca.pem", "other-ca.pem"}, "no longer this user's"},
		"an export":                      {"pull", []string{exportData, ""}, "lost a right"},
		"an export's directory":          {"push", []string{`path = "data"`, `path = "other"`}, "lost a right"},
		"the right to write":             {"push", []string{`write = ["ann"]`, `read = ["ann"]`}, "lost a right"},
		"a watched export":               {"watch", []string{`write = ["ann"]`, `write = ["bob"]`}, "ask the server's operator"},
		"unencrypted data":               {"clear", []string{"allow_clear = true\n", ""}, "unencrypted"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, "data", "other")
			authority := lab.NewCertificate(t, s.dir, "ca", nil)
			lab.NewCertificate(t, s.dir, "other-ca", nil)
			lab.NewCertificate(t, s.dir, "site", authority)
			certificate := lab.NewCertificate(t, s.dir, "Ann", authority)
			write(t, s.path("password"), []byte("sesame"))
			s.start(t, direct, settings)
			hers, his := s.token("--user", "ann"), s.token("--user", "bob")
			bystander := his.begin("cp", "--retry-for=0", source, s.url("bobs/"))
			awaitJobs(t, s.options(), 1)

			var job *process
			withoutToken := []string{"cp", "--json", "--ca-file", authority.CertFile, source, "haul://ann@" + s.address + "/data/"}
			switch c.job {
			case "push":
				job = hers.begin("cp", source, s.url("data/"))
			case "clear":
				job = hers.begin("cp", "--clear", source, s.url("data/"))
			case "pull":
				endless(t, s.path("data"))
				job = hers.begin("cp", s.url("data/endless"), tempDir(t))
			case "watch":
				job = hers.begin("sync", "--watch", s.url("data"), tempDir(t))
			case "password":
				job = start(t, direct(append(withoutToken, "--password-file", s.path("password"))...))
			case "certificate":
				job = start(t, direct(append(withoutToken, "--cert", certificate.CertFile, "--key", certificate.KeyFile)...))
			}
			eventually(t, "her job runs", func() bool {
				jobs := statusOf(t, s.options()).Jobs
				return len(jobs) == 2 && (jobs[1].BytesSent > 0 || jobs[1].Action == "watch")
			})
			s.reload(edited(t, settings, c.edit...))
			job.wait().want(5, c.says)
			if jobs := awaitJobs(t, s.options(), 1).Jobs; jobs[0].User != "bob" || bystander.stderr.String() != "" {
				t.Errorf("the jobs are %+v, and his says %s", jobs, bystander.stderr.String())
			}
		})
	}
}

func TestASessionOutlastsTheLossOfWhatItDoesNotUse(t *testing.T) {
	t.Parallel()
	const exportMore = "[exports.more]\npath = \"more\"\nwrite = [\"ann\"]\n"
	settings := slowUsers + "ftp.allow_clear = true\n" + userTable("ann", 61001) + exportMore + "[exports.data]\npath = \"data\"\nwrite = [\"*\"]\n"
	s, dest := newSite(t, "data", "more").start(t, direct, settings), tempDir(t)
	endless(t, s.path("data"))
	ann := s.token("--user", "ann")
	pull := ann.begin("sync", "--retry-for=0", s.url("data"), dest)
	reader, writer := ftpLogin(t, ann), ftpLogin(t, ann)
	wantReply(t, reader, "SIZE /data/endless", 213)
	wantReply(t, reader, "CWD /data", 250)
	wantReply(t, writer, "MKD /more/made", 257)
	awaitJobs(t, s.options(), 1)

	settings = edited(t, settings, exportMore, "", `write = ["*"]`, `read = ["*"]`)
	s.reload(settings)
	eventually(t, "the session that wrote has ended", func() bool { _, err := writer.ReadLine(); return err != nil })
	wantReply(t, reader, "SIZE /data/endless", 213)
	s.reload(edited(t, settings, slowUsers, ""))
	pull.wait().want(0)
	wantReply(t, reader, "MKD /data/made", 550)
	wantReply(t, reader, "CWD /more", 550)
	wantContents(t, s.path("data"), dest)
}

func ftpLogin(t *testing.T, s *server) *textproto.Conn {
	t.Helper()
	control, err := textproto.Dial("tcp", s.address)
	must(t, err)
	t.Cleanup(func() { control.Close() })
	_, _, err = control.ReadResponse(220)
	must(t, err)
	wantReply(t, control, "USER haul", 331)
	wantReply(t, control, "PASS "+tokenIn(t, s.tokenFile).FTPPassword(), 230)
	return control
}

func wantReply(t testing.TB, control *textproto.Conn, command string, code int) {
	t.Helper()
	must(t, control.PrintfLine("%s", command))
	_, _, err := control.ReadResponse(code)
	must(t, err)
}

func TestAJobBetweenServersEndsWhenEitherWithdraws(t *testing.T) {
	t.Parallel()
	const peers, export = "peers = [\"127.0.0.1\"]\n", "[exports.data]\npath = \"data\"\nwrite = [\"*\"]\n"
	ann := userTable("ann", 61001)
	granting := slowUsers + ann + export
	dialling := peers + granting
	for name, withdraw := range map[string]func(from, to *site){
		"the peer":                  func(from, _ *site) { from.reload(granting) },
		"the user who dials":        func(from, _ *site) { from.reload(peers + slowUsers + export) },
		"the user who grants":       func(_, to *site) { to.reload(slowUsers + export) },
		"the right that is granted": func(_, to *site) { to.reload(strings.Replace(granting, "write", "read", 1)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			from, to := newSite(t, "data").start(t, direct, dialling), newSite(t, "data").start(t, direct, granting)
			endless(t, from.path("data"))
			launch := from.token("--user", "ann").client(to.token("--user", "ann").client(direct))
			job := start(t, launch("sync", "--json", from.url("data"), to.url("data/copy")))
			awaitJobs(t, to.options(), 1)
			withdraw(from, to)
			job.wait().want(5)
			awaitJobs(t, from.options(), 0)
			awaitJobs(t, to.options(), 0)
		})
	}
}

func TestARemovedUsersTokenStaysDead(t *testing.T) {
	t.Parallel()
	ann, others := userTable("ann", 61001), userTable("bob", 61002)+"[exports.data]\npath = \"data\"\nread = [\"*\"]\n"
	restart := func(s *site, settings string) {
		must(s.t, s.cmd.Process.Signal(os.Interrupt))
		<-s.exited
		s.start(s.t, direct, settings)
	}
	for name, change := range map[string]func(s *site, settings string){"at a reload": (*site).reload, "while stopped": restart} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, "data").start(t, direct, ann+others)
			hers, his := s.token("--user", "ann"), s.token("--user", "bob")
			change(s, others)
			change(s, ann+others)
			hers.address, his.address = s.address, s.address
			hers.run("ls", s.url("data")).want(5, "revoked")
			his.run("ls", s.url("data")).want(0)
			s.token("--user", "ann").run("ls", s.url("data")).want(0)
		})
	}
	t.Run("under another account, until that is undone", func(t *testing.T) {
		t.Parallel()
		lab.NeedRoot(t)
		s := newSite(t, "data").start(t, direct, ann+others)
		hers := s.token("--user", "ann")
		s.reload(userTable("ann", 61004) + others)
		hers.run("ls", s.url("data")).want(5, "earlier user")
		s.reload("")
		s.reload(ann + "password = \"a typo\"\n" + others)
		s.reload(ann + others)
		hers.run("ls", s.url("data")).want(0)
	})
}

// system is the accounts that a test's commands see in place of the host's.
type system struct {
	t   testing.TB
	dir string
}

// set writes in place, as the file is mounted. It does not empty the file first, which a lookup could see.
func (y system) set(database, text string) {
	file, err := os.OpenFile(filepath.Join(y.dir, database), os.O_WRONLY|os.O_CREATE, 0o644)
	must(y.t, err)
	defer file.Close()
	_, err = file.WriteString(text)
	must(y.t, err)
	must(y.t, file.Truncate(int64(len(text))))
}

func (y system) launch(args ...string) *exec.Cmd {
	const script = `for f in passwd shadow group; do mount --bind "$0/$f" /etc/$f || exit; done; exec "$@"`
	return exec.Command("unshare", append([]string{"--mount", "sh", "-c", script, y.dir, binary}, args...)...)
}

func TestASiteFollowsTheSystemsAccounts(t *testing.T) {
	t.Parallel()
	lab.NeedRoot(t)
	lab.NeedProgram(t, "unshare")
	const (
		nobody, ann, bob = "nobody:x:65534:65534::/:/bin/false\n", "ann:x:61001:61001::/:/bin/sh\n", "bob:x:61002:61002::/:/bin/sh\n"
		keyOnly          = "bob:!:20000:0:99999:7:::\n"
	)
	good := map[string]string{"passwd": nobody + ann + bob, "shadow": "ann:$y$j9T$salt$hash:20000:0:99999:7:::\n" + keyOnly, "group": "team:x:61010:ann,bob\n"}
	for name, c := range map[string]struct{ database, text, says string }{
		"locked":         {"shadow", "ann:!$y$j9T$salt$hash:20000:0:99999:7:::\n" + keyOnly, "is locked"},
		"expired":        {"shadow", "ann:*:20000:0:99999:7::1:\n" + keyOnly, "has expired"},
		"deleted":        {"passwd", nobody + bob, "does not exist"},
		"made anew":      {"passwd", nobody + bob + "ann:x:61005:61005::/:/bin/sh\n", "earlier user"},
		"out of a group": {"group", "team:x:61010:bob\n", "no export there"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			y, s := system{t, tempDir(t)}, newSite(t, "data")
			for database, text := range good {
				y.set(database, text)
			}
			s.start(t, y.launch, slowUsers+"[users.ann]\n[users.bob]\n[exports.data]\npath = \"data\"\nwrite = [\"@team\"]\n")
			as := func(user string) *server {
				held := *s.server
				held.tokenFile = s.path(user)
				write(t, held.tokenFile, []byte(printed(t, y.launch("token", "new", "--config", s.config, "--user", user))))
				return &held
			}
			hers, his := as("ann"), as("bob")
			job := hers.begin("cp", endless(t, tempDir(t)), s.url("data/"))
			awaitJobs(t, s.options(), 1)
			y.set(c.database, c.text)
			job.wait().want(5, c.says)
			hers.run("ls", s.url("data")).want(5, c.says)
			his.run("ls", s.url("data")).want(0)

			y.set(c.database, good[c.database])
			hers.runUntil(0, "ls", s.url("data"))
		})
	}
}

func TestABadEntryIsDisabledAloneAndLoudly(t *testing.T) {
	t.Parallel()
	settings := userTable("ann", 61001) + "[users.gone]\naccount = \"u-departed\"\n" +
		"[exports.data]\npath = \"data\"\nwrite = [\"*\"]\n[exports.unmounted]\npath = \"missing\"\nwrite = [\"*\"]\n"
	s := newSite(t, "data").start(t, direct, settings)
	ann := s.token("--user", "ann")
	check := start(t, direct("serve", "--config", s.config, "--check"))
	<-check.exited
	if !check.cmd.ProcessState.Success() || !strings.Contains(check.stdout.String(), "2 entries disabled") {
		t.Errorf("the check ended with %v: %s", check.cmd.ProcessState, check.stdout.String())
	}
	s.reload(settings + "[exports.typo]\npath = \"data\"\nread = [\"anne\", \"ann\"]\n")
	for _, entry := range []string{"users.gone.account", "exports.unmounted.path"} {
		if strings.Count(s.stderr.String(), entry) != 2 || !strings.Contains(check.stderr.String(), entry) {
			t.Errorf("%s is not named at the start, the reload and the check:\n%s%s", entry, s.stderr.String(), check.stderr.String())
		}
	}
	ann.run("cp", s.config, s.url("data/")).want(0)
	ann.run("ls", s.url("typo")).want(0)
	if r := ann.run("cp", s.config, s.url("unmounted/")); r.code == 0 {
		t.Error("the missing export took a file")
	}
	must(t, os.Mkdir(s.path("missing"), 0o755))
	ann.run("ls", s.url("unmounted")).want(0)
}
