package xdmf

import (
	"bytes"
	"cmp"
	"encoding/xml"
	"math"
	"strconv"
	"strings"

	"haul/fileset/internal/format"
	"haul/fileset/internal/text"
)

// maxSources bounds the text of an item that names files, with that of the items around it.
const maxSources = 64 << 20

func isItem(start xml.StartElement) bool {
	return strings.EqualFold(start.Name.Local, "DataItem") || strings.EqualFold(start.Name.Local, "DataStructure")
}

// item reads a DataItem. A nested one is an operand of another, such as a hyperslab.
func (d *document) item(start xml.StartElement, nested bool) error {
	form := strings.ToUpper(text.Attribute(start, "Format"))
	namesFiles := form != "" && form != "XML" && text.Attribute(start, "Reference") == ""
	var content []byte
	err := d.xml.Content(func(child xml.StartElement) error {
		switch {
		case isItem(child):
			return d.item(child, true)
		case namesFiles && isXInclude(child, "include") && text.Attribute(child, "parse") == "text":
			return format.Unsupported("it includes the name of a file as text, which is not supported")
		}
		return d.element(child)
	}, func(chars []byte) error {
		if !namesFiles {
			return nil
		}
		d.buffered += len(chars)
		if d.buffered > maxSources {
			return format.Unsupported("the text of one of its DataItems is too long to be names")
		}
		content = append(content, chars...)
		return nil
	})
	d.buffered -= len(content)
	sources := string(bytes.TrimSpace(content))
	if err != nil || sources == "" {
		return err
	}
	afterName := false
	for source := range strings.SplitSeq(sources, "|") {
		// Xdmf3 may follow each source with its dataspace.
		if afterName && strings.Trim(source, "0123456789: \t\r\n") == "" {
			afterName = false
			continue
		}
		afterName = true
		ref, err := parseSource(form, strings.TrimSpace(source))
		if err != nil {
			return err
		}
		if form == "BINARY" && !nested && source == sources {
			setLength(start, &ref)
		}
		if err := d.emit(ref); err != nil {
			return err
		}
	}
	return nil
}

func parseSource(form, source string) (format.Ref, error) {
	switch form {
	case "BINARY", "TIFF":
		return format.Ref{Name: source, Piece: format.Auto, Opaque: true}, nil
	case "HDF", "HDF5", "H5":
		name, err := hdf5Name(source)
		return format.Ref{Name: name, Piece: format.Auto}, err
	}
	return format.Ref{}, format.Unsupported("it has a DataItem of the format %.40q, which is not supported", form)
}

// hdf5Name returns the file of "file:dataset", which Xdmf2 lets begin with a driver.
func hdf5Name(source string) (string, error) {
	if driver, rest, _ := strings.Cut(source, ":"); strings.Contains(rest, ":") {
		switch strings.ToUpper(driver) {
		case "FILE", "SERIAL", "CORE":
			source = rest
		}
	}
	start := 0
	if hasDrive(source) && strings.Contains(source[2:], ":") {
		start = 2
	}
	end := strings.IndexByte(source[start:], ':')
	if end < 0 {
		return "", format.Unsupported("its DataItem %.200q is not of the form file:dataset", source)
	}
	return source[:start+end], nil
}

func hasDrive(name string) bool {
	return len(name) > 2 && 'a' <= name[0]|0x20 && name[0]|0x20 <= 'z' && name[1] == ':' && (name[2] == '/' || name[2] == '\\')
}

// setLength sets the length of a binary item's file from its attributes, if they determine it.
func setLength(start xml.StartElement, ref *format.Ref) {
	attribute := func(name string) string { return strings.ToUpper(strings.TrimSpace(text.Attribute(start, name))) }
	precision := cmp.Or(attribute("Precision"), "4")
	switch cmp.Or(attribute("NumberType"), attribute("DataType"), attribute("Type"), "FLOAT") {
	case "FLOAT", "INT", "UINT":
	case "CHAR", "UCHAR":
		precision = "1"
	case "SHORT", "USHORT":
		precision = "2"
	default:
		return
	}
	dimensions := strings.Fields(attribute("Dimensions"))
	seek, err := strconv.ParseUint(cmp.Or(attribute("Seek"), "0"), 10, 62)
	if err != nil || len(dimensions) == 0 || cmp.Or(attribute("Compression"), "RAW") != "RAW" {
		return
	}
	size := uint64(1)
	for _, field := range append(dimensions, precision) {
		n, err := strconv.ParseUint(field, 10, 62)
		if err != nil || n > 0 && size > math.MaxInt64/2/n {
			return
		}
		size *= n
	}
	if size == 0 {
		ref.Need = format.Existing
		return
	}
	ref.Length = int64(seek + size)
}
