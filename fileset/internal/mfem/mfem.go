// Package mfem reads the roots of MFEM's VisItDataCollection.
package mfem

import (
	"path"
	"strings"

	"haul/fileset/internal/format"
	"haul/fileset/internal/pattern"
	"haul/fileset/internal/text"
)

// maxFields bounds the patterns that are held until the number of ranks is known.
const maxFields = 1 << 14

// dataset is a mesh and its fields, each with one file for every rank.
type dataset struct {
	ranks  int64
	mesh   []pattern.Printf
	fields []pattern.Printf
}

// Read reads a .mfem_root file.
func Read(root *format.Root) (format.Info, error) {
	info := format.Info{Format: "mfem"}
	if found, err := text.Mentions(root, `"dsets"`); !found {
		return info, text.AsOtherFormat(err)
	}
	emit, stem := text.Emitter(root, &info), strings.TrimSuffix(root.Name, path.Ext(root.Name))
	json, recognised, sets := text.NewJSON(root), false, 0
	err := json.Field("dsets", func() error {
		recognised = true
		return json.Object(func(string) error {
			var set dataset
			if err := set.read(json); err != nil {
				return err
			}
			sets++
			return set.emit(root, emit, stem)
		})
	})
	switch {
	case !recognised:
		return info, text.AsOtherFormat(err)
	case err != nil:
		return info, err
	case sets == 0:
		return info, format.Unsupported("it has no dsets/main")
	}
	return info, json.End()
}

func (d *dataset) read(json *text.JSON) error {
	return json.Object(func(key string) (err error) {
		switch key {
		case "domains":
			d.ranks, err = json.Int()
			return err
		case "mesh":
			return readPath(json, "the mesh", &d.mesh)
		case "fields":
			if first, _ := json.Peek(); first == 'n' {
				return json.Skip()
			}
			return json.Object(func(name string) error { return readPath(json, name, &d.fields) })
		}
		return json.Skip()
	})
}

func readPath(json *text.JSON, owner string, paths *[]pattern.Printf) error {
	before := len(*paths)
	err := json.Field("path", func() error {
		if len(*paths) == maxFields {
			return format.Unsupported("it has more than %d fields", maxFields)
		}
		stored, err := json.String()
		if err != nil {
			return err
		}
		if err := text.CheckName(stored); err != nil {
			return err
		}
		names, err := pattern.ParsePrintf(stored)
		*paths = append(*paths, names)
		return err
	})
	if err == nil && len(*paths) == before {
		return format.Unsupported("it has no path for %.60q", owner)
	}
	return err
}

func (d *dataset) emit(root *format.Root, emit func(format.Ref) error, stem string) error {
	if d.ranks == 0 || len(d.mesh) == 0 {
		return format.Unsupported("it has no mesh, or no number of domains")
	}
	if err := format.CheckCount(d.ranks, "domains"); err != nil {
		return err
	}
	paths := append(d.mesh, d.fields...)
	if err := format.CheckCount(d.ranks*int64(len(paths)), "files"); err != nil {
		return err
	}
	for _, names := range paths {
		refTo := func(rank int64) format.Ref {
			name := names.Name(rank)
			return format.Ref{Name: name, Fallbacks: pattern.WithoutWriterDir(name, stem), Piece: int(rank), Opaque: true}
		}
		var err error
		if names.Numbered {
			err = root.Series(format.Series{End: d.ranks, Ref: refTo, Emit: emit})
		} else {
			shared := refTo(0)
			shared.Piece = format.Always
			err = emit(shared)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
