package auth

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io/fs"

	"haul/internal/job"
)

const (
	// keySuffix names the key's file after the token's. They are apart because
	// clients hold the token, and must not be able to pose as the server.
	keySuffix = ".key"
	// elsewhere is the remedy when a token file cannot be used.
	elsewhere = "name a new file in a writable directory with --token-file"
)

// Identity is a server's key and the secret that it admits. It is safe for
// concurrent use.
type Identity struct {
	certificate *tls.Certificate
	secretHash  [sha256.Size]byte
}

// LoadIdentity returns the identity kept in tokenFile and tokenFile+".key". If
// the token is missing it creates one, and a key unless there is one, and
// reports so. It never overwrites a file, so servers that start at once agree.
func LoadIdentity(tokenFile string) (id *Identity, created bool, err error) {
	if err := checkFileName(tokenFile); err != nil {
		return nil, false, err
	}
	text, err := readSmall(tokenFile)
	if errors.Is(err, fs.ErrNotExist) {
		if created, err = createToken(tokenFile); err != nil {
			return nil, false, err
		}
		text, err = readSmall(tokenFile)
	}
	if err != nil {
		return nil, false, fileError(tokenFile, "cannot read the token file", err, elsewhere)
	}
	tokens, err := parseTokenFile(tokenFile, text)
	if err != nil {
		return nil, false, err
	}
	id, err = matchKey(tokenFile, tokens)
	return id, created && err == nil, err
}

// TLS returns new settings for the server's side of a control connection.
func (id *Identity) TLS() *tls.Config {
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           []tls.Certificate{*id.certificate},
		SessionTicketsDisabled: true,
	}
}

// Admits reports, in constant time, whether secret is the token's.
func (id *Identity) Admits(secret []byte) bool {
	hash := sha256.Sum256(secret)
	return subtle.ConstantTimeCompare(hash[:], id.secretHash[:]) == 1
}

func matchKey(tokenFile string, tokens []Token) (*Identity, error) {
	mismatch := &job.Error{
		Code:   job.ErrUsage,
		Path:   tokenFile,
		Cause:  "the file holds no token",
		Remedy: "remove it, or name a new file with --token-file, and haul will make a token",
	}
	if len(tokens) == 0 {
		return nil, mismatch
	}
	certificate, err := readKey(tokenFile + keySuffix)
	if errors.Is(err, fs.ErrNotExist) {
		mismatch.Cause = "the token's key, " + tokenFile + keySuffix + ", is missing, so the token may be another server's"
		mismatch.Remedy = "restore the key, or name a new file with --token-file and haul will make a token"
		return nil, mismatch
	}
	if err != nil {
		return nil, keyError(tokenFile+keySuffix, err)
	}
	token, ok := tokenWith(tokens, fingerprint(certificate.Leaf))
	if !ok {
		mismatch.Cause = "no token in the file belongs to the key in " + tokenFile + keySuffix
		return nil, mismatch
	}
	return &Identity{certificate: &certificate, secretHash: sha256.Sum256(token.Secret[:])}, nil
}

// createToken makes the key first, so that whoever sees a token finds its key.
func createToken(tokenFile string) (created bool, err error) {
	keyFile := tokenFile + keySuffix
	certificate, err := readKey(keyFile)
	if errors.Is(err, fs.ErrNotExist) {
		if err := createKey(keyFile); err != nil {
			return false, fileError(keyFile, "cannot create the server's key", err, elsewhere)
		}
		// Another server may have come first.
		certificate, err = readKey(keyFile)
	}
	if err != nil {
		return false, keyError(keyFile, err)
	}
	token := Token{Fingerprint: fingerprint(certificate.Leaf)}
	_, _ = rand.Read(token.Secret[:]) // It never fails.
	if created, err = createOnce(tokenFile, []byte(token.Encode()+"\n")); err != nil {
		return false, fileError(tokenFile, "cannot create the token file", err, elsewhere)
	}
	return created, nil
}

func createKey(keyFile string) error {
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return err
	}
	_, err = createOnce(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}))
	return err
}

func readKey(keyFile string) (tls.Certificate, error) {
	text, err := readSmall(keyFile)
	if err != nil {
		return tls.Certificate{}, err
	}
	if block, _ := pem.Decode(text); block != nil {
		parsed, err := x509.ParsePKCS8PrivateKey(block.Bytes)
		if key, ok := parsed.(ed25519.PrivateKey); err == nil && ok {
			return selfSigned(key)
		}
	}
	return tls.Certificate{}, errors.New("it is not an Ed25519 key in PEM PKCS#8 form")
}

func keyError(keyFile string, err error) error {
	return fileError(keyFile, "cannot read the server's key", err,
		"restore it, or name a new file with --token-file and give clients the new token")
}
