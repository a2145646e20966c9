package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"haul/internal/lab"
)

var peerFlags = []string{"--peer", "127.0.0.1"}

// pairOf serves two directories, and has a client hold both tokens.
func pairOf(t testing.TB, source, dest *server, launch launcher) *link {
	return &link{t: t, launch: source.client(dest.client(launch)), from: source.url(""), to: dest.url(""), server: dest}
}

func nobodyAt(t testing.TB, site *lab.Site) launcher {
	return func(args ...string) *exec.Cmd { return site.CommandAsNobody(t.Context(), binary, args...) }
}

func TestTwoServersCopyWhicheverCanDial(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ source, dest, client []string }{
		"the source dials":      {source: peerFlags},
		"the destination dials": {dest: peerFlags},
		"over QUIC":             {dest: peerFlags, client: []string{"--transport=quic"}},
		"over UDP":              {source: peerFlags, client: []string{"--transport=udp"}},
		"relayed over UDP":      {client: []string{"--relay", "--transport=udp"}},
		"through the client":    {client: []string{"--relay"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			source, dest, list := tempDir(t), tempDir(t), filepath.Join(tempDir(t), "list")
			newOutput(1, 3, false).save(t, source)
			write(t, filepath.Join(source, "large\nfile"), randomBytes(1, 3<<20))
			write(t, list, []byte("mesh.vtu\r\n"))
			l := pairOf(t, serve(t, direct, source, c.source...), serve(t, direct, dest, c.dest...), direct)
			run := func(args ...string) *result { return l.run(append(args, c.client...)...) }

			if r := run("sync", "--files-from", list, l.from, l.to).want(0); r.Files != 1 {
				t.Errorf("the list moved %d files", r.Files)
			}
			r := run("sync", "-v", l.from, l.to).want(0)
			wantMirror(t, source, dest)
			if !r.Verified || !r.Durable || r.BytesSent < 3<<20 || r.Skipped != 1 || len(r.ofType("copied")) < int(r.Files) || (r.Transport == "quic") != (name == "over QUIC") ||
				(r.Transport == "udp") != strings.HasSuffix(name, "over UDP") {
				t.Errorf("the summary is %+v, after %d copied", r.line, len(r.ofType("copied")))
			}
			run("cp", "--set", l.from+"flow.pvd", l.to+"set/").want(0)
			if got := len(snapshot(t, filepath.Join(dest, "set"), false)); got < 10 {
				t.Errorf("the set has %d entries", got)
			}
			l.run("verify", l.from+"step0", l.to+"set/step0", fmt.Sprint("--relay=", slices.Contains(c.client, "--relay"))).want(0)
			run("sync", l.from+"missing", l.to).want(6, l.from+"missing")
			run("sync", l.from, l.to+"mesh.vtu/below").want(2, l.to+"mesh.vtu")
		})
	}
}

func TestAServerDialsOnlyItsPeers(t *testing.T) {
	t.Parallel()
	source, dest := tempDir(t), tempDir(t)
	write(t, filepath.Join(source, "file"), []byte("text"))
	from := serve(t, direct, source, "--peer", "127.0.0.2", "--allow-clear")
	pairOf(t, from, serve(t, direct, dest), direct).sync().want(5, "neither server can dial", "--peer list", "--relay")
	pairOf(t, from, serve(t, direct, dest, append(peerFlags, "--read-only")...), direct).sync().want(5, "read-only")
	pairOf(t, from, serve(t, direct, dest, peerFlags...), direct).sync("--clear").want(5, "unencrypted")
	if entries, _ := os.ReadDir(dest); len(entries) > 0 {
		t.Errorf("%s has arrived", entries[0].Name())
	}
}

func TestTwoHostsCopyThroughSSHAlone(t *testing.T) {
	t.Parallel()
	r, source, dest := newSSHRig(t, lab.SSHDOptions{}), sshTree(t), tempDir(t)
	r.run("sync", farHost+source, farHost+dest).want(0).over("tcp")
	wantMirror(t, source, dest)
	s := serve(t, direct, tempDir(t))
	r.run("sync", farHost+source, s.url("in"), "--token-file", s.tokenFile).want(0)
	r.run("sync", s.url("in"), farHost+dest+"/out", "--token-file", s.tokenFile).want(0)
	wantMirror(t, source, dest+"/out")
}

// serversBeyond puts two servers at the far end of a client's link, and returns the share of a file that then crosses it.
func serversBeyond(t testing.TB, config lab.Config, size int) float64 {
	wan, source, dest := lab.Start(t, config), tempDir(t), tempDir(t)
	write(t, filepath.Join(source, "data", "file"), randomBytes(1, size))
	flags := []string{"--listen", wan.B.HostPort(0), "--peer", wan.B.Addr().String()}
	l := pairOf(t, serve(t, nobodyAt(t, wan.B), source, flags...), serve(t, nobodyAt(t, wan.B), dest, flags...), nobodyAt(t, wan.A))
	l.run("sync", l.from+"data", l.to+"data").want(0)
	wantMirror(t, source+"/data", dest+"/data")
	return float64(carried(wan)) / float64(size)
}

func TestDataBetweenServersSparesTheClientsLink(t *testing.T) {
	t.Parallel()
	if share := serversBeyond(t, lab.Config{RTT: 50 * time.Millisecond, Mbit: 2}, 32<<20); share > 0.01 {
		t.Errorf("%.2f%% crossed the client's link", 100*share)
	}
}

func BenchmarkBetweenServers(b *testing.B) {
	for b.Loop() {
		b.ReportMetric(100*serversBeyond(b, lab.Config{RTT: 100 * time.Millisecond, Mbit: 10}, 1<<30), "%-on-client-link")
	}
}

func TestAJobBetweenServersEndsWithItsClient(t *testing.T) {
	t.Parallel()
	source, dest := slowSource(t), tempDir(t)
	from, to := serve(t, direct, source, peerFlags...), serve(t, direct, dest)
	l := pairOf(t, from, to, direct)
	job := start(t, l.launch("sync", "--json", "--bwlimit=200kB/s", l.from, l.to))
	awaitJobs(t, to.options(), 1)
	must(t, job.cmd.Process.Signal(syscall.SIGKILL))
	awaitJobs(t, to.options(), 0)
	awaitJobs(t, from.options(), 0)
	l.sync().want(0)
	wantMirror(t, source, dest)
}

func TestARelayLosesNothingWithItsLanes(t *testing.T) {
	t.Parallel()
	for _, side := range []string{"from", "to"} {
		t.Run(side, func(t *testing.T) {
			t.Parallel()
			source, dest := tempDir(t), tempDir(t)
			write(t, filepath.Join(source, "file"), randomBytes(1, 12<<20))
			from, to := serve(t, direct, source), serve(t, direct, dest)
			l, faulty := pairOf(t, from, to, direct), map[string]*server{"from": from, "to": to}[side]
			var cuts atomic.Int32
			via := (&link{t: t, from: faulty.url(""), server: faulty}).relayed(t, func(f *flow, _ []byte) bool {
				return f.offset < 1<<20 || cuts.Add(1) > 3
			}).from
			l.from, l.to = strings.Replace(l.from, faulty.url(""), via, 1), strings.Replace(l.to, faulty.url(""), via, 1)
			l.sync("--relay", "--retry-for=0").want(0)
			wantMirror(t, source, dest)
			if cuts.Load() < 3 {
				t.Errorf("only %d lanes were cut", cuts.Load())
			}
		})
	}
}
