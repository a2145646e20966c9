package listing

import (
	"context"
	"strconv"

	"github.com/zeebo/xxh3"

	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/storage"
)

// Name is what is known of a path that has been listed. Zero is not listed.
type Name uint64

// The flags of a Name.
const (
	listed Name = 1 << iota
	Dir
	// WasEmpty marks a directory that held nothing before this job.
	WasEmpty
	// Partial marks a directory of which the source lists only some entries.
	Partial
	// Failed marks a directory that is not ready at the destination.
	Failed
	// Linkable marks a file that later entries may be linked to.
	Linkable
	// Skipped marks a directory that the job passes over, with all that lies in it.
	Skipped
)

const (
	stateBits = 8
	// maxSpellings bounds the work for names that differ only in case.
	maxSpellings = 256
)

// IsListed is false for the zero Name.
func (n Name) IsListed() bool { return n != 0 }

// IsDir reports whether the path is a directory at the source.
func (n Name) IsDir() bool { return n&Dir != 0 }

// IsWholeDir reports whether the path is a directory of which the source lists everything that the job takes.
func (n Name) IsWholeDir() bool { return n&(Dir|Partial) == Dir }

// Claim is a name's place in the table.
type Claim struct {
	key   string
	value spill.Value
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

// Claim records an entry's name, and returns a conflict if another entry has it.
// A directory counts as failed until Ready says otherwise, and so does one that
// conflicts, so that what lies in it fails alone too.
func (l *Listing) Claim(ctx context.Context, e *job.Entry) (c Claim, conflict, err error) {
	state := listed
	if e.Kind == job.Dir {
		state |= Dir | Failed
	} else if e.Kind == job.File && e.Linked && e.LinkTo == "" {
		state |= Linkable
	}
	_, name := job.Split(e.Path)
	c.value = spill.Value{uint64(l.spellings.End())<<stateBits | uint64(state), xxh3.HashString(e.Path)}
	for place := range maxSpellings {
		c.key = chainKey(e.Path, place)
		other, taken, err := l.table.Add(c.key, c.value)
		if err != nil {
			return c, nil, err
		}
		if !taken {
			_, err = l.spellings.Append([]byte(name))
			return c, conflict, err
		}
		if other[1] == c.value[1] {
			return c, &job.Error{Cause: "two sources map to this name", Remedy: "copy them to different directories"}, nil
		}
		if conflict == nil {
			conflict, err = l.collides(ctx, e.Path, other)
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
func (l *Listing) collides(ctx context.Context, path string, other spill.Value) (conflict, err error) {
	spelling, _, err := l.spellings.At(int64(other[0] >> stateBits))
	if err != nil {
		return nil, err
	}
	dir, name := job.Split(path)
	same, err := l.Dest.SameName(ctx, dir, string(spelling), name)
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

// Ready notes that a directory which has been claimed is ready for its files, and adds it to Dirs.
func (l *Listing) Ready(c Claim, dir *job.Entry, empty bool) error {
	state := listed | Dir
	if dir.Partial {
		state |= Partial
	}
	if empty {
		state |= WasEmpty
	}
	if _, err := l.Dirs.Add(dir); err != nil {
		return err
	}
	return l.setState(c, state)
}

// Skip notes that a directory which has been claimed is not made at the destination.
func (l *Listing) Skip(c Claim, dir *job.Entry) error {
	state := listed | Dir | WasEmpty | Skipped
	if dir.Partial {
		state |= Partial
	}
	return l.setState(c, state)
}

func (l *Listing) setState(c Claim, state Name) error {
	l.lastDir = ""
	c.value[0] = c.value[0]>>stateBits<<stateBits | uint64(state)
	return l.table.Put(c.key, c.value)
}

// walk calls visit for each listed spelling of path until it returns true.
func (l *Listing) walk(path string, visit func(value spill.Value, exact bool) bool) error {
	hash := xxh3.HashString(path)
	for place := 0; ; place++ {
		value, found, err := l.table.Get(chainKey(path, place))
		if !found || err != nil {
			return err
		}
		done := visit(value, value[1] == hash)
		if done {
			return nil
		}
	}
}

// Name returns what has been listed under a path.
func (l *Listing) Name(path string) (state Name, err error) {
	err = l.walk(path, func(value spill.Value, exact bool) bool {
		if exact {
			state = Name(value[0] & (1<<stateBits - 1))
		}
		return exact
	})
	return state, err
}

// DirName is Name for a directory, whose entries come together.
func (l *Listing) DirName(path string) (_ Name, err error) {
	if path != l.lastDir {
		l.lastDir = path
		l.lastDirState, err = l.Name(path)
	}
	return l.lastDirState, err
}

// MarkUnreadable notes a path that the source could not read, so that nothing at or below it counts as an extra.
func (l *Listing) MarkUnreadable(path string) error {
	return l.unreadable.Put(chainKey(path, 0), spill.Value{})
}

func (l *Listing) isUnreadable(path string) (bool, error) {
	_, found, err := l.unreadable.Get(chainKey(path, 0))
	return found, err
}

// MayHoldExtras reports whether a directory at the destination may hold names that the source is known to lack.
// It must be called for Dirs in their order, since it passes the mark of an unreadable directory on to those inside.
func (l *Listing) MayHoldExtras(dir string) (bool, error) {
	parent, _ := job.Split(dir)
	for _, path := range []string{parent, dir} {
		unreadable, err := l.isUnreadable(path)
		if err != nil {
			return false, err
		}
		if unreadable {
			return false, l.MarkUnreadable(dir)
		}
	}
	name, err := l.Name(dir)
	return err == nil && name&(WasEmpty|Partial) == 0, err
}

// Accounts reports whether a path at the destination is one of the source's, or may be:
// under another spelling, or as one that the source could not read.
func (l *Listing) Accounts(ctx context.Context, path string) (bool, error) {
	var others []spill.Value
	var found bool
	err := l.walk(path, func(value spill.Value, exact bool) bool {
		found = exact
		if !exact {
			others = append(others, value)
		}
		return exact
	})
	if found || err != nil {
		return found, err
	}
	for _, other := range others {
		if conflict, err := l.collides(ctx, path, other); conflict != nil || err != nil {
			return true, err
		}
	}
	return l.isUnreadable(path)
}
