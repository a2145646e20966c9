package lab

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"haul/internal/lab/check"
)

// SSHHost is the name under which an SSHD's client configuration knows it.
const SSHHost = "far"

// SSHD is OpenSSH's server with keys and settings of its own. It admits the user who runs the test.
type SSHD struct {
	// Address is HOST:PORT, and Config a file for ssh -F that leads there.
	Address, Config string
	// Home is $HOME in its sessions, and Key the file of the client's private key.
	Home, Key string

	log string
}

// SSHDOptions may be zero.
type SSHDOptions struct {
	// Site is where it runs. Nil is this host's loopback.
	Site *Site
	// Path is put at the front of its sessions' $PATH.
	Path string
	// Startup is shell code that runs before each command, as a start-up file does.
	Startup string
}

// Shell is the value for haul's or rsync's -e, with any further options for ssh.
func (s *SSHD) Shell(options ...string) string {
	return strings.Join(append([]string{"ssh -F '" + s.Config + "'"}, options...), " ")
}

// Logins counts the logins that have succeeded.
func (s *SSHD) Logins() int { return s.logged("Accepted publickey") }

// Connections counts all connections, including those whose login failed.
func (s *SSHD) Connections() int { return s.logged("Connection from") }

func (s *SSHD) logged(text string) int {
	log, _ := os.ReadFile(s.log) // there is none before the first connection
	return strings.Count(string(log), text)
}

// StartSSHD serves until the test ends. The test holds the port, and starts sshd for each connection as inetd would.
func StartSSHD(tb testing.TB, o SSHDOptions) *SSHD {
	tb.Helper()
	const sshd = "/usr/sbin/sshd"
	NeedFile(tb, sshd)
	NeedProgram(tb, "ssh")
	if os.Geteuid() == 0 { // sshd confines itself there, but leaves making the directory to its service
		check.Must(tb, os.MkdirAll("/run/sshd", 0o755))
	}
	listen, command := func() (net.Listener, error) { return net.Listen("tcp", "127.0.0.1:0") }, exec.CommandContext
	if o.Site != nil {
		listen, command = func() (net.Listener, error) { return o.Site.Listen(0) }, o.Site.Command
	}
	dir := tb.TempDir()
	listener, err := listen()
	check.Must(tb, err)
	s := &SSHD{Address: listener.Addr().String(), Config: filepath.Join(dir, "ssh_config"), log: filepath.Join(dir, "log")}
	s.Home, s.Key = filepath.Join(dir, "home"), filepath.Join(dir, "user_key")
	var sessions sync.WaitGroup
	tb.Cleanup(func() { listener.Close(); sessions.Wait() })
	s.configure(tb, dir, o)
	sessions.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			socket, err := conn.(*net.TCPConn).File()
			conn.Close()
			if err != nil {
				tb.Errorf("handing a connection to sshd: %v", err)
				continue
			}
			cmd := command(tb.Context(), sshd, "-i", "-f", filepath.Join(dir, "sshd_config"), "-E", s.log)
			cmd.Stdin, cmd.Stdout, cmd.SysProcAttr = socket, socket, &syscall.SysProcAttr{Setpgid: true}
			cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
			err = cmd.Start()
			socket.Close()
			if err == nil {
				sessions.Go(func() { _ = cmd.Wait() })
			} else if tb.Context().Err() == nil {
				tb.Errorf("starting sshd: %v", err)
			}
		}
	})
	return s
}

func (s *SSHD) configure(tb testing.TB, dir string, o SSHDOptions) {
	tb.Helper()
	check.Must(tb, os.Mkdir(s.Home, 0o755))
	for _, name := range []string{"host_key", "user_key"} {
		check.Must(tb, exec.Command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", filepath.Join(dir, name)).Run())
	}
	hostKey, err := os.ReadFile(filepath.Join(dir, "host_key.pub"))
	check.Must(tb, err)
	host, port, _ := net.SplitHostPort(s.Address)
	for name, text := range map[string]string{
		"known_hosts": SSHHost + " " + string(hostKey),
		"startup":     o.Startup + "\neval \"exec $SSH_ORIGINAL_COMMAND\"\n",
		"sshd_config": fmt.Sprintf(`HostKey "%[1]s/host_key"
AuthorizedKeysFile "%[1]s/user_key.pub"
AuthenticationMethods publickey
StrictModes no
UsePAM no
PermitUserRC no
LogLevel VERBOSE
SetEnv "HOME=%[2]s" "PATH=%[3]s" GORACE=atexit_sleep_ms=0
ForceCommand exec /bin/sh '%[1]s/startup'
`, dir, s.Home, strings.TrimPrefix(o.Path+":/usr/bin:/bin", ":")),
		"ssh_config": fmt.Sprintf(`HostName %[2]s
Port %[3]s
HostKeyAlias %[4]s
UserKnownHostsFile "%[1]s/known_hosts"
IdentityFile "%[1]s/user_key"
IdentitiesOnly yes
IdentityAgent none
BatchMode yes
KexAlgorithms curve25519-sha256
`, dir, host, port, SSHHost),
	} {
		check.Must(tb, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
}
