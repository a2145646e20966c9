package config

import (
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"haul/internal/auth"
	"haul/internal/job"
	"haul/internal/units"
	"haul/pipeline"
	"haul/zerocopy"
)

// siteFile is a server's settings as they are typed.
type siteFile struct {
	Listen, Metrics, Account, Drain string
	StateDir                        string `toml:"state_dir"`
	AllowClear                      bool   `toml:"allow_clear"`
	QUICPorts                       string `toml:"quic_ports"`
	RDMADevice                      string `toml:"rdma_device"`
	RDMATrafficClass                int    `toml:"rdma_traffic_class"`
	RDMAServiceLevel                int    `toml:"rdma_service_level"`
	Peers, Advertise                []string

	Log struct {
		Format    string
		AuditFile string `toml:"audit_file"`
	}
	TLS struct {
		Certificate, Key string
		ClientCA         string `toml:"client_ca"`
	}
	FTP struct {
		AllowClear     bool   `toml:"allow_clear"`
		AllowUnresumed bool   `toml:"allow_unresumed"`
		PassivePorts   string `toml:"passive_ports"`
		PublicAddress  string `toml:"public_address"`
	}
	Limits struct {
		limitsTable
		LoginAttempts int `toml:"login_attempts"`
		User          limitsTable
	}
	Jobs    jobsTable
	Workers struct {
		Min, Max, Spare, Sessions, Queue int
		Idle                             string
		KeepWarm                         string `toml:"keep_warm"`
		Warm                             []string
	}
	Users   map[string]userTable
	Groups  map[string]userTable
	Exports map[string]exportTable
	Tokens  tokensTable

	// groupTables has the Groups, and the tables that were typed as users."@NAME", which Users no longer has.
	groupTables []groupTable
}

type limitsTable struct {
	Sessions          int
	Memory, Bandwidth string
}

const (
	siteManual = "docs/site.md"
	siteMemory = 4 << 30
	// maxCount bounds the counts that have no limit of their own.
	maxCount = 1_000_000
)

// StateDir returns where the server with these settings keeps its key and tokens. It looks nothing else up.
func StateDir(file string) (string, error) {
	var f siteFile
	d := readDocument(file, siteManual, &f)
	dir := f.stateDir(d)
	return dir, d.err
}

func (f *siteFile) stateDir(d *document) string {
	return d.path(key{"state_dir"}, cmp.Or(f.StateDir, "state"))
}

// KeyFile is where a state directory holds the server's key.
func KeyFile(stateDir string) string { return filepath.Join(stateDir, "key") }

// LoadSite reads and checks a site's settings, except for the Identity. It writes nothing. If root is set, the users
// and the front door get accounts of their own. It fails only for an error that concerns more than one user or export.
// The other errors become Problems.
func LoadSite(file string, root bool) (*Site, error) { return loadSite(file, root, false) }

// LoadSiteLazily is LoadSite that leaves the admitted groups to later lookups, since a directory may take seconds to
// list a large one. Until then, the users are Provisional.
func LoadSiteLazily(file string, root bool) (*Site, error) { return loadSite(file, root, true) }

func loadSite(file string, root, lazy bool) (*Site, error) {
	var f siteFile
	d := readDocument(file, siteManual, &f)
	if d.err != nil {
		return nil, d.err
	}
	f.gatherGroups(d)
	s := &Settings{
		FromFile:  true,
		HasGroups: len(f.groupTables) > 0,
		Listen:    parsed(d, key{"listen"}, f.Listen, ":4285", ParseListen),
		Metrics:   parsed(d, key{"metrics"}, f.Metrics, "", ParseMetrics),
		Drain:     parsed(d, key{"drain"}, f.Drain, time.Minute, units.ParseDuration),
		JSONLog:   parsed(d, key{"log", "format"}, f.Log.Format, false, ParseLogFormat),
		StateDir:  f.stateDir(d),
		AuditFile: d.path(key{"log", "audit_file"}, f.Log.AuditFile),
		Limits:    f.Limits.read(d, key{"limits"}, Limits{Memory: siteMemory}),

		LoginAttempts: d.count(key{"limits", "login_attempts"}, f.Limits.LoginAttempts, DefaultLoginAttempts, 1, maxCount),
	}
	f.readNetwork(d, &s.Network)
	f.readTLS(d, s)
	s.Tokens = f.Tokens.read(d, root)
	f.readWorkers(d, s)
	s.Jobs = f.Jobs.read(d)
	site := &Site{Settings: s, root: root, file: &f}
	site.readUsers(d, lazy)
	if d.err != nil {
		return nil, d.err
	}
	return site, nil
}

// ParseLogFormat reports whether it is json rather than text.
func ParseLogFormat(text string) (json bool, err error) {
	json = strings.EqualFold(text, "json")
	if !json && !strings.EqualFold(text, "text") {
		err = job.Usage(fmt.Sprintf("%q is no format", text), "give text or json")
	}
	return json, err
}

func (t limitsTable) read(d *document, k key, byDefault Limits) Limits {
	return Limits{
		Sessions:       d.count(k.at("sessions"), t.Sessions, byDefault.Sessions, 0, maxCount),
		Memory:         parsed(d, k.at("memory"), t.Memory, byDefault.Memory, ParseMemory),
		BytesPerSecond: parsed(d, k.at("bandwidth"), t.Bandwidth, byDefault.BytesPerSecond, units.ParseRate),
	}
}

func (f *siteFile) readNetwork(d *document, n *Network) {
	n.AllowClear, n.AllowClearFTP = f.AllowClear, f.FTP.AllowClear
	n.AllowUnresumedFTPS = f.FTP.AllowUnresumed
	set := func(k key, to func(string) error, texts ...string) {
		for i := 0; i < len(texts) && d.has(k); i++ {
			d.check(k, to(texts[i]))
		}
	}
	set(key{"quic_ports"}, n.SetQUICPorts, f.QUICPorts)
	set(key{"rdma_device"}, n.SetRDMADevice, f.RDMADevice)
	optional := func(k key, number, most int) *int {
		if !d.has(k) {
			return nil
		}
		return new(d.count(k, number, 0, 0, most))
	}
	n.RDMAMarking.TrafficClass = optional(key{"rdma_traffic_class"}, f.RDMATrafficClass, zerocopy.MaxTrafficClass)
	n.RDMAMarking.ServiceLevel = optional(key{"rdma_service_level"}, f.RDMAServiceLevel, zerocopy.MaxServiceLevel)
	set(key{"peers"}, n.AddPeer, f.Peers...)
	set(key{"advertise"}, n.AddAdvertised, f.Advertise...)
	set(key{"ftp", "passive_ports"}, n.SetPassivePorts, f.FTP.PassivePorts)
	set(key{"ftp", "public_address"}, n.SetPublicAddress, f.FTP.PublicAddress)
}

func (f *siteFile) readTLS(d *document, s *Settings) {
	for _, file := range [][2]string{{"certificate", f.TLS.Certificate}, {"key", f.TLS.Key}, {"client_ca", f.TLS.ClientCA}} {
		if file[1] != "" {
			s.TLSFiles = append(s.TLSFiles, d.path(key{"tls", file[0]}, file[1]))
		}
	}
	if f.TLS.ClientCA != "" {
		var err error
		s.ClientCAs, err = auth.ReadRoots(d.path(key{"tls", "client_ca"}, f.TLS.ClientCA))
		d.check(key{"tls", "client_ca"}, err)
	}
	if f.TLS.Certificate == "" {
		if f.TLS.Key != "" {
			d.refuse(key{"tls", "key"}, "there is no certificate for it", "add tls.certificate")
		}
		return
	}
	chain := d.path(key{"tls", "certificate"}, f.TLS.Certificate)
	certificate, err := auth.LoadCertificate(chain, cmp.Or(d.path(key{"tls", "key"}, f.TLS.Key), chain))
	var der []byte
	if err == nil {
		der, err = x509.MarshalPKCS8PrivateKey(certificate.PrivateKey)
	}
	d.check(key{"tls", "certificate"}, err)
	if err != nil {
		return
	}
	s.Key = pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})
	for _, der := range certificate.Certificate {
		s.Chain = append(s.Chain, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})...)
	}
}

func (f *siteFile) readWorkers(d *document, s *Settings) {
	t, k, w := f.Workers, key{"workers"}, DefaultWorkers(s.Memory)
	w.Max = d.count(k.at("max"), t.Max, w.Max, 1, maxWorkers)
	w.Min = d.count(k.at("min"), t.Min, w.Min, 0, w.Max)
	w.Spare = d.count(k.at("spare"), t.Spare, w.Spare, 0, w.Max)
	w.Sessions = d.count(k.at("sessions"), t.Sessions, w.Sessions, 1, maxCount)
	w.Queue = d.count(k.at("queue"), t.Queue, w.Queue, 0, maxCount)
	w.Idle = parsed(d, k.at("idle"), t.Idle, w.Idle, units.ParseDuration)
	w.KeepWarm = parsed(d, k.at("keep_warm"), t.KeepWarm, w.KeepWarm, units.ParseDuration)
	w.Warm, w.Reserved = t.Warm, min(w.Max/2, max(len(f.Users)-1, 0))
	if s.HasGroups { // Any number of users may come.
		w.Reserved = w.Max / 2
	}
	s.Workers = w
	if s.WorkerMemory() < pipeline.MinPoolBytes {
		d.refuse(k.at("max"), fmt.Sprintf("it leaves each worker %s of limits.memory", humanize.IBytes(uint64(s.WorkerMemory()))), "allow 5MiB for each at least, and 128MiB for long links")
	}
	if len(w.Warm) > w.Max {
		d.refuse(k.at("warm"), "it names more users than there are workers", "raise workers.max")
	}
}
