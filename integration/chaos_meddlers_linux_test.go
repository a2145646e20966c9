package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"haul/internal/lab/faultfs"
)

// chaosKind says what happens in a round beside its faults.
type chaosKind string

const (
	chaosAlone     chaosKind = "nobody else is at work"
	chaosRewritten chaosKind = "the source is rewritten during the job"
	chaosContested chaosKind = "a second job writes the same names"
	chaosDrained   chaosKind = "the source is drained, and written again"
)

// These are the requests that concern a set's members alone, which are few among all.
const (
	opOpenMember  faultfs.Op = "open of a member at the source"
	opPlaceMember faultfs.Op = "rename of a member at the destination"
)

func isMember(path string) bool { return filepath.Ext(path) == ".vtu" || filepath.Ext(path) == ".json" }

// chaosPause holds one request to storage, so that the test can act in the middle of a job.
type chaosPause struct {
	// It holds the n-th request of this kind.
	op     faultfs.Op
	n      int64
	passed atomic.Int64
	// reached is closed when that request has come, and resumed by resume, which lets it go on.
	reached, resumed chan struct{}
	resume           func()
}

func newChaosPause(op faultfs.Op, n int) *chaosPause {
	p := &chaosPause{op: op, n: int64(n), reached: make(chan struct{}), resumed: make(chan struct{})}
	p.resume = sync.OnceFunc(func() { close(p.resumed) })
	return p
}

// noPause is never reached.
func noPause() *chaosPause { return newChaosPause("none", 0) }

func (p *chaosPause) String() string { return fmt.Sprintf("%s %d", p.op, p.n) }

func (p *chaosPause) beforeRequest(op faultfs.Op) {
	if op == p.op && p.passed.Add(1) == p.n {
		close(p.reached)
		<-p.resumed
	}
}

// placePause chooses a point within a run that has so many files to move.
func (c *chaosRound) placePause(files int) *chaosPause {
	var ops []faultfs.Op
	switch c.kind {
	case chaosAlone:
		return noPause()
	case chaosRewritten:
		ops = []faultfs.Op{opOpenMember, opOpenMember, opOpenMember, faultfs.OpWrite, faultfs.OpFsync, faultfs.OpRename}
	case chaosContested:
		ops = []faultfs.Op{opPlaceMember, opPlaceMember, faultfs.OpFsyncDir, faultfs.OpRename, faultfs.OpWrite}
	case chaosDrained: // reads come between a file's copy and its removal
		ops = []faultfs.Op{faultfs.OpRead, faultfs.OpRead, faultfs.OpFsyncDir, faultfs.OpRename, faultfs.OpWrite}
	}
	op := pickAtRandom(c.treeEditor, ops...)
	if op == opPlaceMember {
		files = min(files, 3*c.pieces+1)
	}
	return newChaosPause(op, 1+c.IntN(max(files, 1)))
}

// mountSource lets the pause hold the sender.
func (c *chaosRound) mountSource() {
	c.sourceView = faultfs.Mount(c.t, c.source, faultfs.Faults{BeforeDirect: c.direct.beforeRequest, Before: func(op faultfs.Op, path string) syscall.Errno {
		if op == faultfs.OpOpen && isMember(path) {
			c.pause.Load().beforeRequest(opOpenMember)
		}
		return 0
	}})
}

// meddle does what the round's kind says, while one of the job's requests is held.
// It returns the second job, if it has started one.
func (c *chaosRound) meddle(client *process, pause *chaosPause) (rival *process) {
	switch c.kind {
	case chaosRewritten:
		// No name changes at the destination meanwhile. Otherwise the job could
		// rightly publish a set as the source had it halfway through.
		c.disk.Hold(c.rewriteSource)
	case chaosDrained:
		c.writeAgain()
	}
	if c.rivalSource == "" {
		return nil
	}
	sharesServer := c.route == push && c.IntN(2) == 0
	if !sharesServer {
		// A request that is held locks its directory, so the receiver is stopped instead.
		receivers := c.receivers(client)
		signalAll(receivers, syscall.SIGSTOP)
		defer signalAll(receivers, syscall.SIGCONT)
		pause.resume()
	}
	rival = c.startRival(sharesServer)
	// The rival may have to wait for the first job, so it only gets a head start.
	select {
	case <-rival.exited:
	case <-time.After(pickAtRandom(c.treeEditor, 0, 50*time.Millisecond, time.Second, time.Second)):
	}
	return rival
}

// receivers returns the ids of the processes that write the first job's files.
func (c *chaosRound) receivers(client *process) (pids []int) {
	if c.route != push {
		return []int{client.cmd.Process.Pid}
	}
	for _, worker := range childrenOf(c.server.cmd.Process.Pid) {
		pid, err := strconv.Atoi(worker)
		must(c.t, err)
		pids = append(pids, pid)
	}
	return pids
}

func signalAll(pids []int, signal syscall.Signal) {
	for _, pid := range pids {
		_ = syscall.Kill(pid, signal) // the fault may have ended it
	}
}

// rewriteSource changes the large files and replaces the sets, each under its old names.
func (c *chaosTrees) rewriteSource() {
	for _, name := range c.large {
		if c.IntN(3) > 0 {
			// A copy that has the second change without the first is torn.
			offsets := []int64{0, mirrorDir{c.t, c.source}.stat(name).Size - 1}
			first := c.IntN(2)
			c.changeByte(name, offsets[first])
			c.changeByte(name, offsets[1-first])
		}
	}
	if len(c.outputs) > 0 && c.IntN(4) > 0 {
		c.rewriteSets()
	}
}

func (c *chaosTrees) changeByte(name string, offset int64) {
	path := filepath.Join(c.source, name)
	data, err := os.ReadFile(path)
	must(c.t, err)
	data[offset]++
	c.writeInPlace(path, data[offset:offset+1], offset)
	must(c.t, os.Chtimes(path, time.Time{}, c.tick()))
	c.allow(name, describeFile(data))
}

func (c *chaosTrees) writeInPlace(path string, data []byte, offset int64) {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	must(c.t, err)
	_, err = f.WriteAt(data, offset)
	must(c.t, err)
	must(c.t, f.Close())
}

// rewriteSets gives no reader a part of a file: it renames each into place, or
// covers a small one with a longer one in a single write.
func (c *chaosTrees) rewriteSets() {
	o, inPlace := c.nextOutput(), c.IntN(2) == 0
	scratch := c.t.TempDir()
	o.save(c.t, scratch)
	for name, text := range o.contents {
		from, to := filepath.Join(scratch, name), filepath.Join(c.source, chaosSetDir, name)
		if inPlace && o.names[name] == nil && name != "mesh.vtu" {
			c.writeInPlace(to, []byte(text), 0)
			saved := mirrorDir{c.t, scratch}.stat(name).Mtim
			must(c.t, os.Chtimes(to, time.Time{}, time.Unix(saved.Unix())))
		} else {
			must(c.t, os.Rename(from, to))
		}
	}
}

// addRival makes a second source, with other versions of the first one's large files and sets.
func (c *chaosTrees) addRival() {
	c.rivalSource = c.t.TempDir()
	for _, name := range c.large {
		c.saveLarge(c.rivalSource, name, randomBytes(byte(c.Uint32()), 1<<19+c.IntN(1<<20)))
	}
	if c.kind == chaosDrained {
		for _, name := range chaosLogs {
			write(c.t, filepath.Join(c.rivalSource, name), c.logLine())
		}
	} else {
		c.nextOutput().save(c.t, filepath.Join(c.rivalSource, chaosSetDir))
	}
	c.allowAll(snapshot(c.t, c.rivalSource, false))
}

// startRival copies locally, or else through the first job's server but past the faults of its connections.
func (c *chaosRound) startRival(sharesServer bool) *process {
	launch, from, to := launcher(direct), c.rivalSource+"/", c.destView+"/"
	if sharesServer {
		launch, to = c.link.launch, c.link.server.url("")
	}
	to = c.destIn(to)
	args := []string{"sync", from, to}
	if c.kind == chaosDrained {
		args = append(args, "--remove-source-files")
	} else if c.onlySets {
		args = setCopy(from, to)
	}
	c.t.Log("the rival runs", args)
	return start(c.t, launch(slices.Concat(args, c.keepFlags(), []string{"--json", "--retry-for=0"})...))
}

// awaitRival ends the second job with the first, if the fault is one that takes both.
func (c *chaosRound) awaitRival(rival *process, f *chaosFault) {
	if rival == nil {
		return
	}
	if f.struck.Load() && (f.mishap == powerLost || f.mishap == bothKilled) {
		_ = rival.cmd.Process.Kill()
	}
	r := rival.wait()
	c.t.Logf("the rival's exit code is %d\n%s", r.code, r.stderr)
	if !f.struck.Load() && !slices.Contains([]int{0, 3}, r.code) {
		c.t.Fatal("without a fault, the rival should succeed or fail only for some files")
	}
}
