package integration

import (
	"fmt"
	"slices"
	"sync/atomic"
	"syscall"

	"haul/internal/lab/faultfs"
	"haul/internal/lab/nat"
)

// mishap is a kind of fault.
type mishap string

const (
	noMishap        mishap = "no fault"
	powerLost       mishap = "power lost at the receiver"
	receiverKilled  mishap = "receiver killed"
	senderKilled    mishap = "sender killed"
	bothKilled      mishap = "both ends killed"
	clientStopped   mishap = "client interrupted"
	requestFailed   mishap = "request failed"
	diskFilled      mishap = "disk full"
	laneCut         mishap = "lane cut"
	laneStalled     mishap = "lane stalled"
	laneBitFlipped  mishap = "bit flipped on a lane"
	controlCut      mishap = "control connection cut"
	controlBitFlips mishap = "bit flipped on the control connection"
)

// chaosFault is what goes wrong in one run of a job, and when.
type chaosFault struct {
	mishap mishap
	// It comes at the n-th request of this kind to the destination or, if there is none, the n-th byte on the lanes.
	op faultfs.Op
	n  int64
	// Every so many writes are short, if this is not 0.
	shortEvery int64

	passed, writes atomic.Int64
	// due is set at the chosen point, and struck once the fault has happened.
	due, struck atomic.Bool
	// victim is the UDP flow that the fault has struck, and sinceStruck counts its packets.
	victim      atomic.Pointer[nat.Flow]
	sinceStruck atomic.Int64
	// signal sends the fault's signals, if it has any.
	signal func()
	// over is closed when the client has ended.
	over chan struct{}
}

func noFault() *chaosFault { return &chaosFault{mishap: noMishap, op: "none"} }

// newChaosFault places a fault within a run that has so much to move.
func newChaosFault(e *treeEditor, r route, files, bytes int) *chaosFault {
	mishaps := []mishap{powerLost, powerLost, powerLost, receiverKilled, receiverKilled, clientStopped, requestFailed, requestFailed, diskFilled}
	if r != local {
		mishaps = append(mishaps, senderKilled, senderKilled, bothKilled, laneCut, laneBitFlipped, controlCut, controlBitFlips)
	}
	f := &chaosFault{mishap: pickAtRandom(e, mishaps...), shortEvery: pickAtRandom[int64](e, 0, 0, 2, 5)}
	if r != local && e.IntN(80) == 0 { // it takes seconds to notice
		f.mishap = laneStalled
	}
	ops := []faultfs.Op{faultfs.OpWrite, faultfs.OpWrite, faultfs.OpFsync, faultfs.OpFsync, faultfs.OpFsyncDir, faultfs.OpRename, faultfs.OpCreate}
	switch f.mishap {
	case laneCut, laneStalled, laneBitFlipped:
		ops = []faultfs.Op{""}
	case requestFailed, diskFilled:
	default:
		ops = append(ops, faultfs.OpRename, faultfs.OpFsyncDir, faultfs.OpUtimens)
		if r != local {
			ops = append(ops, "", "")
		}
	}
	f.op = pickAtRandom(e, ops...)
	expected := files
	switch f.op {
	case "":
		expected = bytes / 2
	case faultfs.OpWrite:
		expected += bytes / storageBlock / 3 // A direct write has up to four blocks.
	}
	f.n = 1 + int64(e.IntN(max(expected, 1)))
	return f
}

func (f *chaosFault) String() string {
	unit := string(f.op)
	if unit == "" {
		unit = "lane byte"
	}
	return fmt.Sprintf("%s at %s %d (struck: %t; short writes: every %d)", f.mishap, unit, f.n, f.struck.Load(), f.shortEvery)
}

// reaches counts requests or bytes, and is true for those that hold the n-th.
func (f *chaosFault) reaches(count int) bool {
	total := f.passed.Add(int64(count))
	if total < f.n || total-int64(count) >= f.n {
		return false
	}
	f.due.Store(true)
	if f.mishap != controlCut && f.mishap != controlBitFlips { // those wait for its next message
		f.struck.Store(true)
		f.signal()
	}
	return true
}

func (f *chaosFault) beforeRequest(op faultfs.Op) syscall.Errno {
	if op == f.op && f.reaches(1) && f.mishap == requestFailed {
		return syscall.EIO
	}
	needsRoom := []faultfs.Op{faultfs.OpWrite, faultfs.OpCreate, faultfs.OpMkdir, faultfs.OpSymlink, faultfs.OpLink, f.op}
	if f.mishap == diskFilled && f.due.Load() && slices.Contains(needsRoom, op) {
		return syscall.ENOSPC
	}
	return 0
}

func (f *chaosFault) shortWrite(length int) int {
	if n := f.writes.Add(1); f.shortEvery > 0 && n%f.shortEvery == 0 {
		return max(length*int(1+n%6)/7, 1)
	}
	return length
}

func (f *chaosFault) meddle(from *flow, chunk []byte) (pass bool) {
	// A fault in a handshake would only keep the connection from being made.
	const handshake = 4 << 10
	switch {
	case len(chunk) == 0:
	case !from.lane:
		if (f.mishap == controlCut || f.mishap == controlBitFlips) && f.due.Load() && !f.struck.Swap(true) {
			chunk[len(chunk)-1] ^= 1
			return f.mishap != controlCut
		}
	case f.op != "" || from.offset < handshake || !f.reaches(len(chunk)):
	case f.mishap == laneBitFlipped:
		chunk[f.n%int64(len(chunk))] ^= 1 << (f.n % 8)
	case f.mishap == laneStalled:
		<-f.over
		return false
	case f.mishap == laneCut:
		return false
	}
	return true
}

// meddleWithPacket is meddle for a UDP lane. There is no connection to cut, so that fault loses a burst of packets instead.
func (f *chaosFault) meddleWithPacket(from *nat.Flow, packet []byte) (pass bool) {
	const handshake, burst = 16 << 10, 20
	if f.op == "" && from.Offset >= handshake && f.reaches(len(packet)) {
		f.victim.Store(from)
		if f.mishap == laneBitFlipped {
			packet[f.n%int64(len(packet))] ^= 1 << (f.n % 8)
		}
	}
	if f.victim.Load() != from {
		return true
	}
	return f.mishap != laneStalled && (f.mishap != laneCut || f.sinceStruck.Add(1) > burst)
}

// kills says which ends of a job the fault ends without warning.
func (f *chaosFault) kills(r route) (client, server bool) {
	receiver := f.mishap == powerLost || f.mishap == receiverKilled || f.mishap == bothKilled
	sender := f.mishap == senderKilled || f.mishap == bothKilled
	switch r {
	case push:
		return sender, receiver
	case pull:
		return receiver, sender
	}
	return receiver, false
}

// exitCodes are those that the client may end with. Any fault may come too late to matter.
func (f *chaosFault) exitCodes(r route) []int {
	const killed = -1
	client, server := f.kills(r)
	switch {
	case !f.struck.Load():
	case client:
		return []int{0, 4, killed}
	case f.mishap == clientStopped:
		return []int{0, 130}
	case server || f.mishap == controlCut || f.mishap == controlBitFlips:
		return []int{0, 4}
	case f.mishap == requestFailed || f.mishap == diskFilled:
		return []int{0, 1, 3}
	}
	return []int{0}
}
