package text

import (
	"bufio"
	"bytes"
	"encoding/xml"
	"errors"
	"io"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/ianaindex"

	"haul/fileset/internal/format"
)

const (
	// maxTag is far below format.MaxValue because attributes take ten times their text.
	maxTag = 1 << 20
	// maxExpansion bounds what all the references to entities in one document may add.
	maxExpansion = 4 * format.MaxValue
)

// XML reads the elements of an XML text.
type XML struct {
	decoder *xml.Decoder
	input   limitedReader
	depth   int
	recoded bool
}

// NewXML starts before a file's top element.
func NewXML(file format.File) *XML {
	x := &XML{input: limitedReader{source: asVersion1(open(file))}}
	x.decoder = xml.NewDecoder(&x.input)
	x.decoder.CharsetReader = x.recode
	return x
}

var laterVersion = regexp.MustCompile(`^(\s*<\?xml\s+version\s*=\s*["'])1\.[0-9]+`)

// asVersion1 rewrites a declaration of XML 1.x to 1.0, the only version that the decoder accepts. The standard tells a
// reader of 1.0 to treat such documents in this way.
func asVersion1(source *bufio.Reader) *bufio.Reader {
	const declarationStart = 64
	start, _ := source.Peek(min(declarationStart, source.Size())) // the decoder meets any error again
	match := laterVersion.FindSubmatch(start)
	if match == nil || bytes.HasSuffix(match[0], []byte("1.0")) {
		return source
	}
	replacement := string(match[1]) + "1.0"
	_, _ = source.Discard(len(match[0])) // these bytes are buffered
	return bufio.NewReader(io.MultiReader(strings.NewReader(replacement), source))
}

// recode obeys the encoding in the XML declaration.
func (x *XML) recode(charset string, _ io.Reader) (io.Reader, error) {
	// A text in UTF-16 is readable this far only if it has a byte-order mark, and then open has decoded it already.
	if x.recoded || strings.HasPrefix(strings.ToUpper(charset), "UTF") || strings.EqualFold(charset, "ASCII") {
		return &x.input, nil
	}
	encoding, err := ianaindex.IANA.Encoding(charset)
	if err != nil || encoding == nil {
		encoding, err = htmlindex.Get(charset) // which knows the names in common use, such as cp1252
	}
	if err != nil {
		return nil, errors.New("it is not supported")
	}
	x.input.source, x.recoded = bufio.NewReader(encoding.NewDecoder().Reader(x.input.source)), true
	return &x.input, nil
}

// Top reads up to the top element, and learns the entities that a DOCTYPE declares.
func (x *XML) Top() (xml.StartElement, error) {
	for x.input.count < maxTag {
		if err := x.expectMarkup(); err != nil {
			return xml.StartElement{}, err
		}
		token, err := x.next(maxTag)
		if err != nil {
			return xml.StartElement{}, err
		}
		switch token := token.(type) {
		case xml.StartElement:
			return token, nil
		case xml.Directive:
			x.decoder.Entity, x.input.entityCost, err = entities(token)
			if err != nil {
				return xml.StartElement{}, err
			}
		case xml.CharData:
			if len(bytes.TrimSpace(token)) > 0 {
				return xml.StartElement{}, errNotXML
			}
		}
	}
	return xml.StartElement{}, format.Unsupported("it has no element in its first %d bytes", maxTag)
}

var errNotXML = format.Bad("it is not XML")

// expectMarkup refuses a file whose first byte cannot begin XML, before the decoder buffers any of it.
func (x *XML) expectMarkup() error {
	if x.input.count > 0 {
		return nil
	}
	first, err := x.input.source.Peek(1)
	if err != nil {
		return truncated(err)
	}
	if !bytes.ContainsAny(first, "< \t\r\n") {
		return errNotXML
	}
	return nil
}

// Content reads to the end of the element last begun. It calls child for each element
// directly within, which must read that element's Content, and chars, unless nil, for the text.
func (x *XML) Content(child func(xml.StartElement) error, chars func([]byte) error) error {
	x.depth++
	if x.depth > format.MaxDepth {
		return ErrDeep
	}
	for {
		token, err := x.next(format.MaxValue)
		switch token := token.(type) {
		case xml.StartElement:
			err = child(token)
		case xml.CharData:
			if chars != nil {
				err = chars(token)
			}
		case xml.EndElement:
			x.depth--
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// Skip reads to the end of the element last begun.
func (x *XML) Skip() error {
	return x.Content(func(xml.StartElement) error { return x.Skip() }, nil)
}

func (x *XML) next(limit int64) (xml.Token, error) {
	x.input.limit = x.input.count + limit
	token, err := x.decoder.Token()
	switch {
	case err == nil:
		return token, nil
	case x.input.err != nil:
		return nil, truncated(x.input.err)
	}
	// The document may be valid although the decoder fails: an entity may be declared in another file or hold markup,
	// and a text may be in an encoding that it does not declare. The decoder tells these cases apart only by its
	// message.
	syntax, isSyntax := errors.AsType[*xml.SyntaxError](err)
	if !isSyntax || strings.HasPrefix(syntax.Msg, "invalid character entity") && strings.HasSuffix(syntax.Msg, ";") || syntax.Msg == "invalid UTF-8" {
		return nil, format.Unsupported("its XML has an entity, encoding or version that is not supported: %.200s", err.Error())
	}
	return nil, format.Bad("its XML cannot be read: %.200s", err.Error())
}

// Attribute returns the value of an element's attribute, or "". It ignores the case of the
// name, since to pass over a file that some reader would open is the worse mistake.
func Attribute(element xml.StartElement, name string) string {
	for _, attribute := range element.Attr {
		if strings.EqualFold(attribute.Name.Local, name) {
			return attribute.Value
		}
	}
	return ""
}

// limitedReader feeds the decoder, and fails at a limit, because the decoder holds each token whole in memory.
type limitedReader struct {
	source *bufio.Reader
	// count includes expansion, in which every reference counts as the longest entity.
	count, limit, expansion, entityCost int64
	last                                byte
	err                                 error
}

func (m *limitedReader) ReadByte() (byte, error) {
	c, err := m.source.ReadByte()
	m.count++
	if m.last == '<' && c != '!' {
		m.limit = min(m.limit, m.count+maxTag)
	}
	m.last = c
	if c == '&' {
		m.count += m.entityCost
		m.expansion += m.entityCost
	}
	if err == nil && (m.count > m.limit || m.expansion > maxExpansion) {
		err = format.Unsupported("its XML is past a limit: %d bytes for a tag, %d for a text, %d for all entities",
			maxTag, format.MaxValue, maxExpansion)
	}
	if err != nil {
		m.err = err
	}
	return c, err
}

// Read is for xml.NewDecoder's signature. The decoder calls only ReadByte.
func (m *limitedReader) Read([]byte) (int, error) { return 0, errors.ErrUnsupported }
