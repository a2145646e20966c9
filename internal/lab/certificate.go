package lab

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"haul/internal/lab/check"
)

// Certificate is a certificate for 127.0.0.1, in PEM files that any user can read.
type Certificate struct {
	CertFile, KeyFile string

	parsed *x509.Certificate
	key    *ecdsa.PrivateKey
}

// NewCertificate writes a certificate and its key into a directory. Without an issuer, it is a self-signed authority.
func NewCertificate(tb testing.TB, dir, name string, issuer *Certificate) *Certificate {
	tb.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check.Must(tb, err)
	c := &Certificate{filepath.Join(dir, name+".pem"), filepath.Join(dir, name+".key"), &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		BasicConstraintsValid: true, IsCA: issuer == nil,
	}, key}
	if issuer == nil {
		issuer = c
	}
	der, err := x509.CreateCertificate(rand.Reader, c.parsed, issuer.parsed, key.Public(), issuer.key)
	check.Must(tb, err)
	check.Must(tb, os.WriteFile(c.CertFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o644))
	der, err = x509.MarshalPKCS8PrivateKey(key)
	check.Must(tb, err)
	check.Must(tb, os.WriteFile(c.KeyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), 0o644))
	return c
}
