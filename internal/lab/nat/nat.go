// Package nat is a relay for UDP on loopback. Like a NAT router, it shows a server each client under another address.
// A test can drop, change and add packets on their way.
package nat

import (
	"errors"
	"net"
	"net/netip"
	"sync"
	"testing"

	"haul/internal/lab/check"
)

// Flow is one direction between a client and the server.
type Flow struct {
	ToServer bool
	// Offset is how many bytes the flow has had before the present packet.
	Offset int64
	// Send sends a packet of the test's own in this direction.
	Send func([]byte)
}

// Meddler sees each packet, may change it, and says whether it passes. It is called for one packet of a flow at a time.
type Meddler func(*Flow, []byte) (pass bool)

// Relay takes clients' packets at one address.
type Relay struct {
	front   *net.UDPConn
	running sync.WaitGroup
}

// Listen returns a relay that lasts until the test ends. The caller must call Forward.
func Listen(t testing.TB, address netip.Addr) *Relay {
	front, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(address, 0)))
	check.Must(t, err)
	_ = front.SetReadBuffer(1 << 20) // A smaller one only loses packets.
	r := &Relay{front: front}
	t.Cleanup(func() {
		front.Close()
		r.running.Wait()
	})
	return r
}

// Address is where clients send to.
func (r *Relay) Address() netip.AddrPort { return r.front.LocalAddr().(*net.UDPAddr).AddrPort() }

// Forward begins to relay between clients and a server.
func (r *Relay) Forward(server netip.AddrPort, meddle Meddler) {
	r.running.Go(func() {
		flows, buffer := make(map[netip.AddrPort]*Flow), make([]byte, 1<<16)
		for {
			n, client, err := r.front.ReadFromUDPAddrPort(buffer)
			if err != nil {
				return
			}
			if flows[client] == nil {
				back, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(server))
				if err != nil {
					continue
				}
				defer back.Close()
				flows[client] = &Flow{ToServer: true, Send: func(packet []byte) { _, _ = back.Write(packet) }}
				r.running.Go(func() { r.answer(back, client, meddle) })
			}
			flows[client].carry(buffer[:n], meddle)
		}
	})
}

func (r *Relay) answer(back *net.UDPConn, client netip.AddrPort, meddle Meddler) {
	flow := &Flow{Send: func(packet []byte) { _, _ = r.front.WriteToUDPAddrPort(packet, client) }}
	buffer := make([]byte, 1<<16)
	for {
		n, err := back.Read(buffer)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err == nil {
			flow.carry(buffer[:n], meddle)
		}
	}
}

func (f *Flow) carry(packet []byte, meddle Meddler) {
	if meddle(f, packet) {
		f.Send(packet)
	}
	f.Offset += int64(len(packet))
}
