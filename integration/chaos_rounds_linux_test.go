package integration

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"

	"haul/internal/lab/faultfs"
	"haul/internal/lab/nat"
)

var (
	chaosRounds = flag.Uint64("chaos-rounds", 16, "how many rounds of faults to run")
	chaosSeed   = flag.Uint64("chaos-seed", 1, "the seed of the first round of faults")
)

// chaosSlack is what a job may send beyond the files that differ.
const chaosSlack = 1 << 20

// A seed fixes a round's trees, flags and faults. It does not fix the order in
// which haul works, so a failure may need several tries to come again.
func TestChaos(t *testing.T) {
	t.Parallel()
	var planned, struck atomic.Int64
	var counts directCounts
	t.Cleanup(func() {
		t.Logf("%d of %d faults struck", struck.Load(), planned.Load())
		if planned.Load() >= 20 && 3*struck.Load() < planned.Load() {
			t.Error("most faults were placed beyond the end of their job")
		}
		t.Logf("%d reads and %d writes were direct", counts.reads.Load(), counts.writes.Load())
		if planned.Load() >= 20 && (counts.reads.Load() == 0 || counts.writes.Load() == 0) {
			t.Error("the rounds did not cover direct I/O at both ends")
		}
	})
	for seed := *chaosSeed; seed < *chaosSeed+*chaosRounds; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			t.Cleanup(func() {
				if t.Failed() {
					t.Logf("to repeat this round: make chaos SEED=%d ROUNDS=1", seed)
				}
			})
			for _, f := range newChaosRound(t, seed, &counts).play() {
				planned.Add(1)
				if f.struck.Load() {
					struck.Add(1)
				}
			}
		})
	}
}

// chaosRound runs one command again and again, until it succeeds.
type chaosRound struct {
	*chaosTrees
	route route
	flags []string
	// overUDP says that the lanes are those of --transport udp, through a NAT.
	overUDP bool
	// seen is the destination as the last run left it.
	seen map[string]string

	disk *faultfs.Disk
	// The job sees its source, and the volume of its destination, at these paths.
	sourceView, destView string
	showHoles            bool
	direct               *chaosDirect
	fault                atomic.Pointer[chaosFault]
	pause                atomic.Pointer[chaosPause]

	link *link
	// server is nil while there is none. Each has the address and token of the first.
	server *server
	listen string
	// serverFlags are those of each server.
	serverFlags []string
}

func newChaosRound(t *testing.T, seed uint64, counts *directCounts) *chaosRound {
	// Any twelve seeds in a row have each kind on each route.
	kind := []chaosKind{chaosAlone, chaosRewritten, chaosContested, chaosDrained}[seed%4]
	t.Log(kind)
	c := &chaosRound{chaosTrees: newChaosTrees(t, seed, kind), route: []route{push, pull, local}[seed%3]}
	c.seen, c.showHoles = c.old, c.IntN(2) == 0
	choices := []string{"--delta", "--compress", "--clear"}
	if c.route == local {
		choices = choices[:1]
	} else {
		c.overUDP = seed%7 < 2
		c.flags = []string{"--transport=" + map[bool]string{false: "tcp", true: "udp"}[c.overUDP], fmt.Sprint("--lanes=", c.IntN(4))}
	}
	for _, choice := range choices {
		if c.IntN(2) == 0 {
			c.flags = append(c.flags, choice)
		}
	}
	// On an address of its own, no other test takes the port of a server that is down.
	c.listen = fmt.Sprintf("127.%d.%d.%d:0", 1+os.Getpid()%250, seed/250%250, 1+seed%250)
	c.direct = newChaosDirect(seed, counts)
	c.fault.Store(noFault())
	c.pause.Store(noPause())
	c.sourceView = c.source
	if kind == chaosRewritten {
		c.mountSource()
	}
	c.mount()
	return c
}

// play runs the job with faults, and last without. It returns the faults.
func (c *chaosRound) play() (faults []*chaosFault) {
	runs := 1 + c.IntN(2)
	if c.kind == chaosAlone {
		runs = 1 + c.IntN(3)
	} else if c.kind == chaosDrained && c.IntN(3) == 0 {
		c.run(noFault(), noPause())
		c.writeBetweenRuns()
	}
	for range runs {
		files, bytes := c.workLeft(c.seen)
		f := noFault()
		if c.kind == chaosAlone || c.IntN(3) > 0 {
			f = newChaosFault(c.treeEditor, c.route, files, bytes)
			faults = append(faults, f)
		}
		done := c.run(f, c.placePause(files))
		if c.kind == chaosDrained {
			c.writeBetweenRuns()
		} else if done {
			return faults
		}
	}
	c.run(noFault(), noPause())
	return faults
}

func (c *chaosRound) mount() {
	c.disk = faultfs.NewDisk(c.t, c.volume)
	c.destView = faultfs.Mount(c.t, c.volume, faultfs.Faults{
		Disk: c.disk, ShowHoles: c.showHoles, BeforeDirect: c.direct.beforeRequest,
		Before: func(op faultfs.Op, path string) syscall.Errno {
			c.pause.Load().beforeRequest(op)
			if op == faultfs.OpRename && isMember(path) {
				c.pause.Load().beforeRequest(opPlaceMember)
			}
			return c.fault.Load().beforeRequest(op)
		},
		ShortWrite: func(_ string, length int) int { return c.fault.Load().shortWrite(length) },
	})
}

// connect starts a server if one is needed, and names the two ends.
func (c *chaosRound) connect() (from, to string) {
	if c.route == local {
		c.link = local.connect(c.t, direct, c.sourceView, c.destView)
	} else if c.link == nil {
		c.serverFlags = []string{"--allow-clear"}
		if c.overUDP {
			port := natFor(c.t, c.listen, func(from *nat.Flow, packet []byte) bool { return c.fault.Load().meddleWithPacket(from, packet) })
			c.serverFlags = append(c.serverFlags, "--quic-ports", port)
		}
		l := c.route.connect(c.t, direct, c.sourceView, c.destView, append(c.serverFlags, "--listen", c.listen)...)
		c.server, c.link = l.server, l.relayed(c.t, func(from *flow, chunk []byte) bool { return c.fault.Load().meddle(from, chunk) })
	} else if first := c.link.server; c.server == nil {
		dir := map[route]string{push: c.destView, pull: c.sourceView}[c.route]
		c.server = serve(c.t, direct, dir, append(c.serverFlags, "--listen", first.address, "--token-file", first.tokenFile)...)
	}
	if c.route == pull {
		return c.link.from, c.destIn(c.destView + "/")
	}
	return c.link.from, c.destIn(c.link.to)
}

func setCopy(from, to string) []string {
	return []string{"cp", "--set", from + chaosSetDir + "/flow.pvd", from + chaosSetDir + "/dump.root", to + chaosSetDir + "/"}
}

func (c *chaosRound) command(retryFor string) []string {
	from, to := c.connect()
	args := []string{"sync", from, to}
	if c.onlySets {
		args = setCopy(from, to)
	} else if c.deletes {
		args = append(args, "--delete")
	} else if c.kind == chaosDrained {
		args = append(args, "--remove-source-files")
	}
	return slices.Concat(args, c.flags, c.keepFlags(), []string{"--json", "--retry-for=" + retryFor})
}

func (c *chaosRound) killServer() {
	if c.server != nil {
		_ = c.server.cmd.Process.Kill()
		<-c.server.exited
		c.server = nil
	}
}

// launch starts the job, and arms its fault. It returns a channel that is closed once the fault's signals are sent.
func (c *chaosRound) launch(f *chaosFault, args []string) (client *process, signalled chan struct{}) {
	killsClient, killsServer := f.kills(c.route)
	server, started, signalled := c.server, make(chan struct{}), make(chan struct{})
	f.signal = func() {
		defer close(signalled)
		<-started
		if killsServer {
			_ = server.cmd.Process.Kill()
		}
		if killsClient {
			_ = client.cmd.Process.Kill()
		} else if f.mishap == clientStopped {
			_ = client.cmd.Process.Signal(os.Interrupt)
		}
	}
	c.fault.Store(f)
	defer close(started)
	client = start(c.t, c.link.launch(args...))
	return client, signalled
}

// supervise meddles at the pause, and returns when the client has ended or serverDown is closed.
func (c *chaosRound) supervise(client *process, pause *chaosPause, serverDown chan struct{}) (rival *process, meddled bool) {
	func() {
		defer pause.resume()
		select {
		case <-pause.reached:
			c.t.Log("meddling at", pause)
			rival, meddled = c.meddle(client, pause), true
		case <-serverDown:
		case <-client.exited:
		}
	}()
	select {
	case <-serverDown:
	case <-client.exited:
	}
	return rival, meddled
}

// run runs the job once, checks what it leaves, and reports whether all is done.
func (c *chaosRound) run(f *chaosFault, pause *chaosPause) (done bool) {
	killsClient, killsServer := f.kills(c.route)
	retryFor := pickAtRandom(c.treeEditor, "0", "0", "100ms", "1m", "1m")
	args, atStart := c.command(retryFor), c.fresh
	_, missing := c.workLeft(c.seen)

	c.coolSource()
	f.over = make(chan struct{})
	defer close(f.over)
	c.pause.Store(pause)
	client, signalled := c.launch(f, args)
	var serverDown chan struct{}
	if killsServer && !killsClient && retryFor == "1m" {
		serverDown = signalled
	}
	rival, meddled := c.supervise(client, pause, serverDown)
	c.t.Log(c.route, args, f)
	c.awaitRival(rival, f)
	if meddled && c.kind == chaosRewritten {
		c.fresh = snapshot(c.t, c.source, false)
	}

	restarted := serverDown != nil && f.struck.Load()
	if restarted { // under a client that waits for it
		c.recover(f, c.route == push)
		c.connect()
	}
	r := client.wait()
	// From here on the fault either has struck or never will.
	if f.passed.Add(1<<40)-1<<40 >= f.n && f.n > 0 && (killsClient || killsServer) {
		<-signalled
	}
	c.fault.Store(noFault())
	c.wantExitCode(r, client, f, meddled)

	done = r.code == 0 && !meddled
	switch {
	case done:
		c.wantDurable(r)
	case restarted:
		c.disk.Hold(func() { c.seen = c.wantSound() })
	default:
		c.recover(f, c.route != push || killsServer && f.struck.Load())
	}
	if r.code == 0 && meddled && c.kind == chaosRewritten {
		c.wantAllNames(c.seen, atStart)
	}
	// Roots, and files whose times alone differ, may be sent again.
	if done && !f.struck.Load() && r.BytesSent > int64(missing)+chaosSlack {
		c.t.Fatalf("the job sent %d bytes, though only %d were missing", r.BytesSent, missing)
	}
	c.wantSourceUnharmed()
	return done
}

func (c *chaosRound) wantExitCode(r *result, client *process, f *chaosFault, meddled bool) {
	// The server may meet the fault as it ends the job before, and so interrupt a client that has not begun.
	if status := client.cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signal() == syscall.SIGINT && len(r.lines) == 0 {
		r.code = 130
	}
	codes := f.exitCodes(c.route)
	if meddled {
		codes = append(codes, 3)
	}
	c.t.Logf("exit code %d\n%s", r.code, r.stderr)
	if !slices.Contains(codes, r.code) {
		c.t.Fatalf("the exit code should be one of %v", codes)
	}
}

// wantSourceUnharmed checks that the source is as the test left it, or that a drain has lost nothing.
func (c *chaosRound) wantSourceUnharmed() {
	if c.kind != chaosDrained {
		wantSnapshot(c.t, snapshot(c.t, c.source, false), c.fresh)
		return
	}
	if c.route == pull { // the server may still be removing files
		c.killServer()
	}
	c.disk.Hold(c.wantNothingLost)
}

// recover checks the destination after a fault and, if no receiver is left, does more harm.
func (c *chaosRound) recover(f *chaosFault, receiverGone bool) {
	if _, killsServer := f.kills(c.route); killsServer && f.struck.Load() {
		c.killServer()
	}
	c.disk.Hold(func() { c.seen = c.wantSound() })
	if !receiverGone {
		return
	}
	if f.mishap == powerLost || c.IntN(6) == 0 {
		c.t.Log("the unflushed writes are lost")
		c.disk.LosePower(pickAtRandom(c.treeEditor, nil, c.fork(), c.fork()))
		c.seen = c.wantSound()
		c.mount()
	}
	switch c.IntN(4) {
	case 0:
		c.disk.Hold(func() { c.damageStaged(c.seen) })
	case 1:
		if c.kind != chaosDrained { // there the test would destroy the only copy
			c.changeUnfinished(c.seen)
		}
	}
}

// fork is for draws whose number depends on how far a job got.
func (c *chaosRound) fork() *rand.Rand { return rand.New(rand.NewPCG(c.Uint64(), 0)) }

// wantDurable holds a job to its exit code of 0, through a power loss at that moment.
func (c *chaosRound) wantDurable(r *result) {
	if !r.Verified || !r.Durable {
		c.t.Fatalf("the summary is %+v", r.line)
	}
	c.killServer()
	c.disk.Hold(c.wantDone)
	c.t.Log("the job is done, and the unflushed writes are lost")
	c.disk.LosePower(nil)
	c.wantDone()
	if c.kind == chaosDrained { // the round may go on
		c.seen = c.wantSound()
		c.mount()
	}
}
