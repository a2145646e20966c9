package fileset

import (
	"cmp"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"haul/fileset/internal/format"
)

const (
	// untestedNames is how many names a root may give before the first is checked for existence.
	untestedNames = 4096
	// sampleEvery is how many names pass unchecked after a sampled file was found to exist.
	sampleEvery = 256
	// sparseAfter is how many absent files in a row make a set sparse.
	sparseAfter = 8
	// maxAbsentNames, plus the root's size in bytes, bounds the absent names that are looked up one by one.
	maxAbsentNames = 100_000
)

// refCollector stores the references of one root, at a cost in proportion to the files that exist. A few bytes of a
// root can count millions of members, and each would otherwise be stored, opened and reported.
//
// At first it stores every name, and checks that a sample of them exist. Once the set proves sparse, it looks names up
// in the listings of their directories, and stores each run of absent files as one reference.
type refCollector struct {
	dir   rootDir
	store *refStore
	list  *refList
	// untested is how many names pass before the next sample, and misses counts the absent samples in a row.
	untested, misses int
	// sampleErr is why the last sample could not be opened, if it may exist.
	sampleErr error
	// listings has the names in each directory, in lower case for the file systems that ignore it.
	listings map[string]map[string]struct{}
	// absent has the hashes of the names that were found absent. There may be up to limit of them.
	absent map[uint64]struct{}
	limit  int64
	// run is the current run of absent files. Its Name is empty if there is none.
	run format.Ref
}

func newRefCollector(dir rootDir, store *refStore, list *refList, rootSize int64) *refCollector {
	return &refCollector{dir: dir, store: store, list: list, untested: untestedNames, limit: maxAbsentNames + rootSize}
}

func (c *refCollector) sparse() bool { return c.misses == sparseAfter }

// add takes the root's next reference. The caller must call flush after the last.
func (c *refCollector) add(ref format.Ref) error {
	if !c.sparse() {
		c.sample(ref)
		return c.store.add(c.list, ref)
	}
	if ref.More > 0 {
		return c.extendRun(ref)
	}
	exists, err := c.mayExist(ref)
	if err != nil {
		return err
	}
	known, err := c.store.has(c.list, ref.Name)
	if err != nil {
		return err
	}
	if exists || known {
		return cmp.Or(c.flush(), c.store.add(c.list, ref))
	}
	hash := xxh3.HashString(ref.Name)
	if _, again := c.absent[hash]; again {
		return nil
	}
	if int64(len(c.absent)) == c.limit {
		return format.Unsupported("over %d of the files that it names are missing, and haul does not look for the rest", c.limit)
	}
	c.absent[hash] = struct{}{}
	ref.LastPiece = ref.Piece
	return c.extendRun(ref)
}

func (c *refCollector) sample(ref format.Ref) {
	if c.untested > 0 {
		c.untested--
		return
	}
	_, _, file, err := c.dir.find(ref)
	if err == nil {
		file.Close()
		c.untested, c.misses, c.sampleErr = sampleEvery, 0, nil
		return
	}
	if !isNotInTree(err) {
		c.sampleErr = cmp.Or(c.sampleErr, err)
	}
	c.misses++
	if c.sparse() {
		c.listings, c.absent = map[string]map[string]struct{}{}, map[uint64]struct{}{}
	}
}

// isNotInTree reports whether an error says that a file is missing or lies outside the Tree.
func isNotInTree(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrOutside) }

// extendRun adds an absent file to the current run, or starts a new run. The pieces of a run are consecutive, so that
// a subset can tell from the first and the last whether it needs any of them.
func (c *refCollector) extendRun(ref format.Ref) error {
	run := &c.run
	follows := ref.Piece == run.Piece || run.Piece >= 0 && ref.Piece >= run.Piece && ref.Piece <= run.LastPiece+1
	if run.Name != "" && follows && ref.Need == run.Need {
		run.More, run.LastPiece = run.More+1+ref.More, max(run.LastPiece, ref.LastPiece)
		return nil
	}
	err := c.flush()
	c.run = ref
	return err
}

// flush stores the run that is being gathered.
func (c *refCollector) flush() error {
	run := c.run
	if run.Name == "" {
		return nil
	}
	c.run = format.Ref{}
	return c.store.add(c.list, run)
}

func (c *refCollector) mayExist(ref format.Ref) (bool, error) {
	for _, name := range ref.Candidates() {
		dir, base := path.Split(name)
		names, err := c.listing(dir)
		if _, listed := names[strings.ToLower(base)]; listed || err != nil {
			return listed, err
		}
	}
	return false, nil
}

// listing returns the names in a directory, which is empty or ends in a slash. One that is missing has none.
func (c *refCollector) listing(dir string) (map[string]struct{}, error) {
	if names, known := c.listings[dir]; known {
		return names, nil
	}
	var names map[string]struct{}
	err := c.dir.List(dir+".", func(name string, _ bool) error {
		if names == nil {
			names = map[string]struct{}{}
		}
		names[strings.ToLower(name)] = struct{}{}
		return nil
	})
	if err != nil && !isNotInTree(err) {
		return nil, cmp.Or(c.sampleErr, err)
	}
	c.listings[dir] = names
	return names, nil
}

// series implements format.Root.Sparse. It emits the files one by one until the set proves sparse. Then it emits those
// that the directory lists, and one reference for each gap between them.
func (c *refCollector) series(series format.Series) error {
	if series.End-series.First > untestedNames {
		c.untested = 0
	}
	for ; series.First < series.End && !c.sparse(); series.First++ {
		if err := series.Emit(series.Ref(series.First)); err != nil {
			return err
		}
	}
	if series.First >= series.End {
		return nil
	}
	numbers, err := c.listedNumbers(series)
	if err != nil {
		return err
	}
	next := series.First
	for _, number := range append(numbers, series.End) {
		if number > next {
			gap := series.Ref(next)
			gap.More, gap.LastPiece = int(number-next-1), int(number-1)
			if err := series.Emit(gap); err != nil {
				return err
			}
		}
		if number < series.End {
			if err := series.Emit(series.Ref(number)); err != nil {
				return err
			}
		}
		next = number + 1
	}
	return nil
}

// listedNumbers returns, in order, the numbers in a series whose files may exist.
func (c *refCollector) listedNumbers(series format.Series) ([]int64, error) {
	// The names of these two numbers first differ where the number begins, which gives the prefix of all names.
	const lowest, beyondAny = 0, 99_999_999
	var numbers []int64
	low, high := series.Ref(lowest).Candidates(), series.Ref(beyondAny).Candidates()
	for i := range min(len(low), len(high)) {
		dir, before := path.Split(commonPrefix(low[i], high[i]))
		names, err := c.listing(dir)
		if err != nil {
			return nil, err
		}
		before = strings.ToLower(before)
		for name := range names {
			for _, n := range numbersAfter(name, before) {
				if n >= series.First && n < series.End && matchesEntry(series.Ref(n).Candidates(), dir+name) {
					numbers = append(numbers, n)
				}
			}
		}
	}
	slices.Sort(numbers)
	return slices.Compact(numbers), nil
}

func commonPrefix(a, b string) string {
	n := 0
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return a[:n]
}

// numbersAfter returns the numbers that may follow a prefix in a name. The text behind a number may begin with digits too.
func numbersAfter(name, prefix string) (numbers []int64) {
	rest, found := strings.CutPrefix(name, prefix)
	if !found {
		return nil
	}
	var n int64
	for _, c := range []byte(strings.TrimLeft(rest, " ")) {
		if c < '0' || c > '9' || n > MaxMembers {
			break
		}
		n = 10*n + int64(c-'0')
		numbers = append(numbers, n)
	}
	return slices.Compact(numbers)
}

// matchesEntry reports whether a directory entry is one of the names, a directory above one, or the sidecar of one.
func matchesEntry(names []string, entry string) bool {
	entry = strings.ToLower(entry)
	return slices.ContainsFunc(names, func(name string) bool {
		name = strings.ToLower(name)
		return strings.HasPrefix(name, entry+"/") || strings.HasPrefix(entry, name)
	})
}
