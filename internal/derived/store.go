package derived

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"haul/internal/auth"
)

// Dir is the store's name in a state directory.
const Dir = "derived-tokens"

const (
	suffix     = ".json"
	tempPrefix = ".new-"
	// maxRecordSize has room for the scope of any job that fits into a request.
	maxRecordSize = 8 << 20
)

// Store is the directory of a server's derived tokens, which all its nodes share. It is safe for concurrent use.
type Store struct {
	root *os.Root
	// issued has the operator's tokens, from which some records descend.
	issued auth.TokenStore

	// adding lets one record at a time be counted and written.
	adding sync.Mutex
	// mu guards summaries, which has each record that was in the directory when it was last read.
	mu        sync.Mutex
	summaries map[string]summary
}

// Open opens the store in an existing directory. The caller closes it, and keeps issued open until then.
func Open(dir string, issued auth.TokenStore) (*Store, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	return &Store{root: root, issued: issued}, nil
}

// Close releases the store, which may be nil.
func (s *Store) Close() {
	if s != nil {
		s.root.Close()
	}
}

// open opens a record's file. On NFS, only opening it shows for certain what another node has done to it.
func (s *Store) open(name string) (*os.File, fs.FileInfo, error) {
	if s == nil || !auth.IsName(name) {
		return nil, nil, fs.ErrNotExist
	}
	// The operator reads as root what the door has written, so a pipe must not block it.
	file, err := s.root.OpenFile(name+suffix, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = errors.New("it is not a regular file")
	}
	if err != nil {
		file.Close()
		return nil, nil, err
	}
	return file, info, nil
}

// Read returns the record of that name, even if it has ended. One that was revoked is fs.ErrNotExist. The store may be nil.
func (s *Store) Read(name string) (*Record, error) {
	file, info, err := s.open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	r := &Record{Ends: info.ModTime()}
	if err := json.NewDecoder(io.LimitReader(file, maxRecordSize)).Decode(r); err != nil {
		return nil, err
	}
	if r.Version != version {
		return nil, fmt.Errorf("its version, %d, is unknown", r.Version)
	}
	r.Name = name
	return r, nil
}

// HasEnded reports whether a token, or one that it descends from, has been revoked, has expired or has lapsed.
// It does not judge a password or a certificate. With an error, the answer is unknown.
func (s *Store) HasEnded(r *Record) (bool, error) {
	if r.Expired() {
		return true, nil
	}
	for _, name := range slices.Concat(r.Parents, []string{r.Name}) {
		file, info, err := s.open(name)
		if err != nil {
			return endedIfMissing(err)
		}
		file.Close()
		if time.Now().After(info.ModTime()) {
			return true, nil
		}
	}
	if r.Login.By != ByToken {
		return false, nil
	}
	_, err := s.issued.Read(r.Login.Token)
	return endedIfMissing(err)
}

func endedIfMissing(err error) (bool, error) {
	if errors.Is(err, fs.ErrNotExist) {
		return true, nil
	}
	return false, err
}

// nextEnd returns when a token ends that is made or renewed now.
func (r *Record) nextEnd() time.Time {
	if r.Job == "" {
		return r.Expires
	}
	return Earlier(time.Now().Add(r.Life), r.Expires)
}

// Earlier returns the earlier of two times, where the zero time stands for never.
func Earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// Issue records a new token for the server with that identity, durably, and completes the record.
// A record that is no job's must have an Expires. It refuses a user who has too many.
func (s *Store) Issue(id *auth.Identity, r *Record) (auth.Token, error) {
	token := auth.Token{Fingerprint: id.Fingerprint()}
	_, _ = rand.Read(token.Secret[:]) // It never fails.
	r.Version, r.Verifier, r.Created = version, token.Verifier(), time.Now().UTC()
	text, err := json.Marshal(r)
	if err != nil {
		return auth.Token{}, err
	}
	s.adding.Lock()
	defer s.adding.Unlock()
	if err := s.makeRoom(r.summary()); err != nil {
		return auth.Token{}, err
	}
	r.Ends = r.nextEnd()
	if err := s.write(r.Name, append(text, '\n'), r.Ends); err != nil {
		return auth.Token{}, err
	}
	return token, nil
}

func (s *Store) write(name string, text []byte, ends time.Time) error {
	temp := tempPrefix + rand.Text()
	file, err := s.root.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(text)
	if err == nil {
		err = file.Sync() // On NFS, data that is written back later would change the file's time.
	}
	if err == nil {
		err = setEnd(file, ends)
	}
	err = cmp.Or(err, file.Close())
	if err == nil {
		err = s.root.Rename(temp, name+suffix)
	}
	if err != nil {
		_ = s.root.Remove(temp) // Sweep removes what stays.
		return err
	}
	return s.syncDir()
}

func setEnd(file *os.File, ends time.Time) error {
	at := unix.NsecToTimeval(ends.UnixNano())
	if err := unix.Futimes(int(file.Fd()), []unix.Timeval{at, at}); err != nil {
		return err
	}
	return file.Sync()
}

func (s *Store) syncDir() error {
	dir, err := s.root.Open(".")
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := dir.Sync(); !errors.Is(err, syscall.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}

// Renew gives a job's credential its whole life again, and returns its new end. One that has been revoked or has lapsed is fs.ErrNotExist.
func (s *Store) Renew(r *Record) (time.Time, error) {
	file, info, err := s.open(r.Name)
	if err != nil {
		return time.Time{}, err
	}
	defer file.Close()
	if time.Now().After(info.ModTime()) {
		return time.Time{}, fs.ErrNotExist
	}
	ends := r.nextEnd()
	return ends, setEnd(file, ends)
}

// Remove revokes tokens durably, and with them all that descend from them. One that is gone already is no error.
func (s *Store) Remove(records ...*Record) (failures error) {
	if len(records) == 0 {
		return nil
	}
	for _, r := range records {
		if err := s.root.Remove(r.Name + suffix); !errors.Is(err, fs.ErrNotExist) {
			failures = errors.Join(failures, err)
		}
	}
	return errors.Join(failures, s.syncDir())
}

// fileNames lists the directory.
func (s *Store) fileNames() ([]string, error) {
	dir, err := s.root.Open(".")
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.Readdirnames(0)
}

func (s *Store) names() (names []string, err error) {
	files, err := s.fileNames()
	for _, file := range files {
		if name, ok := strings.CutSuffix(file, suffix); ok && auth.IsName(name) {
			names = append(names, name)
		}
	}
	return names, err
}
