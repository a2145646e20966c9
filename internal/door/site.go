package door

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/netip"
	"slices"
	"strings"

	"haul/internal/auth"
	"haul/internal/config"
	"haul/internal/worker"
	"haul/prefork"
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
	// users follows the system's accounts. It takes the place of the Settings' maps of users.
	users *userTable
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
	s.users = newUserTable(settings, cmp.Or(old, new(site)).users)
	return s, nil
}

// User returns a user as last looked up, also one who is disabled. It returns nil for a member of a group who has not been
// looked up, or has been forgotten.
func (s *site) User(name string) *config.User {
	if u := s.users.get(name); u != nil {
		return u.User
	}
	return nil
}

// knows reports whether a login can go by what is known of a user.
func (s *site) knows(name string) bool {
	u := s.User(name)
	return u != nil && !u.Provisional
}

// mayBeUser reports whether a name is a user's, or a lookup may find that it is.
func (s *site) mayBeUser(name string) bool {
	return s.User(name) != nil || s.HasGroups && config.MayBeMember(name)
}

// certificateNames returns what the settings may call a certificate by: its subject, and its common name unless that could
// pass for a subject.
func certificateNames(certificate *x509.Certificate) []string {
	subject := certificate.Subject
	if subject.String() == "" {
		return nil
	}
	if subject.CommonName == "" || strings.Contains(subject.CommonName, "=") {
		return []string{subject.String()}
	}
	return []string{subject.String(), subject.CommonName}
}

// namedBy returns the user whom a certificate names, or "". If that is a member, only a lookup tells whether the
// certificate is the one that their group asks for.
func (s *site) namedBy(certificate *x509.Certificate) string {
	names := certificateNames(certificate)
	for _, name := range names {
		if holder, named := s.holders[name]; named {
			return holder
		}
	}
	for _, rule := range s.CertificateRules {
		for _, name := range names {
			if member := rule.User(name); member != "" {
				return member
			}
		}
	}
	return ""
}

// poolSizes returns the settings' sizes for the pools that the users have now.
func (s *site) poolSizes() prefork.Sizes {
	sizes := s.Workers
	sizes.Sessions, sizes.Warm = min(sizes.Sessions, worker.MostSessions()), nil
	sizes.Most = func(pool string) int { return s.users.mostWorkers(pool, s.Workers.Max) }
	for _, name := range s.Workers.Warm {
		if u := s.users.get(name); u != nil && u.pool != "" {
			sizes.Warm = append(sizes.Warm, u.pool)
		}
	}
	return sizes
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
	if u := s.User(user); u != nil {
		return u.Limits
	} else if user == "" {
		return s.Limits
	}
	return config.Limits{}
}
