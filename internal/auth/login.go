package auth

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"strings"

	"haul/internal/job"
)

// Anonymous is the user who needs no secret.
const Anonymous = "anonymous"

// Credentials say what a client logs in with. A certificate is used if there is
// one, else a password if the location names a user, and else a token.
type Credentials struct {
	// TokenFiles and Tokens hold tokens, one line a server. If both are empty,
	// the user's default token file is read.
	TokenFiles []string
	Tokens     []string
	// PasswordFile, whose first line counts, is preferred to Password.
	Password, PasswordFile string
	// AskPassword, if not nil, is called when a location names a user and there is neither password nor token.
	AskPassword func(user string) (string, error)
	// CertFile and KeyFile are a client certificate in PEM form. KeyFile may be empty if CertFile has both.
	CertFile, KeyFile string
	// CAFile replaces the system's root certificates. A login by token pins its server's key, and needs neither.
	CAFile string
}

// Login holds the credentials for one server, and the means to verify that server.
type Login struct {
	User, Password string
	// tokens, if there are any, pin the server's key.
	tokens       []Token
	certificates []tls.Certificate
	// roots are nil for the system's.
	roots *x509.CertPool
}

// LoadLogin reads the credentials for a user, who may be empty.
func LoadLogin(c Credentials, user string) (l *Login, err error) {
	l = &Login{User: user}
	l.roots, err = LoadRoots(c.CAFile)
	if err != nil {
		return nil, err
	}
	switch {
	case c.CertFile != "":
		var certificate tls.Certificate
		certificate, err = LoadCertificate(c.CertFile, cmp.Or(c.KeyFile, c.CertFile))
		l.certificates = append(l.certificates, certificate)
	case user == Anonymous:
	case c.PasswordFile != "" && user == "":
		err = &job.Error{Code: job.ErrUsage, Cause: "there is a password, but no user", Remedy: "write the location as haul://USER@host/path"}
	case c.PasswordFile != "":
		l.Password, err = ReadPassword(c.PasswordFile)
	case c.Password != "" && user != "" && len(c.TokenFiles) == 0:
		l.Password = c.Password
	default:
		l.tokens, err = LoadTokens(c.TokenFiles, c.Tokens)
		if none := errors.Is(err, job.ErrRefused); none && user != "" && c.AskPassword != nil {
			l.Password, err = c.AskPassword(user)
		} else if none && user != "" {
			err = &job.SettingError{Code: job.ErrRefused, Cause: "there is no password or token to log in with", Remedy: "give {PasswordFile}, {Password} or {TokenFiles}"}
		}
	}
	return l, err
}

// TLS returns the settings for a control connection to a host.
func (l *Login) TLS(host string) *tls.Config {
	if len(l.tokens) > 0 {
		return PinnedTLS(l.tokens)
	}
	return &tls.Config{
		MinVersion: tls.VersionTLS13, ServerName: host,
		// A callback sends the certificate unconditionally, as the server names no acceptable authorities.
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return &append(l.certificates, tls.Certificate{})[0], nil
		},
		InsecureSkipVerify: true, // VerifyConnection does that
		VerifyConnection:   func(state tls.ConnectionState) error { return VerifyServer(state, host, l.roots) },
	}
}

// Secret returns the token's secret for the server that completed a handshake, or nil for a login of another kind.
func (l *Login) Secret(state tls.ConnectionState) ([]byte, error) {
	if len(l.tokens) == 0 {
		return nil, nil
	} else if token, ok := TokenFor(l.tokens, state); ok {
		return token.Secret[:], nil
	}
	return nil, errors.New("the server's key matches no token")
}

// VerifyServer checks a server's certificate against roots, which are nil for the
// system's. A certificate that is itself one of the given roots is good for any name.
func VerifyServer(state tls.ConnectionState, host string, roots *x509.CertPool) error {
	leaf, options := state.PeerCertificates[0], x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
	for _, certificate := range state.PeerCertificates[1:] {
		options.Intermediates.AddCert(certificate)
	}
	chains, err := leaf.Verify(options)
	if err == nil && (roots == nil || len(chains[0]) > 1) {
		err = leaf.VerifyHostname(host)
	}
	if err != nil {
		return &job.Error{
			Code:   job.ErrRefused,
			Cause:  "the server's certificate is not trusted, so no secret was sent: " + strings.TrimPrefix(err.Error(), "x509: "),
			Remedy: "check the address, or give that certificate or its authority's with --ca-file",
		}
	}
	return nil
}

// LoadRoots reads certificates in PEM form. For an empty name it returns nil, which stands for the system's roots.
func LoadRoots(file string) (*x509.CertPool, error) {
	if file == "" {
		return nil, nil
	}
	text, err := ReadRoots(file)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(text)
	return roots, err
}

// ReadRoots returns the text of a file that holds certificates in PEM form.
func ReadRoots(file string) ([]byte, error) {
	text, err := readText(file)
	if err == nil && !x509.NewCertPool().AppendCertsFromPEM(text) {
		err = errors.New("it holds no certificate")
	}
	if err != nil {
		return nil, fileError(file, "cannot read the authorities", err, "name a file of certificates in PEM form")
	}
	return text, nil
}

// LoadCertificate reads a chain and its key, in PEM form.
func LoadCertificate(certFile, keyFile string) (certificate tls.Certificate, err error) {
	const remedy = "name a certificate and its unencrypted key, in PEM form"
	chain, err := readText(certFile)
	if err != nil {
		return certificate, fileError(certFile, "cannot read the certificate", err, remedy)
	}
	key, err := readText(keyFile)
	if err != nil {
		return certificate, fileError(keyFile, "cannot read the key", err, remedy)
	}
	certificate, err = tls.X509KeyPair(chain, key)
	if err != nil {
		return certificate, fileError(certFile, "cannot use the certificate", err, remedy)
	}
	return certificate, nil
}
