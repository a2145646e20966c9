package config

import (
	"cmp"
	"fmt"
	"math"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"haul/internal/access"
	"haul/internal/auth"
	"haul/internal/job"
	"haul/internal/session"
	"haul/internal/storage/posix"
	"haul/internal/transport"
	"haul/internal/units"
	"haul/pipeline"
	"haul/prefork"
	"haul/zerocopy"
)

// Owner is the one user of a server that has no file of settings.
const Owner = "haul"

// Settings are a server's whole configuration, checked, and with its files read and its accounts looked up.
type Settings struct {
	Listen, Metrics string
	StateDir        string
	// Account is the one that the front door runs as, if the server was started as root to serve many users.
	Account   *prefork.Account
	JSONLog   bool
	AuditFile string
	Drain     time.Duration

	Identity auth.Identity
	// Chain and Key are the site's certificate, if it has one. ClientCAs are the authorities of users' certificates.
	// All are in PEM form.
	Chain, Key, ClientCAs []byte
	// TLSFiles are the files that Chain, Key and ClientCAs came from.
	TLSFiles []string
	// Secrets are the server's own files, which do not exist for its clients.
	Secrets posix.SecretList
	// FromFile says that the users come from a file of settings, and so follow the system's accounts.
	FromFile bool
	// Users may log in. Disabled has the others that the file names, for whom no worker is ever started.
	Users, Disabled map[string]*User
	// HasGroups says that groups admit further users, each of whom is looked up at their login. Members has those of them
	// whom a running server knew when it took these settings, also the disabled ones.
	HasGroups bool
	Members   map[string]*User
	// CertificateRules find a member's name in a client certificate. The first that fits counts.
	CertificateRules []CertificateRule
	// OlderTokens maps a record's name to the token's holder, where the record itself does not state it.
	OlderTokens map[string]auth.Holder
	// RemovedUsers are those whose derived tokens are still to be removed, as auth.UserTracker gives them.
	RemovedUsers map[string]auth.Holder
	Tokens       Tokens

	Network
	Limits
	// LoginAttempts is how many may fail in a minute, from one address.
	LoginAttempts int
	Workers       prefork.Sizes
	Jobs          Jobs
}

// Network is what workers need to know of the settings.
type Network struct {
	AllowClear, AllowClearFTP bool
	// AllowUnresumedFTPS takes FTPS data connections that do not resume the TLS session of their control connection.
	AllowUnresumedFTPS bool
	Peers              access.Peers
	Advertise          []string
	RDMADevice         string
	RDMAMarking        zerocopy.Marking
	// QUICPorts are by default the eight from the TCP port's number up.
	QUICPorts     transport.Ports
	NoQUIC        bool
	PassivePorts  transport.Ports
	PublicAddress netip.Addr
}

// Limits apply to a server or to a user. Zero means no limit.
type Limits struct {
	Sessions               int
	Memory, BytesPerSecond int64
}

// User is someone whom the settings name, or whom a group of theirs may admit.
type User struct {
	// Disabled, unless empty, tells the user why they may not log in.
	Disabled string
	// Account is nil for the server's own.
	Account      *prefork.Account
	PasswordHash string
	// Certificate is the subject or common name of a client certificate that logs in as this user.
	Certificate string
	View        access.View
	Limits
	// Member says that they have no table of their own. MemberUID is then that of their system account, also on a server
	// that runs all jobs as its own.
	Member    bool
	MemberUID uint32
	// Provisional says that the View may lack exports, as the admitted groups have not been looked up yet.
	Provisional bool
}

// WorkerMemory is each worker's share of the server's.
func (s *Settings) WorkerMemory() int64 { return s.Memory / int64(s.Workers.Max) }

const (
	// ampleMemory lets a worker's job fill a link of 100 ms.
	ampleMemory  = 128 << 20
	maxWorkers   = 1024
	maxQUICPorts = 128
)

// DefaultWorkers returns a pool's sizes for a budget of memory.
func DefaultWorkers(memory int64) prefork.Sizes {
	most := min(max(memory/ampleMemory, 2), memory/pipeline.MinPoolBytes, 64)
	return prefork.Sizes{
		Max: int(max(most, 1)), Min: 1, Spare: 1, Sessions: 32, Queue: 256, QueueWait: 3 * time.Second,
		Idle: 10 * time.Second, KeepWarm: 10 * time.Minute,
	}
}

// DefaultLoginAttempts leaves room for mistyping, and none for guessing.
const DefaultLoginAttempts = 10

// InFlag puts the name of a flag before the cause of an error about its value. It returns nil for nil.
func InFlag(flag string, err error) error {
	if err == nil {
		return nil
	}
	e := *job.AsError(err)
	e.Cause = flag + " " + e.Cause
	return &e
}

// ParseMemory reads a budget for buffers.
func ParseMemory(text string) (int64, error) {
	n, err := units.ParseSize(text)
	if err == nil && n < pipeline.MinPoolBytes {
		return 0, job.Usage(fmt.Sprintf("%q is too little", text), "give at least 5MiB, such as 512MiB or 1.5GiB")
	}
	return n, err
}

// ParseListen returns HOST:PORT for that, HOST or :PORT.
func ParseListen(text string) (string, error) {
	address := text
	if _, _, err := net.SplitHostPort(text); err != nil {
		address = net.JoinHostPort(strings.Trim(text, "[]"), "4285")
	}
	if _, err := net.ResolveTCPAddr("tcp", address); err != nil {
		return "", job.Usage(fmt.Sprintf("%q is no place to listen: %v", text, err), "give it as HOST:PORT")
	}
	return address, nil
}

// ParseMetrics is ParseListen for an address that must have its port.
func ParseMetrics(text string) (string, error) {
	if _, _, err := net.SplitHostPort(text); err != nil {
		return "", job.Usage(fmt.Sprintf("%q has no port", text), "give it as HOST:PORT, such as 127.0.0.1:9285")
	}
	return ParseListen(text)
}

// SetQUICPorts takes A-B, A or none.
func (n *Network) SetQUICPorts(text string) (err error) {
	n.NoQUIC = strings.EqualFold(strings.TrimSpace(text), "none")
	if n.NoQUIC {
		return nil
	}
	n.QUICPorts, err = transport.ParsePorts(text)
	if err != nil || n.QUICPorts.Count > maxQUICPorts {
		return job.Usage(fmt.Sprintf("%q is no range of up to %d ports", text, maxQUICPorts), "write one such as 4285-4292, or none")
	}
	return nil
}

// SetPassivePorts takes A-B.
func (n *Network) SetPassivePorts(text string) (err error) {
	n.PassivePorts, err = transport.ParsePorts(text)
	if err != nil || n.PassivePorts.First < 1024 {
		return job.Usage(fmt.Sprintf("%q is no range of ports above 1023", text), "write one such as 50000-51000")
	}
	return nil
}

// SetPublicAddress takes an IPv4 address, as FTP's replies name no other kind.
func (n *Network) SetPublicAddress(text string) (err error) {
	n.PublicAddress, err = netip.ParseAddr(strings.TrimSpace(text))
	if err != nil || !n.PublicAddress.Is4() {
		return job.Usage(fmt.Sprintf("%q is no IPv4 address", text), "give the one that clients reach, such as 192.0.2.7")
	}
	return nil
}

// SetRDMADevice takes DEVICE or DEVICE:PORT.
func (n *Network) SetRDMADevice(name string) error {
	for _, port := range zerocopy.Ports() {
		if port.Is(name) {
			n.RDMADevice = name
			return nil
		}
	}
	return job.Usage(fmt.Sprintf("there is no RDMA device %q", name), "`haul doctor` lists them")
}

// AddPeer takes a host's name or address, or a network.
func (n *Network) AddPeer(text string) error {
	if err := access.CheckPeer(text); err != nil {
		return job.Usage(err.Error(), "write one such as dtn.example.org, 192.0.2.7 or 192.0.2.0/24")
	}
	n.Peers = append(n.Peers, text)
	return nil
}

// AddAdvertised takes HOST or HOST:PORT.
func (n *Network) AddAdvertised(text string) error {
	if _, err := session.WithPort(text, "1"); err != nil {
		return job.Usage(err.Error(), "give HOST or HOST:PORT")
	}
	n.Advertise = append(n.Advertise, text)
	if len(n.Advertise) >= session.MaxRoutes {
		return job.Usage("is given too often", fmt.Sprintf("give at most %d addresses", session.MaxRoutes-1))
	}
	return nil
}

// At fills in the defaults that follow from the TCP port.
func (n Network) At(port int) Network {
	// Each QUIC port is read by one goroutine, and belongs to one worker at a time.
	const quicPorts = 8
	n.QUICPorts = cmp.Or(n.QUICPorts, transport.Ports{First: port, Count: min(quicPorts, math.MaxUint16+1-port)})
	advertised := n.Advertise
	n.Advertise = nil
	for _, text := range advertised {
		address, _ := session.WithPort(text, strconv.Itoa(port)) // AddAdvertised has checked it
		n.Advertise = append(n.Advertise, address)
	}
	return n
}

// User returns the user of that name, also one who is disabled, or nil.
func (s *Settings) User(name string) *User { return cmp.Or(s.Users[name], s.Disabled[name]) }

// Holder is what the user's tokens are bound to.
func (u *User) Holder() auth.Holder {
	if u.Account == nil {
		return auth.Holder{UID: u.MemberUID}
	}
	return auth.Holder{UID: u.Account.UID}
}
