package server

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"time"

	"haul/internal/access"
	"haul/internal/auth"
	"haul/internal/config"
	"haul/internal/job"
	"haul/internal/storage/posix"
	"haul/zerocopy"
)

const (
	defaultMemory = 1 << 30
	// DefaultDrain is for a server of one directory.
	DefaultDrain = 5 * time.Second
)

// Options say what to serve, and how.
type Options struct {
	// Config is a site's file of settings. With it, Log is the only other option that counts.
	Config string
	// Log gets a line for each job and refusal. Nil discards them. It must be safe for concurrent use.
	Log io.Writer

	// Dir is the directory that clients are confined to.
	Dir string
	// Listen is HOST:PORT, HOST or :PORT. Empty is port 4285 on all addresses.
	Listen string
	// TokenFile is created, with the server's key beside it, if it is missing.
	// Empty is the default file in the user's configuration directory.
	TokenFile string
	ReadOnly  bool
	// AllowClear lets clients ask that file data travel unencrypted, and AllowClearFTP lets FTP clients do without TLS.
	AllowClear, AllowClearFTP bool
	// AllowUnresumedFTPS takes FTPS data connections that do not resume the TLS session of their control connection.
	// Another user of a client's host could then take one.
	AllowUnresumedFTPS bool
	// AllowPrivileged lets clients set owners, setuid and setgid bits on files,
	// and privileged attributes.
	AllowPrivileged bool
	// Peers are the third hosts that the server may exchange data with: names, addresses or networks.
	Peers []string
	// QUICPorts is the range of UDP ports for the transports "udp" and "quic": A-B, A or "none".
	// Empty is eight, from the TCP port's number up.
	QUICPorts string
	// PassivePorts is a range for FTP's data connections, and PublicAddress what clients reach them at.
	PassivePorts, PublicAddress string
	// RDMADevice is DEVICE or DEVICE:PORT. Empty takes the one on the route to each client.
	RDMADevice string
	// RDMATrafficClass (0 to 255) and RDMAServiceLevel (0 to 15) mark the RDMA packets that the server sends.
	// Nil follows the host's RoCE configuration.
	RDMATrafficClass, RDMAServiceLevel *int
	// Advertise has further addresses of this server, as HOST or HOST:PORT. Clients stripe over them all.
	Advertise []string
	// MemoryBytes is the budget for all jobs' buffers. Zero is 1 GiB. Jobs
	// that it has no room for wait their turn.
	MemoryBytes int64
	// Metrics, unless empty, is the HOST:PORT for /metrics and /healthz.
	Metrics string
	// Drain is how long jobs may go on after Server.Drain. Zero is DefaultDrain, and a negative value not at all.
	Drain   time.Duration
	JSONLog bool
}

// tokenFile is the one that a server of one directory uses.
func (o *Options) tokenFile() (string, error) {
	if o.TokenFile != "" {
		return o.TokenFile, nil
	}
	return auth.DefaultTokenFile()
}

// stateDir is where the server keeps the tokens that it gave out, and its socket for ReadStatus.
func (o *Options) stateDir() (string, error) {
	if o.Config != "" {
		return config.StateDir(o.Config)
	}
	file, err := o.tokenFile()
	return file + ".d", err
}

// settings checks the options of a server of one directory, and turns them into settings that lack only the identity. It
// writes nothing.
func (o *Options) settings() (*config.Settings, error) {
	export, err := posix.OpenExport(o.Dir)
	if err != nil {
		return nil, &job.Error{Code: job.ErrUsage, Path: o.Dir, Cause: "cannot serve it: " + err.Error(), Remedy: "name a directory that exists"}
	}
	export.Close()
	mount := access.Mount{Dir: config.Absolute(o.Dir), Rights: access.AllRights, Privileged: o.AllowPrivileged}
	if o.ReadOnly {
		mount.Rights = access.Read
	}
	s := &config.Settings{
		Users:   map[string]*config.User{config.Owner: {View: access.View{mount}}},
		Network: config.Network{AllowClear: o.AllowClear, AllowClearFTP: o.AllowClearFTP, AllowUnresumedFTPS: o.AllowUnresumedFTPS},
		Drain:   max(cmp.Or(o.Drain, DefaultDrain), 0), JSONLog: o.JSONLog, LoginAttempts: config.DefaultLoginAttempts,
	}
	set := func(flag string, to func(string) error, texts ...string) {
		for _, text := range texts {
			if text != "" {
				err = cmp.Or(err, config.InFlag(flag, to(text)))
			}
		}
	}
	set("--listen", func(text string) (err error) { s.Listen, err = config.ParseListen(text); return err }, cmp.Or(o.Listen, ":4285"))
	set("--metrics", func(text string) (err error) { s.Metrics, err = config.ParseMetrics(text); return err }, o.Metrics)
	set("--memory", func(text string) (err error) { s.Memory, err = config.ParseMemory(text); return err }, fmt.Sprint(cmp.Or(o.MemoryBytes, defaultMemory)))
	set("--quic-ports", s.SetQUICPorts, o.QUICPorts)
	set("--passive-ports", s.SetPassivePorts, o.PassivePorts)
	set("--public-address", s.SetPublicAddress, o.PublicAddress)
	set("--rdma-device:", s.SetRDMADevice, o.RDMADevice)
	s.RDMAMarking = zerocopy.Marking{TrafficClass: o.RDMATrafficClass, ServiceLevel: o.RDMAServiceLevel}
	err = cmp.Or(err, s.RDMAMarking.Check())
	set("--peer", s.AddPeer, o.Peers...)
	set("--advertise", s.AddAdvertised, o.Advertise...)
	s.Workers = config.DefaultWorkers(s.Memory)
	s.Jobs = config.DefaultJobs()
	s.Jobs.Queue = o.queueName()
	s.Jobs.User = s.Jobs.All // There is only one user.
	s.Workers.Warm = []string{config.Owner}
	if !forking {
		s.Workers.Max, s.Workers.Sessions = 1, 1024
	}
	if err == nil {
		s.StateDir, err = o.stateDir()
	}
	return s, err
}

var errNeedsChildren = errors.New("a server that runs as root with a file of settings needs processes of its own: call server.RunChild first in main")
