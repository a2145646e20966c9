package negotiate

import (
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestRanking(t *testing.T) {
	const ms = time.Millisecond
	roce := offer{MTU: 4096, BitsPerSecond: 100e9, TCPWindow: 3 << 20}
	slow := offer{MTU: 4096, BitsPerSecond: 10e9, TCPWindow: 3 << 20}
	soft := offer{MTU: 1024, BitsPerSecond: 2.5e9, Window: SoftWindow, TCPWindow: 3 << 20}
	plain := offer{NoRDMA: "there is no RDMA device", TCPWindow: 3 << 20}
	capped := offer{NoRDMA: plain.NoRDMA, TCPWindow: 32 << 10}
	for name, c := range map[string]struct {
		client, server offer
		path           Path
		best, whyNot   string
	}{
		"near":                 {roce, roce, Path{ms, &Probe{MTU: 4096}}, RDMA, ""},
		"near and lossy":       {soft, soft, Path{9 * ms, &Probe{MTU: 1024, Loss: 0.2}}, RDMAUD, ""},
		"adjacent and lossy":   {roce, roce, Path{ms / 100, &Probe{MTU: 4096, Loss: 0.01}}, RDMAUD, ""},
		"adjacent, rare loss":  {roce, roce, Path{ms / 100, &Probe{MTU: 4096, Loss: 0.0001}}, RDMA, ""},
		"near, in software":    {soft, soft, Path{9 * ms, &Probe{MTU: 1024}}, RDMA, ""},
		"far":                  {roce, roce, Path{40 * ms, &Probe{MTU: 4096}}, RDMA, ""},
		"far and lossy":        {roce, roce, Path{40 * ms, &Probe{MTU: 4096, Loss: 0.03}}, RDMAUD, ""},
		"beyond RC's window":   {soft, soft, Path{100 * ms, &Probe{MTU: 1024}}, RDMAUD, ""},
		"a card has no window": {roce, roce, Path{100 * ms, &Probe{MTU: 1024}}, RDMA, ""},
		"only TCP doubles RC":  {slow, offer{MTU: 4096, Window: SoftWindow}, Path{60 * ms, &Probe{MTU: 4096}}, RDMAUD, ""},
		"small packets":        {roce, roce, Path{40 * ms, &Probe{MTU: 1024, Loss: 0.03}}, TCP, ""},
		"not probed yet":       {roce, roce, Path{RTT: ms}, RDMA, ""},
		"blocked":              {roce, roce, Path{ms, &Probe{}}, TCP, "4791"},
		"client without":       {plain, roce, Path{RTT: ms}, TCP, "at the client, there is no"},
		"server without":       {roce, plain, Path{RTT: ms}, TCP, "at the server, there is no"},
		"two fabrics":          {offer{MTU: 4096, InfiniBand: true}, roce, Path{RTT: ms}, TCP, "InfiniBand"},
		"stock buffers":        {plain, plain, Path{RTT: 300 * ms}, TCP, "no RDMA"},
		"capped buffers":       {plain, capped, Path{RTT: 100 * ms}, QUIC, "no RDMA"},
		"capped but near":      {plain, capped, Path{RTT: ms}, TCP, "no RDMA"},
		"capped, with no QUIC": {offer{NoRDMA: "none", NoQUIC: "none"}, capped, Path{RTT: 100 * ms}, TCP, "none"},
	} {
		ranked := rankAll(c.client, c.server, c.path)
		rdma := ranked[slices.IndexFunc(ranked, func(c Choice) bool { return c.Transport == RDMA })]
		if ranked[0].Transport != c.best || !strings.Contains(rdma.Unusable, c.whyNot) || (c.whyNot == "") != (rdma.Unusable == "") {
			t.Errorf("%s: want %s first, got %+v", name, c.best, ranked)
		}
	}
}

func TestMemoryDecidesWhetherAFastCardIsPreferred(t *testing.T) {
	// These are the blocks in flight with `ulimit -l` at 8 MiB, in a worker that can borrow nothing,
	// in `haul serve DIR`, and in a server with 4 GiB.
	const locked, alone, byDefault, ample = 13, 126, 2222, 11158
	for _, c := range []struct {
		blocks, ms int
		best       string
		gigabits   float64
	}{
		{ample, 1, RDMA, 100}, {ample, 5, RDMA, 100}, {ample, 20, RDMA, 100}, {ample, 50, RDMA, 100},
		{byDefault, 1, RDMA, 100}, {byDefault, 5, RDMA, 100}, {byDefault, 20, RDMA, 100}, {byDefault, 50, RDMA, 93},
		{alone, 1, RDMA, 100}, {alone, 5, RDMA, 53}, {alone, 20, TCP, 13}, {alone, 50, TCP, 5},
		{locked, 1, RDMA, 27}, {locked, 5, TCP, 5}, {locked, 20, TCP, 1}, {locked, 50, TCP, 1},
	} {
		client := offer{MTU: 4096, BitsPerSecond: 100e9, TCPWindow: 3 << 20}
		server := client
		server.Blocks = c.blocks
		ranked := rankAll(client, server, Path{RTT: time.Duration(c.ms) * time.Millisecond})
		rc := ranked[slices.IndexFunc(ranked, func(c Choice) bool { return c.Transport == RDMA })]
		if ranked[0].Transport != c.best || math.Round(rc.BytesPerSecond*8/1e9) != c.gigabits {
			t.Errorf("want %+v, got %+v", c, ranked)
		}
	}
}

func TestAnyOffersGiveAUsableFirstChoice(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		path := Path{time.Duration(rapid.Int64().Draw(t, "rtt")), rapid.Ptr(rapid.Make[Probe](), true).Draw(t, "probe")}
		ranked := rankAll(rapid.Make[offer]().Draw(t, "client"), rapid.Make[offer]().Draw(t, "server"), path)
		var names []string
		for i, c := range ranked {
			names = append(names, c.Transport)
			if c.Unusable == "" && i > 0 && ranked[i-1].Unusable != "" {
				t.Fatalf("%s is usable and comes too late: %+v", c.Transport, ranked)
			}
		}
		slices.Sort(names)
		if ranked[0].Unusable != "" || !slices.Equal(names, slices.Sorted(slices.Values([]string{RDMA, RDMAUD, TCP, QUIC}))) {
			t.Fatalf("%+v", ranked)
		}
	})
}

func TestNoTransportComesBeforeOneThatIsClearlyFaster(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		both := offer{MTU: 256 << rapid.IntRange(0, 4).Draw(t, "mtu"), TCPWindow: 1 << rapid.IntRange(12, 27).Draw(t, "window")}
		probe := Probe{both.MTU, float64(rapid.IntRange(0, 50).Draw(t, "loss")) / 1000}
		for rtt := time.Millisecond; rtt < time.Second; rtt += rtt / 4 {
			ranked := rankAll(both, both, Path{rtt, &probe})
			for i, c := range ranked {
				if slices.ContainsFunc(ranked[i+1:], func(later Choice) bool { return later.BytesPerSecond >= clearlyFaster*c.BytesPerSecond }) {
					t.Fatalf("at %v, %s comes too early: %+v", rtt, c.Transport, ranked)
				}
			}
		}
	})
}

// offer is what one end can do.
type offer struct {
	NoRDMA, NoQUIC           string
	InfiniBand               bool
	MTU, Window, Blocks      int
	BitsPerSecond, TCPWindow int64
}

func rankAll(client, server offer, path Path) []Choice {
	port := func(o offer) RDMAPort {
		return RDMAPort{Unusable: o.NoRDMA, InfiniBand: o.InfiniBand, MTU: o.MTU, Limits: Limits{o.BitsPerSecond, o.Window, o.Blocks}}
	}
	quic := PredictQUIC(path.RTT)
	quic.Unusable = client.NoQUIC + server.NoQUIC
	return Rank(append(PredictRDMA(port(client), port(server), path), PredictTCP(path.RTT, client.TCPWindow, server.TCPWindow), quic))
}
