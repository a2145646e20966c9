package auth

import (
	"crypto/tls"
	"encoding/pem"
	"net"
	"os"
	"regexp"
	"slices"
)

// A server without a certificate from an authority shows a self-signed one, of which clients keep a copy. Any change
// to such a certificate makes those copies useless. So there are two: one names all the server's addresses, and one
// names only the host and loopback, and stays the same when an address changes.

var hostName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9.-]*$`)

// lastingHosts are the names and addresses that do not depend on the network.
func lastingHosts() []string {
	hosts := []string{"localhost"}
	if name, _ := os.Hostname(); hostName.MatchString(name) {
		hosts = append(hosts, name)
	}
	return append(hosts, "127.0.0.1", "::1")
}

// Certificate returns the certificate that names only the host and its loopback addresses.
func (id *Identity) Certificate() tls.Certificate { return id.sign("haul", lastingHosts()) }

// fullCertificate returns the certificate that also names id.Hosts.
func (id *Identity) fullCertificate() tls.Certificate {
	hosts := lastingHosts()
	for _, host := range id.Hosts {
		if (net.ParseIP(host) != nil || hostName.MatchString(host)) && !slices.Contains(hosts, host) {
			hosts = append(hosts, host)
		}
	}
	// Clients look a trusted certificate up by its subject, so the two differ in that.
	return id.sign("haul server", hosts)
}

func (id *Identity) sign(subject string, hosts []string) tls.Certificate {
	certificate, err := selfSigned(id.Key, subject, hosts)
	if err != nil {
		panic(err) // only for a key or names that are malformed
	}
	return certificate
}

// CertificatePEM is what clients without a token can be given to trust.
func (id *Identity) CertificatePEM() (text []byte) {
	for _, certificate := range []tls.Certificate{id.fullCertificate(), id.Certificate()} {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Certificate[0]})...)
	}
	return text
}

// CertificateChooser returns a function for tls.Config.GetCertificate. It shows the lasting certificate where that will do.
func (id *Identity) CertificateChooser() func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	lasting, full := id.Certificate(), id.fullCertificate()
	return func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		dialled := hello.ServerName
		if dialled == "" { // A client sends no name when it has dialled an address.
			dialled, _, _ = net.SplitHostPort(hello.Conn.LocalAddr().String())
		}
		if lasting.Leaf.VerifyHostname(dialled) == nil {
			return &lasting, nil
		}
		return &full, nil
	}
}
