package integration

import (
	"math"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"haul/internal/lab"
)

func TestQUICCrossesALossyWAN(t *testing.T) {
	t.Parallel()
	eachRemoteRoute(t, func(t *testing.T, r route) {
		config := lab.Config{RTT: 40 * time.Millisecond, Mbit: 100, Loss: 0.01, Seed: 1, Hosts: lab.Stock}
		if got := syncOverWAN(t, r, config, 3<<20, "--transport=quic"); got.Transport != "quic" || got.Lanes < 2 {
			t.Errorf("the job took %d lanes of %s", got.Lanes, got.Transport)
		}
	})
}

func TestBlockedUDPFailsOnlyAJobThatNamesQUIC(t *testing.T) {
	t.Parallel()
	eachRemoteRoute(t, func(t *testing.T, r route) {
		wan, source, dest := lab.Start(t, lab.Config{RTT: 20 * time.Millisecond, NoUDP: true}), tempDir(t), tempDir(t)
		write(t, filepath.Join(source, "data", "file"), randomBytes(0, 1<<20))
		l := r.across(t, wan, source, dest, "--quic-ports", "5000-5003")
		command := []string{"sync", l.from + "data", l.to + "data"}

		l.run(append(command, "--transport=quic")...).want(4, "cannot use quic", "UDP ports 5000 to 5003")
		dropped := wan.AToB().Dropped
		if got := l.run(command...).want(0); got.Transport != "tcp" || got.Files != 1 || wan.AToB().Dropped != dropped {
			t.Errorf("the job moved %d files over %s, and tried UDP %d times", got.Files, got.Transport, wan.AToB().Dropped-dropped)
		}
		wantMirror(t, filepath.Join(source, "data"), filepath.Join(dest, "data"))
	})
}

func TestOnlyQUICPortsInUseAreWaitedFor(t *testing.T) {
	t.Parallel()
	wan := lab.Start(t, lab.Config{})
	var taken *net.UDPConn
	must(t, wan.B.Do(func() (err error) {
		taken, err = net.ListenUDP("udp", &net.UDPAddr{Port: 1024})
		return err
	}))
	defer taken.Close()
	// The server has no right to the ports below 1024.
	forbidden := push.across(t, wan, tempDir(t), tempDir(t), "--quic-ports", "1022-1023")
	got := forbidden.sync("--transport=quic", "--retry-for=1m").want(4, "1022-1023", "permission denied")
	if len(got.ofType("notice")) > 0 {
		t.Errorf("it waited for ports that are forbidden: %+v", got.lines)
	}

	inUse := push.across(t, wan, tempDir(t), tempDir(t), "--quic-ports", "1023-1024")
	inUse.sync("--transport=quic", "--retry-for=0").want(4, "1023-1024", "all in use")
	waiting := start(t, inUse.launch("sync", "--transport=quic", "--json", inUse.from, inUse.to))
	waiting.awaitOutput(`"type":"notice"`)
	must(t, taken.Close())
	waiting.wait().want(0)
}

func TestDoctorDescribesAWAN(t *testing.T) {
	t.Parallel()
	config := lab.Config{RTT: 30 * time.Millisecond, Mbit: 20, NoUDP: true}
	l := push.across(t, lab.Start(t, config), tempDir(t), tempDir(t), "--quic-ports", "5000-5001")
	got := l.run("doctor", l.to).want(0)
	if got.RoundTrip < config.RTT.Seconds() || got.Rate <= 0 || math.Abs(got.InFlight-got.Rate*got.RoundTrip) > 2 {
		t.Errorf("the summary is %+v", got.line)
	}
	probes := got.ofType("probe")
	isBlocked := func(name, cause string) bool {
		return slices.ContainsFunc(probes, func(p line) bool { return p.Transport == name && !p.Works && strings.HasPrefix(p.Cause, cause) })
	}
	if !slices.ContainsFunc(probes, func(p line) bool { return p.Transport == "tcp" && p.Works }) ||
		!isBlocked("quic", "nothing answered on UDP ports 5000 to 5001") || !isBlocked("udp", "nothing answered on UDP port 500") {
		t.Errorf("the probes are %+v", probes)
	}
}

// tinyTCPBuffers returns a WAN whose server sends little on a TCP connection.
func tinyTCPBuffers(t *testing.T) *lab.WAN {
	wan := lab.Start(t, lab.Config{RTT: 10 * time.Millisecond, Mbit: 50})
	must(t, wan.B.Do(func() error { return os.WriteFile("/proc/sys/net/ipv4/tcp_wmem", []byte("4096 8192 8192"), 0) }))
	return wan
}

func TestAutoTakesQUICWhereTCPsBuffersAreTiny(t *testing.T) {
	t.Parallel()
	source, dest := tempDir(t), tempDir(t)
	write(t, filepath.Join(source, "data", "file"), randomBytes(0, 16<<20))
	l := pull.across(t, tinyTCPBuffers(t), source, dest)
	if got := l.run("sync", "-v", l.from+"data", l.to+"data").want(0); got.Transport != "quic" {
		t.Errorf("it says %+v", got.lines)
	}
	wantMirror(t, filepath.Join(source, "data"), filepath.Join(dest, "data"))
}

func TestPerfNamesTheTransportThatAJobSettlesOn(t *testing.T) {
	t.Parallel()
	l := push.across(t, tinyTCPBuffers(t), tempDir(t), tempDir(t), "--read-only")
	if got := l.run("perf", "--time=10ms", "--dir", l.from, l.to).want(0); got.Push.Transport != "quic" {
		t.Errorf("with tiny TCP buffers it says %+v", got.lines)
	}
}

func TestMeasurementsUnderAServersLimits(t *testing.T) {
	t.Parallel()
	lab.NeedRoot(t)
	const oneSession, bandwidth = "limits.user.sessions = 1\n", "limits.user.bandwidth = \"2MB/s\"\n"
	s := newSite(t, "data").start(t, direct, oneSession+bandwidth+oneUser)
	ann := s.token("--user", "ann")
	job := ann.begin("sync", "--bwlimit=10kB/s", slowSource(t), s.url("data/first"))
	awaitJobs(t, s.options(), 1)
	ann.run("doctor", "--retry-for=0", s.url("")).want(4, "busy")
	doctor := ann.begin("doctor", s.url(""))
	perf := ann.begin("perf", "--time=500ms", "--transport=tcp", "--dir", tempDir(t), s.url("data"))
	for _, p := range []*process{doctor, perf} {
		eventually(t, "it says that it waits", func() bool { return strings.Contains(p.stdout.String(), "waiting") })
	}
	must(t, job.cmd.Process.Kill())
	s.reload(bandwidth + oneUser)
	if probes := doctor.wait().want(0).ofType("probe"); slices.ContainsFunc(probes, func(p line) bool { return strings.Contains(p.Cause, "busy") }) {
		t.Errorf("the probes are %+v", probes)
	}
	if got := perf.wait().want(0); got.ofType("link")[1].LimitedBy != "bwlimit" {
		t.Errorf("under a limit on bandwidth it says %+v", got.lines)
	}
}
