package sums

import (
	"bufio"
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"haul/internal/job"
)

var (
	escaper   = strings.NewReplacer(`\`, `\\`, "\n", `\n`, "\r", `\r`)
	unescaper = strings.NewReplacer(`\\`, `\`, `\n`, "\n", `\r`, "\r")

	plainLine  = regexp.MustCompile(`^([[:xdigit:]]+)[ \t][ *]?`)
	taggedLine = regexp.MustCompile(`(?s)^([[:alnum:]]+) ?\((.*)\) ?= ?([[:xdigit:]]+)$`)
)

// Line formats one line of a list. It begins with a backslash if the name had to be escaped.
func Line(digest []byte, name string) string {
	if name == "-" { // sha256sum would read its standard input
		name = "./-"
	}
	line := hex.EncodeToString(digest) + "  " + escaper.Replace(name) + "\n"
	if strings.ContainsAny(name, "\\\n\r") {
		return `\` + line
	}
	return line
}

// Read calls each for the lines of a list, and returns the algorithm that they
// have. If none is given, the first line decides, and 64 digits are SHA-256.
func Read(r io.Reader, algorithm string, each func(name string, digest []byte) error) (string, error) {
	lines := bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
	lines.Buffer(nil, 3*job.MaxPath)
	refuse := func(cause, remedy string) (string, error) {
		return "", &job.SettingError{Code: job.ErrUsage, Subject: "{list}", Cause: "{0}", Remedy: remedy, Args: []string{cause}}
	}
	number, listed := 1, false
	for ; lines.Scan(); number++ {
		text := strings.TrimLeft(lines.Text(), " \t")
		if text == "" || text[0] == '#' {
			continue
		}
		name, digest, tag := parse(text)
		if name == "" {
			return refuse(fmt.Sprintf("line %d is not a checksum and a name", number), "give a list as `haul sum` or sha256sum writes it")
		}
		algorithm = cmp.Or(algorithm, tag, map[int]string{4: Adler32, 16: MD5}[len(digest)], SHA256)
		newHash, err := New(algorithm)
		if err != nil {
			return "", err
		}
		if len(digest) != newHash().Size() || cmp.Or(tag, algorithm) != algorithm {
			return refuse(fmt.Sprintf("line %d has no %s checksum", number, algorithm), "check {algorithm}, and keep one algorithm to a list")
		}
		name = path.Clean(name)
		if !job.ValidPath(name) || name == "." {
			return refuse(fmt.Sprintf("line %d names %s, which does not lie below LOC", number, job.Printable(name)), "list paths that are relative to LOC")
		}
		listed = true
		if err := each(name, digest); err != nil {
			return "", err
		}
	}
	switch err := lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return refuse(fmt.Sprintf("line %d is over %d bytes long", number, 3*job.MaxPath), "put one file on each line")
	case err != nil:
		return refuse("cannot read the list: "+err.Error(), `name a readable file, or "-" for standard input`)
	case !listed:
		return refuse("the list has no checksums", "check that it is the right file")
	}
	return algorithm, nil
}

// parse takes both "DIGEST  NAME" and "TAG (NAME) = DIGEST". It returns no name for another line.
func parse(line string) (name string, digest []byte, tag string) {
	line, escaped := strings.CutPrefix(line, `\`)
	var digits string
	if match := plainLine.FindStringSubmatch(line); match != nil {
		digits, name = match[1], line[len(match[0]):]
	} else if match := taggedLine.FindStringSubmatch(line); match != nil {
		tag, name, digits = strings.ToLower(match[1]), match[2], match[3]
	}
	digest, err := hex.DecodeString(digits)
	if err != nil {
		return "", nil, ""
	}
	if escaped {
		name = unescaper.Replace(name)
	}
	return name, digest, tag
}
