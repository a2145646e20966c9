package conduit

import (
	"errors"
	"fmt"
	"io"
	"path"

	"haul/fileset/internal/format"
	"haul/fileset/internal/text"
)

// sidecarSuffix makes the name of the schema that goes with a file in conduit_bin.
const sidecarSuffix = "_json"

// ReadBinary reads a root in conduit_bin, which only its sidecar can tell from other bytes.
func ReadBinary(root *format.Root) (format.Info, error) {
	sidecar := format.Ref{Name: root.Name + sidecarSuffix, Piece: format.Always, Opaque: true}
	file, err := text.OpenMember(root.Dir, sidecar)
	if err != nil {
		return format.Info{}, err
	}
	if file == nil {
		return format.Info{}, format.ErrOther
	}
	defer file.Close()
	d := jsonDecoder{JSON: text.NewJSON(file)}
	top, err := d.top()
	if !d.isRoot && !errors.Is(err, text.ErrTruncated) || err == nil && len(d.external) == 0 {
		return format.Info{}, text.AsOtherFormat(err)
	}
	var length int64
	if err == nil {
		length, err = schemaLength(text.NewJSON(file), 0)
	}
	if err != nil {
		return format.Info{}, fmt.Errorf("%s: %w", sidecar.Name, err)
	}
	if root.Size() < length {
		return format.Info{}, text.ErrTruncated
	}
	data := io.NewSectionReader(root, 0, root.Size())
	err = d.load(d.external, data, func(n int64) error {
		_, err := data.Seek(n, io.SeekCurrent)
		return err
	})
	if err != nil {
		return format.Info{}, err
	}
	if err := root.Emit(sidecar); err != nil {
		return format.Info{}, err
	}
	info, err := list(root, top, "bin")
	info.NameMatters = true
	return info, err
}

// binaryMember emits a member's sidecar, and then the member with the length that it records.
func (l *lister) binaryMember(ref format.Ref) error {
	clean := path.Clean(ref.Name)
	if l.measured[clean] {
		return nil
	}
	ref.Opaque = true
	sidecar := format.Ref{Name: ref.Name + sidecarSuffix, Piece: ref.Piece, Opaque: true, More: ref.More, LastPiece: ref.LastPiece}
	for _, name := range ref.Fallbacks {
		sidecar.Fallbacks = append(sidecar.Fallbacks, name+sidecarSuffix)
	}
	err := text.ReadMember(l.root.Dir, l.emit, sidecar, func(file format.File) error {
		l.measured[clean] = true
		length, err := schemaLength(text.NewJSON(file), 0)
		if err != nil {
			return err
		}
		ref.Length = length
		if length == 0 {
			ref.Need = format.Existing
		}
		return nil
	})
	if err != nil {
		return err
	}
	return l.emit(ref)
}
