package pdb

import (
	"bytes"
	"strings"

	"haul/fileset/internal/format"
)

const (
	// maxComponents is far above the few dozen of Silo's multi-block objects.
	maxComponents = 4096
	maxTag        = 128
	// readAhead is enough for most groups up to their type.
	readAhead = 512
)

// HasGroups says whether the chart has the type in which Silo stores its objects.
func (f *File) HasGroups() bool { return f.groupSize > 0 }

// IsGroup says whether s is a Silo object.
func (s Symbol) IsGroup() bool {
	pointee, isPointer := strings.CutSuffix(s.kind, "*")
	return isPointer && strings.TrimSpace(pointee) == "Group"
}

// Group is a Silo object, read as far as its type.
type Group struct {
	// Type is such as "multiblockmesh".
	Type string
	rest cursor
}

// Group reads the start of the object s.
func (f *File) Group(s Symbol) (Group, error) {
	c := cursor{file: f, address: s.address}
	count, data, err := c.pointer()
	if err != nil {
		return Group{}, err
	}
	if count != 1 || !f.HasGroups() {
		return Group{}, corrupt("object")
	}
	if _, err := data.take(f.groupSize); err != nil {
		return Group{}, err
	}
	if _, err := data.text(); err != nil { // its name
		return Group{}, err
	}
	kind, err := data.text()
	return Group{Type: kind, rest: *data}, err
}

// Components reads the rest of the object. A value is the path of a variable,
// or a literal in single quotes such as '<i>8'.
func (g Group) Components() (map[string]string, error) {
	names, err := g.rest.texts()
	if err != nil {
		return nil, err
	}
	values, err := g.rest.texts()
	if err != nil {
		return nil, err
	}
	if len(names) != len(values) {
		return nil, corrupt("object")
	}
	components := make(map[string]string, len(names))
	for i, name := range names {
		components[name] = values[i]
	}
	return components, nil
}

// cursor reads on from an address.
type cursor struct {
	file    *File
	address int64
	ahead   []byte // what has been read from address on
}

// fill reads ahead by n bytes, or as many as the file has.
func (c *cursor) fill(n int64) (err error) {
	if left := c.file.file.Size() - c.address; int64(len(c.ahead)) < min(n, left) {
		c.ahead, err = c.file.read(c.address, min(max(n, readAhead), left))
	}
	return err
}

func (c *cursor) take(n int64) ([]byte, error) {
	if err := c.fill(n); err != nil {
		return nil, err
	}
	if int64(len(c.ahead)) < n {
		return nil, errTruncated
	}
	taken := c.ahead[:n]
	c.ahead, c.address = c.ahead[n:], c.address+n
	return taken, nil
}

// tag reads the line that stands for a pointer. Unless the items follow it, address is that of the tag that they follow.
func (c *cursor) tag() (count, address int64, follows bool, err error) {
	if err := c.fill(maxTag); err != nil {
		return 0, 0, false, err
	}
	line, err := c.take(int64(bytes.IndexByte(c.ahead, '\n') + 1))
	if err != nil {
		return 0, 0, false, err
	}
	tag := fields{rest: string(line)}
	count = tag.number()
	tag.text() // the type
	address, follows = tag.number(), tag.number() == 1
	if tag.bad || count < 0 {
		return 0, 0, false, corrupt("object")
	}
	return count, address, follows, nil
}

// pointer returns the number of items that the next pointer leads to, and the cursor from which to read them.
func (c *cursor) pointer() (count int64, data *cursor, err error) {
	count, address, follows, err := c.tag()
	if err != nil || count == 0 || address == -1 {
		return 0, c, err
	}
	if follows {
		return count, c, nil
	}
	data = &cursor{file: c.file, address: address}
	_, _, follows, err = data.tag()
	if err == nil && !follows {
		err = corrupt("object")
	}
	return count, data, err
}

func (c *cursor) text() (string, error) {
	count, data, err := c.pointer()
	if err != nil {
		return "", err
	}
	if count > format.MaxName {
		return "", format.Unsupported("an object holds a string of %d bytes, and the limit is %d", count, format.MaxName)
	}
	text, err := data.take(count)
	text, _, _ = bytes.Cut(text, []byte{0})
	return string(text), err
}

func (c *cursor) texts() ([]string, error) {
	count, data, err := c.pointer()
	if err != nil {
		return nil, err
	}
	if count > maxComponents {
		return nil, format.Unsupported("an object has %d components, and the limit is %d", count, maxComponents)
	}
	texts := make([]string, count)
	for i := range texts {
		texts[i], err = data.text()
		if err != nil {
			return nil, err
		}
	}
	return texts, nil
}
