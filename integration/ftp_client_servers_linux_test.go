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

// inetd returns a handler that starts a server for its connection.
func inetd(t *testing.T, account *syscall.Credential, program string, args ...string) func(net.Conn) {
	return func(conn net.Conn) {
		socket, err := conn.(*net.TCPConn).File()
		if err != nil {
			return
		}
		defer socket.Close()
		cmd := exec.CommandContext(t.Context(), program, args...)
		cmd.Stdin, cmd.Stdout, cmd.SysProcAttr = socket, socket, &syscall.SysProcAttr{Setpgid: true, Credential: account}
		cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
		socket.Fd() // it expects a socket that blocks
		_ = cmd.Run()
	}
}

// The password and its hash, which both servers take.
const foreignPassword, foreignPasswordHash = "secret", "abNANd1rDfiNc"

// startPureFTPd confines its user to f.far. With TLS it refuses all that is in the clear.
func startPureFTPd(f *foreign, secure bool, flags ...string) *foreign {
	t := f.t
	lab.NeedRoot(t)
	root, own := lab.NeedFTPServer(t, "pure-ftpd"), tempDir(t)
	write(t, own+"/users", fmt.Appendf(nil, "ann:%s:%d:%[2]d::%s/./::::::::::::\n", foreignPasswordHash, lab.Nobody, f.far))
	must(t, exec.Command(filepath.Join(root, "usr/bin/pure-pw"), "mkdb", own+"/users.pdb", "-f", own+"/users").Run())
	flags = append(flags, "--login=puredb:"+own+"/users.pdb", "--noanonymous", "--dontresolve", "--syslogfacility=none")
	f.refusedNames = []string{"trailing ", "a\tb\""}
	if secure {
		certificate := f.trustNewCertificate()
		flags = append(flags, "--tls=3", "--certfile="+certificate.CertFile+","+certificate.KeyFile)
	}
	f.top, f.ftpRelay = "", relayFTP(t, listenLoopback(t, inetd(t, nil, filepath.Join(root, "usr/sbin/pure-ftpd"), flags...)))
	f.logIn("ann", foreignPassword)
	return f
}

// startProFTPD is the same for ProFTPD, which with TLS insists that data connections resume the session.
func startProFTPD(f *foreign, secure bool, settings ...string) *foreign {
	t := f.t
	lab.NeedRoot(t)
	root, own := lab.NeedFTPServer(t, "proftpd"), t.TempDir()
	must(t, os.WriteFile(own+"/users", fmt.Appendf(nil, "ann:%s:%d:%[2]d::%s:/bin/sh\n", foreignPasswordHash, lab.Nobody, f.far), 0o600))
	settings = append([]string{
		"ServerType inetd", "DefaultServer on", "DefaultAddress 127.0.0.1", "UseReverseDNS off", "UseIPv6 off", "User nobody", "Group nogroup",
		"AuthUserFile " + own + "/users", "AuthOrder mod_auth_file.c", "RequireValidShell off", "DefaultRoot ~", "AllowOverwrite on",
		"AllowStoreRestart on",
		"ScoreboardFile off", "DelayEngine off", "ControlsEngine off", "WtmpLog off", "TransferLog none", "SystemLog " + own + "/log",
		"ModulePath " + filepath.Join(root, "usr/lib/proftpd"),
	}, settings...)
	f.refusedNames = []string{"d [1]*"}
	if secure {
		certificate := f.trustNewCertificate()
		settings = append(settings, "LoadModule mod_tls.c", "TLSEngine on", "TLSRequired on", "TLSProtocol TLSv1.2 TLSv1.3",
			"TLSECCertificateFile "+certificate.CertFile, "TLSECCertificateKeyFile "+certificate.KeyFile)
	}
	write(t, own+"/settings", []byte(strings.Join(settings, "\n")+"\n"))
	f.top, f.ftpRelay = "", relayFTP(t, listenLoopback(t, inetd(t, nil, filepath.Join(root, "usr/sbin/proftpd"), "--config", own+"/settings")))
	f.logIn("ann", foreignPassword)
	return f
}
