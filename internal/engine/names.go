package engine

import (
	"context"
	"strconv"

	"github.com/zeebo/xxh3"

	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/storage"
)

// Name is what the planner knows of a path that has been listed. Zero is not listed.
type Name uint64

const (
	isListed Name = 1 << iota
	isDirectory
	// isNew marks a directory that held nothing before this job.
	isNew
	isPartial
	isFailed
	// isFirstName marks a file that later entries may be linked to.
	isFirstName

	stateBits = 8
	// maxSpellings bounds the work for names that differ only in case.
	maxSpellings = 256
)

// IsListed is false for the zero Name.
func (n Name) IsListed() bool { return n != 0 }

// IsDir reports whether the path is a directory at the source.
func (n Name) IsDir() bool { return n&isDirectory != 0 }

// IsWholeDir reports whether the path is a directory of which the source lists everything that the job takes.
func (n Name) IsWholeDir() bool { return n&(isDirectory|isPartial) == isDirectory }

// names remembers every listed path. Names that some storage takes for the same
// share a chain of keys, so that the destination is asked only about those.
type names struct {
	dest storage.Optional
	// table maps a key to the name's place in spellings with its state, and to a hash of its path.
	table     spill.Table
	spellings spill.Log
	// unreadable holds the paths that the source could not read.
	unreadable spill.Table

	lastDir      string
	lastDirState Name
}

// nameClaim is a name's place in the table.
type nameClaim struct {
	key   string
	value spill.Value
}

func (n *names) close() {
	n.table.Close()
	n.spellings.Close()
	n.unreadable.Close()
}

func chainKey(path string, place int) string {
	dir, name := job.Split(path)
	if folded := job.Fold(name); folded != name {
		path = job.Join(dir, folded)
	}
	if place == 0 {
		return path
	}
	return path + "\x00" + strconv.Itoa(place)
}

// claim records an entry's name, and returns a conflict if another entry has it.
// A directory counts as failed until set says otherwise, and so does one that
// conflicts, so that what lies in it fails alone too.
func (n *names) claim(ctx context.Context, e *job.Entry) (c nameClaim, conflict, err error) {
	state := isListed
	if e.Kind == job.Dir {
		state |= isDirectory | isFailed
	} else if e.Kind == job.File && e.Linked && e.LinkTo == "" {
		state |= isFirstName
	}
	_, name := job.Split(e.Path)
	c.value = spill.Value{uint64(n.spellings.End())<<stateBits | uint64(state), xxh3.HashString(e.Path)}
	for place := range maxSpellings {
		c.key = chainKey(e.Path, place)
		other, taken, err := n.table.Add(c.key, c.value)
		if err != nil {
			return c, nil, err
		}
		if !taken {
			_, err = n.spellings.Append([]byte(name))
			return c, conflict, err
		}
		if other[1] == c.value[1] {
			return c, &job.Error{Cause: "two sources map to this name", Remedy: "copy them to different directories"}, nil
		}
		if conflict == nil {
			conflict, err = n.collides(ctx, e.Path, other)
			if err != nil {
				return c, nil, err
			}
		}
	}
	return c, nil, &job.Error{
		Code:   job.ErrFailed,
		Path:   e.Path,
		Cause:  "more than " + strconv.Itoa(maxSpellings) + " names in one directory differ only in case",
		Remedy: "rename or exclude them",
	}
}

// collides returns a conflict unless the destination is known to keep path apart from another spelling.
func (n *names) collides(ctx context.Context, path string, other spill.Value) (conflict, err error) {
	spelling, _, err := n.spellings.At(int64(other[0] >> stateBits))
	if err != nil {
		return nil, err
	}
	dir, name := job.Split(path)
	same, err := n.dest.SameName(ctx, dir, string(spelling), name)
	switch {
	case storage.IsFatal(err):
		return nil, err
	case same:
		return &job.Error{
			Cause:  "two sources map to one name: the destination does not tell this one from " + strconv.Quote(string(spelling)),
			Remedy: "rename one of them, or use storage that keeps letter case apart",
		}, nil
	}
	return err, nil
}

func (n *names) set(c nameClaim, state Name) error {
	n.lastDir = ""
	c.value[0] = c.value[0]>>stateBits<<stateBits | uint64(state|isListed)
	return n.table.Put(c.key, c.value)
}

// walk calls visit for each listed spelling of path until it returns true.
func (n *names) walk(path string, visit func(value spill.Value, exact bool) bool) error {
	hash := xxh3.HashString(path)
	for place := 0; ; place++ {
		value, found, err := n.table.Get(chainKey(path, place))
		if !found || err != nil || visit(value, value[1] == hash) {
			return err
		}
	}
}

func (n *names) get(path string) (state Name, err error) {
	err = n.walk(path, func(value spill.Value, exact bool) bool {
		if exact {
			state = Name(value[0] & (1<<stateBits - 1))
		}
		return exact
	})
	return state, err
}

// getDir is get for a directory, whose entries come together.
func (n *names) getDir(path string) (_ Name, err error) {
	if path != n.lastDir {
		n.lastDir = path
		n.lastDirState, err = n.get(path)
	}
	return n.lastDirState, err
}

func (n *names) markUnreadable(path string) error {
	return n.unreadable.Put(chainKey(path, 0), spill.Value{})
}

func (n *names) isUnreadable(path string) (bool, error) {
	_, found, err := n.unreadable.Get(chainKey(path, 0))
	return found, err
}

// accounts reports whether a name at the destination is, or may be, one of the source's.
func (n *names) accounts(ctx context.Context, path string) (bool, error) {
	var others []spill.Value
	var listed bool
	err := n.walk(path, func(value spill.Value, exact bool) bool {
		listed = exact
		if !exact {
			others = append(others, value)
		}
		return exact
	})
	if listed || err != nil {
		return listed, err
	}
	for _, other := range others {
		if conflict, err := n.collides(ctx, path, other); conflict != nil || err != nil {
			return true, err
		}
	}
	return n.isUnreadable(path)
}
