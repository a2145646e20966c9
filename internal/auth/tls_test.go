package auth

import (
	"crypto/ed25519"
	"crypto/tls"
	"encoding/hex"
	"net"
	"testing"

	"haul/internal/job"
	"haul/internal/lab/check"
)

// outcome is how a handshake ended at each end.
type outcome struct {
	state          tls.ConnectionState
	client, server error
}

// handshake uses a socket, because net.Pipe would block an end that sends an
// alert while the other is still writing.
func handshake(t *testing.T, client, server *tls.Config) (o outcome) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check.Must(t, err)
	defer listener.Close()
	near, err := net.Dial("tcp", listener.Addr().String())
	check.Must(t, err)
	defer near.Close()
	far, err := listener.Accept()
	check.Must(t, err)
	served := make(chan error)
	go func() {
		defer far.Close()
		served <- tls.Server(far, server).Handshake()
	}()
	conn := tls.Client(near, client)
	o.client = conn.Handshake()
	o.state, o.server = conn.ConnectionState(), <-served
	return o
}

func TestPinnedTLS(t *testing.T) {
	id, token := load(t, t.TempDir()+"/token", true)
	tokens := []Token{sample(1), token}
	o := handshake(t, PinnedTLS(tokens), id.TLS())
	check.Must(t, o.client)
	check.Must(t, o.server)
	if got, ok := TokenFor(tokens, o.state); !ok || got != token {
		t.Errorf("chose %v, %t", got, ok)
	}
	if got, ok := TokenFor(tokens[:1], o.state); ok {
		t.Errorf("chose %v for another server", got)
	}

	for _, others := range [][]Token{tokens[:1], nil} {
		o = handshake(t, PinnedTLS(others), id.TLS())
		check.Error(t, o.client, job.ErrRefused, token.Encode()[50:], "secret was not sent")
	}
}

func TestCertificateWithoutItsKeyIsRefused(t *testing.T) {
	id, token := load(t, t.TempDir()+"/token", true)
	server := id.TLS()
	server.Certificates[0].PrivateKey = ed25519.NewKeyFromSeed(token.Secret[:])
	o := handshake(t, PinnedTLS([]Token{token}), server)
	if _, ok := TokenFor([]Token{token}, o.state); ok || o.client == nil {
		t.Errorf("token chosen: %t, handshake: %v", ok, o.client)
	}
}

func TestOnlyTLS13(t *testing.T) {
	id, token := load(t, t.TempDir()+"/token", true)
	for _, end := range []int{0, 1} {
		ends := []*tls.Config{PinnedTLS([]Token{token}), id.TLS()}
		ends[end].MinVersion, ends[end].MaxVersion = tls.VersionTLS12, tls.VersionTLS12
		if o := handshake(t, ends[0], ends[1]); o.client == nil || o.server == nil {
			t.Errorf("TLS 1.2 at end %d gave %v and %v", end, o.client, o.server)
		}
	}
}

func TestLaneTLS(t *testing.T) {
	client, server, err := LaneTLS([32]byte{1})
	check.Must(t, err)
	otherClient, otherServer, err := LaneTLS([32]byte{2})
	check.Must(t, err)
	_, sameServer, err := LaneTLS([32]byte{1})
	check.Must(t, err)
	o := handshake(t, client, sameServer)
	check.Must(t, o.client)
	check.Must(t, o.server)

	showing := func(config, as *tls.Config) *tls.Config {
		config = config.Clone()
		config.Certificates = as.Certificates
		return config
	}
	// Another session's key proves nothing, nor does the peer's own.
	for _, as := range []*tls.Config{otherClient, server} {
		check.Error(t, handshake(t, showing(client, as), server).server, job.ErrRefused)
	}
	for _, as := range []*tls.Config{otherServer, client} {
		check.Error(t, handshake(t, client, showing(server, as)).client, job.ErrRefused)
	}
	if handshake(t, showing(client, &tls.Config{}), server).server == nil {
		t.Error("a client without a certificate was admitted")
	}
}

// The derivation is part of the wire protocol. These seeds come from
// "openssl kdf", for a secret of zeros.
func TestLaneKeys(t *testing.T) {
	client, server, err := LaneTLS([32]byte{})
	check.Must(t, err)
	for want, config := range map[string]*tls.Config{
		"aa996edfde702b1ccbcf44987517e803373f4f68570d82d64c1f3dec9e658380": client,
		"791c44db05981a57850c38f59092960c733adbdad401eaf4a28b5e9f768ba59d": server,
	} {
		if got := hex.EncodeToString(config.Certificates[0].PrivateKey.(ed25519.PrivateKey).Seed()); got != want {
			t.Errorf("the seed is %s, want %s", got, want)
		}
	}
}
