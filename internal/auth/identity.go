package auth

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io/fs"

	"haul/internal/job"
)

const (
	// keySuffix is appended to the token file's name to give the key file's. The key is kept apart because clients
	// hold the token, and must not be able to pose as the server.
	keySuffix = ".key"
	// tokenFileRemedy is the remedy when a token file cannot be used.
	tokenFileRemedy = "name a writable place with --token-file, or state_dir in the settings"
)

// Identity is a server's key, which its tokens pin.
type Identity struct {
	Key ed25519.PrivateKey
	// Owner verifies the token that the server made for itself, if it made one.
	Owner Verifier
	// Hosts are the names and addresses at which the server is reached, for its certificate.
	Hosts []string
}

// LoadKey returns the identity of a server that has no token of its own. It makes a missing key.
func LoadKey(keyFile string) (*Identity, error) {
	key, err := readKey(keyFile)
	if errors.Is(err, fs.ErrNotExist) {
		if err := createKey(keyFile); err != nil {
			return nil, fileError(keyFile, "cannot create the server's key", err, tokenFileRemedy)
		}
		// Another server may have come first.
		key, err = readKey(keyFile)
	}
	if err != nil {
		return nil, keyError(keyFile, err)
	}
	return &Identity{Key: key}, nil
}

// Fingerprint is what the server's tokens end in.
func (id *Identity) Fingerprint() [32]byte { return fingerprint(id.Certificate().Leaf) }

// LoadIdentity returns the identity kept in tokenFile and tokenFile+".key". If
// the token is missing it creates one, and a key unless there is one, and
// reports so. It never overwrites a file, so servers that start at once agree.
func LoadIdentity(tokenFile string) (id *Identity, created bool, err error) {
	if err := CheckFileName(tokenFile); err != nil {
		return nil, false, err
	}
	text, err := readSmall(tokenFile)
	isFree := errors.Is(err, fs.ErrNotExist)
	if err == nil {
		if isFree, err = moveAddedAside(tokenFile, text); err != nil {
			return nil, false, err
		}
	}
	if isFree {
		created, err = createToken(tokenFile)
		if err != nil {
			return nil, false, err
		}
		text, err = readSmall(tokenFile)
	}
	if err != nil {
		return nil, false, fileError(tokenFile, "cannot read the token file", err, tokenFileRemedy)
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
		Certificates:           []tls.Certificate{id.Certificate()},
		SessionTicketsDisabled: true,
	}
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
	key, err := readKey(tokenFile + keySuffix)
	if errors.Is(err, fs.ErrNotExist) {
		mismatch.Cause = "the token's key, " + tokenFile + keySuffix + ", is missing, so the token may be another server's"
		mismatch.Remedy = "restore the key, or name a new file with --token-file and haul will make a token"
		return nil, mismatch
	}
	if err != nil {
		return nil, keyError(tokenFile+keySuffix, err)
	}
	id := &Identity{Key: key}
	token, ok := tokenWith(tokens, id.Fingerprint())
	if !ok {
		mismatch.Cause = "no token in the file belongs to the key in " + tokenFile + keySuffix
		return nil, mismatch
	}
	id.Owner = token.Verifier()
	return id, nil
}

// createToken makes the key before the token, so that a process which finds the token also finds its key.
func createToken(tokenFile string) (created bool, err error) {
	id, err := LoadKey(tokenFile + keySuffix)
	if err != nil {
		return false, err
	}
	token := Token{Fingerprint: id.Fingerprint()}
	_, _ = rand.Read(token.Secret[:]) // It never fails.
	created, err = createOnce(tokenFile, []byte(token.Encode()+"\n"))
	if err != nil {
		return false, fileError(tokenFile, "cannot create the token file", err, tokenFileRemedy)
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

func readKey(keyFile string) (ed25519.PrivateKey, error) {
	text, err := readSmall(keyFile)
	if err != nil {
		return nil, err
	}
	if block, _ := pem.Decode(text); block != nil {
		parsed, err := x509.ParsePKCS8PrivateKey(block.Bytes)
		if key, ok := parsed.(ed25519.PrivateKey); err == nil && ok {
			return key, nil
		}
	}
	return nil, errors.New("it is not an Ed25519 key in PEM PKCS#8 form")
}

func keyError(keyFile string, err error) error {
	return fileError(keyFile, "cannot read the server's key", err,
		"restore it, or name a new file with --token-file and give clients the new token")
}
