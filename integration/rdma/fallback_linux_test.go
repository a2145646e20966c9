package rdma

import (
	"testing"

	"haul/internal/lab/guest"
)

// fallsBack checks that TCP stands in unless RDMA is named, and that both jobs give the reason.
func (s *site) fallsBack(haul, flags string, reason ...string) {
	s.tb.Helper()
	s.fill(push, 1, 3)
	s.start(haul, push, flags).succeeds().over("tcp").says("tuned", append(reason, "rdma is not used")...)
	s.start(haul, push, flags+" --transport rdma").exits(4).says("error", append(reason, "cannot use rdma")...)
}

func TestAClientWithoutTheLibraryUsesTCP(t *testing.T) {
	s := newSite(t, guest.Link{})
	s.serve(asRoot, "")
	s.client.Run(t, "mv %s /hidden", guest.Library)
	t.Cleanup(func() { s.client.Run(t, "mv /hidden %s", guest.Library) })
	s.fallsBack(asRoot, "", "at the client", "libibverbs cannot be loaded")
}

func TestAnEndWithoutADeviceUsesTCP(t *testing.T) {
	for _, end := range []string{"client", "server"} {
		t.Run(end, func(t *testing.T) {
			s := newSite(t, guest.Link{})
			s.named(end).Run(t, "rdma link delete %s", guest.Device)
			s.serve(asRoot, "")
			s.fallsBack(asRoot, "", "at the "+end, "no RDMA device")
		})
	}
}

func (s *site) named(end string) *guest.Guest {
	return map[string]*guest.Guest{"client": s.client, "server": s.server}[end]
}

func (s *site) block() { s.Filter(func(f guest.Frame) bool { return !f.RoCE() }) }

func TestABlockedPortFallsBack(t *testing.T) {
	s := newSite(t, guest.Link{})
	s.block()
	s.serve(asRoot, "")
	s.fill(push, 1, 0)
	named := s.copy(push, "--transport rdma")
	// The job must outlast the probe to hear why that failed.
	s.copy(push, "--bwlimit 100kB/s").succeeds().over("tcp").says("tuned", "rdma is not used", "4791")
	named.exits(4).says("error", "cannot use rdma", "4791")
}

func TestLittleLockedMemoryIsMadeToDo(t *testing.T) {
	haul := asNobody(8 << 10)
	s := newSite(t, guest.Link{})
	s.serve(haul, "")
	s.fill(push, 10, 0)
	s.fill(pull, 2, 0)
	s.start(haul, push, "").succeeds().over("rdma").says("tuned", "locked memory has room for", "ulimit -l")
	s.start(haul, pull, "").succeeds().over("rdma")
	s.start(haul, pull, "--transport rdma-ud").succeeds().over("rdma-ud")
	s.neverUnready()
}

// Login nodes often set this limit, under which the race detector cannot start.
func TestAClientFitsALimitOnAddressSpace(t *testing.T) {
	s := newSite(t, guest.Link{})
	s.serve(asRoot, "")
	s.fill(pull, 1, 0)
	s.start("ulimit -v 2097152; "+asRoot, pull, "").succeeds().over("rdma")
}

func TestTooLittleLockedMemoryFallsBack(t *testing.T) {
	for end, hauls := range map[string][2]string{"client": {asNobody(64), asRoot}, "server": {asRoot, asNobody(64)}} {
		t.Run(end, func(t *testing.T) {
			s := newSite(t, guest.Link{})
			s.serve(hauls[1], "")
			s.fallsBack(hauls[0], "", "at the "+end, "64 KiB", "ulimit -l")
		})
	}
}

func TestADeviceCanBeNamed(t *testing.T) {
	s := newSite(t, guest.Link{})
	if r := s.server.Start(t, "haul serve /tmp --rdma-device mlx9").Wait(); r.Status != 2 {
		t.Errorf("a server with a wrong device: %+v", r)
	}
	s.serve(asRoot, "--rdma-device rxe0")
	s.fill(push, 2, 0)
	s.copy(push, "--rdma-device rxe0:1").succeeds().over("rdma")
	for _, wrong := range []string{"mlx9", "rxe0:2"} {
		s.fallsBack(asRoot, "--rdma-device "+wrong, "no RDMA device", wrong)
	}
}
