package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"haul/internal/auth"
	"haul/internal/lab"
	haulserver "haul/server"
)

const twoUsers = `
[ftp]
allow_clear = true
[users.ann]
account = "61001:61001"
[users.bob]
account = "61002:61002"
[exports.common]
path = "common"
write = ["*"]
[exports.bobs]
path = "bobs"
write = ["bob"]
`

func TestAUserReachesNothingOfAnothers(t *testing.T) {
	t.Parallel()
	lab.NeedRoot(t)
	lab.NeedProgram(t, "curl")
	s := newSite(t, "common", "bobs").start(t, direct, twoUsers)
	ann, bob, own, loot := s.token("--user", "ann"), s.token("--user", "bob"), tempDir(t), tempDir(t)
	write(t, filepath.Join(own, "secret.visit"), []byte("secret.vtk\n"))
	write(t, filepath.Join(own, "secret.vtk"), []byte("secret"))
	must(t, os.Chmod(own, 0o700))
	// One is kept from her by the system's permissions, and one by the settings.
	places := []string{"common/private", "bobs/open", "common/link/open", "common/../bobs/open"}
	bob.run("sync", own, s.url(places[0])).want(0)
	must(t, os.Chmod(own, 0o777))
	bob.run("sync", own, s.url(places[1])).want(0)
	must(t, os.Symlink("../bobs", s.path("common/link")))
	before := snapshot(t, s.dir, false)

	password := printed(t, direct("token", "ftp", "--token-file", ann.tokenFile))
	for _, place := range places {
		dir, root := s.url(place), s.url(place+"/secret.visit")
		for _, args := range [][]string{
			{"ls", dir}, {"sum", dir}, {"clean", dir}, {"cp", root, loot}, {"cp", "--set", root, loot}, {"verify", own, dir},
			{"cp", filepath.Join(own, "secret.vtk"), dir + "/planted"}, {"set", "ls", root}, {"set", "rm", root}, {"set", "mv", root, s.url("common/")},
		} {
			p := ann.begin(args...)
			if r := p.wait(); r.code == 0 || strings.Contains(p.stdout.String(), `secret.vtk"`) && args[0] != "verify" {
				t.Errorf("%v: exit %d, %s", args, r.code, p.stdout.String())
			}
		}
		url, file := "ftp://"+s.address+"/", place+"/secret.vtk"
		for _, args := range [][]string{
			{url + file}, {url + place + "/"}, {"-T", filepath.Join(own, "secret.vtk"), url + place + "/planted"},
			{"-Q", "DELE " + file, url}, {"-Q", "MLST " + file, url}, {"-Q", "CKSM MD5 0 -1 " + file, url},
			{"-Q", "SITE CHMOD 777 " + place, url}, {"-Q", "RNFR " + file, "-Q", "RNTO common/taken", url},
		} {
			if out, err := exec.Command("curl", append(args, "-sS", "--ftp-method", "nocwd", "--path-as-is", "-u", "ann:"+password)...).Output(); err == nil {
				t.Errorf("curl %v: %s", args, out)
			}
		}
	}
	wantSnapshot(t, snapshot(t, s.dir, false), before)
	wantSnapshot(t, snapshot(t, loot, false), snapshot(t, tempDir(t), false))
	if top := printed(t, ann.client(direct)("ls", s.url(""))); top != "common" {
		t.Errorf("she sees the exports %q", top)
	}

	ann.run("sync", own, s.url("common/hers")).want(0)
	printed(t, exec.Command("curl", "-sS", "-u", "ann:"+password, "-T", filepath.Join(own, "secret.vtk"), "ftp://"+s.address+"/common/by-ftp"))
	for name, uid := range map[string]uint32{"common/hers/secret.vtk": 61001, "common/by-ftp": 61001, "bobs/open/secret.vtk": 61002} {
		info, err := os.Stat(s.path(name))
		must(t, err)
		if info.Sys().(*syscall.Stat_t).Uid != uid || info.Sys().(*syscall.Stat_t).Gid != uid {
			t.Errorf("%s belongs to %+v", name, info.Sys())
		}
	}
	// Root holds no connection, nor even the port.
	sockets := printed(t, exec.Command("ss", "-Htanp"))
	if !strings.Contains(sockets, s.address) || strings.Contains(sockets, fmt.Sprintf("pid=%d,", s.cmd.Process.Pid)) {
		t.Errorf("the parent is %d, and the sockets are\n%s", s.cmd.Process.Pid, sockets)
	}
}

const oneUser = `
[users.ann]
account = "65534:65534"
[exports.data]
path = "data"
write = ["ann"]
`

func TestATokenIsLimitedByPathRightAndTime(t *testing.T) {
	t.Parallel()
	lab.NeedRoot(t)
	s, own := newSite(t, "data").start(t, direct, oneUser), tempDir(t)
	write(t, filepath.Join(own, "a"), []byte("a"))
	write(t, s.path("data/beside"), []byte("beside"))
	writer := s.token("--user", "ann", "--path", "data/in", "--rights", "write")
	writer.run("sync", own, s.url("data/in/x")).want(0)
	writer.run("sync", own, s.url("data/inside")).want(5, "no export there", "data/in")
	writer.run("sync", "--delete", own, s.url("data/in/x")).want(5, "may not delete")
	writer.run("ls", s.url("data/in")).want(5, "may not read")

	must(t, os.Symlink("../beside", s.path("data/in/link")))
	reader := s.token("--user", "ann", "--path", "data/in", "--rights", "read")
	reader.run("verify", own, s.url("data/in/x")).want(0)
	reader.run("cp", "-L", s.url("data/in/link"), own).want(5, "data/in/link", "leads out")
	reader.run("sync", own, s.url("data/in/y")).want(5, "read-only")
	s.token("--user", "ann", "--expires", "0s").runUntil(5, "ls", s.url("data")).want(5, "expired")

	doomed := s.token("--user", "ann", "--note", "doomed")
	job := doomed.begin("sync", "--bwlimit=100kB/s", slowSource(t), s.url("data/slow"))
	awaitJobs(t, s.options(), 1)
	for line := range strings.Lines(printed(t, direct("token", "ls", "--config", s.config))) {
		if strings.Contains(line, "doomed") {
			printed(t, direct("token", "revoke", "--config", s.config, strings.Fields(line)[0]))
		}
	}
	job.wait().want(5, "revoked")
	doomed.run("ls", s.url("data")).want(5, "revoked")
	reader.run("ls", s.url("data/in")).want(0)
}

func TestAJobWhoseTokenEndsResumesWithAnother(t *testing.T) {
	t.Parallel()
	lab.NeedRoot(t)
	s, source := newSite(t, "data").start(t, direct, oneUser), slowSource(t)
	job := s.token("--user", "ann").begin("sync", "--bwlimit=2MB/s", source, s.url("data/run"))
	eventually(t, "4 MiB have arrived", func() bool { return awaitJobs(t, s.options(), 1).Jobs[0].BytesSent > 4<<20 })
	tokens, err := haulserver.ListTokens(s.options())
	must(t, err)
	must(t, haulserver.RevokeToken(s.options(), tokens[0].ID))
	job.wait().want(5, "revoked")
	if sent := s.token("--user", "ann").run("sync", source, s.url("data/run")).want(0).BytesSent; sent > 23<<20 {
		t.Errorf("the rerun sent %d bytes", sent)
	}
	wantMirror(t, source, s.path("data/run"))
}

func (s *server) runUntil(code int, args ...string) (r *result) {
	eventually(s.t, fmt.Sprint(args, " exits ", code), func() bool { r = s.run(args...); return r.code == code })
	return r
}

func TestLoginByPasswordCertificateOrNone(t *testing.T) {
	t.Parallel()
	s := newSite(t, "data", "public")
	authority, stranger := lab.NewCertificate(t, s.dir, "ca", nil), lab.NewCertificate(t, s.dir, "other-ca", nil)
	lab.NewCertificate(t, s.dir, "site", authority)
	hers, forged := lab.NewCertificate(t, s.dir, "Ann", authority), lab.NewCertificate(t, tempDir(t), "Ann", stranger)
	hash, err := auth.HashPassword("sesame")
	must(t, err)
	settings := fmt.Sprintf(`tls = { certificate = "site.pem", key = "site.key", client_ca = "ca.pem" }
limits.login_attempts = 3
users = { ann = { password = %q, certificate = "Ann" }, anonymous = {} }
exports = { data = { path = "data", write = ["*"] }, public = { path = "public", read = ["anonymous"] } }`, hash)
	s.start(t, unprivileged, settings)
	write(t, s.path("right"), []byte("\ufeffsesame\r\n"))
	write(t, s.path("wrong"), []byte("sesam"))
	ls := func(user, path string, flags ...string) *result {
		return run(t, direct, append([]string{"ls", "haul://" + user + s.address + "/" + path, "--ca-file", authority.CertFile}, flags...)...)
	}
	ls("ann@", "data", "--password-file", s.path("right")).want(0)
	ls("ann@", "data", "--password-file", s.path("right"), "--ca-file", stranger.CertFile).want(5, "not trusted", "no secret was sent")
	ls("", "data", "--cert", hers.CertFile, "--key", hers.KeyFile).want(0)
	ls("", "data", "--cert", forged.CertFile, "--key", forged.KeyFile).want(5, "certificate")
	ls("anonymous@", "public").want(0)
	ls("anonymous@", "data").want(5, "no export there")
	run(t, direct, "cp", s.config, "haul://anonymous@"+s.address+"/public/", "--ca-file", authority.CertFile).want(5, "read-only")

	// A token outlasts the site's certificate.
	write(t, s.path("token"), []byte(printed(t, unprivileged("token", "new", "--config", s.config, "--user", "ann"))))
	lab.NewCertificate(t, s.dir, "site", stranger)
	s.reload(settings)
	ls("", "data", "--token-file", s.path("token")).want(0)
	authority = stranger
	ls("ann@", "data", "--password-file", s.path("right")).want(0)

	ls("sesame@", "data", "--password-file", s.path("wrong")).want(5, "user or the password is wrong")
	eventually(t, "guessing is stopped", func() bool {
		return strings.Contains(ls("ann@", "data", "--password-file", s.path("wrong")).want(5).stderr, "too many logins")
	})
	if log := s.stderr.String(); strings.Contains(log, "sesam") {
		t.Errorf("the log shows a password:\n%s", log)
	}
}
