package lab

import (
	"bufio"
	"cmp"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// Globus is a Globus GridFTP server on loopback. Its clients name files by their absolute paths.
type Globus struct {
	Address, User, Password string
}

// URL locates an absolute path, with the login.
func (g Globus) URL(path string) string {
	return "ftp://" + g.User + ":" + g.Password + "@" + g.Address + path
}

// StartGlobus serves dir until the test ends. Under root, sessions run as Nobody, who must be able to use dir.
func StartGlobus(tb testing.TB, dir string) Globus {
	tb.Helper()
	NeedProgram(tb, "globus-gridftp-server")
	account, err := user.LookupId(fmt.Sprint(cmp.Or(os.Geteuid(), Nobody)))
	if err != nil {
		tb.Fatal(err)
	}
	const password, crypted = "secret", "abNANd1rDfiNc" // it takes only DES crypt
	own := tb.TempDir()
	settings, passwords := filepath.Join(own, "settings"), filepath.Join(own, "passwords")
	entry := strings.Join([]string{account.Username, crypted, account.Uid, account.Gid, "", dir, "/bin/sh\n"}, ":")
	cmd := exec.Command("globus-gridftp-server", "-c", settings, "-password-file", passwords, "-rp", "RW"+dir,
		"-control-interface", "127.0.0.1", "-data-interface", "127.0.0.1", "-p", "0", "-d", "ERROR", "-l", filepath.Join(own, "log"))
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // it forks for each session
	out, err := cmd.StdoutPipe()
	if err = cmp.Or(err, os.WriteFile(settings, nil, 0o600), os.WriteFile(passwords, []byte(entry), 0o600)); err == nil {
		err = cmd.Start()
	}
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = cmd.Wait()
	})
	banner, _ := bufio.NewReader(out).ReadString('\n')
	_, port, err := net.SplitHostPort(strings.TrimSpace(strings.TrimPrefix(banner, "Server listening at")))
	if err != nil {
		tb.Fatalf("globus-gridftp-server began with %q", banner)
	}
	return Globus{Address: "127.0.0.1:" + port, User: account.Username, Password: password}
}
