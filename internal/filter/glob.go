package filter

import (
	"errors"
	"strings"
)

var (
	errLoneBackslash = errors.New("ends in a backslash that escapes nothing")
	errOpenClass     = errors.New(`has a "[" that is never closed`)
	errClassName     = errors.New("names a class of characters that does not exist")
)

// glob matches a wildcard pattern without backtracking, by following every way
// to match at once. State i means that the first i one-byte terms have matched,
// a star is a state that may stay as it is, and a set of states is a row of
// bits. A byte of text so costs one step for each 64 terms.
type glob struct {
	words []stateWord
	// terms is also the number of the state that accepts.
	terms int
	// unanchored lets a match begin after any slash.
	unanchored bool
}

// stateWord describes 64 states.
type stateWord struct {
	// advance says for each byte which states move on to the next.
	advance [256]uint64
	// star has the states that stay on any byte but a slash, and doubleStar
	// those that stay on a slash too.
	star, doubleStar uint64
}

func compileGlob(pattern string, unanchored bool) (*glob, error) {
	g := &glob{words: make([]stateWord, 1), unanchored: unanchored}
	for pattern != "" {
		word, bit := &g.words[g.terms/64], uint64(1)<<(g.terms%64)
		if rest := strings.TrimLeft(pattern, "*"); len(rest) < len(pattern) {
			word.star |= bit
			if len(pattern)-len(rest) > 1 {
				word.doubleStar |= bit
			}
			pattern = rest
			continue
		}
		set, rest, err := cutTerm(pattern)
		if err != nil {
			return nil, err
		}
		for c, in := range &set {
			if in {
				word.advance[c] |= bit
			}
		}
		pattern = rest
		g.terms++
		if g.terms%64 == 0 {
			g.words = append(g.words, stateWord{})
		}
	}
	return g, nil
}

// matches reports whether the pattern matches the parts, joined.
func (g *glob) matches(parts ...string) bool {
	var room [maxPattern/64 + 1]uint64
	states := room[:len(g.words)]
	states[0] = 1
	for _, text := range parts {
		for i := range len(text) {
			alive := g.step(states, text[i])
			if !alive && !g.unanchored {
				return false
			}
		}
	}
	return states[g.terms/64]>>(g.terms%64)&1 != 0
}

// step moves states past c, and reports whether any is left.
func (g *glob) step(states []uint64, c byte) bool {
	var carry, alive uint64
	if c == '/' && g.unanchored {
		carry = 1
	}
	for i, now := range states {
		word := &g.words[i]
		stay := word.star
		if c == '/' {
			stay = word.doubleStar
		}
		moved := now & word.advance[c]
		states[i] = now&stay | moved<<1 | carry
		carry = moved >> 63
		alive |= states[i]
	}
	return alive != 0
}

type byteSet [256]bool

func (s *byteSet) addRange(first, last byte) {
	for c := int(first); c <= int(last); c++ {
		s[c] = true
	}
}

// cutTerm takes from the front of pattern one term that matches a single byte.
func cutTerm(pattern string) (set byteSet, rest string, err error) {
	switch pattern[0] {
	case '?':
		set.addRange(0, 255)
		rest = pattern[1:]
	case '[':
		set, rest, err = cutClass(pattern[1:])
	default:
		c, rest, err := cutByte(pattern)
		set[c] = true
		return set, rest, err
	}
	set['/'] = false
	return set, rest, err
}

// cutByte takes one byte, which may be escaped, from the front of pattern.
func cutByte(pattern string) (c byte, rest string, err error) {
	pattern = strings.TrimPrefix(pattern, `\`)
	if pattern == "" {
		return 0, "", errLoneBackslash
	}
	return pattern[0], pattern[1:], nil
}

// cutClass takes a class, whose "[" is already gone, from the front of pattern.
func cutClass(pattern string) (set byteSet, rest string, err error) {
	negated := pattern != "" && (pattern[0] == '!' || pattern[0] == '^')
	if negated {
		pattern = pattern[1:]
	}
	// A "]" that comes first is a member.
	for first := true; first || !strings.HasPrefix(pattern, "]"); first = false {
		if pattern == "" {
			return set, "", errOpenClass
		}
		pattern, err = set.addMember(pattern)
		if err != nil {
			return set, "", err
		}
	}
	if negated {
		for c := range set {
			set[c] = !set[c]
		}
	}
	return set, pattern[1:], nil
}

// addMember moves a byte, a range or a [:name:] from the front of pattern into s.
func (s *byteSet) addMember(pattern string) (rest string, err error) {
	if inner, ok := strings.CutPrefix(pattern, "[:"); ok {
		inner, rest, _ := strings.Cut(inner, "]")
		if name, ok := strings.CutSuffix(inner, ":"); ok {
			bounds, known := namedClasses[name]
			if !known {
				return "", errClassName
			}
			for ; bounds != ""; bounds = bounds[2:] {
				s.addRange(bounds[0], bounds[1])
			}
			return rest, nil
		}
	}
	first, rest, err := cutByte(pattern)
	if err != nil {
		return "", err
	}
	// As in rsync, even a range that runs backwards holds its first byte.
	s[first] = true
	if len(rest) > 1 && rest[0] == '-' && rest[1] != ']' {
		var last byte
		last, rest, err = cutByte(rest[1:])
		s.addRange(first, last)
	}
	return rest, err
}

// namedClasses gives each POSIX class as pairs of first and last bytes. They
// are ASCII only, so that both ends agree whatever their locales.
var namedClasses = map[string]string{
	"alnum":  "09AZaz",
	"alpha":  "AZaz",
	"blank":  "\t\t  ",
	"cntrl":  "\x00\x1f\x7f\x7f",
	"digit":  "09",
	"graph":  "!~",
	"lower":  "az",
	"print":  " ~",
	"punct":  "!/:@[`{~",
	"space":  "\t\r  ",
	"upper":  "AZ",
	"xdigit": "09AFaf",
}
