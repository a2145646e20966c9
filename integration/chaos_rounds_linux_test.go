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
)

var (
	chaosRounds = flag.Uint64("chaos-rounds", 16, "how many rounds of faults to run")
	chaosSeed   = flag.Uint64("chaos-seed", 1, "the seed of the first round of faults")
)

// A seed fixes a round's trees, flags and faults. It does not fix the order in
// which haul works, so a failure may need several tries to come again.
func TestChaos(t *testing.T) {
	t.Parallel()
	var planned, struck atomic.Int64
	t.Cleanup(func() {
		t.Logf("%d of %d faults struck", struck.Load(), planned.Load())
		if planned.Load() >= 20 && 3*struck.Load() < planned.Load() {
			t.Error("most faults were placed beyond the end of their job")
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
			c := newChaosRound(t, seed)
			for faults := 1 + c.IntN(3); faults > 0; faults-- {
				files, bytes := c.workLeft(c.seen)
				f := newChaosFault(c.treeEditor, c.route, files, bytes)
				done := c.run(f)
				if planned.Add(1); f.struck.Load() {
					struck.Add(1)
				}
				if done {
					return
				}
			}
			c.run(&chaosFault{mishap: noMishap, op: "none"})
		})
	}
}

// chaosRound runs one command again and again, until it succeeds.
type chaosRound struct {
	*chaosTrees
	route route
	flags []string
	// seen is the destination as the last run left it.
	seen map[string]string

	disk      *faultfs.Disk
	destView  string
	showHoles bool
	fault     atomic.Pointer[chaosFault]

	link *link
	// server is nil while there is none. Each has the address and token of the first.
	server *server
	listen string
}

func newChaosRound(t *testing.T, seed uint64) *chaosRound {
	c := &chaosRound{chaosTrees: newChaosTrees(t, rand.New(rand.NewPCG(seed, 0))), route: []route{push, pull, local}[seed%3]}
	c.seen, c.showHoles = c.old, c.IntN(2) == 0
	choices := []string{"--delta", "--compress", "--clear"}
	if c.route == local {
		choices = choices[:1]
	} else {
		c.flags = []string{"--transport=tcp", fmt.Sprint("--lanes=", c.IntN(4))}
	}
	for _, choice := range choices {
		if c.IntN(2) == 0 {
			c.flags = append(c.flags, choice)
		}
	}
	// On an address of its own, no other test takes the port of a server that is down.
	c.listen = fmt.Sprintf("127.%d.%d.%d:0", 1+os.Getpid()%250, seed/250%250, 1+seed%250)
	c.fault.Store(&chaosFault{mishap: noMishap, op: "none"})
	c.mount()
	return c
}

func (c *chaosRound) mount() {
	c.disk = faultfs.NewDisk(c.t, c.dest)
	c.destView = faultfs.Mount(c.t, c.dest, faultfs.Faults{
		Disk: c.disk, ShowHoles: c.showHoles,
		Before:     func(op faultfs.Op, _ string) syscall.Errno { return c.fault.Load().beforeRequest(op) },
		ShortWrite: func(_ string, length int) int { return c.fault.Load().shortWrite(length) },
	})
}

// connect starts a server if one is needed, and names the two ends.
func (c *chaosRound) connect() (from, to string) {
	if c.route == local {
		c.link = local.connect(c.t, direct, c.source, c.destView)
	} else if c.link == nil {
		l := c.route.connect(c.t, direct, c.source, c.destView, "--allow-clear", "--listen", c.listen)
		c.server, c.link = l.server, l.relayed(c.t, func(from *flow, chunk []byte) bool { return c.fault.Load().meddle(from, chunk) })
	} else if first := c.link.server; c.server == nil {
		dir := map[route]string{push: c.destView, pull: c.source}[c.route]
		c.server = serve(c.t, direct, dir, "--allow-clear", "--listen", first.address, "--token-file", first.tokenFile)
	}
	if c.route == pull {
		return c.link.from, c.destView + "/"
	}
	return c.link.from, c.link.to
}

func (c *chaosRound) command(retryFor string) []string {
	from, to := c.connect()
	args := []string{"sync", from, to}
	if c.onlySets {
		args = []string{"cp", "--set", from + chaosSetDir + "/flow.pvd", from + chaosSetDir + "/dump.root", to + chaosSetDir + "/"}
	} else if c.deletes {
		args = append(args, "--delete")
	}
	return slices.Concat(args, c.flags, []string{"--json", "--retry-for=" + retryFor})
}

func (c *chaosRound) killServer() {
	if c.server != nil {
		_ = c.server.cmd.Process.Kill()
		<-c.server.exited
		c.server = nil
	}
}

// run runs the job once, checks what it leaves, and reports whether it succeeded.
func (c *chaosRound) run(f *chaosFault) (done bool) {
	killsClient, killsServer := f.kills(c.route)
	retryFor := pickAtRandom(c.treeEditor, "0", "0", "100ms", "1m", "1m")
	args := c.command(retryFor)

	var client *process
	server, started, signalled := c.server, make(chan struct{}), make(chan struct{})
	f.over = make(chan struct{})
	defer close(f.over)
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
	client = start(c.t, c.link.launch(args...))
	close(started)
	select {
	case <-signalled:
	case <-client.exited:
	}
	c.t.Log(c.route, args, f)

	restarted := killsServer && !killsClient && retryFor == "1m" && f.struck.Load()
	if restarted { // under a client that waits for it
		c.recover(f, c.route == push)
		c.connect()
	}
	r := client.wait()
	// The server may meet the fault as it ends the job before, and so interrupt a client that has not begun.
	if status := client.cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signal() == syscall.SIGINT && len(r.lines) == 0 {
		r.code = 130
	}
	// From here on the fault either has struck or never will.
	if f.passed.Add(1<<40)-1<<40 >= f.n && f.n > 0 && (killsClient || killsServer) {
		<-signalled
	}
	c.fault.Store(&chaosFault{mishap: noMishap, op: "none"})
	if c.t.Logf("exit code %d\n%s", r.code, r.stderr); !slices.Contains(f.exitCodes(c.route), r.code) {
		c.t.Fatalf("the exit code should be one of %v", f.exitCodes(c.route))
	}
	if r.code == 0 {
		c.wantDurable(r)
	} else if restarted {
		c.disk.Hold(func() { c.seen = c.wantSound() })
	} else {
		c.recover(f, c.route != push || killsServer && f.struck.Load())
	}
	return r.code == 0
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
		c.changeUnfinished(c.seen)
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
}
