package session

import (
	"bytes"
	"context"
	"net"

	"haul/internal/job"
	"haul/internal/wire"
)

// DialManagement logs in for management requests, and returns the control connection once the server has accepted the login.
// Package rpc speaks on it from there. The addresses are those of Client.Addresses. Of the options, only those that concern the login count.
func DialManagement(ctx context.Context, o DialOptions) (_ net.Conn, addresses []string, _ error) {
	o = DialOptions{
		Routes: o.Routes, Server: o.Server, Patience: o.Patience, Login: o.Login, Crowded: o.Crowded,
		Lanes: NoLanes, Tuned: func(string) {}, manage: true,
	}
	c, err := Dial(ctx, o)
	if err != nil {
		return nil, nil, err
	}
	disarm := context.AfterFunc(ctx, func() { c.stream.Close() })
	err = c.require(wire.NeedManage)
	if !disarm() {
		return nil, nil, context.Cause(ctx)
	}
	if err != nil {
		c.stream.Close()
		return nil, nil, err
	}
	return c.stream, c.Addresses(), nil
}

// AcceptManagement answers the login of a client that has asked for management requests, and has been admitted.
func AcceptManagement(stream net.Conn, hello *wire.Hello, advertised []string) error {
	var frame bytes.Buffer
	welcome := &wire.Welcome{
		Version: min(hello.Version, wire.Version), Features: append(wire.OwnFeatures(), wire.FeatureManage), Offer: wire.Offer{Addresses: advertised},
	}
	if err := wire.AppendFrame(&frame, &wire.Message{Welcome: welcome}); err != nil {
		return err
	}
	_, err := stream.Write(frame.Bytes())
	return err
}

// require waits for the answer to the login, and fails if the server lacks a feature. It must not run during Receive.
func (s *Session) require(required wire.Requirement) error {
	for !s.Welcomed() {
		m, err := s.receiveOne()
		if err != nil {
			return err
		}
		if m != nil {
			return job.Violation("it spoke before it had answered the login")
		}
	}
	if !s.PeerHas(required.Feature) {
		return &PeerError{job.AsError(required.Unmet())}
	}
	return nil
}
