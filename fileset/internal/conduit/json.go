package conduit

import (
	"cmp"
	"encoding/base64"
	"errors"
	"io"

	"haul/fileset/internal/format"
	"haul/fileset/internal/text"
)

// jsonDecoder reads plain JSON, conduit_json, whose leaves are objects with a
// type and a value, and schemas, whose leaves have a type and a place.
type jsonDecoder struct {
	*text.JSON
	budget
	// isRoot says that the keys of a root have been seen.
	isRoot bool
	// external are the leaves whose values are stored outside the schema.
	external []externalLeaf
}

// decodeJSON returns format.ErrOther after one pass over a text that is no root.
func decodeJSON(file format.File) (*node, error) {
	d := jsonDecoder{JSON: text.NewJSON(file)}
	top, err := d.top()
	switch {
	case !d.isRoot:
		return nil, text.AsOtherFormat(err)
	case err != nil:
		return nil, err
	case len(d.external) == 0:
		return top, nil
	case top.at("schema") == nil:
		return nil, format.ErrOther // the sidecar of a root in conduit_bin
	}
	return top.at("schema"), d.loadBase64(file)
}

func (d *jsonDecoder) top() (*node, error) {
	top := &node{}
	err := d.Object(func(key string) error {
		if first, _ := d.Peek(); key == "schema" && first == '{' && !d.isRoot {
			return d.schema(top)
		}
		d.isRoot = d.isRoot || marksRoot(key)
		return d.child(top, key, wanted)
	})
	if err != nil {
		return nil, err
	}
	return top, d.End()
}

// schema reads the first half of conduit_base64_json. Other JSON has this key too.
func (d *jsonDecoder) schema(top *node) error {
	schema, err := d.addChild(top, "schema")
	if err != nil {
		return err
	}
	marked := false
	err = d.Object(func(key string) error {
		marked = marked || marksRoot(key)
		return d.child(schema, key, wanted)
	})
	d.isRoot = marked && len(d.external) > 0
	if !d.isRoot {
		d.external = nil
	}
	return err
}

func (d *jsonDecoder) child(parent *node, key string, of shape) error {
	want, isWanted := of.of(key)
	first, err := d.Peek()
	if err != nil {
		return err
	}
	// A group with no children is null, or in conduit_json has the dtype "empty".
	if !isWanted || key == "dtype" && first == '"' || want != nil && first == 'n' && key != keyIndex {
		return d.Skip()
	}
	n, err := d.addChild(parent, key)
	switch {
	case err != nil:
		return err
	case want == nil:
		return d.leaf(n)
	case first == 'n':
		return d.Skip()
	}
	return d.Object(func(key string) error { return d.child(n, key, want) })
}

func (d *jsonDecoder) leaf(n *node) error {
	if first, _ := d.Peek(); first == '[' {
		return d.Array(func() error { return d.item(n) })
	}
	return d.item(n)
}

func (d *jsonDecoder) item(n *node) error {
	if first, _ := d.Peek(); first != '{' {
		return d.scalar(n)
	}
	var place layout
	hasValue := false
	err := d.Object(func(key string) error {
		if key != "value" {
			return place.read(d.JSON, key)
		}
		hasValue = true
		if first, _ := d.Peek(); first == '[' {
			return d.Array(func() error { return d.scalar(n) })
		}
		return d.scalar(n)
	})
	if err != nil || hasValue || place.dtype == "" || place.dtype == "empty" {
		return err
	}
	d.external = append(d.external, externalLeaf{n, place})
	return d.spend(nodeCost / 4)
}

func (d *jsonDecoder) scalar(n *node) error {
	if first, _ := d.Peek(); first == '"' {
		value, err := d.String()
		if err != nil {
			return err
		}
		return d.addText(n, value)
	}
	word, err := d.Literal()
	if err != nil || word == "null" {
		return err
	}
	number, err := parseWhole(n, word)
	if err != nil {
		return err
	}
	return d.addNumbers(n, number)
}

// parseWhole accepts "3.0" and "3e0" too, which is how a count that was set as a float is written.
func parseWhole(n *node, word string) (int64, error) {
	number, isWhole := text.ParseWhole(word)
	if !isWhole {
		return 0, format.Unsupported("its %.60s has %.40q in place of a whole number", n.name, word)
	}
	return number, nil
}

var errLoaded = errors.New("the values have been loaded")

// loadBase64 passes over the text again, since the data may come before the schema.
func (d *jsonDecoder) loadBase64(file format.File) error {
	json := text.NewJSON(file)
	err := json.Field("data", func() error {
		return json.Field("base64", func() error {
			encoded, err := json.StringReader()
			if err != nil {
				return err
			}
			data := base64.NewDecoder(base64.StdEncoding, encoded)
			err = d.load(d.external, data, func(n int64) error {
				_, err := io.CopyN(io.Discard, data, n)
				return err
			})
			if corrupt := base64.CorruptInputError(0); errors.As(err, &corrupt) {
				return format.Bad("its base64 is corrupt")
			}
			return cmp.Or(err, errLoaded)
		})
	})
	if errors.Is(err, errLoaded) {
		return nil
	}
	return cmp.Or(err, format.Bad("it has a schema, and no data/base64"))
}
