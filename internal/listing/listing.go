// Package listing is a receiver's account of the entries that its sender has listed. A Scope refuses those that were
// not asked for, a Window bounds how many are in hand, a Listing remembers all their names, and a Ledger knows
// how far each path is from being in place. What grows with the job moves to disk.
package listing

import (
	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/storage"
)

// Listing is what the sender has listed so far. Only the planner's goroutine may use it, and so those
// methods of a Publisher that the planner calls. Tops does not change, and may be read by any.
type Listing struct {
	// Tops maps the first element of each operand's name to whether it is a directory.
	Tops   map[string]bool
	Window *Window
	// Dest says which names the destination takes for the same.
	Dest storage.Optional

	// Complete says that the list has ended.
	Complete bool
	// hasContents says of each operand that is read whether it holds more than a new file system does.
	hasContents map[string]bool
	// Dirs are the directories that are ready at the destination, parents first.
	Dirs Log
	// Followers are the further names of hard-linked files.
	Followers Log
	// Blocked are the files whose name a directory has at the destination, until the deletions are done.
	Blocked Log

	// table maps a key to the name's place in spellings with its state, and to a hash of its path. Names that
	// some storage takes for the same share a chain of keys, so that the destination is asked only about those.
	table     spill.Table
	spellings spill.Log
	// unreadable holds the paths that the source could not read.
	unreadable spill.Table

	lastDir      string
	lastDirState Name
}

// Close releases the tables.
func (l *Listing) Close() {
	l.Dirs.Clear()
	l.Followers.Clear()
	l.Blocked.Clear()
	l.table.Close()
	l.spellings.Close()
	l.unreadable.Close()
}

// NoteListed is told of each path that the sender lists, readable or not.
func (l *Listing) NoteListed(path string) {
	dir, name := job.Split(path)
	if has, isOperand := l.hasContents[dir]; isOperand && !has && name != "." && name != "lost+found" {
		l.hasContents[dir] = true
	}
}

// IsOperand reports whether a directory is an operand that is read, and if so whether the source has listed nothing in it.
func (l *Listing) IsOperand(dir string) (isOperand, isEmpty bool) {
	has, isOperand := l.hasContents[dir]
	return isOperand, isOperand && !has
}

// FarAhead reports whether the list has ended, or is half a window ahead of the files that are done.
func (l *Listing) FarAhead() bool { return l.Complete || l.Window.InHand() >= l.Window.size()/2 }

// NotLinked is the detail of StateLate for a file that is no further name of another.
const NotLinked = -1

// FirstName takes the detail of StateLate. It returns the path that the file will be linked to, or nothing if it has its own data.
func (l *Listing) FirstName(detail int64) (string, error) {
	if detail == NotLinked {
		return "", nil
	}
	e, err := l.Followers.At(detail)
	if err != nil {
		return "", err
	}
	return e.LinkTo, nil
}

// CoversWhole reports whether the source has listed a directory with all that it holds.
func (l *Listing) CoversWhole(dir string) bool {
	name, err := l.Name(dir)
	return err == nil && name.IsWholeDir()
}
