package integration

import (
	"os"
	"strings"
	"testing"
	"time"

	"haul/internal/lab"
)

// twoPaths is two sites with two links between them.
type twoPaths struct {
	*link
	first, second *lab.WAN
	source, dest  string
}

const pathsPort = "4285" // the sites are the test's own

func newTwoPaths(t testing.TB, r route, first, second lab.Config, data []byte, serverFlags ...string) *twoPaths {
	t.Helper()
	p := &twoPaths{first: lab.Start(t, first), source: tempDir(t), dest: tempDir(t)}
	p.second = p.first.AddLink(t, second)
	write(t, p.source+"/data/file", data)
	p.link = r.across(t, p.first, p.source, p.dest, append(serverFlags, "--listen", "0.0.0.0:"+pathsPort)...)
	locate := strings.NewReplacer(p.server.address, p.first.B.Addr().String()+":"+pathsPort)
	p.from, p.to = locate.Replace(p.from)+"data", locate.Replace(p.to)+"data"
	return p
}

func (p *twoPaths) via() string { return "--via=" + p.second.B.Addr().String() }

func carried(wan *lab.WAN) int64 { return wan.AToB().Bytes + wan.BToA().Bytes }

func TestEachPathTakesAShare(t *testing.T) {
	t.Parallel()
	const size = 8 << 20
	config := lab.Config{RTT: 10 * time.Millisecond, Mbit: 20}
	for name, flags := range map[string]struct{ server, client []string }{
		"via":        {nil, []string{"--via=198.51.100.2"}},
		"bound":      {nil, []string{"--bind=192.0.2.1", "--via=198.51.100.2:" + pathsPort, "--bind=198.51.100.1"}},
		"advertised": {[]string{"--advertise=198.51.100.2", "--advertise=192.0.2.2"}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eachRemoteRoute(t, func(t *testing.T, r route) {
				p := newTwoPaths(t, r, config, config, randomBytes(1, size), flags.server...)
				got := p.sync(flags.client...).want(0)
				wantMirror(t, p.source+"/data", p.dest+"/data")
				if len(got.Paths) != 2 || min(got.Paths[0].Share, got.Paths[1].Share) < 0.1 || min(carried(p.first), carried(p.second)) < size/10 {
					t.Errorf("the links carried %d and %d bytes, and the summary has %+v", carried(p.first), carried(p.second), got.Paths)
				}
			})
		})
	}
}

func TestCuttingEitherPathLosesNothing(t *testing.T) {
	t.Parallel()
	config := lab.Config{RTT: 10 * time.Millisecond, Mbit: 20}
	for _, which := range []string{"first", "second"} {
		t.Run(which, func(t *testing.T) {
			t.Parallel()
			eachRemoteRoute(t, func(t *testing.T, r route) {
				p := newTwoPaths(t, r, config, config, randomBytes(1, 12<<20))
				job := start(t, p.launch("sync", p.from, p.to, p.via(), "--json"))
				cut := map[string]*lab.WAN{"first": p.first, "second": p.second}[which]
				eventually(t, "the path carries data", func() bool { return carried(cut) > 1<<20 })
				cut.Cut()
				job.wait().want(0)
				wantMirror(t, p.source+"/data", p.dest+"/data")
			})
		})
	}
}

func TestAPathIsTakenWhenItComesBack(t *testing.T) {
	t.Parallel()
	slow, fast := lab.Config{RTT: 10 * time.Millisecond, Mbit: 2}, lab.Config{RTT: 10 * time.Millisecond, Mbit: 200}
	p := newTwoPaths(t, push, slow, fast, randomBytes(1, 32<<20))
	job := start(t, p.launch("sync", p.from, p.to, p.via(), "--json"))
	eventually(t, "the path carries data", func() bool { return carried(p.second) > 1<<20 })
	p.second.Cut()
	eventually(t, "the path is given up", func() bool { return strings.Contains(job.stdout.String(), "is down") })
	before := carried(p.second)
	p.second.Restore()
	job.wait().want(0)
	wantMirror(t, p.source+"/data", p.dest+"/data")
	if !strings.Contains(job.stdout.String(), "is back") || carried(p.second) < before+1<<20 {
		t.Errorf("the path carried %d bytes more, and the job said %s", carried(p.second)-before, job.stdout.String())
	}
}

func TestAJobOutlivesAnOutage(t *testing.T) {
	t.Parallel()
	eachRemoteRoute(t, func(t *testing.T, r route) {
		wan, source, dest := lab.Start(t, lab.Config{RTT: 20 * time.Millisecond, Mbit: 40}), tempDir(t), tempDir(t)
		write(t, source+"/data/file", randomBytes(1, 8<<20))
		l := r.across(t, wan, source, dest)
		job := start(t, l.launch("sync", l.from+"data", l.to+"data", "--json"))
		eventually(t, "half has crossed", func() bool { return carried(wan) > 4<<20 })
		wan.Cut()
		eventually(t, "the job waits", func() bool { return strings.Contains(job.stdout.String(), "waiting to reconnect") })
		wan.Restore()
		job.wait().want(0)
		wantMirror(t, source+"/data", dest+"/data")
	})
}

// rate copies the file anew, and returns its Mb/s.
func (p *twoPaths) rate(flags ...string) float64 {
	p.t.Helper()
	must(p.t, os.RemoveAll(p.dest+"/data"))
	got := p.sync(flags...).want(0)
	wantContents(p.t, p.source+"/data", p.dest+"/data")
	return float64(got.Bytes) * 8 / 1e6 / got.Seconds
}

func compareRates(b *testing.B, p *twoPaths, flag string) {
	for b.Loop() {
		without, with := p.rate(), p.rate(flag)
		b.ReportMetric(without, "Mb/s-without")
		b.ReportMetric(with, "Mb/s-with")
		b.ReportMetric(with/without, "ratio")
	}
}

func BenchmarkSecondPath(b *testing.B) {
	for name, mbit := range map[string]float64{"400+400": 400, "400+40": 40} {
		b.Run(name, func(b *testing.B) {
			const rtt = 100 * time.Millisecond
			p := newTwoPaths(b, push, lab.Config{RTT: rtt, Mbit: 400}, lab.Config{RTT: rtt, Mbit: mbit}, randomBytes(1, 1<<30))
			compareRates(b, p, p.via())
		})
	}
}

func BenchmarkCompress(b *testing.B) {
	b.Run("text at 100", func(b *testing.B) {
		config := lab.Config{RTT: 100 * time.Millisecond, Mbit: 100}
		compareRates(b, newTwoPaths(b, push, config, config, textLike(128<<20)), "--compress")
	})
	b.Run("noise at 1000", func(b *testing.B) {
		config := lab.Config{RTT: 100 * time.Millisecond, Mbit: 1000}
		compareRates(b, newTwoPaths(b, push, config, config, randomBytes(1, 1<<30)), "--compress")
	})
}

// BenchmarkResume kills the client or the server once half of 1 GiB has crossed,
// and reports the share of the file that the link then carries for the rerun.
func BenchmarkResume(b *testing.B) {
	const size = 1 << 30
	config := lab.Config{RTT: 100 * time.Millisecond, Mbit: 1000}
	for _, victim := range []string{"client", "server", "both"} {
		b.Run(victim, func(b *testing.B) {
			p := newTwoPaths(b, push, config, config, randomBytes(1, size))
			for b.Loop() {
				must(b, os.RemoveAll(p.dest+"/data"))
				began := carried(p.first)
				job := start(b, p.launch("sync", p.from, p.to, "--retry-for=0"))
				eventually(b, "half has crossed", func() bool { return carried(p.first)-began >= size/2 })
				if victim != "server" {
					must(b, job.cmd.Process.Kill())
				}
				if victim != "client" {
					must(b, p.server.cmd.Process.Kill())
					<-p.server.exited
					p.server.process = start(b, p.first.B.CommandAsNobody(b.Context(), binary, "serve", p.dest, "--token-file", p.server.tokenFile))
					must(b, p.first.B.AwaitListener(b.Context(), 4285))
				}
				<-job.exited
				began = carried(p.first)
				p.sync().want(0)
				b.ReportMetric(100*float64(carried(p.first)-began)/size, "%-of-file")
				wantMirror(b, p.source+"/data", p.dest+"/data")
			}
		})
	}
}
