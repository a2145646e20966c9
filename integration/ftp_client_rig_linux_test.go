package integration

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/textproto"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"haul/internal/lab"
)

// foreign is an FTP server with a directory, a local one, and a relay of the control connections between them.
type foreign struct {
	t         *testing.T
	near, far string
	// nearURL, if set, is the location at which a haul server offers near.
	nearURL     string
	scheme      string
	user, top   string // top is far as the server names it
	flags       []string
	hasChecksum bool
	asciiOnly   bool
	// refusedNames are those of foreignTree that the server cannot store.
	refusedNames []string
	*ftpRelay
}

func (f *foreign) url(path string) string {
	return f.scheme + "://" + f.user + f.address + f.top + "/" + path
}

func (f *foreign) launch(args ...string) *exec.Cmd {
	cmd := direct(append(args, f.flags...)...)
	cmd.Env = append(cmd.Environ(), "HAUL_PASSWORD=", "NETRC=/dev/null")
	return cmd
}

func (f *foreign) run(args ...string) *result {
	f.t.Helper()
	return run(f.t, f.launch, args...)
}

// ends returns the directories and the operands of a route.
func (f *foreign) ends(r route) (source, dest, from, to string) {
	near := cmp.Or(f.nearURL, f.near+"/")
	if r == push {
		return f.near, f.far, near, f.url("")
	}
	return f.far, f.near, f.url(""), near
}

// settle makes a tree old, and the server's own.
func (f *foreign) settle(top string) {
	f.t.Helper()
	must(f.t, filepath.Walk(top, func(path string, info fs.FileInfo, err error) error {
		if err == nil && os.Geteuid() == 0 {
			err = os.Lchown(path, lab.Nobody, lab.Nobody)
		}
		if err == nil && info.Mode().IsRegular() && time.Since(info.ModTime()) < time.Hour {
			err = os.Chtimes(path, time.Time{}, time.Now().Add(-400*24*time.Hour))
		}
		return err
	}))
}

func newForeign(t *testing.T) *foreign {
	f := &foreign{t: t, near: tempDir(t), far: tempDir(t), scheme: "ftp"}
	f.top = f.far
	return f
}

func foreignGlobus(t *testing.T) *foreign {
	f := newForeign(t)
	server := lab.StartGlobus(t, f.far)
	f.ftpRelay, f.hasChecksum, f.asciiOnly = relayFTP(t, server.Address), true, true
	f.logIn(server.User, server.Password)
	return f
}

func (f *foreign) logIn(user, password string) {
	file := filepath.Join(tempDir(f.t), "password")
	write(f.t, file, []byte(password+"\r\n"))
	f.user, f.flags = user+"@", append(f.flags, "--password-file", file)
}

func foreignVsftpd(t *testing.T) *foreign {
	f := newForeign(t)
	f.ftpRelay = relayFTP(t, listenLoopback(t, vsftpdSessions(t, f.far)))
	return f
}

// foreignVsftpdTLS insists that data connections resume the control connection's TLS session.
func foreignVsftpdTLS(t *testing.T) *foreign {
	f := newForeign(t)
	f.ftpRelay = relayFTP(t, listenLoopback(t, vsftpdSessions(t, f.far, f.useTLS()...)))
	return f
}

// trustNewCertificate makes the client use TLS, and returns the certificate for the server.
func (f *foreign) trustNewCertificate() *lab.Certificate {
	own := lab.NewCertificate(f.t, tempDir(f.t), "server", nil)
	f.scheme, f.flags = "ftps", append(f.flags, "--ca-file", own.CertFile)
	return own
}

// useTLS returns vsftpd's settings for a new certificate, which the client then trusts.
func (f *foreign) useTLS() []string {
	own := f.trustNewCertificate()
	return []string{"ssl_enable=YES", "allow_anon_ssl=YES", "force_anon_logins_ssl=YES", "force_anon_data_ssl=YES",
		"require_ssl_reuse=YES", "strict_ssl_read_eof=YES", "rsa_cert_file=" + own.CertFile, "rsa_private_key_file=" + own.KeyFile}
}

// vsftpdSessions starts vsftpd for each connection, as inetd would, with an anonymous login that may write.
func vsftpdSessions(t *testing.T, home string, settings ...string) func(net.Conn) {
	program := filepath.Join(lab.NeedFTPServer(t, "vsftpd"), "usr/sbin/vsftpd")
	file := filepath.Join(tempDir(t), "vsftpd.conf")
	write(t, file, []byte(strings.Join(append([]string{
		"listen=NO", "run_as_launching_user=YES", "ftp_username=nobody", "seccomp_sandbox=NO", "anonymous_enable=YES", "anon_root=" + home, "anon_umask=022",
		"write_enable=YES", "anon_upload_enable=YES", "anon_mkdir_write_enable=YES", "anon_other_write_enable=YES", "anon_world_readable_only=NO",
	}, settings...), "\n")+"\n"))
	var account *syscall.Credential
	if os.Geteuid() == 0 {
		must(t, os.Chown(file, lab.Nobody, lab.Nobody))
		account = &syscall.Credential{Uid: lab.Nobody, Gid: lab.Nobody}
	}
	return inetd(t, account, program, file)
}

var foreignServers = map[string]func(*testing.T) *foreign{
	"globus": foreignGlobus, "vsftpd": foreignVsftpd, "vsftpd-tls": foreignVsftpdTLS, "haul": foreignHaul, "haul-tls": foreignHaulTLS,
	"pure-ftpd":     func(t *testing.T) *foreign { return startPureFTPd(newForeign(t), false) },
	"pure-ftpd-tls": func(t *testing.T) *foreign { return startPureFTPd(newForeign(t), true) },
	"proftpd":       func(t *testing.T) *foreign { return startProFTPD(newForeign(t), false) },
	"proftpd-tls":   func(t *testing.T) *foreign { return startProFTPD(newForeign(t), true) },
}

// eachForeign runs a test against each of the named servers, in parallel.
func eachForeign(t *testing.T, names string, test func(t *testing.T, f *foreign)) {
	for name := range strings.FieldsSeq(names) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, foreignServers[name](t))
		})
	}
}

// eachForeignRoute runs a test for a push to and a pull from each of them.
func eachForeignRoute(t *testing.T, names string, test func(t *testing.T, f *foreign, r route)) {
	eachRemoteRoute(t, func(t *testing.T, r route) {
		eachForeign(t, names, func(t *testing.T, f *foreign) { test(t, f, r) })
	})
}

// ftpRelay stands in the control connections. Data connections go past it.
type ftpRelay struct {
	address string

	mu sync.Mutex
	// limit, unless 0, is the most sessions. A negative one refuses all.
	limit, open, refused, logins int
	heard                        strings.Builder
	cuts                         []func()
}

func relayFTP(t *testing.T, server string) *ftpRelay {
	r := new(ftpRelay)
	r.address = listenLoopback(t, func(client net.Conn) {
		ctx, cut := context.WithCancel(t.Context())
		defer cut()
		if !r.admit(cut) {
			fmt.Fprint(client, "421 There are too many connected users\r\n")
			return
		}
		defer r.with(func() { r.open-- })
		far, err := net.Dial("tcp", server)
		if err != nil {
			return
		}
		context.AfterFunc(ctx, func() { client.Close(); far.Close() })
		go func() {
			_, _ = io.Copy(client, far)
			cut()
		}()
		_, _ = io.Copy(far, io.TeeReader(client, r))
	})
	return r
}

func (r *ftpRelay) with(do func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	do()
}

func (r *ftpRelay) admit(cut func()) (ok bool) {
	r.with(func() {
		ok = r.limit == 0 || r.open < r.limit
		if ok {
			r.open, r.logins, r.cuts = r.open+1, r.logins+1, append(r.cuts, cut)
		} else {
			r.refused++
		}
	})
	return ok
}

func (r *ftpRelay) Write(p []byte) (int, error) {
	r.with(func() { r.heard.Write(p) })
	return len(p), nil
}

// count is how many commands in the clear have begun with a text.
func (r *ftpRelay) count(prefix string) (n int) {
	r.with(func() {
		for lines := bufio.NewScanner(strings.NewReader(r.heard.String())); lines.Scan(); {
			if strings.HasPrefix(lines.Text(), prefix) {
				n++
			}
		}
	})
	return n
}

// tally is how many connections it has let in and turned away.
func (r *ftpRelay) tally() (logins, refused int) {
	r.with(func() { logins, refused = r.logins, r.refused })
	return logins, refused
}

// cutAll ends every session, and sets the limit for new ones.
func (r *ftpRelay) cutAll(limit int) {
	r.with(func() {
		for _, cut := range r.cuts {
			cut()
		}
		r.cuts, r.limit = nil, limit
	})
}

func foreignHaul(t *testing.T) *foreign {
	f, _ := startForeignHaul(t, "--allow-clear-ftp")
	return f
}

// foreignHaulTLS trusts the certificate that the server shows.
func foreignHaulTLS(t *testing.T) *foreign {
	f, address := startForeignHaul(t)
	conn, err := net.Dial("tcp", address)
	must(t, err)
	defer conn.Close()
	text := textproto.NewConn(conn)
	_, _, err = text.ReadResponse(220)
	must(t, cmp.Or(err, text.PrintfLine("AUTH TLS")))
	_, _, err = text.ReadResponse(234)
	secured := tls.Client(conn, &tls.Config{InsecureSkipVerify: true})
	must(t, cmp.Or(err, secured.Handshake()))
	file := filepath.Join(tempDir(t), "server.pem")
	write(t, file, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secured.ConnectionState().PeerCertificates[0].Raw}))
	f.scheme, f.flags = "ftps", append(f.flags, "--ca-file", file)
	return f
}

func startForeignHaul(t *testing.T, flags ...string) (_ *foreign, address string) {
	f := newForeign(t)
	s := serve(t, unprivileged, f.far, flags...)
	password, err := direct("token", "ftp", "--token-file", s.tokenFile).Output()
	must(t, err)
	f.ftpRelay, f.top, f.hasChecksum = relayFTP(t, s.address), "", true
	f.logIn("haul", strings.TrimSpace(string(password)))
	return f, s.address
}
