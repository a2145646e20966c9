package posix

import (
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"haul/internal/storage"
)

// surveyLifetime is how long a running job relies on one look at where the secrets lie.
const surveyLifetime = time.Second

// secrecy is how a name relates to a server's secrets.
type secrecy uint8

const (
	ordinary secrecy = iota
	// leadsToSecret is a directory or symlink in a secret's path. Clients may use it, and make a missing directory, but not
	// remove, rename or replace it: that would move the secret, or put another file in its place.
	leadsToSecret
	// hidden is a secret under any of its names. It does not exist for clients.
	hidden
)

// Secrets hides a server's own files in the exports that are opened with it. A secret is
// recognised by its directory and name, which holds before it exists and after it is replaced,
// and by its inode, which holds for hard links, bind mounts and other spellings.
//
// The zero value and nil hide nothing. It is safe for concurrent use.
type Secrets struct {
	mu    sync.Mutex
	known SecretList
	// latest is nil when a new survey is due. It changes only under mu.
	latest atomic.Pointer[secretSurvey]
}

// Add hides what a list names, beside what is hidden already. A secret is never shown again, since a retired key is still a key.
func (s *Secrets) Add(list SecretList) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.known = s.known.merge(list)
	s.latest.Store(nil)
}

// expire makes the next lookup survey the secrets again.
func (s *Secrets) expire() {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.latest.Store(nil)
}

// survey returns where the secrets lie. If changed is not nil, the survey is later than that file's last change.
func (s *Secrets) survey(changed *storage.Info) *secretSurvey {
	serves := func(survey *secretSurvey) bool {
		return survey != nil && time.Since(survey.began) <= surveyLifetime && (changed == nil || !survey.predates(changed))
	}
	if latest := s.latest.Load(); serves(latest) {
		return latest
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !serves(s.latest.Load()) {
		s.latest.Store(surveySecrets(s.known))
	}
	return s.latest.Load()
}

// surveyFor returns a survey that knows all places of that name.
func (s *Secrets) surveyFor(name string) *secretSurvey {
	survey := s.survey(nil)
	if !survey.awaits(name) {
		return survey
	}
	s.expire()
	return s.survey(nil)
}

// secrecyOf classifies a name in a directory. Info is what has the name, or nil if nothing does.
func (s *Secrets) secrecyOf(dir *directory, name string, info *storage.Info) secrecy {
	if s == nil {
		return ordinary
	}
	verdict := s.surveyFor(name).secrecyOf(dir, name, info)
	if verdict != ordinary && info != nil {
		// The inode may have been a secret's, and passed to another file since the survey.
		verdict = s.survey(info).secrecyOf(dir, name, info)
	}
	return verdict
}

// secrecyOfName is secrecyOf for a name that has not been looked up. It makes a system call only for
// a name that is spelled like a secret's, and so does not recognise a hard link.
func (s *Secrets) secrecyOfName(dir *directory, name string) secrecy {
	if s == nil {
		return ordinary
	}
	if survey := s.surveyFor(name); !survey.hasSpelling(name) {
		return survey.secrecyOfPlace(dir, name)
	}
	info, _ := lookAt(dir.fd, name) // The caller meets any error itself.
	return s.secrecyOf(dir, name, info)
}

// hides reports whether a name is a secret's. Info is what has the name, or nil if nothing does.
func (dir *directory) hides(name string, info *storage.Info) bool {
	if dir.secrets == nil || name == "." {
		return false
	}
	if hasSeveralNames(info) {
		dir.secrets.survey(info) // It may have become a secret's other name a moment ago.
	}
	return dir.secrets.secrecyOf(dir, name, info) == hidden
}

// look is lookAt for a name that a client may see. For a secret it fails as for a missing file.
func (dir *directory) look(name string) (*storage.Info, error) {
	info, err := lookAt(dir.fd, name)
	if err == nil && dir.hides(name, info) {
		return nil, unix.ENOENT
	}
	return info, err
}

// lookToWrite is lookAt for a name that a job may write. For a secret it fails with ErrReserved.
func (dir *directory) lookToWrite(name string) (*storage.Info, error) {
	info, err := lookAt(dir.fd, name)
	if err != nil || name == "." {
		return info, err
	}
	verdict := dir.secrets.secrecyOf(dir, name, info)
	if verdict == hidden {
		return nil, storage.ErrReserved
	}
	info.LeadsToSecret = verdict == leadsToSecret
	return info, nil
}

// checkUse fails with ErrReserved if a name is a secret's, whether or not that exists.
func (dir *directory) checkUse(name string) error {
	if dir.secrets.secrecyOfName(dir, name) == hidden {
		return storage.ErrReserved
	}
	return nil
}

// checkChange fails with ErrReserved if a name may not be replaced, renamed, removed, or given to anything but a new directory.
func (dir *directory) checkChange(name string) error {
	if dir.secrets.secrecyOfName(dir, name) != ordinary {
		return storage.ErrReserved
	}
	return nil
}

// hidesDir reports whether an open directory is a secret, however it was reached. The top of an
// export never is: its operator has chosen to serve it, and the secrets in it are hidden one by one.
func (e *Export) hidesDir(info *storage.Info) bool {
	return info.ID != e.id && e.secrets.secrecyOf(&directory{fd: -1}, "", info) == hidden
}
