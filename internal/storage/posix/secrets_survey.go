package posix

import (
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
)

// maxRemembered bounds each part of a SecretList, which grows when keys are renewed and logs rotated.
// Each list names anew all that the server uses, so only what it has retired drops out.
const maxRemembered = 256

// Secret is a file or directory of a server's own.
type Secret struct {
	// Path is absolute.
	Path string
	// Pattern says that the last name of Path is a pattern for path.Match.
	Pattern bool
	// MayComeLater lets clients make the missing directories of Path. Otherwise the first missing name is reserved.
	MayComeLater bool
	// HeldOpen says that the server writes to the file until its next list, wherever that is moved.
	HeldOpen bool
}

// SecretList is what a server tells its workers. Beside the paths it has what the server found
// there, since a worker may be unable to search those directories, and a file may be moved later.
type SecretList struct {
	Secrets []Secret
	Places  []secretPlace
	Files   []secretFile
	// HeldOpen has the files that are secrets in any version. Once closed, their inodes may pass to others, so only the latest list counts.
	HeldOpen []secretInode
}

// secretPlace is a name, or a pattern of names, in the directory with that device and inode.
type secretPlace struct {
	Device, Inode uint64
	Name          string
	Pattern       bool
	Secrecy       secrecy
}

func (p secretPlace) matches(name string) bool {
	if !p.Pattern {
		return p.Name == name
	}
	matches, _ := path.Match(p.Name, name) // A malformed pattern matches nothing.
	return matches
}

type secretInode struct{ Device, Inode uint64 }

// secretFile is a version of a file. Its size and time tell it from a later file with the same inode.
type secretFile struct {
	Device, Inode uint64
	Size          int64
	ModTime       job.Time
}

func secretFileOf(info *storage.Info) secretFile {
	return secretFile{info.ID.Device, info.ID.Inode, info.Size, info.ModTime}
}

// With returns the list with further secrets, and with what all their paths lead to now.
func (l SecretList) With(secrets ...Secret) SecretList {
	l = l.merge(SecretList{Secrets: secrets})
	var now SecretList
	survey := surveySecrets(SecretList{Secrets: l.Secrets})
	for _, places := range survey.places {
		now.Places = append(now.Places, places...)
	}
	for _, f := range survey.found {
		if f.info != nil && f.info.Kind == job.File && f.secrecy == hidden {
			now.Files = append(now.Files, secretFileOf(f.info))
		}
	}
	for _, secret := range secrets {
		if !secret.HeldOpen {
			continue
		}
		var st unix.Stat_t
		err := ignoringEINTR(func() error { return unix.Stat(secret.Path, &st) })
		if file := infoOf(&st); err == nil && file.Kind == job.File {
			now.HeldOpen = append(now.HeldOpen, secretInode{file.ID.Device, file.ID.Inode})
		}
	}
	return l.merge(now)
}

func (l SecretList) merge(other SecretList) SecretList {
	return SecretList{latestOf(l.Secrets, other.Secrets), latestOf(l.Places, other.Places), latestOf(l.Files, other.Files), other.HeldOpen}
}

// latestOf returns a new list with the values of both, less the oldest if they are too many.
func latestOf[T comparable](older, newer []T) []T {
	all := slices.DeleteFunc(slices.Clone(older), func(value T) bool { return slices.Contains(newer, value) })
	all = append(all, newer...)
	return all[max(len(all)-max(maxRemembered, len(newer)), 0):]
}

// secretSurvey is where the secrets lay at one moment. It does not change.
type secretSurvey struct {
	began  time.Time
	places map[storage.FileID][]secretPlace
	byID   map[storage.FileID]secrecy
	found  []foundName
	files  []secretFile
	// awaited has the names that follow a missing directory in a secret's path. The survey cannot know their places.
	awaited []string
	// patterns are free of symlinks. The files that match them may be many, so
	// matching looks them up only when a file with several names is judged.
	patterns []string
	matching func() map[storage.FileID]bool
}

// foundName is one step of a secret's path.
type foundName struct {
	dir storage.FileID
	// path has no symlink above name.
	path, name string
	// info is nil if nothing has the name.
	info    *storage.Info
	secrecy secrecy
}

func (f *foundName) spelledLike(name string) bool { return strings.EqualFold(f.name, name) }

func surveySecrets(known SecretList) *secretSurvey {
	s := &secretSurvey{began: time.Now(), places: make(map[storage.FileID][]secretPlace), byID: make(map[storage.FileID]secrecy), files: known.Files}
	s.matching = sync.OnceValue(s.findMatching)
	for _, place := range known.Places {
		s.addPlace(place)
	}
	for _, file := range known.HeldOpen {
		s.byID[storage.FileID{Device: file.Device, Inode: file.Inode}] = hidden
	}
	seen := make(map[string]*storage.Info)
	for _, secret := range known.Secrets {
		beyond := s.trace(secret, seen)
		// What lies in another secret is hidden with that. Its names may be common, and each use of an awaited name costs a survey.
		holds := func(other Secret) bool { return strings.HasPrefix(secret.Path, other.Path+"/") }
		if len(beyond) > 0 && !slices.ContainsFunc(known.Secrets, holds) {
			s.awaited = append(s.awaited, beyond...)
		}
	}
	return s
}

func (s *secretSurvey) addPlace(place secretPlace) {
	dir := storage.FileID{Device: place.Device, Inode: place.Inode}
	if !slices.Contains(s.places[dir], place) {
		s.places[dir] = append(s.places[dir], place)
	}
}

// trace follows a secret's path as the kernel would, as far as it can, and notes each name
// that it passes. Seen has the paths that have been looked up, since most secrets share them.
// It returns the names that follow a missing directory which may yet be made.
func (s *secretSurvey) trace(secret Secret, seen map[string]*storage.Info) (beyond []string) {
	look := func(path string) (info *storage.Info, err error) {
		if seen[path] == nil {
			seen[path], err = lookCached(path)
		}
		return seen[path], err
	}
	dirPath, names := "/", splitNames(secret.Path)
	for links := 0; len(names) > 0 && links <= maxSymlinks; {
		name := names[0]
		names = names[1:]
		next := path.Join(dirPath, name)
		if name == ".." {
			dirPath = next
			continue
		}
		dir, err := look(dirPath)
		if err != nil || next == "/proc" || next == "/dev/fd" { // These lead elsewhere in each process.
			return nil
		}
		place := secretPlace{Device: dir.ID.Device, Inode: dir.ID.Inode, Name: name, Secrecy: leadsToSecret}
		if len(names) == 0 && secret.Pattern {
			place.Pattern, place.Secrecy = true, hidden
			s.addPlace(place)
			s.patterns = append(s.patterns, next)
			return nil
		}
		info, err := look(next)
		switch missing := isErrno(err, unix.ENOENT); {
		case len(names) == 0, missing && !secret.MayComeLater:
			place.Secrecy = hidden
		case missing:
			beyond = names
		}
		s.addPlace(place)
		s.addFound(foundName{dir.ID, next, name, info, place.Secrecy})
		switch {
		case err != nil:
			return beyond
		case info.Kind != job.Symlink:
			dirPath = next
			continue
		case path.IsAbs(info.Target):
			dirPath = "/"
		}
		links++
		names = append(splitNames(info.Target), names...)
	}
	return nil
}

// lookCached describes a path without following it. Surveys are frequent, so it lets a network file system answer from its cache.
func lookCached(path string) (*storage.Info, error) {
	var st unix.Stat_t
	err := ignoringEINTR(func() error { return unix.Lstat(path, &st) })
	if err != nil {
		return nil, err
	}
	info := infoOf(&st)
	if info.Kind == job.Symlink {
		info.Target, err = readLink(unix.AT_FDCWD, path)
	}
	return &info, err
}

func splitNames(path string) []string {
	return slices.DeleteFunc(strings.Split(path, "/"), func(name string) bool { return name == "" || name == "." })
}

func (s *secretSurvey) addFound(f foundName) {
	if !slices.Contains(s.found, f) {
		s.found = append(s.found, f)
	}
	if f.info != nil {
		s.byID[f.info.ID] = max(s.byID[f.info.ID], f.secrecy)
	}
}

func (s *secretSurvey) findMatching() map[storage.FileID]bool {
	ids := make(map[storage.FileID]bool)
	for _, pattern := range s.patterns {
		dir, namePattern := path.Split(pattern)
		entries, _ := os.ReadDir(dir) // What cannot be listed is still hidden by its place.
		for _, entry := range entries {
			if matches, _ := path.Match(namePattern, entry.Name()); !matches {
				continue
			}
			if info, err := lookCached(dir + entry.Name()); err == nil {
				ids[info.ID] = true
			}
		}
	}
	return ids
}

// predates reports whether a file may have changed since the survey began. A time
// in the future comes from another host's clock, and would call for surveys without end.
func (s *secretSurvey) predates(info *storage.Info) bool {
	changed := info.ChangeTime.Std()
	return s.began.Before(changed.Add(storage.ClockTick(info.ChangeTime))) && !changed.After(time.Now())
}

// awaits reports whether a name may be a secret's in a directory that has been made since the survey.
func (s *secretSurvey) awaits(name string) bool {
	return slices.ContainsFunc(s.awaited, func(awaited string) bool { return strings.EqualFold(awaited, name) })
}

// hasSpelling reports whether a name is spelled like any step of a secret's path.
func (s *secretSurvey) hasSpelling(name string) bool {
	for i := range s.found {
		if s.found[i].spelledLike(name) {
			return true
		}
	}
	return false
}

// secrecyOfPlace goes by a name's directory and its exact spelling alone.
func (s *secretSurvey) secrecyOfPlace(dir *directory, name string) secrecy {
	verdict := ordinary
	for _, place := range s.places[dir.id] {
		if place.matches(name) {
			verdict = max(verdict, place.Secrecy)
		}
	}
	return verdict
}

func (s *secretSurvey) secrecyOf(dir *directory, name string, info *storage.Info) secrecy {
	verdict := s.secrecyOfPlace(dir, name)
	for i := range s.found {
		if f := &s.found[i]; f.secrecy > verdict && (f.spelledLike(name) || hasSeveralNames(f.info) && hasSeveralNames(info)) && f.isAlias(dir, info) {
			verdict = f.secrecy
		}
	}
	if info == nil {
		return verdict
	}
	if info.Kind == job.File && slices.Contains(s.files, secretFileOf(info)) || hasSeveralNames(info) && s.matching()[info.ID] {
		return hidden
	}
	return max(verdict, s.byID[info.ID])
}

func hasSeveralNames(info *storage.Info) bool {
	return info != nil && info.Kind == job.File && info.Links > 1
}

// isAlias reports whether a name that may be another for this one is so, where inode numbers do not tell.
func (f *foundName) isAlias(dir *directory, info *storage.Info) bool {
	if f.info == nil || info == nil {
		// If both are missing, there is no telling whether the directory folds case.
		return f.info == nil && info == nil && f.dir == dir.id
	}
	if classify(dir.fd) != sharedStorage {
		return false
	}
	// A FUSE, overlay or network mount may show the secret under inode numbers of its own.
	// No copy has its change time. A mount that has no change times gives the other time for it.
	now, err := lookAt(unix.AT_FDCWD, f.path)
	return err == nil && now.Kind == info.Kind && now.ModTime == info.ModTime &&
		(now.Kind == job.Dir || now.Size == info.Size) &&
		(now.ChangeTime == info.ChangeTime || info.ChangeTime == info.ModTime)
}
