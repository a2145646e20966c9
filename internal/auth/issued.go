package auth

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"haul/internal/job"
)

const (
	issuedVersion = 1
	issuedSuffix  = ".json"
	// idLength is how much of a record's name people see and type.
	idLength = 12
)

// FTPPassword returns the token's password for FTP. It is valid for FTP alone, since the secret cannot be derived from
// it.
func (t Token) FTPPassword() string {
	key := SessionKey(t.Secret, "haul ftp password")
	return hex.EncodeToString(key[:16])
}

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])
}

// Verifier holds the digests of a token's secret and of its FTP password. It can check both, and reveals neither.
type Verifier struct {
	Secret string `json:"secret_sha256"`
	// Name is the digest of the FTP password.
	Name string `json:"-" cbor:"name"`
}

// Verifier returns the digests by which a server checks the token.
func (t Token) Verifier() Verifier {
	return Verifier{Secret: digest(string(t.Secret[:])), Name: digest(t.FTPPassword())}
}

// Proof is what a client has presented of a token, reduced to its digests.
type Proof struct{ Verifier }

// SecretProof returns the proof of a haul client, which presents the token's secret.
func SecretProof(secret []byte) Proof {
	var t Token
	if len(secret) != len(t.Secret) {
		return Proof{}
	}
	t.Secret = [32]byte(secret)
	return Proof{t.Verifier()}
}

// PasswordProof returns the proof of an FTP client, which presents the token's FTP password.
func PasswordProof(password string) Proof { return Proof{Verifier{Name: digest(password)}} }

// Accepts reports, in constant time, whether a proof is of this token.
func (v Verifier) Accepts(p Proof) bool {
	equal := func(a, b string) bool { return a != "" && subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }
	return equal(v.Name, p.Name) && (p.Secret == "" || equal(v.Secret, p.Secret))
}

// Issued is a server's record of a token that it gave out. It is stored in a file that is named after Verifier.Name.
type Issued struct {
	Version int `json:"version"`
	Verifier
	User string `json:"user,omitempty"`
	// UID, unless 0, is that of the user's account when the token was made, and Node the site's server that made it.
	UID  uint32 `json:"uid,omitempty"`
	Node string `json:"node,omitempty"`
	// Path, unless empty, is the only path that the token gives access to. Rights is a list such as "read,write".
	Path    string    `json:"path,omitempty"`
	Rights  string    `json:"rights"`
	Created time.Time `json:"created"`
	Expires time.Time `json:"expires,omitzero"`
	Note    string    `json:"note,omitempty"`
}

// ID is the short name by which users list and revoke the token.
func (i *Issued) ID() string { return IDOf(i.Name) }

// IDOf returns the id of the record with that name.
func IDOf(name string) string { return name[:min(idLength, len(name))] }

// HasID reports whether a user has given the id of the record with that name.
func HasID(name, id string) bool {
	return len(id) >= idLength && strings.HasPrefix(name, strings.ToLower(id))
}

// IsName reports whether a text has the form of a record's name.
func IsName(text string) bool {
	return len(text) == 2*sha256.Size && strings.Trim(text, "0123456789abcdef") == ""
}

// Expired reports whether the token has expired.
func (i *Issued) Expired() bool { return !i.Expires.IsZero() && time.Now().After(i.Expires) }

// TokenStore is the open directory of a server's records. A process that is handed the descriptor can read the records
// without access to the directory above, and sees each change at once.
type TokenStore struct{ Dir *os.File }

// OpenTokenStore opens the store in a server's state directory, and creates it if it is missing.
func OpenTokenStore(stateDir string) (TokenStore, error) {
	path := filepath.Join(stateDir, "tokens")
	err := MakeDir(path)
	if info, _ := os.Stat(path); err == nil && info != nil && info.Mode().Perm() != 0o755 {
		err = os.Chmod(path, 0o755)
	}
	var dir *os.File
	if err == nil {
		dir, err = os.Open(path)
	}
	if err != nil {
		return TokenStore{}, fileError(path, "cannot keep tokens there", err, "run this as the server's own user, and give it a writable directory")
	}
	return TokenStore{dir}, nil
}

// Issue records a new token for the server with that identity, and completes the record.
func (s TokenStore) Issue(id *Identity, record *Issued) (Token, error) {
	token := Token{Fingerprint: id.Fingerprint()}
	_, _ = rand.Read(token.Secret[:]) // It never fails.
	record.Version, record.Verifier, record.Created = issuedVersion, token.Verifier(), time.Now().UTC().Truncate(time.Second)
	text, err := json.Marshal(record)
	file := filepath.Join(s.Dir.Name(), record.Name+issuedSuffix)
	if err == nil {
		_, err = createOnce(file, append(text, '\n'))
	}
	if err == nil {
		err = os.Chmod(file, 0o644)
	}
	if err != nil {
		return Token{}, fileError(s.Dir.Name(), "cannot record the token", err, "check that directory")
	}
	return token, nil
}

// Read returns the record of that name. One that was revoked is fs.ErrNotExist.
func (s TokenStore) Read(name string) (*Issued, error) {
	if s.Dir == nil || !IsName(name) {
		return nil, fs.ErrNotExist
	}
	fd, err := unix.Openat(int(s.Dir.Fd()), name+issuedSuffix, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), name)
	defer file.Close()
	record := &Issued{Verifier: Verifier{Name: name}}
	if err := json.NewDecoder(io.LimitReader(file, maxFileSize)).Decode(record); err != nil {
		return nil, err
	} else if record.Version != issuedVersion {
		return nil, fmt.Errorf("its version, %d, is unknown", record.Version)
	}
	return record, nil
}

func (s TokenStore) names() (names []string, err error) {
	if s.Dir == nil {
		return nil, nil
	}
	// It is opened anew, since those who share the descriptor would share its position.
	fd, err := unix.Openat(int(s.Dir.Fd()), ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	dir := os.NewFile(uintptr(fd), s.Dir.Name())
	defer dir.Close()
	files, err := dir.Readdirnames(0)
	slices.Sort(files)
	for _, file := range files {
		if name, ok := strings.CutSuffix(file, issuedSuffix); ok {
			names = append(names, name)
		}
	}
	return names, err
}

// List returns the records, the oldest first, and the errors of those that cannot be read.
func (s TokenStore) List() (records []*Issued, failures error) {
	names, failures := s.names()
	for _, name := range names {
		if record, err := s.Read(name); err == nil {
			records = append(records, record)
		} else if !errors.Is(err, fs.ErrNotExist) {
			failures = errors.Join(failures, fileError(filepath.Join(s.Dir.Name(), name+issuedSuffix), "cannot read the record", err, "remove it"))
		}
	}
	slices.SortFunc(records, func(a, b *Issued) int { return a.Created.Compare(b.Created) })
	return records, failures
}

// Revoke removes the record with that id, durably.
func (s TokenStore) Revoke(id string) error {
	names, err := s.names()
	i := slices.IndexFunc(names, func(name string) bool { return HasID(name, id) })
	if err == nil && i < 0 {
		// The id is left out of the message, as the user may have given a whole token.
		return &job.Error{Code: job.ErrUsage, Cause: "no token has that id", Remedy: "`haul token ls` shows them"}
	} else if err == nil {
		err = os.Remove(filepath.Join(s.Dir.Name(), names[i]+issuedSuffix))
	}
	if err != nil {
		return fileError(s.Dir.Name(), "cannot revoke the token", err, "run this as the server's own user")
	}
	return syncDir(s.Dir.Name())
}
