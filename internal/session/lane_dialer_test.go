package session

import (
	"context"
	"errors"
	"io"
	"net"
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
	"haul/internal/transport/quic"
	"haul/internal/wire"
	"haul/negotiate"
)

// oneLaneClient returns a client that has logged in on a stream that leads nowhere.
func oneLaneClient(t *testing.T, o DialOptions) *Client {
	near, far := net.Pipe()
	go func() { _, _ = io.Copy(io.Discard, far) }() // It ends when near is closed.
	t.Cleanup(func() { near.Close() })
	o.Routes, o.Lanes = append(o.Routes, Route{})[:1], 1
	if o.Tuned == nil {
		o.Tuned = func(string) {}
	}
	c, err := newClient(o, near, 0)
	check.Must(t, err)
	check.Must(t, c.sendHello())
	_, err = c.handle(&wire.Message{Welcome: &wire.Welcome{Version: 1}})
	check.Must(t, err)
	return c
}

func TestOnlySilenceIsBlamedOnAFirewall(t *testing.T) {
	for want, failure := range map[string]error{
		"too many open files": os.NewSyscallError("socket", syscall.EMFILE),
		"firewalls":           context.DeadlineExceeded,
	} {
		synctest.Test(t, func(t *testing.T) {
			err := oneLaneClient(t, DialOptions{}).maintainLanes(t.Context(), transport.LaneSource{
				Name: negotiate.QUIC, FirstLaneLimit: time.Second, Unanswered: errors.New("open the firewalls"),
				Dial: func(context.Context, uint32) (transport.Lane, error) { return nil, failure },
			})
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%v is reported as %v", failure, err)
			}
		})
	}
}

func TestQUICSendsFromTheBoundAddress(t *testing.T) {
	bound, err := ownAddress("127.0.0.2")
	if err != nil {
		t.Skip("loopback has one address only:", err)
	}
	server, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check.Must(t, err)
	defer server.Close()
	address := server.LocalAddr().(*net.UDPAddr).AddrPort()
	c := oneLaneClient(t, DialOptions{Routes: []Route{{Local: bound}}, Drivers: transport.Table{quic.Driver{}}, Transport: negotiate.QUIC})
	c.stream = remoteAt{c.stream, net.TCPAddrFromAddrPort(address)}
	c.forDrivers.Welcome = &wire.Welcome{Transports: []string{negotiate.QUIC}, Offer: wire.Offer{QUICPorts: []uint16{address.Port()}}}
	ctx, stop := context.WithCancel(t.Context())
	var dialling sync.WaitGroup
	defer dialling.Wait()
	defer stop()
	dialling.Go(func() {
		_ = c.chooseTransport(ctx) // Nothing answers.
		server.Close()
	})
	_, from, err := server.ReadFromUDPAddrPort(make([]byte, 2000))
	if from.Addr() != bound {
		t.Errorf("the first packet came from %v (%v)", from, err)
	}
}

type remoteAt struct {
	net.Conn
	remote net.Addr
}

func (c remoteAt) RemoteAddr() net.Addr { return c.remote }

func TestAJobThatMovesFromQUICToTCPSaysSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		notices := make(chan string, 10)
		s := oneLaneClient(t, DialOptions{Notice: func(text string) { notices <- text }})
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
		byTCP := &(<-s.lanes.fresh).group.sent
		byTCP.Add(1)

		var blocked atomic.Bool
		dial := func(ctx context.Context, _ uint32) (transport.Lane, error) {
			for blocked.Load() && ctx.Err() == nil {
				time.Sleep(time.Millisecond)
			}
			lane, _ := transport.Pipe()
			return lane, nil
		}
		source := transport.LaneSource{Name: negotiate.QUIC, Dial: dial, FirstLaneLimit: time.Second}
		go func() { _ = s.maintainLanes(t.Context(), source) }() // It ends with the test's context.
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
