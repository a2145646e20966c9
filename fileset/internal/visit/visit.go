// Package visit reads VisIt's .visit lists.
package visit

import (
	"errors"
	"io"
	"strconv"
	"strings"

	"haul/fileset/internal/format"
	"haul/fileset/internal/text"
)

// Read reads a list. It has no mark of its own, so the caller goes by the name.
func Read(root *format.Root) (format.Info, error) {
	info := format.Info{Format: "visit"}
	var names, blocks int64
	// !NBLOCKS may come anywhere, so a first pass looks for it.
	err := eachLine(root, func(line string) error {
		if isName(line) {
			names++
			if names == 1 && strings.IndexByte(line, 0) >= 0 {
				return format.ErrOther
			}
			return format.CheckCount(names, "files")
		}
		count, found := strings.CutPrefix(strings.ToUpper(line), "!NBLOCKS")
		if !found {
			return nil
		}
		count, _, _ = strings.Cut(count, "#")
		n, err := strconv.ParseInt(strings.TrimSpace(count), 10, 64)
		if err != nil || n < 1 || blocks != 0 && n != blocks {
			return format.Unsupported("its line %.60q gives no number of blocks, or a second one", line)
		}
		blocks = n
		return format.CheckCount(blocks, "blocks")
	})
	switch {
	case err != nil:
		return info, err
	case names == 0:
		return info, format.Bad("it names no file")
	case blocks > 0 && names%blocks != 0:
		return info, format.Bad("it names %d files, which is no multiple of its %d blocks", names, blocks)
	}
	emit, position := text.Emitter(root, &info), int64(0)
	err = eachLine(root, func(line string) error {
		if !isName(line) {
			return nil
		}
		ref := format.Ref{Name: line, Piece: format.Auto}
		if blocks > 0 {
			ref.Piece = int(position % blocks)
		}
		position++
		return emit(ref)
	})
	return info, err
}

func isName(line string) bool { return line[0] != '#' && line[0] != '!' }

func eachLine(file format.File, each func(string) error) error {
	for lines := text.NewLines(file); ; {
		line, err := lines.Next(format.MaxName)
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case len(line) == 0:
			continue
		}
		if err := each(string(line)); err != nil {
			return err
		}
		if lines.Clipped && isName(string(line)) {
			return text.CheckName(string(line))
		}
	}
}
