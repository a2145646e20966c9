package rdma

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"time"

	"haul/negotiate"
	"haul/zerocopy"
)

const (
	// A burst has fullProbes datagrams of the full MTU, and then smallProbes of each smaller MTU
	// down to Ethernet's. The burst counts as complete when its end has come back.
	fullProbes, smallProbes = 16, 2
	ethernetMTU             = 1024
	maxBursts               = 8

	tagSize = 16
	// A probe is a tag, its burst and its place in that, padded to its size.
	probeSize = tagSize + 2
)

// prober finds out whether RDMA crosses a path, and with packets of what size.
// The server sends the first probe and then echoes. The client measures.
type prober struct {
	queue *zerocopy.UD
	tag   []byte
}

// newProber is ready to receive when it returns. The caller must Close it.
func newProber(link *zerocopy.Link, key [32]byte) (*prober, error) {
	queue, err := link.NewUD(binary.BigEndian.Uint32(key[:]), link.MTU, 2*fullProbes)
	if err != nil {
		return nil, err
	}
	return &prober{queue: queue, tag: key[len(key)-tagSize:]}, nil
}

// Close may be called while other methods run, and makes them return.
func (p *prober) Close() { p.queue.Close() }

func (p *prober) genuine(packet []byte) bool {
	return len(packet) >= probeSize && bytes.HasPrefix(packet, p.tag)
}

func (p *prober) probe(burst, place, size int) zerocopy.Datagram {
	packet := make([]byte, size)
	copy(packet, p.tag)
	packet[tagSize], packet[tagSize+1] = byte(burst), byte(place)
	return zerocopy.Datagram{Header: packet}
}

// SendFirst sends the client one probe ahead of the server's answer to its login.
func (p *prober) SendFirst(client zerocopy.Address, number uint32) error {
	if err := p.queue.SetPeer(client, number); err != nil {
		return err
	}
	return p.queue.Send(nil, []zerocopy.Datagram{p.probe(maxBursts, 0, probeSize)})
}

// FirstArrived reports, without waiting, whether the server's first probe has arrived.
func (p *prober) FirstArrived() (arrived bool) {
	_ = p.queue.Poll(func(packet []byte) { arrived = arrived || p.genuine(packet) }) // If this fails, Measure will report it.
	return arrived
}

// Echo sends probes back until the prober fails or is closed. SendFirst comes first.
func (p *prober) Echo() {
	for err := error(nil); err == nil; {
		var echoes []zerocopy.Datagram
		err = p.queue.Receive(func(packet []byte) {
			if p.genuine(packet) {
				echoes = append(echoes, zerocopy.Datagram{Header: bytes.Clone(packet)})
			}
		})
		err = errors.Join(err, p.queue.Send(nil, echoes))
	}
}

// Measure sends bursts of up to mtu bytes, with growing pauses, until one has come
// back or the limit is up. It also returns the round trip.
func (p *prober) Measure(server zerocopy.Address, number uint32, mtu int, rtt, limit time.Duration) (negotiate.Probe, time.Duration, error) {
	deadline := time.Now().Add(limit)
	if err := p.queue.SetPeer(server, number); err != nil {
		return negotiate.Probe{}, 0, err
	}
	var sizes []int
	for size, count := mtu, fullProbes; size == mtu || size >= ethernetMTU; size, count = size/2, smallProbes {
		for range count {
			sizes = append(sizes, size)
		}
	}
	var sent [maxBursts]time.Time
	var echoes [maxBursts]map[int]int // by size
	var done, took = -1, time.Duration(0)
	for burst, pause := 0, 2*rtt+100*time.Millisecond; burst < maxBursts && time.Now().Before(deadline); burst, pause = burst+1, 2*pause {
		batch := make([]zerocopy.Datagram, len(sizes))
		for place, size := range sizes {
			batch[place] = p.probe(burst, place, size)
		}
		sent[burst], echoes[burst] = time.Now(), make(map[int]int)
		if err := p.queue.Send(nil, batch); err != nil {
			return negotiate.Probe{}, 0, err
		}
		p.queue.SetDeadline(time.Now().Add(min(pause, time.Until(deadline))))
		var err error
		for err == nil && done < 0 {
			err = p.queue.Receive(func(packet []byte) {
				if !p.genuine(packet) || int(packet[tagSize]) > burst || len(packet) > mtu {
					return
				}
				of := int(packet[tagSize])
				echoes[of][len(packet)]++
				if took == 0 {
					took = time.Since(sent[of])
				}
				if int(packet[tagSize+1]) == len(sizes)-1 || (burst > 0 && int(packet[tagSize+1]) >= len(sizes)-smallProbes) {
					done = of
				}
			})
		}
		if done >= 0 {
			return summarize(echoes[done], mtu), took, nil
		} else if !errors.Is(err, os.ErrDeadlineExceeded) {
			return negotiate.Probe{}, 0, err
		}
	}
	return negotiate.Probe{}, 0, nil
}

func summarize(echoes map[int]int, mtu int) (probe negotiate.Probe) {
	for size := mtu; size > 0 && probe.MTU == 0; size /= 2 {
		if echoes[size] > 0 {
			probe.MTU = size
		}
	}
	if probe.MTU == mtu { // The smaller probes are too few to measure loss.
		probe.Loss = max(1-float64(echoes[mtu])/fullProbes, 0) / 2
	}
	return probe
}
