package auth

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"io"
	"runtime"
	"strings"
	"sync"

	"golang.org/x/crypto/bcrypt"

	"haul/internal/job"
)

// ReadPassword returns the first line of a file that is not empty.
func ReadPassword(file string) (string, error) {
	text, err := readText(file)
	if err != nil {
		return "", fileError(file, "cannot read the password", err, "name a readable file that holds it")
	}
	return firstLine(file, text)
}

// ReadPasswordFrom is ReadPassword for a stream.
func ReadPasswordFrom(r io.Reader) (string, error) {
	raw, err := io.ReadAll(io.LimitReader(r, maxFileSize))
	if err != nil {
		return "", err
	}
	return firstLine("", decodeText(raw))
}

func firstLine(file string, text []byte) (string, error) {
	for line := range strings.Lines(string(text)) {
		if password := strings.TrimRight(line, "\r\n"); password != "" {
			return password, nil
		}
	}
	return "", &job.Error{Code: job.ErrUsage, Path: file, Cause: "the password is empty", Remedy: "give it on the first line"}
}

// HashPassword returns what a server's settings hold in place of a password.
func HashPassword(password string) (string, error) {
	hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.DefaultCost)
	if errors.Is(err, bcrypt.ErrPasswordTooLong) {
		return "", &job.Error{Code: job.ErrUsage, Cause: "the password is longer than 72 bytes", Remedy: "choose a shorter one"}
	}
	return string(hash), err
}

// IsPasswordHash reports whether text is in HashPassword's form.
func IsPasswordHash(text string) bool {
	const length = 60
	_, err := bcrypt.Cost([]byte(text))
	return err == nil && len(text) == length
}

// Passwords checks passwords against their hashes. It caches the correct ones, since a client may log in a hundred
// times at once. It uses at most half of the processors, to leave the rest to jobs.
type Passwords struct {
	key     string
	running chan struct{}
	// known maps a hash to the keyed digest of its password.
	known sync.Map
	// dummyHash is checked for a user who has no password, so that the refusal takes as long as for any other.
	dummyHash func() (string, error)
}

// NewPasswords returns a checker that is safe for concurrent use.
func NewPasswords() *Passwords {
	return &Passwords{
		key: rand.Text(), running: make(chan struct{}, max(runtime.GOMAXPROCS(0)/2, 1)),
		dummyHash: sync.OnceValues(func() (string, error) { return HashPassword(rand.Text()) }),
	}
}

// Match reports whether a password matches a hash. Nothing matches an empty hash.
func (p *Passwords) Match(hash, password string) bool {
	mac := hmac.New(sha256.New, []byte(p.key))
	mac.Write([]byte(password))
	digest := string(mac.Sum(nil))
	if known, _ := p.known.Load(hash); known == digest {
		return true
	}
	p.running <- struct{}{}
	defer func() { <-p.running }()
	if known, _ := p.known.Load(hash); known == digest { // it was checked meanwhile
		return true
	}
	if hash == "" {
		hash, _ = p.dummyHash()
	}
	if bcrypt.CompareHashAndPassword([]byte(hash), []byte(password)) != nil {
		return false
	}
	p.known.Store(hash, digest)
	return true
}
