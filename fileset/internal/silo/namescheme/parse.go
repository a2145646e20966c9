package namescheme

import (
	"strconv"
	"strings"

	"haul/fileset/internal/format"
)

// parser parses one expression. There is no precedence: operators apply from left to right.
type parser struct {
	scheme string // for messages
	rest   string
	arrays Arrays // nil in a scheme within a scheme, where Silo has none
	depth  int
}

func (p *parser) fail(why string) error { return unsupported(p.scheme, why) }

// peek returns the next character that is not blank, or 0 at the end.
func (p *parser) peek() byte {
	p.rest = strings.TrimLeft(p.rest, " \t\r\n")
	if p.rest == "" {
		return 0
	}
	return p.rest[0]
}

func (p *parser) whole(wantText bool) (*expr, error) {
	e, err := p.chain()
	switch {
	case err != nil:
		return nil, err
	case p.rest != "":
		return nil, p.fail("an operator is missing")
	case e.isText != wantText:
		return nil, p.fail("an expression does not suit its conversion")
	}
	return e, nil
}

// chain parses operands and the operators between them.
func (p *parser) chain() (*expr, error) {
	p.depth++
	if p.depth > format.MaxDepth {
		return nil, p.fail("it nests more than " + strconv.Itoa(format.MaxDepth) + " deep")
	}
	defer func() { p.depth-- }()
	e, err := p.operand()
	for err == nil && strings.IndexByte("+-*/%|&^?", p.peek()) >= 0 {
		operator := p.rest[0]
		p.rest = p.rest[1:]
		if operator == kindChoice {
			e, err = p.choice(e)
		} else {
			e, err = p.operation(operator, e)
		}
	}
	return e, err
}

func (p *parser) operation(operator byte, left *expr) (*expr, error) {
	enclosed := p.peek() == '('
	right, err := p.operand()
	switch {
	case err != nil:
		return nil, err
	case left.isText || right.isText:
		return nil, p.fail("it computes with text")
	case left.isArray() || right.isArray() && !enclosed:
		return nil, p.fail("Silo misreads an array beside an operator, unless it is written as in 1+(#a[n])")
	}
	return &expr{kind: operator, left: left, right: right}, nil
}

func (p *parser) choice(condition *expr) (*expr, error) {
	yes, err := p.chainUntil(':')
	if err != nil {
		return nil, err
	}
	no, err := p.chain()
	if err != nil {
		return nil, err
	}
	// Silo lets the end of the expression stand for the closing colon.
	if p.rest != "" {
		if err := p.expect(':'); err != nil {
			return nil, err
		}
	}
	if condition.isText || yes.isText != no.isText {
		return nil, p.fail("a choice mixes text and numbers")
	}
	return &expr{kind: kindChoice, isText: yes.isText, selector: condition, left: yes, right: no}, nil
}

func (p *parser) chainUntil(end byte) (*expr, error) {
	e, err := p.chain()
	if err != nil {
		return nil, err
	}
	return e, p.expect(end)
}

func (p *parser) expect(c byte) error {
	if p.peek() != c {
		return p.fail("a " + strconv.Quote(string(c)) + " is missing")
	}
	p.rest = p.rest[1:]
	return nil
}

func (p *parser) operand() (*expr, error) {
	first := p.peek()
	if isDigit(first) {
		return p.number()
	}
	if strings.IndexByte("n('#$", first) < 0 {
		return nil, p.fail("an operand is missing")
	}
	p.rest = p.rest[1:]
	switch first {
	case kindBlock:
		return &expr{kind: kindBlock}, nil
	case '(':
		return p.chainUntil(')')
	case kindText:
		return p.text()
	}
	return p.array(first)
}

func (p *parser) number() (*expr, error) {
	var digits string
	digits, p.rest = span(p.rest, "0123456789")
	base := 10
	if digits[0] == '0' {
		// As in C's strtol, an 8 or a 9 ends an octal number.
		base = 8
		digits, _ = span(digits, "01234567")
	}
	v, err := strconv.ParseInt(digits, base, 64)
	if err != nil {
		return nil, p.fail("a number is too large")
	}
	return &expr{kind: kindNumber, literal: v}, nil
}

func (p *parser) text() (*expr, error) {
	text, rest, closed := strings.Cut(p.rest, "'")
	if !closed {
		return nil, p.fail("a quote is not closed")
	}
	p.rest = rest
	inner, err := Parse(text, nil)
	return &expr{kind: kindText, isText: true, text: inner}, err
}

func (p *parser) array(kind byte) (*expr, error) {
	name, rest, indexed := strings.Cut(p.rest, "[")
	if !indexed {
		return nil, p.fail("an array has no index")
	}
	if p.arrays == nil {
		return nil, p.fail("a scheme within a scheme refers to an array")
	}
	p.rest = rest
	index, err := p.chainUntil(']')
	if err != nil {
		return nil, err
	}
	if index.isText {
		return nil, p.fail("an index is text")
	}
	e := &expr{kind: kind, isText: kind == kindStringArray, selector: index, array: name}
	if e.isText {
		e.strings, err = p.arrays.Strings(name)
	} else {
		e.ints, err = p.arrays.Ints(name)
	}
	return e, err
}
