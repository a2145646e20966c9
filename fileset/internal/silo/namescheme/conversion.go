package namescheme

import (
	"strconv"
	"strings"

	"haul/fileset/internal/format"
)

// conversion is one of C's printf conversions of an integer, or a plain %s.
type conversion struct {
	verb                            byte
	left, zero, plus, space, prefix bool
	width                           int
	precision                       int  // -1 if there is none
	dropped                         uint // the high bits that the argument's type lacks
}

// parseConversion parses what follows a percent sign.
func parseConversion(spec string) (c conversion, rest, problem string) {
	if rest, ok := strings.CutPrefix(spec, "s"); ok {
		return conversion{verb: 's'}, rest, ""
	}
	flags, rest := span(spec, "-0+ #")
	has := func(flag string) bool { return strings.Contains(flags, flag) }
	c = conversion{left: has("-"), zero: has("0"), plus: has("+"), space: has(" "), prefix: has("#"), precision: -1}
	c.width, rest = fieldSize(rest)
	if after, ok := strings.CutPrefix(rest, "."); ok {
		c.precision, rest = fieldSize(after)
	}
	if max(c.width, c.precision) > format.MaxName {
		return c, "", "a field is wider than " + strconv.Itoa(format.MaxName) + " bytes"
	}
	size, rest := span(rest, "hljzt")
	switch size {
	case "":
		c.dropped = 32
	case "h":
		c.dropped = 48
	case "hh":
		c.dropped = 56
	}
	// Silo takes the second half of %% for a conversion, and crashes on a %s with a width.
	if rest == "" || !strings.Contains("diuoxXc", rest[:1]) {
		return c, "", "a conversion is neither of an integer nor a plain %s"
	}
	c.verb = rest[0]
	return c, rest[1:], ""
}

// span cuts s after the characters of set with which it begins.
func span(s, set string) (head, rest string) {
	rest = strings.TrimLeft(s, set)
	return s[:len(s)-len(rest)], rest
}

// fieldSize reads a width or a precision. One that is too large stays so, and does not overflow.
func fieldSize(s string) (size int, rest string) {
	digits, rest := span(s, "0123456789")
	for _, d := range []byte(digits) {
		size = min(size*10+int(d-'0'), format.MaxName+1)
	}
	return size, rest
}

func (c *conversion) append(dst []byte, v int64) []byte {
	var buf [24]byte
	sign, digits := c.digits(buf[:0], v)
	zeros := max(c.precision-len(digits), 0)
	if c.verb == 'o' && c.prefix && (len(digits) == 0 || digits[0] != '0') {
		zeros = max(zeros, 1)
	}
	if c.verb == 'c' {
		zeros = 0
	} else if c.zero && !c.left && c.precision < 0 {
		zeros = max(zeros, c.width-len(sign)-len(digits))
	}
	spaces := c.width - len(sign) - zeros - len(digits)
	if !c.left {
		dst = repeat(dst, ' ', spaces)
	}
	dst = append(repeat(append(dst, sign...), '0', zeros), digits...)
	if c.left {
		dst = repeat(dst, ' ', spaces)
	}
	return dst
}

// digits returns v without padding: its sign or the mark of its base, and the rest.
func (c *conversion) digits(buf []byte, v int64) (sign string, digits []byte) {
	magnitude, base := uint64(v)<<c.dropped>>c.dropped, 10
	switch c.verb {
	case 'c':
		return "", append(buf, byte(v))
	case 'd', 'i':
		switch signed := v << c.dropped >> c.dropped; {
		case signed < 0:
			sign, magnitude = "-", -uint64(signed)
		case c.plus:
			sign = "+"
		case c.space:
			sign = " "
		}
	case 'o':
		base = 8
	case 'x', 'X':
		base = 16
		if c.prefix && magnitude != 0 {
			sign = "0" + string(c.verb)
		}
	}
	if magnitude == 0 && c.precision == 0 {
		return sign, nil
	}
	digits = strconv.AppendUint(buf, magnitude, base)
	for i, d := range digits {
		if c.verb == 'X' && d >= 'a' {
			digits[i] = d - 'a' + 'A'
		}
	}
	return sign, digits
}

func repeat(dst []byte, c byte, n int) []byte {
	for range n {
		dst = append(dst, c)
	}
	return dst
}
