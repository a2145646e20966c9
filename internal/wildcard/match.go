package wildcard

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// term matches one character. A nil term is a star.
type term func(rune) bool

// element is the part of a pattern between two slashes.
type element struct {
	text string
	// terms is nil for an element that stands only for itself.
	terms []term
}

// parseElement never fails. As in a shell, a "[" that is not closed and a final backslash stand for themselves.
func parseElement(text string) element {
	e := element{text: text}
	if !strings.ContainsAny(text, special+`\`) {
		return e
	}
	for rest := text; rest != ""; {
		var next term
		next, rest = cutTerm(rest)
		e.terms = append(e.terms, next)
	}
	return e
}

func (e element) isLiteral() bool { return e.terms == nil }

func cutTerm(text string) (_ term, rest string) {
	switch text[0] {
	case '*':
		return nil, strings.TrimLeft(text, "*")
	case '?':
		return func(rune) bool { return true }, text[1:]
	case '[':
		if set, rest, closed := cutSet(text[1:]); closed {
			return set, rest
		}
	}
	want, rest := cutEscaped(text)
	return func(c rune) bool { return c == want }, rest
}

// cutSet takes what follows a "[", up to its "]".
func cutSet(text string) (_ term, rest string, closed bool) {
	negated := strings.HasPrefix(text, "!") || strings.HasPrefix(text, "^")
	if negated {
		text = text[1:]
	}
	var members []term
	for len(members) == 0 || !strings.HasPrefix(text, "]") { // A "]" that comes first is a member.
		if text == "" {
			return nil, "", false
		}
		var member term
		member, text = cutMember(text)
		members = append(members, member)
	}
	return func(c rune) bool {
		for _, member := range members {
			if member(c) {
				return !negated
			}
		}
		return negated
	}, text[1:], true
}

// cutMember takes a character, a range or a class such as [:digit:].
func cutMember(text string) (_ term, rest string) {
	if inner, ok := strings.CutPrefix(text, "[:"); ok {
		if name, rest, closed := strings.Cut(inner, ":]"); closed && classes[name] != nil {
			return classes[name], rest
		}
	}
	first, rest := cutEscaped(text)
	last := first
	if len(rest) > 1 && rest[0] == '-' && rest[1] != ']' {
		last, rest = cutEscaped(rest[1:])
	}
	return func(c rune) bool { return first <= c && c <= last }, rest
}

var classes = map[string]term{
	"alnum":  func(c rune) bool { return unicode.IsLetter(c) || unicode.IsDigit(c) },
	"alpha":  unicode.IsLetter,
	"blank":  func(c rune) bool { return c == ' ' || c == '\t' },
	"cntrl":  unicode.IsControl,
	"digit":  func(c rune) bool { return '0' <= c && c <= '9' },
	"graph":  func(c rune) bool { return unicode.IsPrint(c) && c != ' ' },
	"lower":  unicode.IsLower,
	"print":  unicode.IsPrint,
	"punct":  func(c rune) bool { return unicode.IsPunct(c) || unicode.IsSymbol(c) },
	"space":  unicode.IsSpace,
	"upper":  unicode.IsUpper,
	"xdigit": func(c rune) bool { return unicode.Is(unicode.ASCII_Hex_Digit, c) },
}

func cutEscaped(text string) (c rune, rest string) {
	if len(text) > 1 && text[0] == '\\' {
		text = text[1:]
	}
	return cutCharacter(text)
}

// cutCharacter gives each byte that is not UTF-8 a number of its own, beyond those of Unicode.
func cutCharacter(text string) (c rune, rest string) {
	c, width := utf8.DecodeRuneInString(text)
	if c == utf8.RuneError && width == 1 {
		c = unicode.MaxRune + rune(text[0])
	}
	return c, text[width:]
}

// matches reports whether a name is the element's very text, or fits its wildcards.
func (e element) matches(name string) bool {
	switch {
	case name == e.text:
		return true
	case e.isLiteral(), name == "", name == ".", name == "..":
		return false
	case name[0] == '.' && !strings.HasPrefix(strings.TrimPrefix(e.text, `\`), "."):
		return false
	}
	// After a mismatch it is enough to let the latest star take one more character.
	next, afterStar, starEnd := 0, -1, ""
	for name != "" {
		c, rest := cutCharacter(name)
		switch {
		case next < len(e.terms) && e.terms[next] == nil:
			next++
			afterStar, starEnd = next, name
		case next < len(e.terms) && e.terms[next](c):
			next++
			name = rest
		case afterStar < 0:
			return false
		default:
			_, starEnd = cutCharacter(starEnd)
			next, name = afterStar, starEnd
		}
	}
	return next == len(e.terms) || next == len(e.terms)-1 && e.terms[next] == nil
}
