package text

import (
	"html"
	"regexp"
	"strings"

	"haul/fileset/internal/format"
)

const (
	maxEntities   = 4096
	maxEntitySize = format.MaxName
)

var (
	declaration      = regexp.MustCompile(`<!ENTITY\s+([^\s%]+)\s+("[^"]*"|'[^']*')`)
	attributeDefault = regexp.MustCompile(`<!ATTLIST[^>]*["']`)
	reference        = regexp.MustCompile(`&[^&;\s]+;`)
	predefined       = map[string]bool{"lt": true, "gt": true, "amp": true, "apos": true, "quot": true}
)

// entities returns the internal entities of a DOCTYPE, expanded, and the length of the longest.
// It leaves out those that are external or hold markup, so that to use one is an error.
func entities(doctype []byte) (map[string]string, int64, error) {
	if attributeDefault.Match(doctype) {
		return nil, 0, format.Unsupported("its DOCTYPE declares attributes with defaults, which is not supported")
	}
	found := declaration.FindAllStringSubmatch(string(doctype), maxEntities+1)
	if len(found) > maxEntities {
		return nil, 0, format.Unsupported("it declares more than %d entities", maxEntities)
	}
	table := entityTable{declared: map[string]string{}, expanded: map[string]string{}, unusable: map[string]bool{}}
	for _, match := range found {
		if _, again := table.declared[match[1]]; !again {
			table.declared[match[1]] = match[2][1 : len(match[2])-1]
		}
	}
	var longest int64
	for _, match := range found {
		if err := table.expand(match[1], 0); err != nil {
			return nil, 0, err
		}
		longest = max(longest, int64(len(table.expanded[match[1]])))
	}
	return table.expanded, longest, nil
}

type entityTable struct {
	declared, expanded map[string]string
	unusable           map[string]bool
}

func (t entityTable) expand(name string, depth int) error {
	if _, done := t.expanded[name]; done || t.unusable[name] {
		return nil
	}
	if depth > format.MaxDepth {
		return format.Unsupported("its entities form a cycle, or are nested more than %d deep", format.MaxDepth)
	}
	rest, usable := t.declared[name]
	usable = usable && !strings.Contains(rest, "<")
	var value strings.Builder
	for usable && value.Len() <= maxEntitySize {
		at := reference.FindStringIndex(rest)
		if at == nil {
			value.WriteString(rest)
			break
		}
		value.WriteString(rest[:at[0]])
		inner := rest[at[0]+1 : at[1]-1]
		rest = rest[at[1]:]
		if inner[0] == '#' || predefined[inner] {
			char := html.UnescapeString("&" + inner + ";")
			// A character reference is replaced before the entity is parsed, and so can make markup.
			usable = predefined[inner] || char != "<" && char != "&"
			value.WriteString(char)
			continue
		}
		if err := t.expand(inner, depth+1); err != nil {
			return err
		}
		usable = !t.unusable[inner]
		value.WriteString(t.expanded[inner])
	}
	switch {
	case value.Len() > maxEntitySize:
		return format.Unsupported("its entity %.40q is longer than %d bytes", name, maxEntitySize)
	case usable:
		t.expanded[name] = value.String()
	default:
		t.unusable[name] = true
	}
	return nil
}
