package rsync

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"

	"haul/internal/job"
)

const timeLayout = "2006/01/02 15:04:05"

// escape writes each byte that is not part of a printable character as \#ooo, as rsync does.
// A backslash that would look like the start of such an escape is itself escaped.
func escape(name string) string {
	var text strings.Builder
	for rest := name; rest != ""; {
		r, size := utf8.DecodeRuneInString(rest)
		printable := r == '\t' || unicode.IsGraphic(r) && (r != utf8.RuneError || size > 1)
		if printable && (r != '\\' || !escapePattern.MatchString(rest)) {
			text.WriteString(rest[:size])
		} else {
			for _, b := range []byte(rest[:size]) {
				fmt.Fprintf(&text, `\#%03o`, b)
			}
		}
		rest = rest[size:]
	}
	return text.String()
}

var escapePattern = regexp.MustCompile(`^\\#\d\d\d`)

// numberStyle is rsync's level of --human-readable.
type numberStyle int

const (
	digitsOnly numberStyle = iota
	withCommas
	inThousands
	inUnitsOf1024
)

func (n numberStyle) whole(number int64) string {
	if short, ok := n.withUnit(float64(number)); ok {
		return short
	}
	if n == digitsOnly {
		return strconv.FormatInt(number, 10)
	}
	return humanize.Comma(number)
}

// fraction writes a number with two decimals.
func (n numberStyle) fraction(number float64) string {
	if short, ok := n.withUnit(number); ok {
		return short
	}
	if n == digitsOnly {
		return strconv.FormatFloat(number, 'f', 2, 64)
	}
	return humanize.FormatFloat("#,###.##", number)
}

// withUnit writes a number as in 1.23M, if the style asks for that and the number is large enough.
func (n numberStyle) withUnit(number float64) (_ string, ok bool) {
	base := 1000.0
	if n >= inUnitsOf1024 {
		base = 1024
	}
	if n < inThousands || number < base {
		return "", false
	}
	units := "KMGTP"
	number /= base
	for number >= base && len(units) > 1 {
		number, units = number/base, units[1:]
	}
	return fmt.Sprintf("%.2f%c", number, units[0]), true
}

// fieldPattern matches a field of --out-format: apostrophes ask for readable numbers, and digits for a width.
var fieldPattern = regexp.MustCompile(`%('*)(-?\d{0,3})('*)([A-Za-z%])`)

// lineFormat is the value of --out-format.
type lineFormat string

func (f lineFormat) check() error {
	for _, field := range fieldPattern.FindAllStringSubmatch(string(f), -1) {
		if !strings.Contains("inLlotp%", field[4]) {
			return cannotHonour(field[0]+" in --out-format", "choose among %i, %n, %L, %l, %o, %t and %p")
		}
	}
	return nil
}

// has reports whether the format has a field with one of these letters.
func (f lineFormat) has(letters string) bool {
	for _, field := range fieldPattern.FindAllStringSubmatch(string(f), -1) {
		if strings.Contains(letters, field[4]) {
			return true
		}
	}
	return false
}

// line describes an entry that was copied, updated or deleted.
func (c *Command) line(f lineFormat, e job.Event) string {
	return fieldPattern.ReplaceAllStringFunc(string(f), func(text string) string {
		field := fieldPattern.FindStringSubmatch(text)
		width, _ := strconv.Atoi(field[2]) // No digits give no width.
		return fmt.Sprintf("%*s", width, c.field(field[4], numberStyle(len(field[1]+field[3])), e))
	})
}

func (c *Command) field(letter string, numbers numberStyle, e job.Event) string {
	deleted := e.Type == job.Deleted
	switch {
	case letter == "i":
		return c.itemize(e)
	case letter == "n" && e.Kind == job.Dir:
		return escape(e.Path) + "/"
	case letter == "n":
		return escape(e.Path)
	case letter == "L" && (deleted || e.Target == ""):
		return ""
	case letter == "L" && e.Linked:
		return " => " + escape(e.Target)
	case letter == "L":
		return " -> " + escape(e.Target)
	case letter == "l" && deleted:
		return "0"
	case letter == "l" && e.Kind == job.Symlink:
		return numbers.whole(int64(len(e.Target)))
	case letter == "l":
		return numbers.whole(e.Size)
	case letter == "o" && deleted:
		return "del."
	case letter == "o" && c.pulls():
		return "recv"
	case letter == "o":
		return "send"
	case letter == "t":
		return time.Now().Format(timeLayout)
	case letter == "p":
		return strconv.Itoa(os.Getpid())
	}
	return "%"
}

// itemize returns the eleven characters of -i: what was done, the entry's type, and what differed.
func (c *Command) itemize(e job.Event) string {
	if e.Type == job.Deleted {
		return "*deleting  "
	}
	head := string([]byte{c.action(e), typeLetter(e)})
	if isNew(e) {
		return head + "+++++++++"
	}
	mark := func(change job.Changes, letter byte) byte {
		if e.Changes&change == 0 {
			return '.'
		}
		return letter
	}
	marks := []byte{
		mark(job.NewContents, 'c'), mark(job.NewSize, 's'), mark(job.NewTime, 't'), mark(job.NewMode, 'p'), mark(job.NewOwner, 'o'),
		mark(job.NewGroup, 'g'), '.', mark(job.NewACL, 'a'), mark(job.NewXattrs, 'x'),
	}
	if e.Kind == job.File && !c.Job.Checksum {
		marks[0] = '.'
	} else if e.Kind == job.File && e.Type == job.Copied && e.Changes&job.NewSize != 0 { // Files of two sizes have two checksums.
		marks[0] = 'c'
	}
	if omit := c.Job.Omit; e.Type == job.Copied && (omit.Times || omit.LinkTimes && e.Kind == job.Symlink) {
		marks[2] = 't'
		if omit.Times {
			marks[2] = 'T' // The entry gets the time of the transfer.
		}
	}
	if string(marks) == "........." && !isTransfer(e) {
		return head + "         "
	}
	return head + string(marks)
}

func isNew(e job.Event) bool { return e.Changes&(job.IsNew|job.NewKind) != 0 }

// isTransfer reports whether an event is that of a regular file whose contents were sent.
func isTransfer(e job.Event) bool {
	return e.Type == job.Copied && e.Kind == job.File && !e.Linked && e.Earlier == ""
}

func (c *Command) action(e job.Event) byte {
	switch {
	case e.Type == job.Updated:
		return '.'
	case e.Linked:
		return 'h'
	case !isTransfer(e):
		return 'c'
	case c.Job.Dest.IsLocal():
		return '>'
	}
	return '<'
}

func typeLetter(e job.Event) byte {
	switch {
	case e.Kind == job.Dir:
		return 'd'
	case e.Kind == job.Symlink:
		return 'L'
	case e.Kind == job.Special && e.SpecialType.IsDevice():
		return 'D'
	case e.Kind == job.Special:
		return 'S'
	}
	return 'f'
}
