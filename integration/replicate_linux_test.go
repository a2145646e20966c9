package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"haul/internal/lab"
	haulserver "haul/server"
)

// planRig is a source, and three servers at one site.
type planRig struct {
	t            testing.TB
	launch       launcher
	plan, source string
	hosts        []*server
	wan          *lab.WAN
}

// newPlanRig puts the site on this host, or at the far end of a WAN.
func newPlanRig(t testing.TB, wan *lab.WAN) *planRig {
	dir := tempDir(t)
	r := &planRig{t: t, launch: direct, plan: filepath.Join(dir, "plan.toml"), source: filepath.Join(dir, "output"), wan: wan}
	far, flags := launcher(direct), peerFlags
	if wan != nil {
		r.launch, far, flags = nobodyAt(t, wan.A), nobodyAt(t, wan.B), []string{"--listen", wan.B.HostPort(0), "--peer", wan.B.Addr().String()}
	}
	for range 3 {
		r.hosts = append(r.hosts, serve(t, far, tempDir(t), flags...))
	}
	must(t, os.Mkdir(r.source, 0o755))
	r.write("", "")
	return r
}

func (r *planRig) write(sourceKeys, siteKeys string) {
	var destinations, tokens []string
	for _, host := range r.hosts {
		destinations, tokens = append(destinations, fmt.Sprintf("%q", host.url(""))), append(tokens, fmt.Sprintf("%q", host.tokenFile))
	}
	write(r.t, r.plan, fmt.Appendf(nil, "[sources.run]\npath = \"output\"\n%s\n[sites.far]\ndestinations = [%s]\ntoken_files = [%s]\n%s\n",
		sourceKeys, strings.Join(destinations, ", "), strings.Join(tokens, ", "), siteKeys))
}

func (r *planRig) copyAt(host int) string { return filepath.Join(r.hosts[host].dir, "run") }

func (r *planRig) begin(flags ...string) *process {
	return start(r.t, r.launch(append([]string{"replicate", r.plan, "--json"}, flags...)...))
}

type copyLine struct {
	Type, Location, Via, State string
	Lag                        *float64 `json:"lag_seconds"`
	Files                      int64
	Sent                       int64 `json:"bytes_sent"`
	Relayed                    int64 `json:"bytes_relayed"`
}

// copies wants an exit code, and returns the report.
func (p *process) copies(code int, states string) (copies []copyLine) {
	p.t.Helper()
	p.wait().want(code)
	var got []string
	for text := range strings.Lines(p.stdout.String()) {
		var c copyLine
		must(p.t, json.Unmarshal([]byte(text), &c))
		if c.Type == "copy" {
			copies, got = append(copies, c), append(got, c.State)
		}
	}
	if strings.Join(got, " ") != states {
		p.t.Fatalf("the states are %v, want %s\n%s", got, states, p.stderr.String())
	}
	return copies
}

const allCurrent = "current current current"

func (r *planRig) wantMirrors(hosts ...int) {
	r.t.Helper()
	for _, host := range hosts {
		wantMirror(r.t, r.source, r.copyAt(host))
	}
}

func (s *server) options() haulserver.Options { return haulserver.Options{TokenFile: s.tokenFile} }

func TestAPlanCrossesOnceAndKeepsSetsWhole(t *testing.T) {
	t.Parallel()
	r := newPlanRig(t, nil)
	old, next := newOutput(1, outputPieces, false), newOutput(2, outputPieces, false)
	// The last host hangs from the second, and alone has an old version. The first has a file of its own.
	r.write("", "fan_out = 1\nbandwidth = \"60kB/s\"")
	old.save(t, r.copyAt(2))
	next.save(t, r.source)
	watchers := []*watcher{watch(t, r.copyAt(0), next), watch(t, r.copyAt(1), next), watch(t, r.copyAt(2), next, old)}
	write(t, filepath.Join(r.hosts[0].dir, "run", "own", "notes"), []byte("own"))

	planned := r.begin("--dry-run").copies(0, "behind behind behind")
	if planned[0].Via != "" || planned[2].Via != planned[1].Location || planned[1].Files != int64(len(next.contents)) || planned[0].Lag != nil {
		t.Errorf("the dry run shows %+v", planned)
	}
	copies := r.begin().copies(0, allCurrent)
	for i, c := range copies {
		watchers[i].finish()
		if c.Via != planned[i].Via || (c.Sent > 0) != (i == 0) || (c.Relayed > 0) != (i > 0) || c.Lag == nil {
			t.Errorf("copy %d is %+v", i, c)
		}
	}
	r.wantMirrors(1, 2)

	r.begin("--verify").copies(0, allCurrent)
	damaged := filepath.Join(r.copyAt(1), "mesh.vtu")
	info, err := os.Stat(damaged)
	must(t, err)
	write(t, damaged, make([]byte, info.Size()))
	must(t, os.Chtimes(damaged, info.ModTime(), info.ModTime()))
	audit := r.begin("--verify")
	audit.copies(7, "current differs current")
	if len(audit.wait().ofType("differs")) != 1 {
		t.Errorf("the audit says\n%s", audit.stdout.String())
	}
	r.write("delete = true", "")
	r.begin().copies(0, allCurrent)
	r.wantMirrors(0)
}

func TestAPlanSendsOnlyItsSets(t *testing.T) {
	t.Parallel()
	r, o := newPlanRig(t, nil), newOutput(1, 2, false)
	r.write(`sets = ["*.pvd"]`, "")
	r.begin().copies(0, allCurrent)
	o.save(t, r.source)
	if copies := r.begin().copies(0, allCurrent); copies[2].Sent > 0 || copies[2].Files != int64(len(o.contents)-len(o.names["dump.root"])-1) {
		t.Errorf("the last copy is %+v", copies[2])
	}
	if _, err := os.Stat(filepath.Join(r.copyAt(2), "dump.root")); err == nil {
		t.Error("a set that was not asked for has arrived")
	}
	wantMirror(t, r.source+"/step1", r.copyAt(2)+"/step1")
}

func TestAKilledRelayIsBypassedAndCatchesUp(t *testing.T) {
	t.Parallel()
	r := newPlanRig(t, nil)
	for i := range 12 {
		write(t, filepath.Join(r.source, fmt.Sprint(i)), randomBytes(byte(i), 300_000))
	}
	r.write("", `bandwidth = "1MB/s"`)
	job := r.begin()
	eventually(t, "the relay has a file", func() bool { found, _ := filepath.Glob(r.copyAt(0) + "/[0-9]*"); return len(found) > 0 })
	// Held, so that it is sure to be in mid-job.
	must(t, job.cmd.Process.Signal(syscall.SIGSTOP))
	r.begin().wait().want(8, "another run")
	must(t, r.hosts[0].cmd.Process.Kill())
	<-r.hosts[0].exited
	must(t, job.cmd.Process.Signal(syscall.SIGCONT))
	if copies := job.copies(3, "down current current"); copies[2].Via != copies[1].Location || copies[2].Sent > 0 {
		t.Errorf("the last copy is %+v", copies[2])
	}
	r.wantMirrors(1, 2)

	r.hosts[0] = r.hosts[0].again(t, peerFlags...)
	r.write("", "")
	if copies := r.begin().copies(0, allCurrent); copies[0].Sent > 0 || copies[0].Relayed == 0 {
		t.Errorf("what the site held has crossed again: %+v", copies[0])
	}
	r.wantMirrors(0)
}

func TestAPlanWatchesAndDrainsOnlyWhatAllHold(t *testing.T) {
	t.Parallel()
	r, o := newPlanRig(t, nil), newOutput(1, 2, false)
	o.save(t, r.source)
	plan, err := os.ReadFile(r.plan)
	must(t, err)
	blocked := filepath.Join(tempDir(t), "blocked")
	write(t, blocked, nil)
	write(t, r.plan, fmt.Appendf(plan, "[sites.near]\ndestinations = [%q]", blocked))
	r.begin("--remove-source-files").copies(3, allCurrent+" failed")
	r.wantMirrors(0, 1, 2)

	job := r.begin("--watch", "--settle=200ms", "--remove-source-files")
	write(t, filepath.Join(r.source, "late"), []byte("late"))
	eventually(t, "the site that works has the late file", func() bool { _, err := os.Stat(r.copyAt(2) + "/late"); return err == nil })
	if len(readOutput(t, r.source)) != len(o.contents)+1 {
		t.Fatal("files have gone that one site lacks")
	}
	must(t, os.Remove(blocked))
	eventually(t, "the source is drained", func() bool {
		left, _ := exec.Command("find", r.source, "-type", "f").Output()
		return len(left) == 0
	})
	must(t, job.cmd.Process.Signal(syscall.SIGTERM))
	job.wait().want(143)
	for _, at := range []string{r.copyAt(0), r.copyAt(2), blocked + "/run"} {
		if seen := readOutput(t, at); len(seen) != len(o.contents)+1 || orphan(seen, o) != "" {
			t.Errorf("%s has %d files", at, len(seen))
		}
	}
}

func TestAPlanNeedsOnlySSH(t *testing.T) {
	t.Parallel()
	rig, source, dest := newSSHRig(t, lab.SSHDOptions{}), sshTree(t), tempDir(t)
	plan := filepath.Join(tempDir(t), "plan.toml")
	write(t, plan, fmt.Appendf(nil, "sources.run = { path = %q, into = \".\" }\nsites.far.destinations = [%q, %q]", source, farHost+dest+"/a", farHost+dest+"/b"))
	if copies := start(t, rig.launch("replicate", plan, "--json")).copies(0, "current current"); copies[1].Sent > 0 || rig.Logins() != 1 {
		t.Errorf("after %d logins, the second copy is %+v", rig.Logins(), copies[1])
	}
	wantMirror(t, source, dest+"/b")
}

// BenchmarkReplicate takes an HDF5 set of 1 GiB to three hosts beyond a WAN, and to one.
func BenchmarkReplicate(b *testing.B) {
	r := newPlanRig(b, lab.Start(b, lab.Config{RTT: 100 * time.Millisecond, Mbit: 1000}))
	h5py(b, "large", r.source)
	r.write(`sets = ["master.h5"]`, "")
	for b.Loop() {
		for i := range r.hosts {
			must(b, os.RemoveAll(r.copyAt(i)))
		}
		single := run(b, r.hosts[0].client(r.launch), "cp", "--set", r.source+"/master.h5", r.hosts[0].url("run/")).want(0)
		must(b, os.RemoveAll(r.copyAt(0)))
		before, job := r.wan.AToB().Bytes, r.begin()
		job.copies(0, allCurrent)
		b.ReportMetric(job.wait().Seconds/single.Seconds, "time/single")
		b.ReportMetric(float64(r.wan.AToB().Bytes-before)/float64(single.Bytes), "wan/data")
		for i := range r.hosts {
			wantContents(b, r.source, r.copyAt(i))
		}
	}
}
