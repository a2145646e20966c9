package h5links

import (
	"errors"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"haul/fileset/internal/format"
	"haul/fileset/internal/hdf5"
)

// blockPattern is the text around each %b of a source's name.
type blockPattern []string

func parseBlockPattern(stored string) (blockPattern, error) {
	if err := checkName(stored); err != nil {
		return nil, err
	}
	var pattern blockPattern
	var text []byte
	for rest := stored; ; rest = rest[1:] {
		before, after, found := strings.Cut(rest, "%")
		text, rest = append(text, before...), after
		switch {
		case !found:
			return append(pattern, string(text)), nil
		case strings.HasPrefix(rest, "%"):
			text = append(text, '%')
		case strings.HasPrefix(rest, "b"):
			pattern, text = append(pattern, string(text)), text[:0]
		default:
			return nil, format.Unsupported("its virtual dataset's source %q has a conversion other than %%b", stored)
		}
	}
}

func (p blockPattern) name(block int64) string { return strings.Join(p, strconv.FormatInt(block, 10)) }

// VirtualSource is part of hdf5.Visitor.
func (r *reader) VirtualSource(source hdf5.Source) error {
	r.defaultFormat("hdf5-vds")
	pattern, err := parseBlockPattern(source.Pattern)
	if err != nil {
		return err
	}
	if len(pattern) == 1 {
		return r.emit(format.Ref{Name: pattern[0], Fallbacks: r.fallbacks(pattern[0]), Piece: r.linkPiece})
	}
	if err := format.CheckCount(source.Blocks, "blocks in a virtual dataset"); err != nil {
		return err
	}
	if err := r.count(source.Pattern); err != nil {
		return err
	}
	done, seen := r.blocks[source.Pattern]
	count := max(source.Blocks, done)
	if !seen {
		var gap int64
		for _, stored := range append([]string{source.Pattern}, r.fallbacks(source.Pattern)...) {
			gap, err = r.nextGap(stored, gap)
			if err != nil {
				return err
			}
		}
		count = max(count, gap)
	}
	if r.blocks == nil {
		r.blocks = map[string]int64{}
	}
	r.blocks[source.Pattern] = count
	need := format.NonEmpty
	if count == 0 { // Nothing is written yet, and nothing says that it should be.
		count, need = 1, format.Optional
	}
	return r.root.Series(format.Series{First: done, End: count, Emit: r.emit, Ref: func(block int64) format.Ref {
		name := pattern.name(block)
		return format.Ref{Name: name, Fallbacks: r.fallbacks(name), Need: need, Piece: int(block)}
	}})
}

// nextGap returns the first block, from the given one, that has no file. The library stops there.
func (r *reader) nextGap(stored string, block int64) (int64, error) {
	pattern, err := parseBlockPattern(stored)
	if err != nil || len(pattern) == 1 {
		return block, err
	}
	for ; ; block++ {
		name := pattern.name(block)
		if there, err := r.exists(name); !there || err != nil {
			return block, err
		}
		if err := r.count(name); err != nil {
			return block, err
		}
	}
}

func (r *reader) exists(name string) (bool, error) {
	dir, base := path.Split(name)
	names, err := r.list(dir)
	_, found := slices.BinarySearch(names, base)
	return found, err
}

// list returns the sorted names in a directory, which is empty or ends in a slash. One that is missing has none.
func (r *reader) list(dir string) ([]string, error) {
	// overhead is what a name takes in memory besides its bytes.
	const overhead = 16
	names, ok := r.listings[dir]
	if ok {
		return names, nil
	}
	size, name := len(dir)+4*overhead, "."
	if dir != "" {
		name = dir[:max(len(dir)-1, 1)]
	}
	err := r.root.Dir.List(name, func(entry string, _ bool) error {
		names = append(names, entry)
		size += len(entry) + overhead
		if size > format.MaxValue {
			return format.Unsupported("the names in its directory %q take more than %d bytes", name, format.MaxValue)
		}
		return r.count(entry)
	})
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	slices.Sort(names)
	r.listedBytes += size
	if r.listings == nil || r.listedBytes > format.MaxValue {
		r.listings, r.listedBytes = map[string][]string{}, size
	}
	r.listings[dir] = names
	return names, nil
}
