// Package ranges keeps sets of byte ranges: what a file lacks, and what was sent.
package ranges

import (
	"slices"
	"sort"
)

// Range is the bytes from Start up to, and not including, End.
type Range struct {
	_          struct{} `cbor:",toarray"`
	Start, End int64
}

// Len is the number of bytes in r.
func (r Range) Len() int64 { return r.End - r.Start }

// Set is a sorted list of non-empty ranges that do not overlap.
type Set []Range

// Whole returns the set of all bytes in a file of the given size.
func Whole(size int64) Set {
	if size == 0 {
		return nil
	}
	return Set{{End: size}}
}

// Within reports whether s is well formed and fits a file of the given size.
func (s Set) Within(size int64) bool {
	var end int64
	for _, r := range s {
		if r.Start < end || r.End <= r.Start {
			return false
		}
		end = r.End
	}
	return end <= size
}

// Len is the number of bytes in s.
func (s Set) Len() (n int64) {
	for _, r := range s {
		n += r.Len()
	}
	return n
}

// Add puts r into s, and joins the ranges that then touch.
func (s *Set) Add(r Range) {
	if r.Len() <= 0 {
		return
	}
	set := *s
	first := sort.Search(len(set), func(i int) bool { return set[i].End >= r.Start })
	last := first
	for ; last < len(set) && set[last].Start <= r.End; last++ {
		r.Start, r.End = min(r.Start, set[last].Start), max(r.End, set[last].End)
	}
	*s = slices.Replace(set, first, last, r)
}

// Remove takes cut out of s and returns how many of its bytes were in it.
func (s *Set) Remove(cut Range) (removed int64) {
	if cut.Len() <= 0 {
		return 0
	}
	set := *s
	first := sort.Search(len(set), func(i int) bool { return set[i].End > cut.Start })
	last := first
	for ; last < len(set) && set[last].Start < cut.End; last++ {
		removed += min(set[last].End, cut.End) - max(set[last].Start, cut.Start)
	}
	if first == last {
		return 0
	}
	kept := make([]Range, 0, 2)
	if set[first].Start < cut.Start {
		kept = append(kept, Range{Start: set[first].Start, End: cut.Start})
	}
	if set[last-1].End > cut.End {
		kept = append(kept, Range{Start: cut.End, End: set[last-1].End})
	}
	*s = slices.Replace(set, first, last, kept...)
	return removed
}

// Overlaps reports whether any of the ranges, which need not be in order, meets r.
func (s Set) Overlaps(r Range) bool {
	return slices.ContainsFunc(s, func(own Range) bool { return own.Start < r.End && r.Start < own.End })
}

// Complement returns what s lacks of a file of the given size.
func (s Set) Complement(size int64) (rest Set) {
	var at int64
	for _, r := range append(s[:len(s):len(s)], Range{Start: size}) {
		if r.Start > at {
			rest = append(rest, Range{Start: at, End: r.Start})
		}
		at = r.End
	}
	return rest
}

// Coalesce joins the ranges that are less than gap apart, in place.
func (s Set) Coalesce(gap int64) Set {
	joined := s[:0]
	for _, r := range s {
		if n := len(joined); n > 0 && r.Start-joined[n-1].End < gap {
			joined[n-1].End = r.End
		} else {
			joined = append(joined, r)
		}
	}
	return joined
}

// Clone returns a copy that can be changed without changing s.
func (s Set) Clone() Set { return slices.Clone(s) }

// Intersect returns the parts of s that lie in r.
func (s Set) Intersect(r Range) (common Set) {
	first := sort.Search(len(s), func(i int) bool { return s[i].End > r.Start })
	for i := first; i < len(s) && s[i].Start < r.End && r.Len() > 0; i++ {
		common = append(common, Range{Start: max(s[i].Start, r.Start), End: min(s[i].End, r.End)})
	}
	return common
}

// Cover cuts r into units from its start, and returns those that s touches.
func (s Set) Cover(r Range, unit int64) (units Set) {
	for _, part := range s.Intersect(r) {
		start := part.Start - (part.Start-r.Start)%unit
		last := part.End - 1 - (part.End-1-r.Start)%unit
		units.Add(Range{Start: start, End: last + min(unit, r.End-last)})
	}
	return units
}

// Split cuts the ranges into pieces of at most a size.
func (s Set) Split(size int64) (pieces Set) {
	for _, r := range s {
		for ; r.Len() > size; r.Start += size {
			pieces = append(pieces, Range{Start: r.Start, End: r.Start + size})
		}
		pieces = append(pieces, r)
	}
	return pieces
}
