package derived

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"syscall"
	"testing"
	"time"

	"haul/internal/access"
	"haul/internal/auth"
	"haul/internal/job"
	"haul/internal/lab/check"
)

type testStore struct {
	*Store
	t        *testing.T
	dir      string
	identity *auth.Identity
}

func newStore(t *testing.T) testStore {
	t.Parallel()
	dir := t.TempDir()
	identity, err := auth.LoadKey(filepath.Join(t.TempDir(), "key"))
	check.Must(t, err)
	store, err := Open(dir, auth.TokenStore{})
	check.Must(t, err)
	t.Cleanup(store.Close)
	return testStore{store, t, dir, identity}
}

func (s testStore) tryIssue(user string, parents ...string) (*Record, error) {
	r := &Record{Issued: auth.Issued{User: user, Expires: time.Now().Add(time.Hour)}, Parents: parents}
	_, err := s.Issue(s.identity, r)
	return r, err
}

func (s testStore) issue(user string, parents ...string) *Record {
	r, err := s.tryIssue(user, parents...)
	check.Must(s.t, err)
	return r
}

func (s testStore) makeOld(file string) {
	check.Must(s.t, os.Chtimes(filepath.Join(s.dir, file), time.Time{}, time.Now().Add(-2*time.Hour)))
}

func TestASweepRemovesOnlyWhatHasEnded(t *testing.T) {
	s := newStore(t)
	live, expired, revoked := s.issue("ann"), s.issue("ann"), s.issue("bob")
	s.issue("ann", expired.Name)
	s.issue("bob", revoked.Name)
	s.makeOld(expired.Name + suffix)
	check.Must(t, s.Remove(revoked))
	newer, pipe := PasswordDigest("newer")+suffix, PasswordDigest("pipe")+suffix
	check.Must(t, syscall.Mkfifo(filepath.Join(s.dir, pipe), 0o600))
	for _, file := range []string{newer, tempPrefix + "crashed"} {
		check.Must(t, os.WriteFile(filepath.Join(s.dir, file), []byte(`{"version":2}`), 0o600))
		s.makeOld(file)
	}
	err := s.Sweep(AllUsers)
	check.Error(t, err, job.ErrUsage, "cannot read the record")
	left, _ := os.ReadDir(s.dir)
	if records, _ := s.List(AllUsers); len(left) != 3 || len(records) != 1 || records[0].Name != live.Name {
		t.Errorf("it has left %v", left)
	}
}

func TestAUsersTokensAreLimited(t *testing.T) {
	s := newStore(t)
	first := s.issue("ann")
	text, err := os.ReadFile(filepath.Join(s.dir, first.Name+suffix))
	check.Must(t, err)
	for i := range MaxTokens - 1 { // Another node has made these.
		file := filepath.Join(s.dir, PasswordDigest(string(rune(i)))+suffix)
		check.Must(t, os.WriteFile(file, text, 0o600))
		check.Must(t, os.Chtimes(file, time.Time{}, first.Ends))
	}
	_, err = s.tryIssue("ann")
	check.Error(t, err, job.ErrRefused, "limit of 100 tokens")
	s.issue("bob")
	s.makeOld(first.Name + suffix)
	s.issue("ann")

	large := summary{user: "ann", isJob: true, size: maxScopeBytes}
	check.Must(t, s.checkRoom(large))
	_, err = s.Issue(s.identity, &Record{Issued: auth.Issued{User: "ann"}, Job: "job1", Life: time.Hour, EncodedScope: []byte{0xa0}})
	check.Must(t, err)
	check.Error(t, s.checkRoom(large), job.ErrRefused, "credentials of jobs")
}

func TestAJobsRecordKeepsAnyPathAndIsNotRenewedOnceItHasEnded(t *testing.T) {
	s := newStore(t)
	scope := &access.Scope{Dest: &access.DestScope{Path: "caf\xe9\n", Names: access.Paths{Patterns: []string{"*"}}}}
	r := &Record{Job: "job1", Life: time.Hour}
	check.Must(t, r.SetScope(scope))
	_, err := s.Issue(s.identity, r)
	check.Must(t, err)
	read, err := s.Read(r.Name)
	check.Must(t, err)
	if got, err := read.Scope(); err != nil || !reflect.DeepEqual(got, scope) {
		t.Errorf("the scope is %+v, %v", got, err)
	}
	s.makeOld(r.Name + suffix)
	_, errLapsed := s.Renew(r)
	check.Must(t, s.Remove(r))
	if _, errRevoked := s.Renew(r); !errors.Is(errLapsed, fs.ErrNotExist) || !errors.Is(errRevoked, fs.ErrNotExist) {
		t.Errorf("renewals give %v and %v", errLapsed, errRevoked)
	}
}

func TestASocketIsTakenOnlyFromADeadServer(t *testing.T) {
	t.Chdir(t.TempDir()) // A socket's path is short.
	first, err := Listen("run/socket")
	check.Must(t, err)
	if _, err := Listen("run/socket"); err == nil {
		t.Error("a second server has taken the socket")
	}
	first.Close()
	second, err := Listen("run/socket")
	check.Must(t, err)
	second.Close()
	check.Must(t, os.WriteFile("file", nil, 0o600))
	if _, err := Listen("file"); err == nil {
		t.Error("a file has been replaced")
	}
}
