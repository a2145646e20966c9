package fileset

import (
	"errors"
	"path"
)

// ErrOffline is for a File to return from ReadAt if its contents are on tape and
// its Tree does not recall them. Such a member is present, and only its size is checked.
var ErrOffline = errors.New("it is offline, and reading it would recall it from tape")

// skipsOffline reports whether a member is on tape and should be left unread.
func (d rootDir) skipsOffline(m Member, file File) bool {
	stored, tells := file.(interface{ Offline() bool })
	if d.SkipOffline == nil || !tells || !stored.Offline() {
		return false
	}
	name := path.Base(m.Path)
	likelyRoot := namedLikeText(name) || d.listsDataSets && NamedLikeRoot(name)
	return !likelyRoot && d.SkipOffline(m)
}

// IsIntactLeaf checks a member that a walk left unread. It reports whether the member is intact and names no other
// file, as the walk assumed.
func IsIntactLeaf(name string, contents Contents) (bool, error) {
	found, err := examine(name, contents, asMember)
	if errors.Is(err, ErrBadRoot) {
		return false, nil
	}
	return err == nil && !found.isRoot, err
}
