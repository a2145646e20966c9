// Package text reads roots that are lines, JSON or XML, as streams and within the limits of package format.
package text

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"haul/fileset/internal/format"
)

// ErrTruncated is the format.ErrBad of a text that ends too soon.
var ErrTruncated = format.Bad("it is truncated")

// ErrDeep is the format.ErrBad of a text that is nested past the limit.
var ErrDeep = format.Unsupported("it is nested more than %d deep", format.MaxDepth)

const (
	bufferSize = 32 << 10
	// sniffSize is how far into a file a reader looks for what must come first.
	sniffSize = 64 << 10
)

// decoder leaves a text's bytes unchanged, unless a byte-order mark says UTF-16.
func decoder() transform.Transformer { return unicode.BOMOverride(transform.Nop) }

// Append decodes a file's first bytes, and appends the result to text.
func Append(text, head []byte) []byte {
	text, _, _ = transform.Append(decoder(), text, head) // it replaces what it cannot decode
	return text
}

// open returns a file's text.
func open(file format.File) *bufio.Reader {
	decoded := transform.NewReader(io.NewSectionReader(file, 0, file.Size()), decoder())
	return bufio.NewReaderSize(decoded, int(min(file.Size(), bufferSize)))
}

func truncated(err error) error {
	if errors.Is(err, io.EOF) {
		return ErrTruncated
	}
	return err
}

// Mentions reports whether word is near the start or the end of a file. It costs little whatever the size.
func Mentions(file format.File, word string) (bool, error) {
	head, err := io.ReadAll(io.LimitReader(open(file), sniffSize))
	if found := bytes.Contains(head, []byte(word)); found || err != nil || file.Size() <= sniffSize {
		return found, err
	}
	tail, err := io.ReadAll(io.NewSectionReader(file, file.Size()-sniffSize, sniffSize))
	return bytes.Contains(tail, []byte(word)), err
}

// AsOtherFormat is for a file that has shown no sign of the reader's format. It turns nil and format.ErrBad into
// format.ErrOther, and returns any other error as it is.
func AsOtherFormat(err error) error {
	if err == nil || errors.Is(err, format.ErrBad) {
		return format.ErrOther
	}
	return err
}

// CheckName refuses what cannot be the name of a file.
func CheckName(name string) error {
	switch {
	case name == "":
		return format.Bad("it holds an empty name")
	case len(name) > format.MaxName:
		return format.Unsupported("it holds a name of %d bytes, and the limit is %d", len(name), format.MaxName)
	case strings.IndexByte(name, 0) >= 0:
		return format.Bad("the name %q holds a NUL", name)
	}
	return nil
}

// Emitter wraps root.Emit with the limits on names and on their number. The result sets info.NameMatters if the root
// names itself.
func Emitter(root *format.Root, info *format.Info) func(format.Ref) error {
	var count int64
	return func(ref format.Ref) error {
		count++
		if err := format.CheckCount(count, "files"); err != nil {
			return err
		}
		if err := CheckName(ref.Name); err != nil {
			return err
		}
		if strings.TrimPrefix(ref.Name, "./") == root.Name {
			info.NameMatters = true
		}
		return root.Emit(ref)
	}
}

// ReadMember emits a member that describes other members, and calls read if it exists. A truncated member is a fault
// of the set, not of the root. So it is emitted again, with a Length beyond its size, and the walker reports it.
func ReadMember(dir format.Dir, emit func(format.Ref) error, ref format.Ref, read func(format.File) error) error {
	if err := emit(ref); err != nil {
		return err
	}
	file, err := OpenMember(dir, ref)
	if file == nil {
		return err
	}
	defer file.Close()
	if file.Size() == 0 {
		return nil
	}
	switch err := read(file); {
	case errors.Is(err, ErrTruncated):
		ref.Length = file.Size() + 1
		return emit(ref)
	case err != nil:
		return fmt.Errorf("%s: %w", ref.Name, err)
	}
	return nil
}

// OpenMember opens the first of a member's candidate names that exists. It returns nil if none does.
func OpenMember(dir format.Dir, ref format.Ref) (format.OpenFile, error) {
	for _, name := range ref.Candidates() {
		file, err := dir.Open(name)
		if err == nil {
			return file, nil
		}
		if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return nil, nil
}
