package door

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/netip"
	"reflect"
	"slices"
	"strings"

	"haul/internal/auth"
	"haul/internal/config"
	"haul/internal/worker"
)

// site is one version of the settings, ready for use.
type site struct {
	*config.Settings
	// listen is the address that the server is bound to. It is the zero value for all addresses.
	listen netip.Addr
	// pinned is for clients with a token, and control for all others.
	pinned, control *tls.Config
	// holders has the users by their certificates' names.
	holders map[string]string
	// pools names each user's pool of workers, and version counts the settings that the door has had.
	pools   map[string]string
	version int
}

// newSite prepares settings for use. Old is the site that was in force, or nil.
func newSite(settings *config.Settings, at *net.TCPAddr, old *site) (*site, error) {
	s := &site{Settings: settings, pinned: settings.Identity.TLS()}
	s.Network = s.At(at.Port)
	if !at.IP.IsUnspecified() {
		s.listen = at.AddrPort().Addr().Unmap()
	}
	s.control = &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: settings.Identity.CertificateChooser()}
	if len(s.Chain) > 0 {
		certificate, err := tls.X509KeyPair(s.Chain, s.Key)
		if err != nil {
			return nil, err
		}
		s.control.Certificates, s.control.GetCertificate = []tls.Certificate{certificate}, nil
	}
	if len(s.ClientCAs) > 0 {
		s.control.ClientAuth, s.control.ClientCAs = tls.VerifyClientCertIfGiven, x509.NewCertPool()
		s.control.ClientCAs.AppendCertsFromPEM(s.ClientCAs)
	}
	s.holders = make(map[string]string)
	for _, users := range []map[string]*config.User{s.Disabled, s.Users} {
		for name, u := range users {
			s.holders[u.Certificate] = name
		}
	}
	delete(s.holders, "")
	s.namePools(cmp.Or(old, new(site)))
	return s, nil
}

// namePools gives a user a new pool when their account or memory has changed, so that no
// session gets a worker that was started with other rights. A name is never used again.
func (s *site) namePools(old *site) {
	s.version, s.pools = old.version+1, make(map[string]string)
	sizes := &s.Workers
	sizes.Only, sizes.Sessions = make(map[string]bool), min(sizes.Sessions, worker.MostSessions())
	most := make(map[string]int)
	for name, u := range s.Users {
		pool := old.pools[name]
		if pool == "" || !reflect.DeepEqual(u.Account, old.Users[name].Account) || s.WorkerMemory() != old.WorkerMemory() {
			pool = fmt.Sprint(name, " ", s.version)
		}
		s.pools[name], sizes.Only[pool] = pool, true
		if n, limited := sizes.Most[name]; limited {
			most[pool] = n
		}
	}
	sizes.Most = most
	for i, user := range sizes.Warm {
		sizes.Warm[i] = s.pools[user]
	}
}

// frontTLS returns a configuration that follows reloads. Tokens pin a key of the server's own, so they stay valid when the
// site's certificate changes.
func (d *door) frontTLS() *tls.Config {
	return &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if slices.Contains(hello.SupportedProtos, auth.PinnedProtocol) {
			return d.site.Load().pinned, nil
		}
		return d.site.Load().control, nil
	}}
}

// limitsOf returns a user's limits, or the server's for the empty name.
func (s *site) limitsOf(user string) config.Limits {
	if u := s.Users[user]; u != nil {
		return u.Limits
	} else if user == "" {
		return s.Limits
	}
	return config.Limits{}
}

func userOfPool(pool string) string {
	user, _, _ := strings.Cut(pool, " ")
	return user
}
