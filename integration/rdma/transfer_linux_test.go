package rdma

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"haul/internal/lab/guest"
)

var transports = []string{"rdma", "rdma-ud"}

// carried checks that the receiver's device had packets for over 90% of so many bytes.
func (s *site) carried(d direction, before, bytes, mtu int) {
	s.tb.Helper()
	_, to := s.ends(d)
	if packets := s.counter(to, "rcvd_pkts") - before; packets*mtu < bytes*9/10 {
		s.tb.Errorf("%s: %d packets of up to %d bytes arrived for %d bytes", d, packets, mtu, bytes)
	}
}

func (s *site) neverUnready() {
	s.tb.Helper()
	for _, g := range []*guest.Guest{s.client, s.server} {
		if n := s.counter(g, "rcvd_rnr_err") + s.counter(g, "send_rnr_err"); n != 0 {
			s.tb.Errorf("%s has %d receiver-not-ready errors", g.Address, n)
		}
	}
}

// underWay waits until blocks arrive over RDMA. A probe has far fewer packets.
func (j *job) underWay() *job {
	j.tb.Helper()
	_, to := j.ends(j.direction)
	to.Run(j.tb, `enough=$(($(cat %s) + 100)); until [ $(cat %[1]s) -gt $enough ]; do sleep 0.1; done`, counters+"rcvd_pkts")
	return j
}

func TestAutoTakesRDMA(t *testing.T) {
	s := newSite(t, guest.Link{})
	s.serve(asRoot, "")
	for _, d := range []direction{push, pull} {
		s.fill(d, 4, 100) // A job of several seconds would try TCP too.
		_, to := s.ends(d)
		before := s.counter(to, "rcvd_pkts")
		j := s.copy(d, "").succeeds().over("rdma").says("tuned", "rxe0:1", "4096 bytes")
		s.carried(d, before, j.summary.Bytes, 4096)
	}
	s.neverUnready()
}

func TestAutoTakesUDBeyondRCsWindow(t *testing.T) {
	s := newSite(t, guest.Link{RTT: 300 * time.Millisecond})
	s.serve(asRoot, "")
	s.fill(push, 4, 10)
	s.copy(push, "").succeeds().over("rdma-ud").says("tuned", "rdma is not used", "clearly faster")
}

// longestMessage watches the cable, and counts the packets of the longest message that one RC queue pair sends.
func (s *site) longestMessage() *atomic.Uint32 {
	const header, sendFirst, sendLast, sequence = 14 + 20 + 8, 0, 2, 1<<24 - 1
	var first, longest atomic.Uint32
	s.Filter(func(f guest.Frame) bool {
		if !f.RoCE() {
			return true
		}
		number := binary.BigEndian.Uint32(f[header+8:])
		if f[header] == sendFirst {
			first.Store(number)
		} else if packets := (number-first.Load())&sequence + 1; f[header] == sendLast && packets < sequence/2 { // else it is a repeat
			longest.Store(max(longest.Load(), packets))
		}
		return true
	})
	return &longest
}

func TestMessagesGrowWithTheRoundTrip(t *testing.T) {
	const oneBlock = 65
	for name, c := range map[string]struct {
		rtt       time.Duration
		direction direction
		server    string
		wide      bool
	}{
		"near":                    {0, push, "", false},
		"far push":                {100 * time.Millisecond, push, "", true},
		"far pull":                {100 * time.Millisecond, pull, "", true},
		"far, with little memory": {100 * time.Millisecond, push, "--memory 16MiB", false},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, guest.Link{RTT: c.rtt})
			s.serve(asRoot, c.server)
			s.fill(c.direction, 5, 0)
			longest := s.longestMessage()
			j := s.copy(c.direction, "--transport rdma --lanes 1").succeeds()
			if packets := longest.Load(); packets < oneBlock || packets > oneBlock != c.wide {
				t.Errorf("the longest message had %d packets, and a block has %d\n%s", packets, oneBlock, j)
			}
			j.says("tuned", map[bool]string{false: "up to 256 KiB", true: "up to 768 KiB"}[c.wide])
			s.neverUnready()
		})
	}
}

func TestWideMessagesOnAllLanesBorrowFromTheServersBudget(t *testing.T) {
	for server, want := range map[string][]string{
		"":                {"64 lanes", "up to 768 KiB"},
		"--memory 256MiB": {"768 KiB would suit", "at the server", "limits.memory"},
	} {
		t.Run(server, func(t *testing.T) {
			s := newSite(t, guest.Link{RTT: 100 * time.Millisecond})
			s.serve(asRoot, server)
			s.fill(pull, 1, 0)
			s.copy(pull, "--transport rdma").succeeds().says("tuned", want...)
		})
	}
}

func TestASlowReceiverIsNeverUnready(t *testing.T) {
	s := newSite(t, guest.Link{})
	s.serve(asRoot, "")
	s.fill(push, 16, 0)
	j := s.copy(push, "--transport rdma").underWay()
	// The device goes on filling the buffers of a process that is stopped.
	s.server.Run(t, "for pause in 3 1 1; do kill -STOP %d; sleep $pause; kill -CONT %[1]d; sleep 0.2; done", s.serving.PID)
	s.carried(push, 0, j.succeeds().over("rdma").summary.Bytes, 4096)
	s.neverUnready()
}

func TestThreeClientsAtOnce(t *testing.T) {
	s := newSite(t, guest.Link{})
	s.serve(asRoot, "")
	s.fill(push, 6, 20)
	const flags = "--transport rdma"
	var total int
	for _, j := range []*job{s.copy(push, flags), s.copy(push, flags), s.copy(push, flags)} {
		total += j.succeeds().over("rdma").summary.Bytes
	}
	s.carried(push, 0, total, 4096)
	s.neverUnready()
}

func TestMoreLanesThanSlots(t *testing.T) {
	s := newSite(t, guest.Link{})
	s.serve(asRoot, "--memory 5MiB")
	for _, d := range []direction{push, pull} {
		s.fill(d, 6, 0)
		for _, transport := range transports {
			if j := s.copy(d, "--lanes 32 --transport "+transport).succeeds().over(transport); j.summary.Lanes != 32 {
				t.Errorf("it had %d lanes", j.summary.Lanes)
			}
		}
	}
	s.neverUnready()
}

func TestDelayAndLoss(t *testing.T) {
	s := newSite(t, guest.Link{RTT: 50 * time.Millisecond, Loss: 0.01})
	s.serve(asRoot, "")
	for _, d := range []direction{push, pull} {
		s.fill(d, 3, 10)
		for _, transport := range transports {
			s.copy(d, "--transport "+transport).succeeds().over(transport)
		}
	}
	s.neverUnready()
}

func TestPacketsFitThePath(t *testing.T) {
	for name, narrow := range map[string]func(*site){
		"one port": func(s *site) { s.server.Run(s.tb, "ip link set eth0 mtu 1500") },
		"between the ports": func(s *site) {
			s.Filter(func(f guest.Frame) bool { return !f.RoCE() || len(f) <= 1514 })
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, guest.Link{})
			narrow(s)
			s.serve(asRoot, "")
			s.fill(push, 1, 0)
			for _, transport := range transports {
				s.copy(push, "--transport "+transport).succeeds().over(transport).says("tuned", "1024 bytes")
			}
		})
	}
}

func TestDataIsSealedUnlessBothEndsAskOtherwise(t *testing.T) {
	const secret = "the yield was 42 kilotonnes"
	s := newSite(t, guest.Link{})
	var legible atomic.Int64
	s.Filter(func(f guest.Frame) bool {
		if bytes.Contains(f, []byte(secret)) {
			legible.Add(1)
		}
		return true
	})
	for _, d := range []direction{push, pull} {
		from, _ := s.ends(d)
		from.Run(t, "mkdir -p /tmp/data/%s; yes %s | head -c 500000 >/tmp/data/%[1]s/text", d, secret)
	}
	expect := func(j *job, want bool) {
		t.Helper()
		if frames := legible.Swap(0); (frames > 0) != want {
			t.Errorf("%d frames could be read\n%s", frames, j)
		}
	}
	s.serve(asRoot, "")
	expect(s.copy(push, "--clear --transport rdma").exits(5), false)
	s.serving.Kill()
	s.serve(asRoot, "--allow-clear")
	for _, transport := range transports {
		expect(s.copy(push, "--transport "+transport).succeeds(), false)
		expect(s.copy(pull, "--transport "+transport).succeeds(), false)
		expect(s.copy(push, "--clear --transport "+transport).succeeds(), true)
	}
}

func TestNoCoreSpinsWhileLanesAreIdle(t *testing.T) {
	s := newSite(t, guest.Link{})
	s.serve(asRoot, "")
	s.fill(push, 1, 0)
	for _, transport := range transports {
		j := s.copy(push, "--bwlimit 4kB/s --transport "+transport)
		s.server.Run(t, `until [ -n "$(ls -A /tmp/data/%s)" ]; do sleep 0.2; done`, j.dest)
		// A guest has one core, so whatever spins leaves it no idle time at all.
		const idleTicks = `idle() { awk '$1 == "cpu" { print $5 }' /proc/stat; }; before=$(idle); sleep 3; echo $(($(idle) - before))`
		atServer := s.server.Start(t, idleTicks)
		var ticks [2]int
		ticks[0] = s.number(s.client, idleTicks)
		if _, err := fmt.Sscan(atServer.Wait().Stdout, &ticks[1]); err != nil || min(ticks[0], ticks[1]) < 30 {
			t.Errorf("%s: client and server were idle for %v of 300 ticks (%v)", transport, ticks, err)
		}
		if r := j.process.Kill(); r.Status != -1 {
			t.Errorf("the job ended by itself: %+v", r)
		}
	}
}

func TestNoQueueOutlivesItsJob(t *testing.T) {
	const queues = "for kind in qp cq srq; do rdma resource show $kind; done | grep ' pid '"
	s := newSite(t, guest.Link{})
	s.serve(asRoot, "")
	s.fill(push, 2, 0)
	s.fill(pull, 2, 0)
	none := func() {
		t.Helper()
		s.server.Run(t, "for try in $(seq 200); do %s || exit 0; sleep 0.2; done; exit 1", queues)
	}
	for _, transport := range transports {
		s.copy(push, "--transport "+transport).succeeds()
		none()
		j := s.copy(pull, "--bwlimit 300kB/s --transport "+transport).underWay()
		s.server.Run(t, queues)
		j.process.Kill()
		none()
	}
}
