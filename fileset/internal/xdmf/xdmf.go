// Package xdmf reads XDMF documents, and those that they include.
package xdmf

import (
	"encoding/xml"
	"errors"
	"fmt"
	"net/url"
	"path"
	"strings"

	"haul/fileset/internal/format"
	"haul/fileset/internal/text"
)

// maxIncludeDepth is below format.MaxDepth because each level holds a file open.
const maxIncludeDepth = 32

// reader is what the documents of one root share.
type reader struct {
	dir  format.Dir
	emit func(format.Ref) error
	// unfinished has a key for every document found so far. The value is true while that document is being read.
	unfinished map[string]bool
	// buffered counts the bytes of text of the items that are being read.
	buffered int
}

// document is the root or a file that it includes.
type document struct {
	*reader
	xml *text.XML
	// name is relative to the root's directory, or absolute.
	name  string
	depth int
}

// Read reads an XDMF document of version 2 or 3.
func Read(root *format.Root) (format.Info, error) {
	info := format.Info{Format: "xdmf"}
	doc := document{xml: text.NewXML(root), name: root.Name}
	top, err := doc.xml.Top()
	if errors.Is(err, format.ErrBad) {
		return info, damagedOrOther(root, err)
	}
	if !strings.EqualFold(top.Name.Local, "Xdmf") {
		return info, text.AsOtherFormat(err)
	}
	doc.reader = &reader{dir: root.Dir, emit: text.Emitter(root, &info), unfinished: map[string]bool{root.Name: true}}
	err = doc.element(top)
	return info, err
}

// damagedOrOther is for a file whose top element cannot be read. It returns cause if the file looks like XDMF, and
// otherwise format.ErrOther.
func damagedOrOther(root *format.Root, cause error) error {
	if first, err := text.NewJSON(root).Peek(); first != '<' {
		return text.AsOtherFormat(err)
	}
	for _, mark := range []string{"<Xdmf", "<!DOCTYPE Xdmf"} {
		if found, err := text.Mentions(root, mark); err != nil {
			return err
		} else if found {
			return cause
		}
	}
	return format.ErrOther
}

func (d *document) element(start xml.StartElement) error {
	switch {
	case isItem(start):
		return d.item(start, false)
	case isXInclude(start, "include"):
		return d.include(start)
	}
	return d.xml.Content(d.element, nil)
}

// isXInclude accepts the namespaces of 2001 and 2003, and the usual prefix left undeclared.
func isXInclude(start xml.StartElement, local string) bool {
	return start.Name.Local == local && (strings.HasSuffix(start.Name.Space, "/XInclude") || start.Name.Space == "xi")
}

func (d *document) include(start xml.StartElement) error {
	if text.Attribute(start, "href") == "" {
		return d.xml.Content(d.element, nil)
	}
	followed := false
	err := d.xml.Content(func(child xml.StartElement) error {
		if followed || !isXInclude(child, "fallback") {
			return d.xml.Skip()
		}
		followed = true
		if found, err := d.follow(start, format.Optional); err != nil {
			return err
		} else if found {
			return d.xml.Skip()
		}
		return d.xml.Content(d.element, nil)
	}, nil)
	if err == nil && !followed {
		_, err = d.follow(start, format.NonEmpty)
	}
	return err
}

// follow emits an included file and all that it names, whichever part an xpointer selects.
func (d *document) follow(start xml.StartElement, need format.Need) (found bool, err error) {
	name, err := d.resolve(text.Attribute(start, "href"))
	if err != nil {
		return false, err
	}
	ref := format.Ref{Name: name, Need: need, Piece: format.Always, Opaque: true}
	if err := d.emit(ref); err != nil {
		return false, err
	}
	isText := text.Attribute(start, "parse") == "text"
	switch unfinished, met := d.unfinished[name]; {
	case isText && need == format.NonEmpty:
		return true, nil
	case unfinished && !isText && text.Attribute(start, "xpointer") == "":
		return false, format.Bad("its includes form a cycle through %s", name)
	case met:
		return true, nil
	case d.depth == maxIncludeDepth:
		return false, format.Unsupported("its includes are nested more than %d deep", maxIncludeDepth)
	}
	file, err := text.OpenMember(d.dir, ref)
	if file == nil {
		return false, err
	}
	defer file.Close()
	if isText || file.Size() == 0 {
		return true, nil
	}
	inner := document{reader: d.reader, xml: text.NewXML(file), name: name, depth: d.depth + 1}
	d.unfinished[name] = true
	top, err := inner.xml.Top()
	if err == nil {
		err = inner.element(top)
	}
	d.unfinished[name] = false
	if err != nil {
		return true, fmt.Errorf("%s: %w", name, err)
	}
	return true, nil
}

// resolve turns an href, which is a URI relative to its own document, into a name.
func (d *document) resolve(href string) (string, error) {
	name := strings.TrimPrefix(href, "file://")
	if strings.Contains(name, "://") {
		return "", format.Unsupported("it includes %.200q, which is not a file", href)
	}
	if unescaped, err := url.PathUnescape(name); err == nil {
		name = unescaped
	}
	if path.IsAbs(name) || hasDrive(name) {
		return path.Clean(name), nil
	}
	return path.Join(path.Dir(d.name), name), nil
}
