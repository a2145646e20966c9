package auth

import (
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"math/big"
	"net"
	"slices"
	"time"

	"haul/internal/job"
)

// PinnedProtocol is the ALPN name with which a client asks for the key that tokens pin, and not the site's certificate.
const PinnedProtocol = "haul-key"

// PinnedTLS returns settings for a client's control connection. The handshake
// fails with job.ErrRefused unless the server's key is that of one of tokens.
func PinnedTLS(tokens []Token) *tls.Config {
	tokens = slices.Clone(tokens)
	return &tls.Config{
		MinVersion: tls.VersionTLS13,
		NextProtos: []string{PinnedProtocol},
		// The pin takes the place of authorities and host names. TLS still
		// checks that the server holds the key.
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			key := peerKey(state)
			if _, ok := tokenWith(tokens, key); ok {
				return nil
			}
			return &job.Error{
				Code: job.ErrRefused,
				Cause: "the server's key, with fingerprint " + encoding.EncodeToString(key[:]) +
					", matches no token, so the secret was not sent",
				Remedy: "check the address, or get this server's token, which ends with that fingerprint",
			}
		},
	}
}

// TokenFor returns the first token for the server that completed a handshake.
func TokenFor(tokens []Token, state tls.ConnectionState) (Token, bool) {
	// Until then the server has only shown a key, not proved that it holds it.
	if !state.HandshakeComplete {
		return Token{}, false
	}
	return tokenWith(tokens, peerKey(state))
}

// LaneTLS returns settings with which both ends of a lane prove that they know
// the session's secret. Each role has a key of its own, so that neither end's
// proof can be played back to it.
func LaneTLS(sessionSecret [32]byte) (client, server *tls.Config, err error) {
	clientCert, err := laneCertificate(sessionSecret, "haul lane client")
	if err != nil {
		return nil, nil, err
	}
	serverCert, err := laneCertificate(sessionSecret, "haul lane server")
	if err != nil {
		return nil, nil, err
	}
	client = laneConfig(clientCert, fingerprint(serverCert.Leaf))
	client.InsecureSkipVerify = true // As in PinnedTLS.
	server = laneConfig(serverCert, fingerprint(clientCert.Leaf))
	server.ClientAuth = tls.RequireAnyClientCert
	return client, server, nil
}

func laneCertificate(sessionSecret [32]byte, role string) (tls.Certificate, error) {
	seed := SessionKey(sessionSecret, role)
	return selfSigned(ed25519.NewKeyFromSeed(seed[:]), "haul", nil)
}

// SessionKey derives a key for one purpose from the session's secret.
func SessionKey(sessionSecret [32]byte, purpose string) [32]byte {
	key, err := hkdf.Key(sha256.New, sessionSecret[:], nil, purpose, 32)
	if err != nil {
		panic(err) // only for lengths that are wrong
	}
	return [32]byte(key)
}

func laneConfig(own tls.Certificate, peer [32]byte) *tls.Config {
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           []tls.Certificate{own},
		SessionTicketsDisabled: true,
		// Lanes carry bulk data from their first byte.
		DynamicRecordSizingDisabled: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			if peerKey(state) == peer {
				return nil
			}
			return &job.Error{
				Code:   job.ErrRefused,
				Cause:  "the other end of a lane does not know the session's secret",
				Remedy: "check that every connection to this address reaches the same server",
			}
		},
	}
}

// selfSigned wraps a key for TLS. The same arguments always give the same
// certificate, and no clock can make it invalid.
func selfSigned(key ed25519.PrivateKey, subject string, hosts []string) (tls.Certificate, error) {
	template := &x509.Certificate{
		// Some clients reject two keys under one issuer and serial number.
		SerialNumber: new(big.Int).SetBytes(key.Public().(ed25519.PublicKey)[:16]),
		Subject:      pkix.Name{CommonName: subject},
		NotBefore:    time.Unix(0, 0),
		NotAfter:     time.Date(9999, time.December, 31, 23, 59, 59, 0, time.UTC),
		KeyUsage:     x509.KeyUsageDigitalSignature,
	}
	for _, host := range hosts {
		if address := net.ParseIP(host); address != nil {
			template.IPAddresses = append(template.IPAddresses, address)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("making a certificate: %w", err)
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("making a certificate: %w", err)
	}
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, nil
}

func fingerprint(c *x509.Certificate) [32]byte { return sha256.Sum256(c.RawSubjectPublicKeyInfo) }

// peerKey is the fingerprint of the peer's key, or zero if it showed none.
func peerKey(state tls.ConnectionState) [32]byte {
	if len(state.PeerCertificates) == 0 {
		return [32]byte{}
	}
	return fingerprint(state.PeerCertificates[0])
}

func tokenWith(tokens []Token, key [32]byte) (Token, bool) {
	i := slices.IndexFunc(tokens, func(t Token) bool { return t.Fingerprint == key })
	if i < 0 || key == [32]byte{} {
		return Token{}, false
	}
	return tokens[i], true
}
