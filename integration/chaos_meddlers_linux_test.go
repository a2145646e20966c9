package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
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

// opOpenMember is the opening of a set's member at the source. Members are small, and
// would all have been read before the first request reaches the destination.
const opOpenMember faultfs.Op = "open of a member"

// chaosPause holds one request to storage, so that the test can act in the middle of a job.
type chaosPause struct {
	// It holds the n-th request of this kind.
	op     faultfs.Op
	n      int64
	passed atomic.Int64
	// reached is closed when that request has come, and resume lets it go on.
	reached, resume chan struct{}
}

func newChaosPause(op faultfs.Op, n int) *chaosPause {
	return &chaosPause{op: op, n: int64(n), reached: make(chan struct{}), resume: make(chan struct{})}
}

// noPause is never reached.
func noPause() *chaosPause { return newChaosPause("none", 0) }

func (p *chaosPause) String() string { return fmt.Sprintf("%s %d", p.op, p.n) }

func (p *chaosPause) beforeRequest(op faultfs.Op) {
	if op == p.op && p.passed.Add(1) == p.n {
		close(p.reached)
		<-p.resume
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
	case chaosContested: // directories are flushed between the steps of a set's swap
		ops = []faultfs.Op{faultfs.OpFsyncDir, faultfs.OpFsyncDir, faultfs.OpFsyncDir, faultfs.OpRename, faultfs.OpRename, faultfs.OpWrite}
	case chaosDrained: // reads come between a file's copy and its removal
		ops = []faultfs.Op{faultfs.OpRead, faultfs.OpRead, faultfs.OpFsyncDir, faultfs.OpRename, faultfs.OpWrite}
	}
	return newChaosPause(pickAtRandom(c.treeEditor, ops...), 1+c.IntN(max(files, 1)))
}

// mountSource lets the pause hold the sender.
func (c *chaosRound) mountSource() {
	c.sourceView = faultfs.Mount(c.t, c.source, faultfs.Faults{Before: func(op faultfs.Op, path string) syscall.Errno {
		if ext := filepath.Ext(path); op == faultfs.OpOpen && (ext == ".vtu" || ext == ".json") {
			c.pause.Load().beforeRequest(opOpenMember)
		}
		return 0
	}})
}

// meddle does what the round's kind says, while one of the job's requests is held.
// It returns the second job, if it has started one.
func (c *chaosRound) meddle() (rival *process) {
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
	rival = c.startRival()
	// The pause may keep the rival waiting, so it only gets a head start.
	select {
	case <-rival.exited:
	case <-time.After(pickAtRandom(c.treeEditor, 0, 50*time.Millisecond, time.Second, time.Second)):
	}
	return rival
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

// startRival goes through the same server as a push does, but past the faults of its connections.
func (c *chaosRound) startRival() *process {
	launch, from, to := launcher(direct), c.rivalSource+"/", c.destView+"/"
	if c.route == push && c.IntN(3) > 0 {
		launch, to = c.link.launch, c.link.server.url("")
	}
	args := []string{"sync", from, to}
	if c.kind == chaosDrained {
		args = append(args, "--remove-source-files")
	} else if c.onlySets {
		args = setCopy(from, to)
	}
	c.t.Log("the rival runs", args)
	return start(c.t, launch(append(args, "--json", "--retry-for=0")...))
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
