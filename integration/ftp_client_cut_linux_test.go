package integration

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"haul/internal/lab"
)

const foreignLarge = 24 << 20

// beginSlowly starts to replace a large file, and returns once a rerun would find a part of it.
func (f *foreign) beginSlowly(r route, flags ...string) *process {
	t := f.t
	source, dest, from, to := f.ends(r)
	write(t, filepath.Join(source, "large"), randomBytes(1, foreignLarge))
	write(t, filepath.Join(dest, "large"), []byte("old"))
	f.settle(source)
	f.settle(dest)
	p := start(t, f.launch(append([]string{"sync", from, to, "--json", "--bwlimit", "6MB/s"}, flags...)...))
	eventually(t, "a part has arrived", func() bool {
		select {
		case <-p.exited:
			t.Fatalf("the job ended: %s", p.stderr.String())
		default:
		}
		pattern, least := ".haul-*.part", int64(5<<20)
		if r == pull {
			pattern, least = ".haul-*.jrnl", 1
		}
		names, _ := filepath.Glob(filepath.Join(dest, pattern))
		for _, name := range names {
			if info, err := os.Stat(name); err == nil && info.Size() >= least {
				return true
			}
		}
		return false
	})
	return p
}

func TestFTPClientResumesAfterItIsKilled(t *testing.T) {
	t.Parallel()
	eachForeignRoute(t, "globus vsftpd haul proftpd", func(t *testing.T, f *foreign, r route) {
		source, dest, from, to := f.ends(r)
		p := f.beginSlowly(r)
		must(t, p.cmd.Process.Signal(syscall.SIGKILL))
		<-p.exited
		if old, _ := os.ReadFile(filepath.Join(dest, "large")); string(old) != "old" {
			t.Fatalf("the final name holds %d bytes", len(old))
		}
		if rerun := f.run("sync", from, to).want(0); rerun.BytesSent >= foreignLarge {
			t.Errorf("the rerun sent all %d bytes", rerun.BytesSent)
		}
		wantContents(t, source, dest)
	})
}

func TestFTPClientMendsALeftoverThatIsDamaged(t *testing.T) {
	t.Parallel()
	eachRemoteRoute(t, func(t *testing.T, r route) {
		f := foreignGlobus(t)
		source, dest, from, to := f.ends(r)
		p := f.beginSlowly(r)
		must(t, p.cmd.Process.Signal(syscall.SIGINT))
		p.wait().want(130)
		names, _ := filepath.Glob(filepath.Join(dest, ".haul-*.part"))
		leftover, err := os.OpenFile(names[0], os.O_WRONLY, 0)
		must(t, err)
		defer leftover.Close()
		for _, offset := range []int64{100, foreignLarge / 3, foreignLarge / 3 * 2} {
			_, err = leftover.WriteAt([]byte("damage"), offset+int64(1<<18))
			must(t, err)
		}
		f.run("sync", from, to).want(0)
		wantContents(t, source, dest)
	})
}

func TestFTPClientWaitsForAServerThatIsLost(t *testing.T) {
	t.Parallel()
	eachForeignRoute(t, "globus vsftpd-tls", func(t *testing.T, f *foreign, r route) {
		source, dest, _, _ := f.ends(r)
		p := f.beginSlowly(r)
		f.cutAll(-1)
		eventually(t, "the client waits", func() bool {
			out := p.stdout.String()
			return strings.Contains(out, "waiting to reconnect") || strings.Contains(out, "summary")
		})
		f.cutAll(0)
		if _, refused := f.tally(); refused == 0 {
			t.Errorf("it was never turned away: %s", p.stdout.String())
		}
		if got := p.wait().want(0); got.Files != 1 {
			t.Errorf("the summary is %+v", got.line)
		}
		wantContents(t, source, dest)
	})
}

func TestFTPClientGivesUpAfterRetryFor(t *testing.T) {
	t.Parallel()
	eachRemoteRoute(t, func(t *testing.T, r route) {
		f := foreignGlobus(t)
		source, dest, from, to := f.ends(r)
		p := f.beginSlowly(r, "--retry-for", "300ms")
		f.cutAll(-1)
		p.wait().want(4, "retrying did not help", "too many connected users")
		f.cutAll(0)
		if rerun := f.run("sync", from, to).want(0); rerun.BytesSent >= foreignLarge {
			t.Errorf("the rerun sent all %d bytes", rerun.BytesSent)
		}
		wantContents(t, source, dest)
	})
}

func TestFTPClientBacksOffFromAServersLimit(t *testing.T) {
	t.Parallel()
	for _, limit := range []int{1, 2} {
		t.Run(fmt.Sprint(limit), func(t *testing.T) {
			eachRemoteRoute(t, func(t *testing.T, r route) {
				f := foreignVsftpd(t)
				source, dest, from, to := f.ends(r)
				foreignTree(t, source, 1<<20)
				f.settle(source)
				f.cutAll(limit)
				got := f.run("sync", from, to, "--lanes", "6").want(0)
				if _, refused := f.tally(); got.Lanes != limit || refused == 0 || refused > 12 {
					t.Errorf("it had %d sessions, and was refused %d times", got.Lanes, refused)
				}
				wantContents(t, source, dest)
			})
		})
	}
}

func TestFTPClientLogins(t *testing.T) {
	t.Parallel()
	f := foreignGlobus(t)
	user := strings.TrimSuffix(f.user, "@")
	netrc := filepath.Join(tempDir(t), "netrc")
	write(t, netrc, []byte("machine other login x password y\r\nmachine 127.0.0.1\r\n login "+user+" password secret\r\n"))
	with := func(environment ...string) launcher {
		return func(args ...string) *exec.Cmd {
			cmd := f.launch(args...)
			cmd.Env = append(cmd.Env, environment...)
			return cmd
		}
	}
	f.flags = nil
	named, unnamed := f.url(""), strings.Replace(f.url(""), f.user, "", 1)
	run(t, with("HAUL_PASSWORD=secret"), "ls", named).want(0)
	run(t, with("NETRC="+netrc), "ls", named).want(0)
	run(t, with("NETRC="+netrc), "ls", unnamed).want(0)
	run(t, with("NETRC="+netrc+".missing"), "ls", unnamed).want(2, "NETRC")
	run(t, with(), "ls", named).want(5, "no password")
	if wrong := run(t, with("HAUL_PASSWORD=sesame"), "ls", named).want(5, "refused"); strings.Contains(wrong.stderr, "sesame") {
		t.Errorf("it shows the password: %s", wrong.stderr)
	}
	run(t, with("HAUL_PASSWORD=elsewhere"), "ls", unnamed).want(5, "anonymous")
	run(t, with("HAUL_PASSWORD=x\r\nDELE y"), "ls", named).want(2, "line break")
	run(t, with(), "ls", strings.Replace(named, "@", ":sesame@", 1)).want(2, "password")
	before := f.count("USER")
	run(t, with("HAUL_PASSWORD=secret"), "ls", strings.Replace(named, "ftp:", "ftps:", 1)).want(5, "does not offer TLS")
	if f.count("USER") != before || f.count("PASS elsewhere")+f.count("DELE") > 0 {
		t.Error("the server heard a login, a foreign password or a forged command")
	}
	write(t, filepath.Join(f.far, "at home"), nil)
	f.top = "/~"
	run(t, with("HAUL_PASSWORD=secret"), "ls", f.url("at home")).want(0)
}

func TestFTPClientChecksTheCertificate(t *testing.T) {
	t.Parallel()
	f := foreignVsftpdTLS(t)
	f.flags = nil
	f.run("ls", f.url("")).want(5, "not trusted", "--ca-file")
	f.run("ls", f.url(""), "--ca-file", lab.NewCertificate(t, tempDir(t), "server", nil).CertFile).want(5, "not trusted")
	if f.count("USER") > 0 {
		t.Error("it logged in all the same")
	}
	f.scheme = "ftp"
	f.run("ls", f.url("")).want(5, "ftps://")
}

func TestFTPClientSpeaksImplicitTLSOnPort990(t *testing.T) {
	t.Parallel()
	lab.NeedRoot(t)
	f := newForeign(t)
	session := vsftpdSessions(t, f.far, append(f.useTLS(), "implicit_ssl=YES")...)
	// An address of this process's own lets tests run side by side.
	listener, err := net.Listen("tcp", fmt.Sprintf("127.99.%d.%d:990", os.Getpid()>>7&0xff, os.Getpid()&0x7f+1))
	must(t, err)
	f.ftpRelay = &ftpRelay{address: serveConnections(t, listener, session)}
	write(t, filepath.Join(f.near, "file"), []byte("data"))
	f.settle(f.near)
	f.run("sync", f.near, f.url("")).want(0)
	wantContents(t, f.near, f.far)
}

func TestFTPClientRefusesFlagsThatNeedHaul(t *testing.T) {
	t.Parallel()
	f := foreignVsftpd(t)
	for _, flag := range []string{"--owner", "--group", "--xattrs", "--acls", "--delta", "--compress", "--transport=quic", "--via=127.0.0.1", "--ca-file=x"} {
		f.run("sync", f.near, f.url(""), flag).want(2)
	}
	for _, command := range [][]string{{"sum"}, {"clean"}, {"ls", "--sets"}, {"set", "ls"}, {"perf"}} {
		f.run(append(command, f.url("x"))...).want(2)
	}
	f.run("cp", "--set", f.url("x"), f.near).want(2, "-r")
	f.run("sync", "--settle", "1s", f.url("x"), f.near).want(2, "--settle")
	f.run("sync", "--remove-source-files", f.near, f.url("x")).want(2, "haul at both ends")
	f.run("ls", "gsi"+f.url("x")).want(2, "GSI")
	f.run("sync", f.url("x"), f.url("y")).want(2, "needs haul at one")
	if logins, _ := f.tally(); logins > 0 {
		t.Errorf("it connected %d times", logins)
	}
}
