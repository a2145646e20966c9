// Package pattern expands the patterns by which roots number their members.
package pattern

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"haul/fileset/internal/format"
)

// Number is a way to write a number, as a verb of package fmt.
type Number string

// ParseNumber reads a width such as "", "6" or "06".
func ParseNumber(digits string) (Number, error) {
	width, err := strconv.ParseUint("0"+digits, 10, 31)
	if err != nil || width > format.MaxName {
		return "", format.Unsupported("its pattern has a width of %.40s, and the limit is %d", digits, format.MaxName)
	}
	return Number("%" + digits + "d"), nil
}

// Printf is a name with at most one number in it.
type Printf struct {
	before, after string
	number        Number
	// Numbered is false for a name with no conversion.
	Numbered bool
}

var lastConversion = regexp.MustCompile(`(?s)^(.*)%([0-9]*)d(.*)$`)

// ParsePrintf finds the last conversion such as %d or %06d. Writers put names into their
// patterns unescaped, so every other percent sign stands for itself.
func ParsePrintf(pattern string) (Printf, error) {
	parts := lastConversion.FindStringSubmatch(pattern)
	if parts == nil {
		return Printf{before: pattern}, nil
	}
	number, err := ParseNumber(parts[2])
	return Printf{before: parts[1], after: parts[3], number: number, Numbered: true}, err
}

// Name returns the name of file n.
func (p Printf) Name(n int64) string {
	if !p.Numbered {
		return p.before
	}
	return p.before + fmt.Sprintf(string(p.number), n) + p.after
}

// WithoutWriterDir undoes a doubled directory. A writer that is asked for "out/run" stores the name "out/run/x" in
// out/run.root. Given that name and the root's stem "run", it returns "run/x". Otherwise it returns nil.
func WithoutWriterDir(name, stem string) []string {
	dir := name[:max(strings.LastIndexByte(name, '/'), 0)]
	if before, found := strings.CutSuffix(dir, stem); found && strings.HasSuffix(before, "/") {
		return []string{name[len(before):]}
	}
	return nil
}
