package fileset

import (
	"errors"
	"path"
)

// ErrOffline is for a File to return from ReadAt if its contents are on tape and
// its Tree does not recall them. Such a member is present, and only its size is checked.
var ErrOffline = errors.New("it is offline, and reading it would recall it from tape")

// spares reports whether a member is left on tape.
func (n neighbours) spares(m Member, file File) bool {
	stored, tells := file.(interface{ Offline() bool })
	if n.Spare == nil || !tells || !stored.Offline() {
		return false
	}
	name := path.Base(m.Path)
	likelyRoot := namedLikeText(name) || n.listsDataSets && NamedLikeRoot(name)
	return !likelyRoot && n.Spare(m)
}

// IsSoundLeaf reports whether a member that a walk has left unread is whole and names no other file, as the walk assumed.
func IsSoundLeaf(name string, contents Contents) (bool, error) {
	found, err := examine(name, contents, asMember)
	if errors.Is(err, ErrBadRoot) {
		return false, nil
	}
	return err == nil && !found.refers, err
}
