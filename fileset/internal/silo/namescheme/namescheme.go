// Package namescheme evaluates Silo's nameschemes, which compute a name from a block's number.
//
// The first character of a scheme is its delimiter. A printf format follows, and
// then one delimited expression for each conversion: "|d/f%03d.silo|n/4" gives
// "d/f002.silo" for block 9. Forms that Silo itself misreads are refused, since
// nobody can say which files they mean.
package namescheme

import (
	"strings"

	"haul/fileset/internal/format"
)

// Arrays finds the arrays that a scheme refers to. It may be asked for one more than once.
type Arrays interface {
	Ints(name string) ([]int64, error)
	Strings(name string) ([]string, error)
}

// Scheme is a parsed namescheme.
type Scheme struct {
	fields []field
	tail   string
	// length is that of its text, which bounds the work of evaluating it once.
	length int
}

// field is a conversion with the constant text before it.
type field struct {
	before string
	conv   conversion
	value  *expr
}

// ParseCost is the steps that parsing takes for each byte.
const ParseCost = 32

// Parse parses a scheme and loads the arrays that it refers to.
func Parse(text string, arrays Arrays) (*Scheme, error) {
	if len(text) > format.MaxName {
		return nil, format.Unsupported("a namescheme has %d bytes, and the limit is %d", len(text), format.MaxName)
	}
	s := &Scheme{length: len(text)}
	if !strings.Contains(text, "%") {
		s.tail = constant(text)
		return s, nil
	}
	parts := strings.Split(text[1:], text[:1])
	rest, sources := parts[0], parts[1:]
	for {
		before, spec, found := strings.Cut(rest, "%")
		if !found {
			break
		}
		f := field{before: before}
		var problem string
		f.conv, rest, problem = parseConversion(spec)
		if problem != "" {
			return nil, unsupported(text, problem)
		}
		if len(s.fields) == len(sources) {
			return nil, unsupported(text, "it has more conversions than expressions")
		}
		p := parser{scheme: text, rest: sources[len(s.fields)], arrays: arrays}
		var err error
		f.value, err = p.whole(f.conv.verb == 's')
		if err != nil {
			return nil, err
		}
		s.fields = append(s.fields, f)
	}
	if len(s.fields) == 0 {
		return nil, unsupported(text, "it does not begin with a delimiter and a format")
	}
	s.tail = rest
	return s, nil
}

func unsupported(scheme, why string) error {
	return format.Unsupported("the namescheme %.200q is not supported: %s", scheme, why)
}

// constant drops the delimiters that may stand around a scheme without conversions.
func constant(text string) string {
	if last := len(text) - 1; last > 1 && text[0] == text[last] && !inNames(text[0]) {
		return text[1:last]
	}
	return text
}

// inNames says whether Silo allows c in the name of an object.
func inNames(c byte) bool {
	return isDigit(c) || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || c == '_' || c == '/' || c == '.'
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

// AppendName appends the name of block n to name, which holds no more than the start of that name.
// It also returns a measure of the work that it did, in steps of about a byte.
func (s *Scheme) AppendName(name []byte, n int64) (_ []byte, steps int, err error) {
	steps = s.length
	for i := range s.fields {
		f := &s.fields[i]
		name = append(name, f.before...)
		if f.conv.verb == 's' {
			var more int
			name, more, err = f.value.appendText(name, n)
			steps += more
		} else {
			var v int64
			v, err = f.value.number(n)
			name = f.conv.append(name, v)
		}
		if err != nil {
			return nil, 0, err
		}
		if len(name) > format.MaxName {
			break
		}
	}
	name = append(name, s.tail...)
	if len(name) > format.MaxName {
		return nil, 0, format.Unsupported("a namescheme gives a name of more than %d bytes", format.MaxName)
	}
	return name, steps, nil
}
