package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"haul/internal/lab/faultfs"
)

// again serves the directory of a server that has ended, at its address and with its token.
func (s *server) again(t testing.TB, flags ...string) *server {
	must(t, os.Chmod(s.tokenFile, 0o600))
	next := &server{dir: s.dir, tokenFile: s.tokenFile}
	next.process = start(t, direct(append([]string{"serve", s.dir, "--listen", s.address, "--token-file", s.tokenFile}, flags...)...))
	next.awaitListening(t)
	return next
}

func (s *server) crash(t testing.TB) {
	must(t, s.cmd.Process.Kill())
	<-s.exited
}

func (p *process) awaitOutput(text string) {
	p.t.Helper()
	eventually(p.t, "it says "+text, func() bool { return strings.Contains(p.stdout.String(), text) })
}

// pullFrom makes a server the plan's source.
func (r *planRig) pullFrom(s *server) {
	plan, err := os.ReadFile(r.plan)
	must(r.t, err)
	write(r.t, r.plan, []byte(strings.Replace(string(plan), `path = "output"`, fmt.Sprintf("path = %q\ntoken_files = [%q]", s.url(""), s.tokenFile), 1)))
}

func writeCollection(t testing.TB, root, member string) {
	write(t, root, fmt.Appendf(nil, `<VTKFile type="Collection"><Collection><DataSet file=%q/></Collection></VTKFile>`, member))
}

func TestAWatchBetweenServersAwaitsItsDestination(t *testing.T) {
	t.Parallel()
	source, dest := tempDir(t), tempDir(t)
	to := serve(t, direct, dest)
	l := pairOf(t, serve(t, direct, source, peerFlags...), to, direct)
	job := start(t, l.launch("sync", "--json", "--watch", "--settle=100ms", l.from, l.to))
	job.awaitOutput(`"pass"`)
	to.crash(t)
	write(t, filepath.Join(source, "late"), []byte("late"))
	job.awaitOutput("waiting to reconnect")
	to.again(t)
	eventually(t, "the file has arrived", func() bool { _, err := os.Stat(dest + "/late"); return err == nil })
}

func TestAllCopiesOfAnIncompleteSetFareAlike(t *testing.T) {
	t.Parallel()
	r := newPlanRig(t, nil)
	writeCollection(t, r.source+"/broken.pvd", "absent.vtu")
	r.write(`sets = ["*.pvd"]`, "")
	r.begin().copies(7, "partial partial partial")
	r.write("", "")
	job := r.begin()
	job.copies(0, allCurrent)
	if strings.Contains(job.stdout.String(), "it waits") {
		t.Errorf("what has arrived is said to wait:\n%s", job.stdout.String())
	}
	r.wantMirrors(0, 1, 2)
}

func TestAPlanLooksForRootsWhereItMayAndCan(t *testing.T) {
	t.Parallel()
	r := newPlanRig(t, nil)
	for _, dir := range []string{"new", "old", "locked"} {
		writeCollection(t, filepath.Join(r.source, dir, "flow.pvd"), "mesh.vtu")
		write(t, filepath.Join(r.source, dir, "mesh.vtu"), []byte("mesh"))
	}
	r.launch = unprivileged
	must(t, os.Chmod(r.source+"/locked", 0))
	r.write("sets = [\"*.pvd\"]\nexclude = [\"old/\"]", "")
	job := r.begin()
	job.copies(3, "partial partial partial")
	if !strings.Contains(job.stdout.String(), "output/locked") {
		t.Errorf("the directory is not named:\n%s", job.stdout.String())
	}
	if found, _ := filepath.Glob(r.copyAt(2) + "/*/*"); !slices.Equal(found, []string{r.copyAt(2) + "/new/flow.pvd", r.copyAt(2) + "/new/mesh.vtu"}) {
		t.Errorf("the copy has %q", found)
	}
	r.write("sets = [\"*.pvd\"]\nexclude = [\"old/\", \"locked/\"]", "")
	r.begin().copies(0, allCurrent)
}

func TestWhatHasFailedAtARelayDoesNotSpread(t *testing.T) {
	t.Parallel()
	r := newPlanRig(t, nil)
	write(t, r.source+"/x", []byte("a file"))
	write(t, r.source+"/y", []byte("another"))
	write(t, r.copyAt(0)+"/x/own", nil)
	write(t, r.copyAt(1)+"/x", []byte("old"))
	r.write("", "fan_out = 1")
	if last := r.begin().copies(3, "partial current current")[2]; last.Relayed < int64(len("another")) {
		t.Errorf("the last copy is %+v", last)
	}
	r.wantMirrors(1, 2)
}

func TestAGrowingFileThatARelayCannotDeliverIsNotPassedOver(t *testing.T) {
	t.Parallel()
	r := newPlanRig(t, nil)
	write(t, r.source+"/log", []byte("a line"))
	view := faultfs.Mount(t, tempDir(t), faultfs.Faults{Before: func(op faultfs.Op, _ string) syscall.Errno {
		if op != faultfs.OpCreate {
			return 0
		}
		if _, err := os.Stat(r.copyAt(0) + "/log"); err == nil {
			_ = os.Chtimes(r.source+"/log", time.Time{}, time.Now())
		}
		return syscall.EIO
	}})
	r.hosts = []*server{r.hosts[0], serve(t, direct, view, peerFlags...)}
	r.write("", "")
	r.begin().copies(3, "current partial")
}

func TestHardLinksAreRelayedWithoutData(t *testing.T) {
	t.Parallel()
	const size = 200_000
	r := newPlanRig(t, nil)
	write(t, r.source+"/first", randomBytes(1, size))
	for i := range 5 {
		must(t, os.Link(r.source+"/first", fmt.Sprint(r.source, "/name", i)))
	}
	r.write("", "fan_out = 1\nbandwidth = \"200kB/s\"")
	for _, c := range r.begin().copies(0, allCurrent) {
		if c.Sent+c.Relayed != size || c.Files != 6 {
			t.Errorf("a copy is %+v", c)
		}
	}
	r.wantMirrors(0, 1, 2)
}

func TestAPlanOutlastsARestartOfItsSource(t *testing.T) {
	t.Parallel()
	r := newPlanRig(t, nil)
	for i := range 12 {
		write(t, filepath.Join(r.source, fmt.Sprint(i)), randomBytes(byte(i), 200_000))
	}
	source := serve(t, direct, r.source, peerFlags...)
	r.write("", `bandwidth = "1MB/s"`)
	r.pullFrom(source)
	job := r.begin()
	eventually(t, "a file has been forwarded", func() bool { found, _ := filepath.Glob(r.copyAt(2) + "/[0-9]*"); return len(found) > 0 })
	source.crash(t)
	source.again(t, peerFlags...)
	job.copies(0, allCurrent)
	r.wantMirrors(0, 1, 2)
}

func TestTheSourceFeedsServersThatMayNotDial(t *testing.T) {
	t.Parallel()
	r := newPlanRig(t, nil)
	r.hosts = []*server{serve(t, direct, tempDir(t)), serve(t, direct, tempDir(t))}
	write(t, r.source+"/file", []byte("text"))
	r.write("", "")
	job := r.begin()
	copies := job.copies(0, "current current")
	if said := job.stdout.String(); copies[1].Via != "" || !strings.Contains(said, "--peer") || strings.Contains(said, "--relay") {
		t.Errorf("the run says\n%s", said)
	}
	r.wantMirrors(0, 1)
}

func TestEachSiteLogsInWithItsOwnToken(t *testing.T) {
	t.Parallel()
	r := newPlanRig(t, nil)
	const site = "[sites.%s]\ndestinations = [%q]\ntoken_files = [%q]\n"
	write(t, r.plan, fmt.Appendf(nil, "sources.run.path = \"output\"\n"+site+site,
		"right", r.hosts[0].url("a"), r.hosts[0].tokenFile, "wrong", r.hosts[0].url("b"), r.hosts[1].tokenFile))
	r.begin().copies(3, "current failed")
}

func TestAPlanRefusesOverlapsHoweverSpelled(t *testing.T) {
	t.Parallel()
	dir := tempDir(t)
	write(t, dir+"/output/sub/file", []byte("text"))
	must(t, os.Symlink("output/sub", dir+"/alias"))
	for plan, want := range map[string]string{
		"sources.a.path = 'output'\nsources.b.path = 'alias'\nsites.near.destinations = ['copy']":                 `"a" and "b" overlap`,
		"sources.a.path = 'output'\nsites.far.destinations = ['haul://127.0.0.1:1/x', 'haul://127.0.0.1:1/./x/']": "overlaps that of a",
	} {
		write(t, dir+"/plan.toml", []byte(plan))
		run(t, direct, "replicate", "--remove-source-files", dir+"/plan.toml").want(2, want)
	}
}

func TestAWatchingPlanSaysWhyItCannotDrain(t *testing.T) {
	t.Parallel()
	r := newPlanRig(t, nil)
	write(t, r.source+"/file", []byte("text"))
	source := serve(t, direct, r.source, "--read-only")
	r.pullFrom(source)
	job := r.begin("--watch", "--settle=100ms", "--remove-source-files")
	job.awaitOutput("not being removed")
	must(t, job.cmd.Process.Signal(syscall.SIGINT))
	job.wait().want(130)
	r.wantMirrors(0, 1, 2)
}
