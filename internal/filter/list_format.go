package filter

import (
	"strconv"
	"strings"

	"haul/internal/job"
)

// A plain list cannot hold a name with a line break, or say that its paths belong below the name of a source.
// A list that needs either begins with a heading, which has the version of the format and any Selection.Within:
//
//	# haul failed list 1 in "run42"
//	out/mesh.h5
//	"two\nlines"
const (
	headingStart  = "# haul failed list "
	heading       = headingStart + "1"
	headingWithin = " in "
)

// ListFormat writes the items of a list, so that ReadSelection returns exactly their paths.
type ListFormat struct {
	NulSeparated bool
	// Within is that of Selection.
	Within string
}

// MustQuote reports whether a path can be written only in a list with a Heading.
func (f ListFormat) MustQuote(path string) bool {
	return !f.NulSeparated && strings.ContainsAny(path, "\n\r")
}

// Heading returns the first item of a list that has a Within, or a path that must be quoted.
func (f ListFormat) Heading() string {
	if f.Within == "" {
		return heading + f.end()
	}
	return heading + headingWithin + strconv.Quote(f.Within) + f.end()
}

// Item returns a valid path with its separator.
func (f ListFormat) Item(path string) string {
	const firstOfByteOrderMarks = "\xef\xfe\xff"
	switch {
	case f.MustQuote(path):
		path = strconv.Quote(path)
	case strings.TrimSpace(path) == "", strings.IndexByte(`#;"`+firstOfByteOrderMarks, path[0]) >= 0:
		path = "./" + path // Otherwise haul or rsync would take it for a blank line, a comment, a quotation or a mark.
	}
	return path + f.end()
}

func (f ListFormat) end() string {
	if f.NulSeparated {
		return "\x00"
	}
	return "\n"
}

// decode returns the path that an item stands for. It returns nothing for the heading, which it notes in s.
func (l *listReader) decode(s *Selection, item string) (string, error) {
	if l.hasHeading && item[0] == '"' {
		path, err := strconv.Unquote(item)
		if err != nil {
			return "", l.refuse("begins with a quotation mark, and is no quoted name", `put "./" before a name that begins with one`)
		}
		return path, nil
	}
	if l.done > 0 || !strings.HasPrefix(item, headingStart) {
		return item, nil
	}
	l.hasHeading = true
	if item == heading {
		return "", nil
	}
	quoted, isKnown := strings.CutPrefix(item, heading+headingWithin)
	within, err := strconv.Unquote(quoted)
	if !isKnown || err != nil || !job.ValidPath(within) {
		return "", l.refuse("is a heading that this haul cannot read", "use the haul that wrote the list, and leave that line as it was")
	}
	s.Within = within
	return "", nil
}
