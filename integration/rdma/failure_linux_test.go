package rdma

import (
	"testing"

	"haul/internal/lab/guest"
)

// slowly leaves time to break a job's link, however busy the host is.
const slowly = "--bwlimit 500kB/s "

func TestADeletedLinkLeavesTheJobToTCP(t *testing.T) {
	for end, d := range map[string]direction{"server": push, "client": pull} {
		t.Run(end, func(t *testing.T) {
			s := newSite(t, guest.Link{})
			s.serve(asRoot, "")
			s.fill(d, 3, 0)
			j := s.copy(d, slowly).underWay()
			deletion := s.named(end).Start(t, "rdma link delete %s", guest.Device)
			j.succeeds().says("notice", "rdma failed", "goes on over tcp", "device")
			if r := deletion.Wait(); r.Status != 0 {
				t.Errorf("deleting the link: %+v", r)
			}
		})
	}
}

func TestADeletedLinkEndsAJobThatNamedIt(t *testing.T) {
	for transport, end := range map[string]string{"rdma": "server", "rdma-ud": "client"} {
		t.Run(transport, func(t *testing.T) {
			s := newSite(t, guest.Link{})
			s.serve(asRoot, "")
			s.fill(pull, 8, 0)
			j := s.copy(pull, slowly+"--transport "+transport).underWay()
			s.named(end).Start(t, "rdma link delete %s", guest.Device)
			j.exits(4).says("error", transport, "device")
		})
	}
}

// Soft-RoCE cannot be deleted while a process has it open, and a server keeps it open between jobs.
func TestAServerOutlivesItsDevice(t *testing.T) {
	s := newSite(t, guest.Link{})
	s.serve(asRoot, "")
	s.fill(push, 1, 0)
	s.copy(push, "--transport rdma").succeeds()
	s.server.Run(t, "rdma link delete %s; rdma link add %[1]s type rxe netdev eth0", guest.Device)
	s.copy(push, "--transport rdma").succeeds()
}

func TestAPathThatFallsSilent(t *testing.T) {
	s := newSite(t, guest.Link{})
	s.serve(asRoot, "")
	s.fill(push, 3, 0)
	s.fill(pull, 12, 0) // This job starts first and never finishes, so it can outlast the other's start at no cost.
	named := s.copy(pull, slowly+"--transport rdma-ud").underWay()
	auto := s.copy(push, slowly).underWay()
	s.block()
	auto.succeeds().says("notice", "rdma failed", "goes on over tcp")
	named.exits(4).says("error", "rdma-ud", "no datagram got through")
}
