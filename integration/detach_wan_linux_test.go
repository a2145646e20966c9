package integration

import (
	"flag"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"haul/internal/lab"
	"haul/internal/queue"
)

var detachedCut = flag.Duration("detached-cut", time.Second, "cut the link under a detached job for this `long`")

func TestADetachedJobOutlastsItsClientItsServersAndTheLink(t *testing.T) {
	t.Parallel()
	const largeFiles, largeSize, smallFiles, smallSize = 2, 24 << 20, 200, 80 << 10
	const files, size = largeFiles + smallFiles, largeFiles*largeSize + smallFiles*smallSize
	wan, source, dest := lab.Start(t, lab.Config{RTT: 40 * time.Millisecond, Mbit: 50}), tempDir(t), tempDir(t)
	for i := range files {
		write(t, filepath.Join(source, "run", fmt.Sprint("step", i%8), fmt.Sprint(i)), randomBytes(byte(i), map[bool]int{true: largeSize, false: smallSize}[i < largeFiles]))
	}
	peer := []string{"--peer", wan.B.Addr().String()}
	from := serve(t, nobodyAt(t, wan.A), source, append(peer, "--listen", wan.A.HostPort(0))...)
	to := serve(t, nobodyAt(t, wan.B), dest, "--listen", wan.B.HostPort(0))
	laptopSite, laptopLinks := wan.AddSite(t, lab.Config{RTT: 10 * time.Millisecond})
	id := newUserHost(t, nobodyAt(t, laptopSite), from, to).detach("runs on "+strings.TrimSuffix(from.url(""), "/"), "sync", from.url("run"), to.url("run"))
	for _, link := range laptopLinks {
		link.Cut()
	}

	awaitCarried := func(fifths int64) {
		eventually(t, "the link has carried more", func() bool { return wan.AToB().Bytes >= fifths*size/5 })
	}
	awaitCarried(1)
	to.kill()
	to.startAgain(nobodyAt(t, wan.B))
	awaitCarried(2)
	from.kill()
	from.startAgain(nobodyAt(t, wan.A), peer...)
	awaitCarried(3)
	wan.Cut()
	time.Sleep(*detachedCut)
	fresh := newUserHost(t, nobodyAt(t, wan.A), from)
	if j := fresh.lastJob(0, "show", "--at", from.url(""), id); *detachedCut >= time.Minute && !waitsFor("a connection to haul://"+to.address)(j) {
		t.Errorf("during the cut, the job is %s for %q", j.State, j.WaitingFor)
	}
	wan.Restore()

	j := fresh.lastJob(0, "wait", "--at", from.url(""), id)
	wantMirror(t, source+"/run", dest+"/run")
	share := float64(carried(wan)) / size
	t.Logf("the link has carried %.3f times the data, in %d attempts; %d files count as copied, and %d as skipped", share, j.Attempts, j.Files, j.Skipped)
	if j.State != queue.Succeeded || share >= 1.2 || j.Files+j.Skipped != files || j.Bytes > size || !j.Verified || !j.Durable {
		t.Errorf("the link has carried %.3f times the data, and the job is %+v", share, j)
	}
	if !slices.ContainsFunc(j.Events, func(e queue.EventObject) bool { return strings.HasPrefix(e.Message, "interrupted") }) {
		t.Errorf("the events do not tell of the restart: %+v", j.Events)
	}
}
