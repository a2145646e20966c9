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
	// trusted is how many names a root may give before any is tested.
	trusted = 4096
	// sampleEvery is how many further names each file that exists pays for.
	sampleEvery = 256
	// sparseAfter is how many absent files in a row make a set sparse.
	sparseAfter = 8
	// maxSifted bounds the absent names that are computed one by one, beyond one for each byte of the root.
	maxSifted = 100_000
)

// sifter keeps the cost of one root in proportion to the files that exist. A few
// bytes can count millions of members, and each would be stored, opened and reported.
//
// It passes names on, and tests a sample of them. Once the set proves sparse, it looks
// names up in the listings of their directories, and passes on each run of absent ones as one.
type sifter struct {
	dir   neighbours
	store *refStore
	list  *refList
	// untested is how many names pass before the next sample, and misses counts the absent samples in a row.
	untested, misses int
	// sampleErr is why the last sample could not be opened, if it may exist.
	sampleErr error
	// listings has the names in each directory, in lower case for the file systems that ignore it.
	listings map[string]map[string]struct{}
	// absent has the hashes of the names that were sifted out, of which there may be up to limit.
	absent map[uint64]struct{}
	limit  int64
	// run has a name while absent files are being gathered.
	run format.Ref
}

func newSifter(dir neighbours, store *refStore, list *refList, rootSize int64) *sifter {
	return &sifter{dir: dir, store: store, list: list, untested: trusted, limit: maxSifted + rootSize}
}

func (s *sifter) sparse() bool { return s.misses == sparseAfter }

// add takes the root's next reference. The caller must call flush after the last.
func (s *sifter) add(ref format.Ref) error {
	if !s.sparse() {
		s.sample(ref)
		return s.store.add(s.list, ref)
	}
	if ref.More > 0 {
		return s.extendRun(ref)
	}
	exists, err := s.mayExist(ref)
	if err != nil {
		return err
	}
	known, err := s.store.has(s.list, ref.Name)
	if err != nil {
		return err
	}
	if exists || known {
		return cmp.Or(s.flush(), s.store.add(s.list, ref))
	}
	hash := xxh3.HashString(ref.Name)
	if _, again := s.absent[hash]; again {
		return nil
	}
	if int64(len(s.absent)) == s.limit {
		return format.Unsupported("over %d of the files that it names are missing, and haul does not look for the rest", s.limit)
	}
	s.absent[hash] = struct{}{}
	ref.LastPiece = ref.Piece
	return s.extendRun(ref)
}

func (s *sifter) sample(ref format.Ref) {
	if s.untested > 0 {
		s.untested--
		return
	}
	var at string
	_, file, err := s.dir.find(ref, &at)
	if err == nil {
		file.Close()
		s.untested, s.misses, s.sampleErr = sampleEvery, 0, nil
		return
	}
	if !isNowhere(err) {
		s.sampleErr = cmp.Or(s.sampleErr, err)
	}
	s.misses++
	if s.sparse() {
		s.listings, s.absent = map[string]map[string]struct{}{}, map[uint64]struct{}{}
	}
}

// isNowhere reports whether an error says that the tree has no such file for this root.
func isNowhere(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrOutside) }

// extendRun joins absent files while their pieces leave no gap, so that a subset can tell whether it takes any.
func (s *sifter) extendRun(ref format.Ref) error {
	run := &s.run
	follows := ref.Piece == run.Piece || run.Piece >= 0 && ref.Piece >= run.Piece && ref.Piece <= run.LastPiece+1
	if run.Name != "" && follows && ref.Need == run.Need {
		run.More, run.LastPiece = run.More+1+ref.More, max(run.LastPiece, ref.LastPiece)
		return nil
	}
	err := s.flush()
	s.run = ref
	return err
}

// flush stores the run that is being gathered.
func (s *sifter) flush() error {
	run := s.run
	if run.Name == "" {
		return nil
	}
	s.run = format.Ref{}
	return s.store.add(s.list, run)
}

func (s *sifter) mayExist(ref format.Ref) (bool, error) {
	for _, name := range append([]string{ref.Name}, ref.Elsewhere...) {
		dir, base := path.Split(name)
		names, err := s.listing(dir)
		if _, listed := names[strings.ToLower(base)]; listed || err != nil {
			return listed, err
		}
	}
	return false, nil
}

// listing returns the names in a directory, which is empty or ends in a slash. One that is missing has none.
func (s *sifter) listing(dir string) (map[string]struct{}, error) {
	if names, known := s.listings[dir]; known {
		return names, nil
	}
	var names map[string]struct{}
	err := s.dir.List(dir+".", func(name string, _ bool) error {
		if names == nil {
			names = map[string]struct{}{}
		}
		names[strings.ToLower(name)] = struct{}{}
		return nil
	})
	if err != nil && !isNowhere(err) {
		return nil, cmp.Or(s.sampleErr, err)
	}
	s.listings[dir] = names
	return names, nil
}

// series is format.Root's Sparse.
func (s *sifter) series(series format.Series) error {
	if series.End-series.First > trusted {
		s.untested = 0
	}
	for ; series.First < series.End && !s.sparse(); series.First++ {
		if err := series.Emit(series.Ref(series.First)); err != nil {
			return err
		}
	}
	if series.First >= series.End {
		return nil
	}
	numbers, err := s.listedNumbers(series)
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
func (s *sifter) listedNumbers(series format.Series) ([]int64, error) {
	// The names for these two numbers begin to differ where any number in a series begins.
	const lowest, beyondAny = 0, 99_999_999
	places := func(n int64) []string {
		ref := series.Ref(n)
		return append([]string{ref.Name}, ref.Elsewhere...)
	}
	var numbers []int64
	low, high := places(lowest), places(beyondAny)
	for i := range min(len(low), len(high)) {
		dir, before := path.Split(commonPrefix(low[i], high[i]))
		names, err := s.listing(dir)
		if err != nil {
			return nil, err
		}
		before = strings.ToLower(before)
		for name := range names {
			for _, n := range numbersAfter(name, before) {
				if n >= series.First && n < series.End && leadsBy(places(n), dir+name) {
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

// leadsBy reports whether an entry is one of the places, a directory on the way to one, or its sidecar.
func leadsBy(places []string, entry string) bool {
	entry = strings.ToLower(entry)
	return slices.ContainsFunc(places, func(place string) bool {
		place = strings.ToLower(place)
		return strings.HasPrefix(place, entry+"/") || strings.HasPrefix(entry, place)
	})
}
