package auth

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"path/filepath"
	"testing"

	"haul/internal/lab/check"
)

// accepts reports whether a client that dials a host, and trusts some certificates, accepts the server there.
func accepts(t *testing.T, id *Identity, listen, host string, trusted []byte) bool {
	t.Helper()
	listener, err := tls.Listen("tcp", listen+":0", &tls.Config{GetCertificate: id.CertificateChooser()})
	check.Must(t, err)
	defer listener.Close()
	served := make(chan struct{})
	go func() {
		defer close(served)
		if conn, err := listener.Accept(); err == nil {
			_ = conn.(*tls.Conn).Handshake()
			conn.Close()
		}
	}()
	conn, err := net.Dial("tcp", listener.Addr().String())
	check.Must(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(trusted)
	err = tls.Client(conn, &tls.Config{ServerName: host, RootCAs: roots}).Handshake()
	conn.Close()
	<-served
	return err == nil
}

func TestTheCertificateNamesTheServersAddresses(t *testing.T) {
	id, err := LoadKey(filepath.Join(t.TempDir(), "key"))
	check.Must(t, err)
	withoutAddresses := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: id.Certificate().Certificate[0]})
	id.Hosts = []string{"127.0.0.2", "dtn.example.org", "not a name"}
	for _, c := range []struct {
		listen, host string
		trusted      []byte
		want         bool
	}{
		{"127.0.0.2", "127.0.0.2", id.CertificatePEM(), true},
		{"127.0.0.1", "dtn.example.org", id.CertificatePEM(), true},
		{"127.0.0.1", "127.0.0.1", id.CertificatePEM(), true},
		{"127.0.0.3", "127.0.0.3", id.CertificatePEM(), false},
		{"127.0.0.1", "127.0.0.1", withoutAddresses, true},
		{"127.0.0.2", "localhost", withoutAddresses, true},
	} {
		if got := accepts(t, id, c.listen, c.host, c.trusted); got != c.want {
			t.Errorf("dialling %s at %s, the client accepts: %v", c.host, c.listen, got)
		}
	}
}
