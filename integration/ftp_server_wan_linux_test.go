package integration

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"haul/internal/lab"
)

// gridRace is a WAN with a haul server and a Globus server at its far site, which serve one directory.
type gridRace struct {
	b            *testing.B
	wan          *lab.WAN
	dir, hosts   string
	haul, globus string // the directory's URLs
}

func newGridRace(b *testing.B, workload lab.Workload) *gridRace {
	lab.NeedProgram(b, "globus-url-copy")
	lab.NeedProgram(b, "globus-gridftp-server")
	b.Setenv("TMPDIR", "/dev/shm") // as only haul would flush to a disk
	r := &gridRace{b: b, wan: lab.Start(b, lab.Config{RTT: 100 * time.Millisecond, Mbit: 1000}), dir: tempDir(b)}
	must(b, workload.Write(b.Context(), r.dir+"/source"))
	self, err := os.Hostname()
	must(b, err)
	far := r.wan.B
	r.hosts = r.dir + "/hosts"
	write(b, r.hosts, fmt.Appendf(nil, "127.0.0.1 localhost %s\n%s site-a\n%s site-b\n", self, r.wan.A.Addr(), far.Addr()))

	s := serve(b, func(args ...string) *exec.Cmd { return r.at(far, binary, args...) }, r.dir, "--listen", far.HostPort(0), "--allow-clear-ftp")
	password, err := direct("token", "ftp", "--token-file", s.tokenFile).Output()
	must(b, err)
	r.haul = "ftp://haul:" + strings.TrimSpace(string(password)) + "@" + s.address

	const port = 2811
	start(b, r.at(far, "globus-gridftp-server", "-aa", "-anonymous-user", "nobody", "-rp", "RW"+r.dir, "-blocksize", "4194304",
		"-control-interface", far.Addr().String(), "-data-interface", far.Addr().String(), "-p", fmt.Sprint(port)))
	must(b, far.AwaitListener(b.Context(), port))
	r.globus = "ftp://" + far.HostPort(port) + r.dir
	return r
}

// at gives a program its own /etc/hosts, as Globus fails unless every address has a name.
func (r *gridRace) at(site *lab.Site, program string, args ...string) *exec.Cmd {
	const script = `mount --bind "$0" /etc/hosts && exec "$@"`
	return site.Command(r.b.Context(), "unshare", append([]string{"--mount", "sh", "-c", script, r.hosts, program}, args...)...)
}

// seconds copies the workload anew, and checks the copy.
func (r *gridRace) seconds(server string, way route, flags string) float64 {
	must(r.b, os.RemoveAll(r.dir+"/copy"))
	must(r.b, os.Mkdir(r.dir+"/copy", 0o777))
	must(r.b, os.Chmod(r.dir+"/copy", 0o777))
	from, to := "file://"+r.dir, server
	if way == pull {
		from, to = to, from
	}
	args := slices.Concat(strings.Fields("-r -cd -fast -bs 4194304 "+flags), []string{from + "/source/", to + "/copy/"})
	began := time.Now()
	p := start(r.b, r.at(r.wan.A, "globus-url-copy", args...))
	<-p.exited
	if !p.cmd.ProcessState.Success() {
		r.b.Fatalf("%v: %v\n%s", args, p.cmd.ProcessState, p.stderr.String())
	}
	took := time.Since(began)
	wantContents(r.b, r.dir+"/source", r.dir+"/copy")
	return took.Seconds()
}

// BenchmarkGridFTPServer races haul's server against Globus's, with globus-url-copy as the client
// of both, over 100 ms and 1 Gb/s. A ratio above 1 means that haul's is the faster.
func BenchmarkGridFTPServer(b *testing.B) {
	for _, row := range []struct{ workload, flags string }{
		{"small:200", "-p 1 -pp -cc 16"}, {"mif", "-p 1 -pp -cc 64"}, {"one", "-p 1"}, {"one", "-p 4"},
	} {
		for _, way := range []route{push, pull} {
			b.Run(fmt.Sprintf("%s/%s/%s", row.workload, strings.ReplaceAll(row.flags, " ", ""), way), func(b *testing.B) {
				workload, err := lab.ParseWorkload(row.workload)
				must(b, err)
				r := newGridRace(b, workload)
				var haul, globus float64
				for b.Loop() {
					haul += r.seconds(r.haul, way, row.flags)
					globus += r.seconds(r.globus, way, row.flags)
				}
				b.ReportMetric(haul/float64(b.N), "s-haul")
				b.ReportMetric(globus/float64(b.N), "s-globus")
				b.ReportMetric(globus/haul, "ratio")
			})
		}
	}
}
