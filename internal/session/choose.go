package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"haul/internal/transport"
	"haul/internal/transport/tcp"
	"haul/negotiate"
	"haul/pipeline"
)

// driverSession is a Session as drivers see it.
type driverSession struct{ *Session }

func (s driverSession) PeerAddr() netip.Addr        { return addrPort(s.stream.RemoteAddr()).Addr() }
func (s driverSession) HoldTCP(limit time.Duration) { s.lanes.holdTCP(limit) }

func (s driverSession) AttachLane(name string, id uint32, lane transport.Lane) {
	s.Attach(name, mainPath, id, lane)
}

func (s driverSession) AwaitRing(ctx context.Context) (ring *pipeline.Ring, sending bool, workers int, err error) {
	select {
	case <-s.stageSet:
		return s.stage.Ring, s.stage.Sending, s.stage.Workers, nil
	case <-ctx.Done():
		return nil, false, 0, ctx.Err()
	}
}

func closeEndpoints(endpoints []transport.Endpoint) {
	for _, e := range endpoints {
		e.Close()
	}
}

// candidate is a driver that the user's options allow.
type candidate struct {
	// names are those of its transports that are allowed.
	names []string
	// dialer is nil if the driver could make no offer.
	dialer transport.Dialer
	// unusable, unless nil, says why the client cannot use the driver.
	unusable error
	probed   bool
}

// choice is the prediction for one transport, with its driver.
type choice struct {
	negotiate.Choice
	*candidate
}

// makeOffer puts the transports that this client would use into its login. It fails if the user has named one that it lacks.
func (c *Client) makeOffer() error {
	o := &c.options
	c.forDrivers = transport.Client{
		Session: driverSession{c.Session}, Hello: &c.hello, Bind: o.Routes[0].Local, LaneTLS: c.laneTLS,
		Lanes: o.Lanes, Tuned: o.Tuned, NewLaneID: c.newLaneID, Maintain: c.maintainLanes,
	}
	c.hello.Offer.TCPWindow = tcp.Window()
	if o.Lanes == NoLanes {
		c.hello.Transports = []string{negotiate.TCP}
		return nil
	}
	for _, driver := range o.Drivers {
		names := slices.DeleteFunc(driver.Names(), func(name string) bool { return o.Transport != "" && name != o.Transport })
		if len(names) == 0 {
			continue
		}
		dialer, err := driver.Offer(&c.forDrivers)
		if err == nil {
			c.hello.Transports = append(c.hello.Transports, names...)
			c.endpoints = append(c.endpoints, dialer)
		} else if o.Transport != "" {
			return &TransportError{Transport: o.Transport, Reason: "at the client, " + err.Error()}
		}
		c.candidates = append(c.candidates, &candidate{names: names, dialer: dialer, unusable: err})
	}
	return nil
}

// rank returns the transports that the user allows, with the best first and the unusable ones last.
func (c *Client) rank() (ranked []choice) {
	var predictions []negotiate.Choice
	for _, candidate := range c.candidates {
		if candidate.unusable == nil {
			predictions = append(predictions, candidate.dialer.Predict()...)
			continue
		}
		for _, name := range candidate.names {
			predictions = append(predictions, negotiate.Choice{Transport: name, Unusable: "at the client, " + candidate.unusable.Error()})
		}
	}
	for _, prediction := range negotiate.Rank(predictions) {
		for _, candidate := range c.candidates {
			if slices.Contains(candidate.names, prediction.Transport) {
				ranked = append(ranked, choice{prediction, candidate})
			}
		}
	}
	return ranked
}

// best returns the driver that ranks first, or nil if none is usable.
func (c *Client) best() *candidate {
	if ranked := c.rank(); len(ranked) > 0 && ranked[0].Unusable == "" {
		return ranked[0].candidate
	}
	return nil
}

// chooseTransport moves the job to the best transport that works, and on to the next if that fails. TCP lanes carry
// data until then, and take over at once from a transport that fails. It returns an error only if the user named the transport.
func (c *Client) chooseTransport(ctx context.Context) error {
	select {
	case <-c.welcomed:
	case <-ctx.Done():
		return nil
	}
	for best := c.best(); best != nil && !best.probed && ctx.Err() == nil; best = c.best() {
		best.probed = true
		best.unusable = best.dialer.Probe(ctx)
	}
	if ctx.Err() != nil {
		return nil
	}
	ranked := c.rank()
	c.explainRanking(ranked)
	for _, next := range ranked {
		err := c.try(ctx, next, ranked)
		switch name := next.Transport; {
		case err == nil || ctx.Err() != nil:
			return nil
		case errors.Is(err, transport.ErrDeclined):
		case c.options.Transport != "":
			return &TransportError{Transport: name, Reason: err.Error()}
		case c.lanes.everOpened(name):
			c.options.Notice(fallbackNotice(name, err))
		default:
			c.options.Tuned(fmt.Sprintf("%s is not used: %v", name, err))
		}
	}
	return nil
}

// try declines the other drivers and dials one transport.
func (c *Client) try(ctx context.Context, next choice, ranked []choice) error {
	for _, other := range c.candidates {
		if other != next.candidate && other.dialer != nil {
			other.dialer.Decline()
		}
	}
	c.trying.Store(&next.Transport)
	if next.Unusable != "" {
		return errors.New(next.Unusable)
	}
	return c.dialWithTrials(ctx, next, ranked)
}

// Chosen returns the transport that the client has settled on for now, or "" while it is still trying. TCP may carry data meanwhile.
func (c *Client) Chosen() string {
	switch name := c.trying.Load(); {
	case name == nil:
	case *name == negotiate.TCP:
		if main, _ := c.MainTransport(); main == tunnelName { // The tunnel stands in for TCP lanes that do not open.
			return main
		}
		return *name
	case c.lanes.everOpened(*name):
		return *name
	}
	return ""
}

func fallbackNotice(name string, why error) string {
	return fmt.Sprintf("%s failed, and the job goes on over tcp: %v", name, why)
}

// explainRanking tells the user why the transports that are preferred to the best one were passed over.
func (c *Client) explainRanking(ranked []choice) {
	for _, candidate := range c.candidates {
		for nth, name := range candidate.names {
			i := slices.IndexFunc(ranked, func(c choice) bool { return c.Transport == name })
			if i <= 0 {
				return
			}
			if why := ranked[i].Unusable; why == "" {
				fastest := slices.MaxFunc(ranked, func(a, b choice) int { return cmp.Compare(a.BytesPerSecond, b.BytesPerSecond) })
				c.options.Tuned(fmt.Sprintf("%s is not used: %s should be clearly faster on this path", name, fastest.Transport))
			} else if nth == 0 { // A driver's transports are all unusable for the same reason.
				c.options.Tuned(fmt.Sprintf("%s is not used: %s", name, why))
			}
		}
	}
}
