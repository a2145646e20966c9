package integration

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"haul/internal/lab"
	"haul/internal/lab/faultfs"
)

// servedHome is a server whose own files lie in the directory that it serves. It reaches
// them as .config/haul, where .config is a symlink to dotfiles/config.
type servedHome struct {
	*server
	home mirrorDir
}

const homeSecrets = "dotfiles/config/haul/"

// homeVisible is all that a client may see of a new servedHome.
var homeVisible = []string{".", ".config", "data", "data/file", "dotfiles", "dotfiles/config", "dotfiles/config/haul", homeSecrets + "notes"}

// newHome makes what serveHome serves.
func newHome(t *testing.T) mirrorDir {
	home := mirrorDir{t, tempDir(t)}
	home.file("data/file", "data")
	home.file(homeSecrets+"notes", "a neighbour")
	home.symlink(".config", "dotfiles/config")
	return home
}

// serveHome serves a view of home, or home itself.
func serveHome(t *testing.T, home mirrorDir, view string) servedHome {
	token := home.at(".config/haul/token")
	s := serve(t, direct, view, "--token-file", token, "--allow-clear-ftp")
	s.tokenFile = filepath.Join(tempDir(t), "token")
	write(t, s.tokenFile, []byte(printed(t, direct("token", "new", "--token-file", token))))
	return servedHome{s, home}
}

func (s servedHome) ftp(t *testing.T) ftpLines {
	password := printed(t, direct("token", "ftp", "--token-file", s.tokenFile))
	return (&ftpSite{server: s.server, t: t, password: password}).loggedIn()
}

// record returns the path of the record of the client's token.
func (s servedHome) record() string {
	records, err := filepath.Glob(s.home.at(homeSecrets + "token.d/tokens/*.json"))
	must(s.t, err)
	return strings.TrimPrefix(records[0], s.home.top+"/")
}

// wantMirrorOf checks that a mirror of a location succeeds, and has just those names.
func (s *server) wantMirrorOf(location string, want ...string) {
	s.t.Helper()
	mirror := tempDir(s.t)
	s.run("sync", location, mirror).want(0)
	s.run("verify", location, mirror).want(0)
	s.run("verify", mirror, location).want(0)
	slices.Sort(want)
	if got := slices.Sorted(maps.Keys(snapshot(s.t, mirror, false))); !slices.Equal(got, want) {
		s.t.Errorf("the mirror holds %q, want %q", got, want)
	}
}

// wantAbsent checks that no command which reads finds a path.
func (s *server) wantAbsent(paths ...string) {
	s.t.Helper()
	loot := tempDir(s.t)
	for _, path := range paths {
		s.run("cp", "-rL", s.url(path), loot).want(6)
		s.run("sum", s.url(path)).want(6)
	}
	list := filepath.Join(tempDir(s.t), "list")
	write(s.t, list, []byte(strings.Join(paths, "\n")))
	if r := s.run("sync", "-L", "--files-from", list, s.url(""), loot).want(3); r.Files > 0 {
		s.t.Errorf("--files-from fetched %d files", r.Files)
	}
}

func TestSecretsCannotBeReadByAnyName(t *testing.T) {
	t.Parallel()
	home := newHome(t)
	s := serveHome(t, home, home.top)
	home.hardLink("data/key", homeSecrets+"token.key")
	home.hardLink("data/record", s.record())
	s.wantMirrorOf(s.url(""), homeVisible...)

	home.symlink("data/link", "../.config/haul/token")
	home.symlink("data/state", home.at(homeSecrets+"token.d"))
	home.symlink("data/through", "../.config/haul/token.d/../notes")
	names := []string{".config/haul/token", homeSecrets + "token.key", homeSecrets + "token.d", s.record(),
		"data/key", "data/record", "data/link", "data/state/tokens", "data/through"}
	s.wantAbsent(names...)
	c := s.ftp(t)
	for _, name := range names {
		c.passive()
		c.do("RETR "+name, 550)
		c.do("MLST "+name, 550)
		c.do("CKSM MD5 0 -1 "+name, 550)
	}
	if listing := c.exchange(c.passive(), "NLST .config/haul", ""); strings.Contains(listing, "token") || !strings.Contains(listing, "notes") {
		t.Errorf("FTP lists %q", listing)
	}
	for _, r := range []*result{s.run("ls", "-r", s.url("dotfiles")), s.run("ls", "-r", "--sets", s.url("dotfiles")), s.run("sum", s.url("dotfiles"))} {
		if slices.ContainsFunc(r.want(0).lines, func(l line) bool { return strings.Contains(l.Path, "token") }) {
			t.Errorf("a listing has %v", r.lines)
		}
	}

	narrow := *s.server
	narrow.tokenFile = filepath.Join(tempDir(t), "token")
	write(t, narrow.tokenFile, []byte(printed(t, direct("token", "new", "--token-file", home.at(".config/haul/token"), "--path", "data/state"))))
	narrow.run("ls", s.url("data/state")).want(6)
}

func TestSecretsAreNoMembersOfSets(t *testing.T) {
	t.Parallel()
	home := newHome(t)
	s := serveHome(t, home, home.top)
	before := snapshot(t, home.at("dotfiles"), false)
	home.hardLink("data/key.vtk", homeSecrets+"token.key")
	home.file("all.visit", "data/file\ndata/key.vtk\n.config/haul/token\n"+s.record()+"\n")

	loot := tempDir(t)
	s.run("cp", "--set", s.url("all.visit"), loot).want(7, "missing")
	if r := s.run("cp", "--set", "--allow-incomplete", "-L", s.url("all.visit"), loot).want(0); r.Files != 2 {
		t.Errorf("it fetched %v", snapshot(t, loot, false))
	}
	s.run("set", "mv", s.url("all.visit"), s.url("moved")).want(7)
	s.run("set", "rm", s.url("all.visit"))
	wantSnapshot(t, snapshot(t, home.at("dotfiles"), false), before)

	home.file("data/forged.visit", "token.key\n")
	home.file("data/token.key", "forged")
	must(t, os.Rename(home.at(homeSecrets+"token.key"), home.at(homeSecrets+"retired")))
	s.run("set", "mv", s.url("data/forged.visit"), s.url(".config/haul")).want(5, "reserves")
	home.wantText("data/token.key", "forged")
}

func TestSecretsCannotBeChanged(t *testing.T) {
	t.Parallel()
	home := newHome(t)
	s := serveHome(t, home, home.top)
	home.hardLink("data/key", homeSecrets+"token.key")
	home.file("data/token", "a client's")
	before := snapshot(t, home.top, false)

	for _, name := range []string{homeSecrets + "token", homeSecrets + "token.d/tokens/new.json", "data/key", ".config", ".config/haul/token"} {
		source := mirrorDir{t, tempDir(t)}
		source.file(name, "forged")
		s.run("sync", "--delta", source.top, s.url("")).want(3, "reserves")
	}
	forged := filepath.Join(tempDir(t), "token")
	write(t, forged, []byte("forged"))
	s.run("cp", forged, s.url(".config/haul/token.key")).want(3, "reserves")
	s.run("cp", forged, s.url(".config/haul/token.d/tokens/")).want(5, "reserves")
	for _, backups := range []string{"/.config/haul", "/.config/haul/token.d/tokens"} {
		s.run("cp", "--backup-dir", backups, forged, s.url("data/")).want(3, "reserves")
	}

	c := s.ftp(t)
	for _, command := range []string{"STOR .config/haul/token", "APPE data/key", "STOR .config/haul/token.d/tokens/new.json",
		"DELE .config/haul/token", "DELE data/key", "DELE .config", "MKD .config/haul/token.d/new", "RMD .config/haul/token.d",
		"SITE CHMOD 666 data/key", "MFMT 20200101000000 .config/haul/token.key", "RNFR .config/haul/token.key"} {
		c.passive()
		c.do(command, 55)
	}
	for from, to := range map[string]string{
		"dotfiles": "moved", "dotfiles/config": "moved", ".config/haul": "moved", ".config": "moved",
		"data/file": ".config/haul/token", "data/token": ".config", "data": ".config/haul/token.d",
	} {
		c.do("RNFR "+from, 350)
		c.do("RNTO "+to, 55)
	}
	wantSnapshot(t, snapshot(t, home.top, false), before)
}

func TestSecretsOutlastDeletingAndDraining(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"delete", "drain"} {
		t.Run(how, func(t *testing.T) {
			home, other := newHome(t), mirrorDir{t, tempDir(t)}
			s := serveHome(t, home, home.top)
			home.hardLink("data/key", homeSecrets+"token.key")
			other.file("new", "new")
			home.file("new", "new")
			want := snapshot(t, home.top, false)
			delete(want, "data/file")
			delete(want, homeSecrets+"notes")

			if how == "drain" {
				delete(want, "new")
				s.run("sync", "--remove-source-files", s.url(""), other.top).want(0)
			} else {
				for _, dry := range []string{"--dry-run", "-v"} {
					if r := s.run("sync", "--delete", dry, other.top, s.url("")).want(0); r.Deleted != 2 || len(r.ofType("deleted")) > 2 {
						t.Errorf("with %s: %v", dry, r.lines)
					}
				}
			}
			s.run("clean", s.url("")).want(0)
			wantSnapshot(t, snapshot(t, home.top, false), want)
		})
	}
}

func TestSecretsStayHiddenWhenTheyAreReplacedOrGone(t *testing.T) {
	t.Parallel()
	home := newHome(t)
	s := serveHome(t, home, home.top)
	c := s.ftp(t)
	// The old key is still in use, and the new one will be.
	must(t, os.Rename(home.at(homeSecrets+"token.key"), home.at("data/old")))
	home.file("dotfiles/renewed", "a new key")
	home.symlink(homeSecrets+"token.key", "../../renewed")
	home.hardLink("data/new", "dotfiles/renewed")
	home.remove(homeSecrets + "token")
	s.wantMirrorOf(s.url(""), homeVisible...)
	c.do("SIZE data/new", 550)

	s.run("cp", s.tokenFile, s.url(".config/haul/")).want(3, "reserves")
	c.do("MKD .config/haul/token", 55)
	c.do("RNFR data/file", 350)
	c.do("RNTO .config/haul/token", 55)
}

func TestTheDefaultTokenFileIsSecretOnEveryServerOfItsAccount(t *testing.T) {
	t.Parallel()
	home, upload := mirrorDir{t, tempDir(t)}, mirrorDir{t, tempDir(t)}
	atHome := func(args ...string) *exec.Cmd {
		cmd := direct(args...)
		cmd.Env = append(cmd.Environ(), "XDG_CONFIG_HOME="+home.at(".config"))
		return cmd
	}
	// While the directories are missing, nothing else may take their names.
	early := serve(t, atHome, home.top)
	links := mirrorDir{t, tempDir(t)}
	links.symlink(".config", "elsewhere")
	early.run("sync", links.top, early.url("")).want(3, "reserves")
	upload.file(".config/editor/settings", "ordinary")
	upload.file(".config/haul/notes", "ordinary")
	upload.file(".config/haul/token", "forged")
	early.run("sync", upload.top, early.url("")).want(3, "reserves")
	if _, err := os.Lstat(home.at(".config/haul/token")); err == nil {
		t.Fatal("a client has made the token file")
	}

	serve(t, direct, tempDir(t), "--token-file", home.at(".config/haul/token"))
	for _, s := range []*server{early, serve(t, atHome, home.top)} {
		s.wantAbsent(".config/haul/token", ".config/haul/token.key", ".config/haul/token.d")
		s.wantMirrorOf(s.url(""), ".", ".config", ".config/editor", ".config/editor/settings", ".config/haul", ".config/haul/notes")
	}
}

func TestNamesLikeThoseOfSecretsAreServed(t *testing.T) {
	t.Parallel()
	home := newHome(t)
	s := serveHome(t, home, home.top)
	source := mirrorDir{t, tempDir(t)}
	for _, name := range []string{homeSecrets + "Token", homeSecrets + "token.key.txt", "other/haul/token", "other/haul/token.d/tokens/a.json"} {
		source.file(name, name)
	}
	source.symlink(".config", "dotfiles/config")
	s.run("sync", "--delete", source.top, s.url("")).want(0)
	s.wantMirrorOf(s.url(""), slices.Collect(maps.Keys(snapshot(t, source.top, false)))...)
}

func TestSecretsBehindMounts(t *testing.T) {
	t.Parallel()
	lab.NeedRoot(t)
	t.Run("bind", func(t *testing.T) {
		home := newHome(t)
		s := serveHome(t, home, home.top)
		home.mkdir("view")
		home.mkdir("state")
		home.file("key", "")
		for at, of := range map[string]string{"view": "dotfiles", "state": homeSecrets + "token.d", "key": homeSecrets + "token.key"} {
			must(t, unix.Mount(home.at(of), home.at(at), "", unix.MS_BIND, ""))
			t.Cleanup(func() { must(t, unix.Unmount(home.at(at), unix.MNT_DETACH)) })
		}
		s.wantMirrorOf(s.url(""), append([]string{"view", "view/config", "view/config/haul", "view/config/haul/notes"}, homeVisible...)...)
		s.wantAbsent("key", "state/tokens", "view/config/haul/token")
		c := s.ftp(t)
		c.do("RNFR view/config", 350)
		c.do("RNTO view/moved", 55)
	})
	t.Run("a FUSE view that folds case", func(t *testing.T) {
		home := newHome(t)
		s := serveHome(t, home, faultfs.Mount(t, home.top, faultfs.Faults{FoldCase: true}))
		home.hardLink("data/key", homeSecrets+"token.key")
		s.wantMirrorOf(s.url(""), homeVisible...)
		s.wantAbsent(homeSecrets+"TOKEN", ".CONFIG/Haul/Token.Key", strings.ToUpper(s.record()))
		s.run("cp", s.tokenFile, s.url(homeSecrets+"TOKEN")).want(3, "reserves")
		c := s.ftp(t)
		c.do("RNFR DotFiles", 350)
		c.do("RNTO moved", 55)
	})
}

func TestSecretsOfASite(t *testing.T) {
	t.Parallel()
	s := newSite(t, "data", "tls", "log")
	top := mirrorDir{t, s.dir}
	authority := lab.NewCertificate(t, s.path("tls"), "ca", nil)
	must(t, os.Remove(s.path("tls/ca.key")))
	lab.NewCertificate(t, s.path("tls"), "first", authority)
	settings := func(certificate string) string {
		return `tls = { certificate = "tls/` + certificate + `.pem", key = "tls/` + certificate + `.key", client_ca = "tls/ca.pem" }
			log.audit_file = "log/audit[1]"
			ftp.allow_clear = true
			users.ann = {}
			exports.all = { path = ".", write = ["ann"] }
			exports.state = { path = "state", write = ["ann"] }`
	}
	// The workers have the server's own account, so no permission keeps them from anything.
	s.configure(t, settings("first"))
	top.disown()
	s.start(t, unprivileged, settings("first"))
	s.tokenFile = filepath.Join(tempDir(t), "token")
	write(t, s.tokenFile, []byte(printed(t, unprivileged("token", "new", "--config", s.config, "--user", "ann"))))
	c := servedHome{server: s.server}.ftp(t)

	lab.NewCertificate(t, s.path("tls"), "second", authority)
	must(t, os.Rename(s.path("log/audit[1]"), s.path("log/audit[1].1")))
	top.disown()
	s.reload(settings("second"))
	eventually(t, "a session from before the reload hides the new key", func() bool {
		must(t, c.PrintfLine("SIZE /all/tls/second.key"))
		code, _, _ := c.ReadResponse(0)
		return code == 550
	})
	s.wantMirrorOf(s.url("all"), ".", "data", "log", "tls")
	s.wantMirrorOf(s.url("state"), ".")

	source := mirrorDir{t, tempDir(t)}
	source.file("haul.toml", "forged")
	source.file("tls/ca.pem", "forged")
	if r := s.run("sync", "--delete", source.top, s.url("all")).want(3, "reserves"); r.Failed != 2 || r.Deleted != 0 {
		t.Errorf("%d failed and %d were deleted", r.Failed, r.Deleted)
	}
}
