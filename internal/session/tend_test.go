package session

import (
	"context"
	"crypto/tls"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"haul/internal/lab/check"
	"haul/internal/transport"
	"haul/internal/wire"
	"haul/negotiate"
)

func oneLaneDialer() *dialer {
	return &dialer{DialOptions: DialOptions{Routes: make([]Route, 1), Lanes: 1, Tuned: func(string) {}}}
}

func TestOnlySilenceIsBlamedOnAFirewall(t *testing.T) {
	for want, failure := range map[string]error{
		"too many open files": os.NewSyscallError("socket", syscall.EMFILE),
		"firewalls":           context.DeadlineExceeded,
	} {
		synctest.Test(t, func(t *testing.T) {
			quic := oneLaneDialer().newTender(t.Context(), New(nil, 0), negotiate.QUIC, mainPath, func(context.Context, uint32) (transport.Lane, error) {
				return nil, failure
			})
			defer quic.close()
			if err := quic.tendQUIC(t.Context(), wire.Offer{QUICPorts: []uint16{4285}}); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%v is reported as %v", failure, err)
			}
		})
	}
}

func TestAJobThatMovesFromQUICToTCPSaysSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, s, notices := oneLaneDialer(), New(nil, 0), make(chan string, 10)
		d.Notice = func(text string) { notices <- text }
		expect := func(want ...string) {
			t.Helper()
			var got []string
			for time.Sleep(time.Second); len(notices) > 0; {
				got = append(got, <-notices)
			}
			if !slices.Equal(got, want) {
				t.Errorf("the notices are %q, want %q", got, want)
			}
		}
		near, _ := transport.Pipe()
		s.Attach(negotiate.TCP, mainPath, 0, near)
		byTCP := &(<-s.lanes.fresh).carrier.sent
		byTCP.Add(1)

		var blocked atomic.Bool
		quic := d.newTender(t.Context(), s, negotiate.QUIC, mainPath, func(ctx context.Context, _ uint32) (transport.Lane, error) {
			for blocked.Load() && ctx.Err() == nil {
				time.Sleep(time.Millisecond)
			}
			lane, _ := transport.Pipe()
			return lane, nil
		})
		defer quic.close()
		go func() { _ = quic.tendQUIC(t.Context(), wire.Offer{}) }() // ends with the test's context
		expect()
		blocked.Store(true)
		s.CloseLane(1)
		expect() // lanes also close at a job's end
		byTCP.Add(1)
		expect("quic failed, and the job goes on over tcp: its lanes were lost")
		blocked.Store(false)
		expect("quic is back")
	})
}

func TestQUICSendsFromTheBoundAddress(t *testing.T) {
	bound, err := ownAddress("127.0.0.2")
	if err != nil {
		t.Skip("loopback has one address only:", err)
	}
	server, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check.Must(t, err)
	defer server.Close()
	d := oneLaneDialer()
	d.Routes[0].Local, d.peer, d.laneTLS = bound, server.LocalAddr().(*net.UDPAddr).AddrPort(), &tls.Config{MinVersion: tls.VersionTLS13}
	ctx, stop := context.WithCancel(t.Context())
	var dialling sync.WaitGroup
	defer dialling.Wait()
	defer stop()
	dialling.Go(func() {
		_ = d.useQUIC(ctx, New(nil, 0), wire.Offer{QUICPorts: []uint16{d.peer.Port()}}) // nothing answers
		server.Close()
	})
	var from netip.AddrPort
	if _, from, err = server.ReadFromUDPAddrPort(make([]byte, 2000)); from.Addr() != bound {
		t.Errorf("the first packet came from %v (%v)", from, err)
	}
}
