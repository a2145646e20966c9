package overlap

import (
	"cmp"
	"context"
	"errors"
	"time"

	"haul/internal/job"
	"haul/internal/spill"
)

// Tree is a directory at any location, with all below it. Its paths are relative to that directory.
type Tree interface {
	// List calls each for every entry that is not excluded. A tree that does not exist has none.
	List(ctx context.Context, each func(job.Entry) error) error
	// Excludes reports whether List would leave out a file.
	Excludes(path string) bool
	// Mark keeps a marker in a directory while use runs. It does not call use if the directory takes no marker.
	Mark(ctx context.Context, dir string, use func(job.Marker))
	// Sees reports whether a marker is in a directory.
	Sees(ctx context.Context, dir string, marker job.Marker) (bool, error)
}

// Comparison finds out whether two trees overlap, where one of them takes no marker or cannot search for one.
//
// If they overlap, then some directory of one lists the files that the other lists at its top. A copy
// of those files would too, so a marker decides: it is made in either of the two, and looked up in the other.
type Comparison struct {
	// First is listed first, and is the first to be asked for a marker.
	First, Second Tree
	// IgnoreTimes is for a tree whose listing does not have exact times.
	IgnoreTimes bool
	// OnlyNested leaves out the question whether the two are the same directory.
	OnlyNested bool
}

// ErrUndecided is the lack of evidence whether two directories are one.
var ErrUndecided = errors.New("they list the same files, and neither takes a marker")

// Overlaps returns an error if there is no evidence either way.
func (c Comparison) Overlaps(ctx context.Context) (bool, error) {
	first, second := &inventory{Tree: c.First}, &inventory{Tree: c.Second}
	defer first.close()
	defer second.close()
	began := time.Now()
	if err := first.fill(ctx); err != nil || len(first.sample) == 0 {
		return false, err
	}
	if err := second.fill(ctx); err != nil {
		return false, err
	}
	mayBeOne := func(a, b version) bool {
		written := a.modTime.After(began) || b.modTime.After(began) // It may have changed between the two listings.
		return written || a.size == b.size && (c.IgnoreTimes || a.modTime.Unix() == b.modTime.Unix())
	}
	var shared bool
	var doubt error
	// check asks whether the inner tree is a directory of the outer one.
	check := func(inner, outer *inventory, dir string) {
		if shared {
			return
		}
		alike, err := outer.resembles(dir, inner.sample, mayBeOne)
		if alike {
			shared, err = isSameDir(ctx, directory{inner, "."}, directory{outer, dir})
		}
		doubt = cmp.Or(doubt, err)
	}
	if !c.OnlyNested {
		check(first, second, ".")
	}
	for inner, outer := range map[*inventory]*inventory{first: second, second: first} {
		err := outer.dirs.Each(ctx, func(dir []byte) error {
			check(inner, outer, string(dir))
			return nil
		})
		doubt = cmp.Or(doubt, err)
	}
	if shared {
		return true, nil
	}
	return false, doubt
}

type directory struct {
	tree Tree
	path string
}

// IsSameDir reports whether the tops of two trees are one directory. It lists neither.
func IsSameDir(ctx context.Context, a, b Tree) (bool, error) {
	return isSameDir(ctx, directory{a, "."}, directory{b, "."})
}

// isSameDir makes a marker in whichever of two directories takes one, and looks for it in the other.
func isSameDir(ctx context.Context, a, b directory) (same bool, err error) {
	err = ErrUndecided
	try := func(marked, other directory) {
		marked.tree.Mark(ctx, marked.path, func(marker job.Marker) { same, err = other.tree.Sees(ctx, other.path, marker) })
	}
	try(a, b)
	if err != nil {
		try(b, a)
	}
	return same, err
}

// inventory is what a tree has listed.
type inventory struct {
	Tree
	// dirs has the paths of the directories below the top.
	dirs spill.Log
	// files has the size and the time of each file and symlink, and sample has the first of them.
	files  spill.Table
	sample []job.Entry
}

type version struct {
	size    int64
	modTime time.Time
}

const (
	// sampleSize leaves room for the files that the other tree excludes.
	sampleSize = 1024
	// mostCompared is how many files of a sample are looked for in each directory.
	mostCompared = 16
)

func (v *inventory) fill(ctx context.Context) error {
	return v.List(ctx, func(e job.Entry) error {
		switch e.Kind {
		case job.Dir:
			_, err := v.dirs.Append([]byte(e.Path))
			return err
		case job.File, job.Symlink:
			if len(v.sample) < sampleSize {
				v.sample = append(v.sample, e)
			}
			return v.files.Put(e.Path, spill.Value{uint64(e.Size), uint64(e.ModTime.Std().UnixNano())})
		default:
			return nil
		}
	})
}

// resembles reports whether a directory has at least half of the first files of another
// tree's sample. It need not have all, since files may come and go between two listings.
func (v *inventory) resembles(dir string, sample []job.Entry, mayBeOne func(a, b version) bool) (bool, error) {
	var compared, alike int
	for i := 0; i < len(sample) && compared < mostCompared; i++ {
		e := &sample[i]
		path := job.Join(dir, e.Path)
		if v.Excludes(path) {
			continue
		}
		compared++
		own, found, err := v.files.Get(path)
		if err != nil {
			return false, err
		}
		if found && mayBeOne(version{e.Size, e.ModTime.Std()}, version{int64(own[0]), time.Unix(0, int64(own[1]))}) {
			alike++
		}
	}
	return alike > 0 && 2*alike >= compared, nil
}

func (v *inventory) close() {
	v.dirs.Close()
	v.files.Close()
}
