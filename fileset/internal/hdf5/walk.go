package hdf5

import (
	"bytes"
	"cmp"
	"slices"

	"haul/fileset/internal/format"
)

// Visitor is told of the other files that a file names.
type Visitor interface {
	ExternalLink(file string) error
	VirtualSource(Source) error
	RawSlot(Slot) error
}

// inlineObjects is how many objects a walk can visit without further allocations.
const inlineObjects = 8

// step is a link that is yet to be followed. Its name and then its file are in walk.text.
type step struct {
	// address is that of a hard link, which has no file.
	address         uint64
	name, file, end uint32
	// siblingsEnd is where the text of its group ends.
	siblingsEnd uint32
}

type walk struct {
	file    *File
	visitor Visitor
	// unfollowed is the error for a user-defined link, which only its application can follow. The walk continues, and
	// returns the error at its end.
	unfollowed error
	// steps is a stack, so that no depth of groups is too great.
	steps []step
	text  []byte
	// The first objects that were seen are in seen, and the others in seenLater.
	seen      []uint64
	seenLater map[uint64]struct{}

	stepSpace [inlineObjects]step
	textSpace [16 * inlineObjects]byte
	seenSpace [inlineObjects]uint64
}

// Walk visits every object once, depth first, and the links of each group in the natural
// order of their names, in which a2 comes before a10. It returns the visitor's errors.
func (f *File) Walk(visitor Visitor) error {
	w := &walk{file: f, visitor: visitor}
	w.steps, w.text, w.seen = w.stepSpace[:0], w.textSpace[:0], w.seenSpace[:0]
	err := w.visit(f.root)
	for len(w.steps) > 0 && err == nil {
		s := w.steps[len(w.steps)-1]
		w.steps, w.text = w.steps[:len(w.steps)-1], w.text[:s.siblingsEnd]
		if s.file < s.end {
			err = visitor.ExternalLink(string(w.text[s.file:s.end]))
		} else {
			err = w.visit(s.address)
		}
	}
	return cmp.Or(err, w.unfollowed)
}

// isNew reports whether an object is seen for the first time.
func (w *walk) isNew(address uint64) bool {
	if slices.Contains(w.seen, address) {
		return false
	}
	if len(w.seen) < inlineObjects {
		w.seen = append(w.seen, address)
		return true
	}
	if w.seenLater == nil {
		w.seenLater = map[uint64]struct{}{}
	}
	before := len(w.seenLater)
	w.seenLater[address] = struct{}{}
	return len(w.seenLater) > before
}

func (w *walk) visit(address uint64) error {
	isNew := w.isNew(address)
	if !isNew {
		return nil
	}
	if err := format.CheckCount(int64(len(w.seenLater)), "HDF5 objects"); err != nil {
		return err
	}
	o, first := Object{w.file, address}, len(w.steps)
	var known, virtual, external bool
	err := o.messages(func(m message) error {
		switch m.kind {
		case msgLayout:
			class, err := layoutClass(m.data)
			known, virtual = true, class == layoutVirtual
			return err
		case msgExternal:
			external = true
		case msgDatatype:
			known = true
		case msgLink, msgLinkInfo, msgSymbolTable:
			known = true
			return w.file.linksIn(m, "", w.push)
		}
		return nil
	})
	if err != nil {
		return err
	}
	if !known {
		return corrupt("object header")
	}
	children := w.steps[first:]
	for i := range children {
		children[i].siblingsEnd = uint32(len(w.text))
	}
	slices.SortFunc(children, func(a, b step) int { return compareNaturally(w.text[b.name:b.file], w.text[a.name:a.file]) })
	if !virtual && !external {
		return nil
	}
	d, err := o.dataset()
	if err == nil && virtual {
		err = d.virtualSources(w.visitor.VirtualSource)
	}
	if err == nil && external {
		err = d.rawSlots(w.visitor.RawSlot)
	}
	return err
}

func (w *walk) push(link Link) error {
	if link.Kind == Soft {
		return nil
	}
	if link.Kind > External {
		w.unfollowed = link.Unsupported()
		return nil
	}
	if link.Kind == External && len(link.Target) == 0 {
		return corrupt("link")
	}
	if len(w.text)+len(link.Name)+len(link.Target) > format.MaxValue {
		return format.Unsupported("the names in its HDF5 groups take more than %d bytes", format.MaxValue)
	}
	s := step{address: link.Object.address, name: uint32(len(w.text))}
	w.text = append(append(w.text, link.Name...), link.Target...)
	s.file, s.end = s.name+uint32(len(link.Name)), uint32(len(w.text))
	w.steps = append(w.steps, s)
	return format.CheckCount(int64(len(w.steps)), "links in a group")
}

// compareNaturally compares runs of digits as numbers, and all else as bytes.
func compareNaturally(a, b []byte) int {
	i, j := 0, 0
	for i < len(a) && j < len(b) {
		if !isDigit(a[i]) || !isDigit(b[j]) {
			if a[i] != b[j] {
				return cmp.Compare(a[i], b[j])
			}
			i, j = i+1, j+1
			continue
		}
		var x, y []byte
		x, i = numberAt(a, i)
		y, j = numberAt(b, j)
		if len(x) != len(y) {
			return cmp.Compare(len(x), len(y))
		}
		if order := bytes.Compare(x, y); order != 0 {
			return order
		}
	}
	return cmp.Or(cmp.Compare(len(a)-i, len(b)-j), bytes.Compare(a, b))
}

func isDigit(b byte) bool { return b-'0' < 10 }

// numberAt returns the digits at a place, without leading zeros, and where they end.
func numberAt(text []byte, at int) (digits []byte, end int) {
	for at < len(text) && text[at] == '0' {
		at++
	}
	end = at
	for end < len(text) && isDigit(text[end]) {
		end++
	}
	return text[at:end], end
}
