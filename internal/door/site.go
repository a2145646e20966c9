package door

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"haul/internal/auth"
	"haul/internal/config"
)

// site is one version of the settings, ready for use.
type site struct {
	*config.Settings
	// listen is not valid for all addresses.
	listen netip.Addr
	// pinned is for clients with a token, control for all others, and data for FTP's data connections.
	pinned, control, data *tls.Config
}

func newSite(settings *config.Settings, at *net.TCPAddr) (*site, error) {
	s := &site{Settings: settings, pinned: settings.Identity.TLS()}
	if s.Network = s.At(at.Port); !at.IP.IsUnspecified() {
		s.listen = at.AddrPort().Addr().Unmap()
	}
	s.data = &tls.Config{MinVersion: tls.VersionTLS12, Certificates: s.pinned.Certificates}
	if len(s.Chain) > 0 {
		certificate, err := tls.X509KeyPair(s.Chain, s.Key)
		if err != nil {
			return nil, err
		}
		s.data.Certificates = []tls.Certificate{certificate}
	}
	if s.control = s.data.Clone(); len(s.ClientCAs) > 0 {
		s.control.ClientAuth, s.control.ClientCAs = tls.VerifyClientCertIfGiven, x509.NewCertPool()
		s.control.ClientCAs.AppendCertsFromPEM(s.ClientCAs)
		s.data = s.control
	}
	// Data connections resume the session of their control connection.
	ticketKey := make([][32]byte, 1)
	_, _ = rand.Read(ticketKey[0][:]) // It never fails.
	s.control.SetSessionTicketKeys(ticketKey)
	s.data.SetSessionTicketKeys(ticketKey)
	for i, user := range s.Workers.Warm {
		s.Workers.Warm[i] = s.poolOf(user)
	}
	most := make(map[string]int)
	for user, n := range s.Workers.Most {
		most[s.poolOf(user)] = n
	}
	s.Workers.Most = most
	return s, nil
}

// frontTLS follows reloads. Tokens pin a key of the server's own, and so outlast the site's certificate.
func (d *door) frontTLS() *tls.Config {
	return &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if slices.Contains(hello.SupportedProtos, auth.PinnedProtocol) {
			return d.site.Load().pinned, nil
		}
		return d.site.Load().control, nil
	}}
}

// limitsOf takes the empty name for the server.
func (s *site) limitsOf(user string) config.Limits {
	if u := s.Users[user]; u != nil {
		return u.Limits
	} else if user == "" {
		return s.Limits
	}
	return config.Limits{}
}

// poolOf names a user's pool of workers. A reload that changes their account or memory changes it.
func (s *site) poolOf(user string) string {
	return fmt.Sprint(user, " ", s.Users[user].Account, s.WorkerMemory())
}

func userOfPool(pool string) string {
	user, _, _ := strings.Cut(pool, " ")
	return user
}
