package ftp

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"haul/internal/ftp/ftpwire"
)

var (
	// unixLine takes the first size and date that fit, and one space behind them, so that a name may look like anything.
	unixLine = regexp.MustCompile(`(?s)^([-a-zA-Z])([-rwxsStTlL]{9})\S? .*?(\d+) +([A-Z][a-z]{2}) +(\d\d?) +(\d\d?:\d\d|\d{4}) (.+)$`)
	dosLine  = regexp.MustCompile(`(?s)^(\d\d-\d\d-\d\d(?:\d\d)?) +(\d\d:\d\d(?:[AP]M)?) +(?:(<DIR>) {1,10}|(\d+) )(.+)$`)
	// totalLine heads the output of ls.
	totalLine = regexp.MustCompile(`^total \d+$`)
)

// parseListLine reads a line in the style of `ls -l` or of Windows. Its time is
// good to the minute or the day, and in a zone that it does not tell.
func parseListLine(line string, now time.Time) (f ftpwire.Facts, err error) {
	if m := unixLine.FindStringSubmatch(line); m != nil {
		f = ftpwire.Facts{Name: m[7], Mode: parseMode(m[2]), Modify: parseListTime(m[4]+" "+m[5], m[6], now)}
		f.Type = cmp.Or(map[string]string{"-": ftpwire.TypeFile, "d": ftpwire.TypeDir, "l": ftpwire.TypeSymlink}[m[1]], "special")
		f.Size, err = ftpwire.ParseCount(m[3])
		if f.Type == ftpwire.TypeSymlink {
			f.Name, f.Target = splitLink(f.Name, f.Size)
		}
		return f, err
	}
	m := dosLine.FindStringSubmatch(line)
	if m == nil {
		return f, fmt.Errorf("the line %.100q is in no form that haul knows", line)
	}
	f = ftpwire.Facts{Name: m[5], Type: ftpwire.TypeDir, Mode: ftpwire.Unknown}
	for _, layout := range []string{"01-02-06 03:04PM", "01-02-2006 03:04PM", "01-02-06 15:04", "01-02-2006 15:04"} {
		if t, err := time.Parse(layout, m[1]+" "+m[2]); err == nil {
			f.Modify = t
		}
	}
	if m[3] == "" {
		f.Type = ftpwire.TypeFile
		f.Size, err = ftpwire.ParseCount(m[4])
	}
	return f, err
}

// splitLink goes by a symlink's size, the length of its text, as either half may hold an arrow.
func splitLink(both string, size int64) (name, target string) {
	const arrow = " -> "
	if at := int64(len(both)) - size; at > 0 && strings.HasSuffix(both[:at], arrow) {
		return strings.TrimSuffix(both[:at], arrow), both[at:]
	}
	name, target, _ = strings.Cut(both, arrow)
	return name, target
}

func parseMode(letters string) (mode int32) {
	for i, letter := range letters {
		if strings.ContainsRune("rwxst", letter) {
			mode |= 0o400 >> i
		}
		if i%3 == 2 && strings.ContainsRune("sStT", letter) {
			mode |= 0o4000 >> (i / 3)
		}
	}
	return mode
}

// parseListTime gives a date without a year the latest that is not in the future. It returns zero for nonsense.
func parseListTime(day, clockOrYear string, now time.Time) time.Time {
	if t, err := time.Parse("Jan 2 2006", day+" "+clockOrYear); err == nil {
		return t
	}
	const zones = 24 * time.Hour
	for year := now.Year() + 1; year >= now.Year()-1; year-- {
		if t, err := time.Parse("Jan 2 15:04 2006", day+" "+clockOrYear+" "+strconv.Itoa(year)); err == nil && t.Before(now.Add(zones)) {
			return t
		}
	}
	return time.Time{}
}
