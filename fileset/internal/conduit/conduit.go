// Package conduit reads the roots of Conduit's Blueprint and Axom's Sidre. Each
// encoding is reduced to the same few nodes, from which the members follow.
package conduit

import (
	"path"
	"strings"

	"haul/fileset/internal/format"
	"haul/fileset/internal/pattern"
	"haul/fileset/internal/text"
)

// Read reads a root in YAML or in any of Conduit's kinds of JSON.
func Read(root *format.Root) (format.Info, error) {
	first, err := text.NewJSON(root).Peek()
	if err != nil {
		return format.Info{}, text.AsOtherFormat(err)
	}
	decode, encoding := decodeYAML, "yaml"
	if first == '{' {
		decode, encoding = decodeJSON, "json"
	}
	top, err := decode(root)
	if err != nil {
		return format.Info{}, err
	}
	return list(root, top, encoding)
}

func isNamedAsRoot(root *format.Root) bool {
	return strings.HasSuffix(strings.ToLower(root.Name), "root")
}

// lister emits the members of one root.
type lister struct {
	root     *format.Root
	top      *node
	emit     func(format.Ref) error
	protocol string
	isSidre  bool
	// rows counts the work done on partition maps, whose names may repeat.
	rows int64
	// measured has the members whose sidecars have been read.
	measured map[string]bool
}

func list(root *format.Root, top *node, encoding string) (format.Info, error) {
	var info format.Info
	l := lister{root: root, top: top, emit: text.Emitter(root, &info), measured: map[string]bool{}}
	l.protocol = top.at(keyProtocol, "name").text()
	l.isSidre = top.at(keyFilePattern) != nil &&
		(strings.HasPrefix(l.protocol, "sidre") || strings.HasPrefix(top.at(keyTreePattern).text(), "datagroup"))
	info.Format = "blueprint-" + encoding
	if l.isSidre {
		info.Format = "sidre-" + encoding
	}
	err := l.members()
	return info, err
}

func (l *lister) members() error {
	index := l.top.at(keyIndex)
	// Sidre goes by its own keys, whatever index an application has added.
	if l.isSidre || index == nil {
		return l.numbered()
	}
	needsOlderScheme := len(index.children) == 0
	for _, mesh := range index.children {
		stored := mesh.at("state", "partition_pattern")
		if stored == nil {
			needsOlderScheme = true
		} else if err := l.partitioned(stored.text(), mesh.at("state", "partition_map")); err != nil {
			return err
		}
	}
	if needsOlderScheme {
		return l.numbered()
	}
	return nil
}

// numbered follows the older scheme.
func (l *lister) numbered() error {
	stored, count := l.top.at(keyFilePattern).text(), l.top.at(keyFileCount)
	if count == nil && l.top.at(keyIndex) == nil && !isNamedAsRoot(l.root) {
		return format.ErrOther
	}
	if stored == "" {
		return format.Bad("it has no %s", keyFilePattern)
	}
	if count == nil || len(count.numbers) != 1 || count.numbers[0] == 0 {
		return format.Bad("it has no %s", keyFileCount)
	}
	if err := format.CheckCount(count.numbers[0], "files"); err != nil {
		return err
	}
	names, err := pattern.ParsePrintf(stored)
	if err != nil {
		return err
	}
	if !names.Numbered {
		return l.member(stored, 0)
	}
	return l.root.Series(format.Series{End: count.numbers[0], Emit: l.emitMember, Ref: func(n int64) format.Ref {
		return l.refTo(names.Name(n), int(n))
	}})
}

func (l *lister) member(name string, piece int) error { return l.emitMember(l.refTo(name, piece)) }

func (l *lister) refTo(name string, piece int) format.Ref {
	return format.Ref{Name: name, Piece: piece, Fallbacks: l.fallbacks(name)}
}

func (l *lister) emitMember(ref format.Ref) error {
	name := ref.Name
	if err := text.CheckName(name); err != nil {
		return err
	}
	isBinary := l.protocol == "conduit_bin" || l.protocol == "" && strings.HasSuffix(name, ".conduit_bin")
	if isBinary && name != l.root.Name {
		return l.binaryMember(ref)
	}
	return l.emit(ref)
}

// fallbacks returns where a member may lie if its stored name repeats the directory that the writer was given.
func (l *lister) fallbacks(name string) []string {
	stem := strings.TrimSuffix(l.root.Name, path.Ext(l.root.Name))
	dir, base := path.Split(name)
	if dir != "" && (base == l.root.Name || l.isSidre && l.protocol != "sidre_hdf5" && strings.HasPrefix(base, stem+"_")) {
		return []string{base}
	}
	return pattern.WithoutWriterDir(name, stem)
}
