package integration

import (
	"flag"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"haul/internal/lab"
)

var sshBenchMiB = flag.Int("ssh-mib", 1024, "the size of BenchmarkSSH's file")

// sshSites is a client at one site and an sshd at the other, with a file to push or pull.
type sshSites struct {
	*sshRig
	wan          *lab.WAN
	source, dest string
	sync         []string
}

func newSSHSites(t testing.TB, r route, config lab.Config, size int) *sshSites {
	t.Helper()
	s := &sshSites{wan: lab.Start(t, config), source: tempDir(t), dest: tempDir(t)}
	s.sshRig = newSSHRig(t, lab.SSHDOptions{Site: s.wan.B})
	s.near = func(args ...string) *exec.Cmd { return s.wan.A.Command(t.Context(), binary, args...) }
	write(t, filepath.Join(s.source, "file"), randomBytes(1, size))
	s.sync = []string{"sync", s.source, farHost + s.dest}
	if r == pull {
		s.sync = []string{"sync", farHost + s.source, s.dest}
	}
	return s
}

// firewall lets the far site answer only from sshd's port, and from the given TCP ports.
func (s *sshSites) firewall(open ...string) {
	s.t.Helper()
	_, port, _ := net.SplitHostPort(s.Address)
	var rules string
	for _, ports := range append(open, port) {
		rules += "rule add priority 1 ipproto tcp sport " + ports + " lookup main\n"
	}
	rules += "rule add priority 2 sport 1-65534 blackhole\nroute flush cache\n"
	ip := s.wan.B.Command(s.t.Context(), "ip", "-batch", "-")
	ip.Stdin = strings.NewReader(rules)
	if out, err := ip.CombinedOutput(); err != nil {
		s.t.Fatalf("ip: %v: %s", err, out)
	}
}

// startSync returns once so many bytes have crossed.
func (s *sshSites) startSync(crossed int64) *process {
	s.t.Helper()
	job := start(s.t, s.launch(append(s.sync, "--json")...))
	eventually(s.t, "data flows", func() bool { return carried(s.wan) > crossed })
	return job
}

func (r *result) noticed(text string) *result {
	r.t.Helper()
	for _, notice := range r.ofType("notice") {
		if strings.Contains(notice.Message, text) {
			return r
		}
	}
	r.t.Fatalf("no notice says %q: %+v", text, r.lines)
	return r
}

var sshLink = lab.Config{RTT: 10 * time.Millisecond, Mbit: 40}

func TestSSHBehindAFirewall(t *testing.T) {
	t.Parallel()
	eachRemoteRoute(t, func(t *testing.T, r route) {
		s := newSSHSites(t, r, sshLink, 1<<20)
		s.firewall("20000-20009")
		s.run(append(s.sync, "--transport=tcp")...).want(4, "did not answer", "--ports")
		s.run(s.sync...).want(0).over("ssh").noticed("through ssh, which is slower")
		wantMirror(t, s.source, s.dest)
		must(t, os.Remove(filepath.Join(s.dest, "file")))
		s.run(append(s.sync, "--ports=20000-20009")...).want(0).over("tcp")
		wantMirror(t, s.source, s.dest)
	})
}

func TestSSHTakesOverFromLanesThatAreCut(t *testing.T) {
	t.Parallel()
	eachRemoteRoute(t, func(t *testing.T, r route) {
		s := newSSHSites(t, r, lab.Config{RTT: 10 * time.Millisecond, Mbit: 10}, 4<<20)
		job := s.startSync(1 << 19)
		s.firewall()
		job.wait().want(0).noticed("through ssh, which is slower")
		wantMirror(t, s.source, s.dest)
		if s.Logins() != 1 {
			t.Errorf("it logged in %d times", s.Logins())
		}
	})
}

func TestSSHTakesASecondPath(t *testing.T) {
	t.Parallel()
	const size = 4 << 20
	config := lab.Config{RTT: 10 * time.Millisecond, Mbit: 10}
	s := newSSHSites(t, push, config, size)
	second := s.wan.AddLink(t, config)
	s.run(append(s.sync, "--via", second.B.Addr().String())...).want(0).over("tcp")
	wantMirror(t, s.source, s.dest)
	if min(carried(s.wan), carried(second)) < size/10 {
		t.Errorf("the links carried %d and %d bytes", carried(s.wan), carried(second))
	}
}

func TestSSHFarEndGoesWithAKilledClient(t *testing.T) {
	t.Parallel()
	const size = 20 << 20
	s := newSSHSites(t, push, sshLink, size)
	job := s.startSync(size * 3 / 4)
	must(t, job.cmd.Process.Kill())
	if sent := s.run(s.sync...).want(0).BytesSent; sent > size*3/4 {
		t.Errorf("the rerun sent %d bytes of %d", sent, size)
	}
	wantMirror(t, s.source, s.dest)
}

func TestSSHLogsInAgainWhenTheFarEndDies(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			s := newSSHSites(t, push, lab.Config{RTT: 10 * time.Millisecond, Mbit: 10}, 3<<20)
			job := s.startSync(1 << 19)
			must(t, syscall.Kill(s.farEnds()[0], signal))
			job.wait().want(0).noticed("waiting to reconnect")
			wantMirror(t, s.source, s.dest)
			s.awaitFarEnds()
		})
	}
}

// BenchmarkSSH times whole commands, with their logins, on a link of 1 Gb/s and 100 ms.
func BenchmarkSSH(b *testing.B) {
	lab.NeedProgram(b, "rsync")
	for _, r := range []route{push, pull} {
		b.Run(string(r), func(b *testing.B) {
			s := newSSHSites(b, r, lab.Config{RTT: 100 * time.Millisecond, Mbit: 1000}, *sshBenchMiB<<20)
			atB := func(args ...string) *exec.Cmd { return s.wan.B.Command(b.Context(), binary, args...) }
			served := r.connect(b, atB, s.source, s.dest, "--listen", s.wan.B.HostPort(0))
			rate := func(cmd *exec.Cmd) float64 {
				must(b, os.RemoveAll(filepath.Join(s.dest, "file")))
				began := time.Now()
				start(b, cmd).wait().want(0)
				took := time.Since(began)
				wantContents(b, s.source, s.dest)
				return float64(*sshBenchMiB<<20) * 8 / 1e6 / took.Seconds()
			}
			for b.Loop() {
				began := time.Now()
				must(b, s.wan.A.Command(b.Context(), "ssh", "-F", s.Config, lab.SSHHost, "true").Run())
				b.ReportMetric(time.Since(began).Seconds(), "s-login")
				server := rate(served.server.client(s.near)("sync", served.from, served.to))
				lanes, inside := rate(s.launch(s.sync...)), rate(s.launch(append(s.sync, "--transport=ssh")...))
				// AES-GCM is ssh's fastest cipher on processors with AES instructions.
				rsync := rate(s.wan.A.Command(b.Context(), "rsync", "-aW", "-e", s.Shell("-c aes128-gcm@openssh.com"), s.sync[1]+"/", s.sync[2]))
				for unit, value := range map[string]float64{
					"Mb/s-ssh": lanes, "Mb/s-server": server, "Mb/s-inside-ssh": inside, "Mb/s-rsync": rsync, "x-server": lanes / server, "x-rsync": lanes / rsync,
				} {
					b.ReportMetric(value, unit)
				}
			}
		})
	}
}
