// Package server serves a directory to haul clients. Call Listen, then Serve.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"strings"
	"sync"

	"haul/internal/auth"
	"haul/internal/ftp/ftpd"
	"haul/internal/job"
	"haul/internal/remote"
	"haul/internal/session"
	"haul/internal/store"
	"haul/internal/transport/quic"
	"haul/pipeline"
	"haul/zerocopy"
)

const (
	defaultPort   = "4285"
	defaultMemory = 512 << 20
)

// Options say what to serve, and how.
type Options struct {
	// Dir is the directory that clients are confined to.
	Dir string
	// Listen is HOST:PORT, HOST or :PORT. Empty is port 4285 on all addresses.
	Listen string
	// TokenFile is created, with the server's key beside it, if it is missing.
	// Empty is the default file in the user's configuration directory.
	TokenFile string
	ReadOnly  bool
	// AllowClear lets clients ask that file data travel unencrypted.
	AllowClear bool
	// AllowPrivileged lets clients set owners, setuid and setgid bits on files,
	// and privileged attributes.
	AllowPrivileged bool
	// QUICPorts is a range of UDP ports, A-B or A, or "none". Empty is those of
	// eight that are free, from the TCP port's number up.
	QUICPorts string
	// RDMADevice is DEVICE or DEVICE:PORT. Empty takes the one on the route to each client.
	RDMADevice string
	// Advertise has further addresses of this server, as HOST or HOST:PORT. Clients stripe over them all.
	Advertise []string
	// MemoryBytes is the budget for all jobs' buffers. Zero is 512 MiB. Jobs
	// that it has no room for wait their turn.
	MemoryBytes int64
	// Logger gets a line for each request and refusal. Nil discards them.
	Logger *slog.Logger
}

// Server is a listening socket and the directory behind it.
type Server struct {
	options      Options
	listener     *net.TCPListener
	identity     *auth.Identity
	tokenCreated bool
	site         remote.Site
	sessions     session.Registry
	rdma         zerocopy.Host
	// quic is nil if it is not on offer.
	quic *quic.Listener
}

// Listen checks the options, loads or creates the token, and opens the port.
// The caller must call Serve, which releases everything.
func Listen(o Options) (_ *Server, err error) {
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	s := &Server{options: o, site: remote.Site{ReadOnly: o.ReadOnly, AllowPrivileged: o.AllowPrivileged}}
	defer func() {
		if err != nil {
			s.release()
		}
	}()
	if err := checkRDMADevice(o.RDMADevice); err != nil {
		return nil, err
	}
	if s.site.Export, err = store.OpenExport(o.Dir); err != nil {
		return nil, &job.Error{Code: job.ErrUsage, Path: o.Dir, Cause: "cannot serve it: " + err.Error(), Remedy: "name a directory that exists"}
	}
	if s.site.Pool, err = pipeline.NewPool(cmp.Or(o.MemoryBytes, defaultMemory)); err != nil {
		return nil, &job.Error{Code: job.ErrUsage, Cause: err.Error(), Remedy: "change --memory"}
	}
	address, err := net.ResolveTCPAddr("tcp", withPort(o.Listen))
	if err != nil {
		return nil, &job.Error{Code: job.ErrUsage, Path: o.Listen, Cause: "cannot listen there: " + err.Error(), Remedy: "give --listen as HOST:PORT"}
	}
	if o.TokenFile == "" {
		if s.options.TokenFile, err = auth.DefaultTokenFile(); err != nil {
			return nil, err
		}
	}
	if s.identity, s.tokenCreated, err = auth.LoadIdentity(s.options.TokenFile); err != nil {
		return nil, err
	}
	if s.site.Export.Holds(filepath.Dir(s.options.TokenFile)) {
		o.Logger.Warn("clients can fetch the server's private key, as it lies in the served directory; name a place outside it with --token-file",
			"token_file", s.options.TokenFile)
	}
	if s.listener, err = net.ListenTCP("tcp", address); err != nil {
		return nil, &job.Error{
			Code:   job.ErrFailed,
			Path:   address.String(),
			Cause:  fmt.Sprintf("cannot listen there: %v", errors.Unwrap(err)),
			Remedy: "choose another address or port with --listen",
		}
	}
	if err := cmp.Or(s.advertise(), s.listenQUIC()); err != nil {
		return nil, err
	}
	s.site.RDMA = &s.rdma
	s.sessions.RDMA = session.RDMA{Host: &s.rdma, Device: o.RDMADevice}
	return s, nil
}

func withPort(address string) string {
	if _, _, err := net.SplitHostPort(address); err == nil {
		return address
	}
	return net.JoinHostPort(strings.Trim(address, "[]"), defaultPort)
}

func (s *Server) release() {
	if s.listener != nil {
		s.listener.Close()
	}
	if s.quic != nil {
		s.quic.Close()
	}
	s.rdma.Close()
	if s.site.Export != nil {
		s.site.Export.Close()
	}
	if s.site.Pool != nil {
		s.site.Pool.Close()
	}
}

// Addr is where the server listens.
func (s *Server) Addr() net.Addr { return s.listener.Addr() }

// Registrations returns the counts of the cache of memory that is registered for RDMA.
func (s *Server) Registrations() zerocopy.Registrations { return s.rdma.Registrations() }

// TokenFile is the file that clients need a copy of.
func (s *Server) TokenFile() string { return s.options.TokenFile }

// TokenCreated reports whether Listen made the token.
func (s *Server) TokenCreated() bool { return s.tokenCreated }

var errShutdown = &job.Error{
	Code:   job.ErrConnection,
	Cause:  "the server is shutting down",
	Remedy: "run the same command again once it is back, to carry on",
}

// Serve answers clients until ctx ends. It then tells them so, publishes the
// files that are complete, keeps for a rerun those that are well begun, and returns nil.
func (s *Server) Serve(ctx context.Context) error {
	defer s.release()
	serving, stop := context.WithCancelCause(context.WithoutCancel(ctx))
	defer stop(errShutdown)
	defer context.AfterFunc(ctx, func() { stop(errShutdown) })()
	if s.quic != nil {
		// Its lanes last until their sessions have said why they end.
		lanes, stopLanes := context.WithCancel(context.WithoutCancel(ctx))
		var listening sync.WaitGroup
		listening.Go(func() { s.quic.Serve(lanes, &s.sessions) })
		defer listening.Wait()
		defer stopLanes()
	}
	door := &ftpd.Door{Listener: s.listener, TLS: s.identity.TLS(), Handler: &gate{server: s}, Logger: s.options.Logger}
	return door.Serve(serving)
}
