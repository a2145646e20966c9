package rdma

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"haul/internal/lab"
	"haul/internal/lab/check"
	"haul/internal/lab/guest"
)

// allowLogins lets the client's user nobody log in to the server as nobody, under the name node2.
func (s *site) allowLogins() {
	s.tb.Helper()
	lab.NeedProgram(s.tb, "ssh-keygen")
	path := filepath.Join(s.tb.TempDir(), "key")
	check.Must(s.tb, exec.Command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", path).Run())
	private, err := os.ReadFile(path)
	check.Must(s.tb, err)
	public, err := os.ReadFile(path + ".pub")
	check.Must(s.tb, err)
	// One key serves for the host and for the user.
	for _, g := range []*guest.Guest{s.client, s.server} {
		g.Run(s.tb, `mkdir -p /etc/ssh; cd /etc/ssh; chmod 1777 /tmp
			echo '%s' >key; echo '%s' >key.pub; echo "node2 $(cat key.pub)" >ssh_known_hosts; chown nobody key; chmod 600 key
			printf '%%s\n' 'HostName %s' 'Port 2222' 'HostKeyAlias node2' 'IdentityFile /etc/ssh/key' 'BatchMode yes' 'KexAlgorithms curve25519-sha256' >ssh_config
			printf '%%s\n' 'Port 2222' 'HostKey /etc/ssh/key' 'AuthorizedKeysFile /etc/ssh/key.pub' 'StrictModes no' 'PidFile none' >sshd_config`,
			private, public, s.server.Address)
	}
	s.server.Start(s.tb, "ulimit -l 65536; exec su nobody -c 'exec /sbin/sshd -D -e'")
	s.server.Run(s.tb, "until netstat -ltn | grep -q :2222; do sleep 0.1; done")
}

func TestTheHardwareCheck(t *testing.T) {
	s := newSite(t, guest.Link{})
	s.allowLogins()
	// TestConformance covers all kinds of lane, so two are enough here.
	report := s.client.Run(t, "ulimit -l 65536; exec su nobody -c 'PATH=/sbin:/bin exec check-hardware -host node2 -time 10ms -size 1MiB -tests /rdma/sealed'")
	t.Log(report)
	for _, text := range []string{
		"an ordinary user", "rxe0:1 is ACTIVE", "rdma/sealed ", "rdma-ud/sealed ",
		"PASS doctor", "PASS perf, clear", "PASS pull over rdma-ud", "Result: PASS",
	} {
		if !strings.Contains(report, text) {
			t.Errorf("the report lacks %q", text)
		}
	}
	for _, private := range []string{"192.0.2.", "node2", "nobody", "haul-check."} {
		if strings.Contains(report, private) {
			t.Errorf("the report has %q", private)
		}
	}
	// /tmp is also the user's home. Only a live process has a program, so the zombies that other tests leave do not count.
	for _, g := range []*guest.Guest{s.client, s.server} {
		if left := g.Run(t, "ls -A /tmp; ls -l /proc/[0-9]*/exe 2>/dev/null | grep -E '/haul|transport.test' || true"); left != "" {
			t.Errorf("these files and processes are left at %s: %s", g.Address, left)
		}
	}
}
