package filter

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"haul/internal/job"
)

// listName stands for the list in errors, since it may be standard input.
const listName = "{FilesFrom}"

// ReadSelection reads a list of paths that are relative to the source, even if
// they begin with a slash.
//
// A line of blanks is skipped. Lines may end in CRLF, and may follow a byte-order mark for UTF-8 or UTF-16.
// If nulSeparated, every byte but NUL is part of a name. A list may begin with the heading that ListFormat writes.
func ReadSelection(r io.Reader, nulSeparated bool) (*Selection, error) {
	return listReader{}.read(r, nulSeparated)
}

// NamesIn calls each with the names in a directory of the source.
type NamesIn func(dir string, each func(name string) error) error

// ReadRsyncSelection is ReadSelection with two rules of rsync's. A line that begins with "#" or ";" is a comment.
// A path that ends in "/" or "/." stands for the names in that directory too, unless namesIn is nil.
func ReadRsyncSelection(r io.Reader, nulSeparated bool, namesIn NamesIn) (*Selection, error) {
	return listReader{hasComments: !nulSeparated, namesIn: namesIn}.read(r, nulSeparated)
}

func (l listReader) read(r io.Reader, nulSeparated bool) (*Selection, error) {
	l.separator, l.unit = 0, "entry"
	if !nulSeparated {
		l.separator, l.unit = '\n', "line"
		r = transform.NewReader(r, unicode.BOMOverride(transform.Nop))
	}
	s := &Selection{}
	if err := l.readInto(s, r); err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

type listReader struct {
	separator byte
	// unit is what errors call an item, and done is how many have been read.
	unit string
	done int
	// hasHeading says that haul has written the list, and may have quoted some paths.
	hasHeading bool

	hasComments bool
	namesIn     NamesIn
}

func (l *listReader) readInto(s *Selection, r io.Reader) error {
	items := bufio.NewScanner(r)
	// split refuses a long item before the scanner's own limit is reached.
	items.Buffer(nil, 2*job.MaxPath)
	items.Split(l.split)
	for ; items.Scan(); l.done++ {
		if len(items.Bytes()) == 0 || l.separator == '\n' && len(bytes.TrimSpace(items.Bytes())) == 0 {
			continue
		}
		text, err := l.decode(s, items.Text())
		if err != nil {
			return err
		}
		if text == "" {
			continue
		}
		if err := l.add(s, text); err != nil {
			return err
		}
	}
	err := items.Err()
	if err == nil || errors.Is(err, job.ErrUsage) {
		return err
	}
	return &job.SettingError{
		Code:    job.ErrUsage,
		Subject: listName,
		Cause:   "cannot read the list: {0}",
		Args:    []string{err.Error()},
		Remedy:  `name a readable file, or "-" for standard input`,
	}
}

func (l *listReader) add(s *Selection, item string) error {
	if l.hasComments && !l.hasHeading && (item[0] == '#' || item[0] == ';') {
		return nil
	}
	listed, ok := cleanPath(item)
	if !ok {
		return l.refuse(`has ".." in its path`, "list only paths below the source")
	}
	// A directory that leads to its names is copied without being listed. It is then followed if it is a symlink.
	hasNames := false
	if _, last := path.Split(item); l.namesIn != nil && (last == "" || last == ".") {
		err := l.namesIn(listed, func(name string) error {
			hasNames = true
			return s.Add(job.Join(listed, name))
		})
		if err != nil || hasNames && listed != "." {
			return err
		}
	}
	return s.Add(listed)
}

// split is a bufio.SplitFunc. It checks an item before the item's end is read, since a list with the wrong separator
// is one long item.
func (l *listReader) split(data []byte, atEOF bool) (advance int, item []byte, err error) {
	item, rest, ended := bytes.Cut(data, []byte{l.separator})
	if l.separator == '\n' {
		item = bytes.TrimSuffix(item, []byte{'\r'})
	}
	switch {
	case bytes.IndexByte(item, 0) >= 0:
		return 0, nil, l.refuse("holds a NUL byte", "use {From0} if NULs separate the names")
	case len(item) > job.MaxPath:
		remedy := "put one path on each line"
		if l.separator == 0 {
			remedy = "leave out {From0} if the names are on lines"
		}
		return 0, nil, l.refuse(fmt.Sprintf("is longer than %d bytes", job.MaxPath), remedy)
	case ended || atEOF && len(data) > 0:
		return len(data) - len(rest), item, nil
	}
	return 0, nil, nil
}

func (l *listReader) refuse(fault, remedy string) error {
	return &job.SettingError{
		Code:    job.ErrUsage,
		Subject: listName,
		Cause:   fmt.Sprintf("%s %d %s", l.unit, l.done+1, fault),
		Remedy:  remedy,
	}
}

// cleanPath drops empty and "." elements. It fails on "..", which cannot be
// resolved without knowing which elements are symlinks.
func cleanPath(name string) (string, bool) {
	return path.Clean("./" + name), !strings.Contains("/"+name+"/", "/../")
}
