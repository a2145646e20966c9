package h5links

import (
	"errors"
	"io"
	"io/fs"
	"math"
	"strconv"
	"strings"

	"haul/fileset/internal/format"
	"haul/fileset/internal/hdf5"
)

// maxOpenPieces bounds the files that are open at once.
const maxOpenPieces = 16

// errPieceMissing stands for a piece that is missing or too short.
var errPieceMissing = errors.New("a piece is lost")

// template is a family's name around the number of a piece.
type template struct {
	before, after string
	// blank is the field without a digit: zeros or spaces.
	blank string
}

func (t template) name(piece int64) string {
	digits := strconv.FormatInt(piece, 10)
	return t.before + t.blank[:max(len(t.blank)+1-len(digits), 0)] + digits + t.after
}

// templates returns the templates that give the name first to piece 0, the likeliest first. A whole number in the name
// is likelier than a part of one, a later number than an earlier, and a wider field than a narrower.
func templates(first string) []template {
	isDigit := func(at int) bool { return at >= 0 && at < len(first) && first[at]-'0' < 10 }
	var whole, partial []template
	for last := len(first) - 1; last >= 0; last-- {
		if first[last] != '0' {
			continue
		}
		widest := min(len(strings.TrimRight(first[:last], "0")), len(strings.TrimRight(first[:last], " ")))
		for start := widest; start <= last; start++ {
			t := template{first[:start], first[last+1:], first[start:last]}
			if isDigit(start-1) || isDigit(last+1) {
				partial = append(partial, t)
			} else {
				whole = append(whole, t)
			}
		}
	}
	return append(whole, partial...)
}

// inferTemplate picks the template whose names best fit the files that exist, judged by a few sample pieces.
func (r *reader) inferTemplate(count int64) (template, error) {
	candidates := templates(r.root.Name)
	if len(candidates) == 0 {
		return template{}, format.Unsupported("it is the first piece of an HDF5 family, and its name has no 0 by which to find the others")
	}
	best, bestScore := candidates[0], math.MinInt
	if len(candidates) == 1 {
		return best, nil
	}
	probes := []int64{1, count / 2, max(count-2, 1), count - 1}
	for _, t := range candidates {
		score := 0
		for _, piece := range probes {
			points, err := r.scorePiece(t.name(piece))
			if err != nil {
				return template{}, err
			}
			score += points
		}
		if score > bestScore {
			best, bestScore = t, score
		}
		if score == len(probes)*laterPiece {
			break
		}
	}
	return best, nil
}

// The scores that a file adds to the template that names it.
const otherFamily, noFile, emptyFile, laterPiece = -2, 0, 1, 2

// scorePiece scores the file of that name. A later piece has no superblock. A file with one begins another family, as
// run1_0.h5 does beside run0_0.h5.
func (r *reader) scorePiece(name string) (int, error) {
	if there, err := r.exists(name); !there || err != nil {
		return noFile, err
	}
	file, err := r.root.Dir.Open(name)
	if errors.Is(err, fs.ErrNotExist) {
		return noFile, nil
	} else if err != nil {
		return noFile, err
	}
	defer file.Close()
	_, err = hdf5.Open(file)
	switch {
	case file.Size() == 0:
		return emptyFile, nil
	case errors.Is(err, format.ErrOther):
		return laterPiece, nil
	case err == nil || errors.Is(err, format.ErrBad):
		return otherFamily, nil
	}
	return noFile, err
}

func (r *reader) readFamily(file *hdf5.File) error {
	r.info = format.Info{Format: "hdf5-family", NameMatters: true}
	driver := file.Driver()
	count := (driver.Size-1)/driver.PieceSize + 1
	if err := format.CheckCount(count, "pieces of a family"); err != nil {
		return err
	}
	t, err := r.inferTemplate(count)
	if err != nil {
		return err
	}
	lengthOf := func(piece int64) int64 { return min(driver.PieceSize, driver.Size-piece*driver.PieceSize) }
	err = r.root.Series(format.Series{First: 1, End: count, Emit: r.emit, Ref: func(piece int64) format.Ref {
		return format.Ref{Name: t.name(piece), Length: lengthOf(piece), Piece: int(piece), Opaque: true}
	}})
	if err != nil {
		return err
	}
	return r.walkJoined(file, min(r.root.Size(), driver.Size/count)*count, func(address uint64) (string, int64, int64) {
		if address >= uint64(driver.Size) {
			return "", 0, 0
		}
		piece := int64(address) / driver.PieceSize
		return t.name(piece), int64(address) % driver.PieceSize, lengthOf(piece)
	})
}

func (r *reader) readMulti(file *hdf5.File) error {
	r.info = format.Info{Format: "hdf5-multi", NameMatters: true}
	parts := file.Driver().Parts
	before, after, _ := strings.Cut(parts[0].Template, "%s")
	stem, hasBefore := strings.CutPrefix(r.root.Name, before)
	stem, hasAfter := strings.CutSuffix(stem, after)
	if !hasBefore || !hasAfter {
		return format.Unsupported("it is part of a file of HDF5's split or multi driver, and its name does not fit the stored %q", parts[0].Template)
	}
	names, size := []string{r.root.Name}, r.root.Size()
	for _, part := range parts[1:] {
		if strings.Contains(strings.Replace(part.Template, "%s", "", 1), "%") {
			return format.Unsupported("its stored name %q has a conversion other than one %%s", part.Template)
		}
		ref := format.Ref{Name: strings.Replace(part.Template, "%s", stem, 1), Length: part.Length, Piece: format.Always, Opaque: true}
		if part.Length == 0 {
			ref.Need = format.Existing
		}
		if err := r.emit(ref); err != nil {
			return err
		}
		names = append(names, ref.Name)
		// The parts that hold metadata grow together. A recorded length alone is not to be believed.
		size += min(part.Length, r.root.Size()<<10)
	}
	return r.walkJoined(file, size, func(address uint64) (string, int64, int64) {
		for i, part := range parts {
			if address >= part.Address && address-part.Address < uint64(part.Length) {
				return names[i], int64(address - part.Address), part.Length
			}
		}
		return "", 0, 0
	})
}

// locator returns the piece that holds an address, the offset in it and its length, which is 0 if there is none.
type locator func(address uint64) (name string, offset, length int64)

// walkJoined finds the references of a file whose metadata may lie in any piece.
func (r *reader) walkJoined(first *hdf5.File, size int64, locate locator) error {
	p := pieces{root: r.root, locate: locate, open: map[string]format.OpenFile{}}
	defer p.closeAll()
	whole, err := first.Join(size, p.read)
	if err == nil {
		err = r.readContents(whole)
	}
	if errors.Is(err, errPieceMissing) {
		return nil // It was emitted with its length, so the set is known to be incomplete.
	}
	return err
}

type pieces struct {
	root   *format.Root
	locate locator
	open   map[string]format.OpenFile
}

func (p *pieces) closeAll() {
	for _, file := range p.open {
		file.Close()
	}
	clear(p.open)
}

func (p *pieces) file(name string) (format.File, error) {
	if name == p.root.Name {
		return p.root.File, nil
	}
	if file, ok := p.open[name]; ok {
		return file, nil
	}
	if len(p.open) == maxOpenPieces {
		p.closeAll()
	}
	file, err := p.root.Dir.Open(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errPieceMissing
	} else if err != nil {
		return nil, err
	}
	p.open[name] = file
	return file, nil
}

func (p *pieces) read(to []byte, address uint64) error {
	for len(to) > 0 {
		name, offset, length := p.locate(address)
		if length == 0 {
			return format.Bad("an HDF5 structure in it lies past the end of its pieces")
		}
		file, err := p.file(name)
		if err != nil {
			return err
		}
		want := int(min(int64(len(to)), length-offset))
		if n, err := file.ReadAt(to[:want], offset); n < want {
			switch {
			case err != nil && !errors.Is(err, io.EOF):
				return err
			case name == p.root.Name:
				return format.Bad("it is truncated: it has %d of %d bytes", file.Size(), length)
			}
			return errPieceMissing
		}
		to, address = to[want:], address+uint64(want)
	}
	return nil
}
