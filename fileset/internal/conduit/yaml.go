package conduit

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"haul/fileset/internal/format"
	"haul/fileset/internal/text"
)

const (
	// maxYAML bounds what the YAML library is given, since its tree takes up to a hundred times as much.
	maxYAML = 2 << 20
	// longLine is the length from which an array is read apart from that tree.
	longLine = 256
	// maxYAMLLine has room for an array of format.MaxMembers numbers.
	maxYAMLLine = 10 * format.MaxMembers
	// arrayTag stands for such an array, with its number.
	arrayTag = "!array"
)

// yamlDecoder gives the YAML library only the wanted sections of a text, which may hold a whole mesh.
type yamlDecoder struct {
	budget
	isRoot bool
	kept   []byte
	arrays []*node
}

// topKey matches a line that begins a section.
var topKey = regexp.MustCompile(`^["']?([^\x00-\x1f"':<]+)["']? *:(\s|$)`)

func decodeYAML(file format.File) (*node, error) {
	var d yamlDecoder
	err := d.keepWanted(text.NewLines(file))
	if !d.isRoot {
		return nil, text.AsOtherFormat(err)
	}
	var mapping *yaml.Node
	if err == nil {
		mapping, err = parseYAML(d.kept)
	}
	// The sections may not stand alone: an alias may refer to another, or a value go on at the margin.
	if errors.Is(err, format.ErrBad) && file.Size() <= maxYAML {
		whole, readErr := io.ReadAll(io.NewSectionReader(file, 0, file.Size()))
		if readErr != nil {
			return nil, readErr
		}
		if parsed, parseErr := parseYAML(whole); parseErr == nil {
			mapping, err = parsed, nil
		}
	}
	if err != nil {
		return nil, err
	}
	top := &node{}
	if err := d.group(top, mapping, wanted); err != nil {
		return nil, err
	}
	// YAML has no end mark, but the writers put the protocol after the index.
	if top.at(keyProtocol, "name").text() == "" {
		return nil, format.Bad("it has no protocol/name, and may be truncated")
	}
	return top, nil
}

func parseYAML(source []byte) (*yaml.Node, error) {
	var document yaml.Node
	err := yaml.Unmarshal(source, &document)
	switch {
	case err != nil && strings.Contains(err.Error(), "unknown anchor"): // the library has no type for this error
		return nil, format.Unsupported("its YAML has an alias whose anchor is not in its index, which is not supported")
	case err != nil || len(document.Content) != 1:
		return nil, format.Bad("its YAML is truncated or corrupt")
	}
	return document.Content[0], nil
}

// resolved follows an alias. The wanted shape and the budget bound how often its target is visited.
func resolved(source *yaml.Node) *yaml.Node {
	if source.Kind == yaml.AliasNode {
		return source.Alias
	}
	return source
}

// keepWanted collects the lines of the wanted top-level sections in d.kept.
func (d *yamlDecoder) keepWanted(lines *text.Lines) error {
	begun, keeping := false, false
	for {
		limit := longLine
		if keeping {
			limit = maxYAMLLine
		}
		line, err := lines.Next(limit)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		content := bytes.TrimLeft(line, " \t")
		switch {
		case len(content) == 0 || content[0] == '#':
			continue
		case !begun && (line[0] == '%' || bytes.HasPrefix(line, []byte("---"))):
			continue
		case string(line) == "...":
			return nil
		case begun && (line[0] == ' ' || line[0] == '-' && (len(line) == 1 || line[1] == ' ')):
		default:
			match := topKey.FindSubmatch(line[:min(len(line), format.MaxName)])
			if match == nil {
				return format.Bad("its YAML has %.40q in place of a key", line)
			}
			key := string(bytes.TrimSpace(match[1]))
			_, keeping = wanted[key]
			begun, d.isRoot = true, d.isRoot || marksRoot(key)
		}
		if !keeping {
			continue
		}
		if lines.Clipped {
			return format.Unsupported("its YAML has a line that is too long")
		}
		if err := d.keep(line); err != nil {
			return err
		}
	}
}

func (d *yamlDecoder) keep(line []byte) error {
	if at := bytes.Index(line, []byte(": [")); at > 0 && len(line) >= longLine {
		if err := format.CheckCount(int64(bytes.Count(line, []byte{','})+1), "items in an array"); err != nil {
			return err
		}
		var numbers []int64
		if err := json.Unmarshal(line[at+1:], &numbers); err == nil {
			array := &node{}
			if err := d.addNumbers(array, numbers...); err != nil {
				return err
			}
			line = append(line[:at:at], ": "+arrayTag+" "+strconv.Itoa(len(d.arrays))...)
			d.arrays = append(d.arrays, array)
		}
	}
	if len(d.kept)+len(line) > maxYAML {
		return format.Unsupported("its index has more than %d bytes of YAML, not counting arrays on one line", maxYAML)
	}
	d.kept = append(append(d.kept, line...), '\n')
	return nil
}

func (d *yamlDecoder) group(parent *node, source *yaml.Node, of shape) error {
	if source.Tag == "!!null" {
		return nil
	}
	if source.Kind != yaml.MappingNode {
		return format.Unsupported("its %.60s is no plain mapping", parent.name)
	}
	for i := 0; i+1 < len(source.Content); i += 2 {
		if err := d.spend(numberCost); err != nil {
			return err
		}
		key, value := resolved(source.Content[i]), resolved(source.Content[i+1])
		if key.Kind != yaml.ScalarNode || key.Tag == "!!merge" {
			return format.Unsupported("its YAML has a merged or composite key, which is not supported")
		}
		want, isWanted := of.of(key.Value)
		if !isWanted {
			continue
		}
		child, err := d.addChild(parent, key.Value)
		switch {
		case err != nil:
		case want != nil:
			err = d.group(child, value, want)
		default:
			err = d.leaf(child, value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (d *yamlDecoder) leaf(n *node, source *yaml.Node) error {
	if source.Tag == arrayTag {
		if i, err := strconv.Atoi(source.Value); err == nil && i >= 0 && i < len(d.arrays) {
			n.numbers = d.arrays[i].numbers
			return nil
		}
	}
	items := []*yaml.Node{source}
	if source.Kind == yaml.SequenceNode {
		items = source.Content
	}
	for _, item := range items {
		item = resolved(item)
		var err error
		switch {
		case item.Tag == "!!null":
			err = d.spend(numberCost)
		case item.Kind != yaml.ScalarNode:
			err = format.Unsupported("its %.60s is no plain value", n.name)
		case item.Tag == "!!str" && len(item.Value) > format.MaxName:
			err = text.CheckName(item.Value)
		case item.Tag == "!!str":
			err = d.addText(n, item.Value)
		default:
			var number int64
			number, err = parseWhole(n, item.Value)
			if err == nil {
				err = d.addNumbers(n, number)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}
