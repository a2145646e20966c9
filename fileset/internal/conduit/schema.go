package conduit

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"math"
	"slices"
	"strings"

	"haul/fileset/internal/format"
	"haul/fileset/internal/text"
)

// layout is a leaf of a schema: where its elements lie in a block of bytes.
type layout struct {
	dtype, endianness           string
	count, offset, stride, size int64
}

// read consumes the value of one key of a leaf.
func (l *layout) read(json *text.JSON, key string) (err error) {
	switch key {
	case "dtype":
		l.dtype, err = json.String()
	case "endianness":
		l.endianness, err = json.String()
	case "number_of_elements", "length":
		l.count, err = json.Int()
	case "offset":
		l.offset, err = json.Int()
	case "stride":
		l.stride, err = json.Int()
	case "element_bytes":
		l.size, err = json.Int()
	default:
		err = json.Skip()
	}
	return err
}

// end returns the offset after the last element, or 0 if there is none.
func (l *layout) end() (int64, error) {
	const limit = math.MaxInt64 / 4
	if min(l.count, l.offset, l.stride, l.size) < 0 || max(l.offset, l.size) > limit || l.stride > 0 && l.count > limit/l.stride {
		return 0, format.Bad("its schema has an impossible offset or size")
	}
	if l.count == 0 {
		return 0, nil
	}
	return l.offset + (l.count-1)*l.stride + l.size, nil
}

// schemaLength consumes a schema, and returns the length of the bytes that it describes.
func schemaLength(json *text.JSON, depth int) (int64, error) {
	if depth > format.MaxDepth {
		return 0, text.ErrDeep
	}
	var longest int64
	child := func() error {
		length, err := schemaLength(json, depth+1)
		longest = max(longest, length)
		return err
	}
	switch first, _ := json.Peek(); first {
	case '[':
		err := json.Array(child)
		return longest, err
	case '"': // a bare type
		return 0, json.Skip()
	}
	var leaf layout
	err := json.Object(func(key string) error {
		// A group may have a child with the name of a leaf's key, such as "offset".
		if first, _ := json.Peek(); first == '{' || first == '[' {
			return child()
		}
		return leaf.read(json, key)
	})
	if err != nil {
		return 0, err
	}
	end, err := leaf.end()
	return max(longest, end), err
}

type externalLeaf struct {
	node *node
	layout
}

// load gives leaves their values, in one pass over the bytes that they describe.
func (b *budget) load(leaves []externalLeaf, data io.Reader, skip func(int64) error) error {
	slices.SortStableFunc(leaves, func(x, y externalLeaf) int { return cmp.Compare(x.offset, y.offset) })
	var position int64
	for _, leaf := range leaves {
		end, err := leaf.end()
		if err != nil {
			return err
		}
		if end == 0 {
			continue
		}
		// Conduit compacts what it saves.
		if leaf.offset < position || leaf.stride != leaf.size || leaf.size == 0 || leaf.size > 8 {
			return format.Unsupported("its schema is not compact, which is not supported")
		}
		if err := b.spend(end - leaf.offset); err != nil {
			return err
		}
		var raw []byte
		if err = skip(leaf.offset - position); err == nil {
			raw, err = io.ReadAll(io.LimitReader(data, end-leaf.offset))
		}
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || err == nil && int64(len(raw)) < end-leaf.offset {
			return text.ErrTruncated
		}
		if err != nil {
			return err
		}
		if err := b.decode(leaf, raw); err != nil {
			return err
		}
		position = end
	}
	return nil
}

func (b *budget) decode(leaf externalLeaf, raw []byte) error {
	if leaf.dtype == "char8_str" {
		value, _, _ := bytes.Cut(raw, []byte{0})
		if len(value) > format.MaxName {
			return text.CheckName(string(value))
		}
		return b.addText(leaf.node, string(value))
	}
	signed := strings.HasPrefix(leaf.dtype, "int")
	if !signed && !strings.HasPrefix(leaf.dtype, "uint") {
		return nil
	}
	for element := range slices.Chunk(raw, int(leaf.size)) {
		if leaf.endianness != "big" {
			slices.Reverse(element)
		}
		var n int64
		if signed && element[0] >= 0x80 {
			n = -1
		}
		for _, c := range element {
			n = n<<8 | int64(c)
		}
		if err := b.addNumbers(leaf.node, n); err != nil {
			return err
		}
	}
	return nil
}
