package namescheme

import (
	"strings"

	"haul/fileset/internal/format"
)

// The kinds of expression other than binary operations, whose kind is their operator.
const (
	kindBlock       = 'n'
	kindNumber      = '0'
	kindText        = '\''
	kindIntArray    = '#'
	kindStringArray = '$'
	kindChoice      = '?'
)

type expr struct {
	kind   byte
	isText bool
	// selector is an array's index or a choice's condition.
	selector    *expr
	left, right *expr

	literal int64
	text    *Scheme
	array   string
	ints    []int64
	strings []string
}

func (e *expr) isArray() bool { return e.kind == kindIntArray || e.kind == kindStringArray }

// number evaluates an expression that is not text.
func (e *expr) number(n int64) (int64, error) {
	switch e.kind {
	case kindBlock:
		return n, nil
	case kindNumber:
		return e.literal, nil
	case kindIntArray:
		i, err := e.index(n, len(e.ints))
		if err != nil {
			return 0, err
		}
		return e.ints[i], nil
	case kindChoice:
		chosen, err := e.choose(n)
		if err != nil {
			return 0, err
		}
		return chosen.number(n)
	}
	a, err := e.left.number(n)
	if err != nil {
		return 0, err
	}
	b, err := e.right.number(n)
	return operate(e.kind, a, b), err
}

func operate(operator byte, a, b int64) int64 {
	switch operator {
	case '+':
		return a + b
	case '-':
		return a - b
	case '*':
		return a * b
	case '|':
		return a | b
	case '&':
		return a & b
	case '^':
		return a ^ b
	}
	switch {
	case b == 0:
		return 1
	case operator == '/':
		return a / b
	}
	return a % b
}

// appendText evaluates an expression that is text. The text is itself a scheme.
func (e *expr) appendText(name []byte, n int64) (_ []byte, steps int, err error) {
	switch e.kind {
	case kindText:
		return e.text.AppendName(name, n)
	case kindChoice:
		chosen, err := e.choose(n)
		if err != nil {
			return nil, 0, err
		}
		return chosen.appendText(name, n)
	}
	i, err := e.index(n, len(e.strings))
	if err != nil {
		return nil, 0, err
	}
	text := e.strings[i]
	if len(text) <= format.MaxName && !strings.Contains(text, "%") {
		return append(name, constant(text)...), len(text), nil
	}
	inner, err := Parse(text, nil)
	if err != nil {
		return nil, 0, err
	}
	name, steps, err = inner.AppendName(name, n)
	return name, steps + ParseCost*len(text), err
}

func (e *expr) choose(n int64) (*expr, error) {
	condition, err := e.selector.number(n)
	if condition != 0 {
		return e.left, err
	}
	return e.right, err
}

func (e *expr) index(n int64, length int) (int64, error) {
	i, err := e.selector.number(n)
	if err == nil && (i < 0 || i >= int64(length)) {
		err = format.Bad("a namescheme asks for item %d of the array %.200q, which has %d", i, e.array, length)
	}
	return i, err
}
