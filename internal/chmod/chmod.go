// Package chmod reads changes to file modes in the syntax of rsync's --chmod, and applies them.
package chmod

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// MaxLength is the most bytes that a list of changes may have. Each change costs time for each file.
const MaxLength = 1024

const (
	setuid, setgid, sticky = 0o4000, 0o2000, 0o1000
	allBits                = 0o7777
	// A class of users is the lowest of its three bits, so that class * rights gives it those rights.
	user, group, others = 0o100, 0o010, 0o001
	everyone            = user | group | others
	read, write, run    = 4, 2, 1
)

// Changes are applied in order. The zero value changes nothing.
type Changes []change

// change is one item of the list, such as "Dg+s" or "F644".
type change struct {
	onlyDirs, onlyFiles bool
	// clear and set are the bits to take away, and then to add.
	clear, set uint32
	// runsIfAny, for an X, adds the right to run only to a directory, or to a file that somebody could run before.
	runsIfAny bool
	// copyFrom, unless 0, is the class whose rights are copied into the bits of copyTo, as in "g=u". With subtracts they are taken away.
	copyFrom, copyTo uint32
	subtracts        bool
}

// Parse reads a list such as "Dg+s,ug+rw,Fo-x". A change that names no class of users, such as "+w", spares the bits of the umask.
func Parse(list string, umask uint32) (Changes, error) {
	if len(list) > MaxLength {
		return nil, fmt.Errorf("it is longer than %d bytes", MaxLength)
	}
	var all Changes
	for item := range strings.SplitSeq(list, ",") {
		c, err := parseChange(strings.TrimSpace(item), umask)
		if err != nil {
			return nil, fmt.Errorf("%q %w", item, err)
		}
		all = append(all, c)
	}
	return all, nil
}

func parseChange(item string, umask uint32) (change, error) {
	rest := strings.TrimLeft(item, "DFugoa")
	head := item[:len(item)-len(rest)]
	c := change{onlyDirs: strings.Contains(head, "D"), onlyFiles: strings.Contains(head, "F")}
	classes := classesIn(head)
	switch {
	case c.onlyDirs && c.onlyFiles:
		return c, errors.New("has both D and F")
	case rest == "":
		return c, errors.New("has no +, - or =, and no octal mode")
	case strings.ContainsAny(rest[:1], "+-="):
		err := c.parseRights(classes, rest[0], rest[1:], umask)
		return c, err
	}
	mode, err := strconv.ParseUint(rest, 8, 12)
	if err != nil || classes != 0 {
		return c, errors.New("is neither an octal mode up to 7777, nor letters of DFugoa before a +, - or =")
	}
	c.clear, c.set = allBits, uint32(mode)
	return c, nil
}

func classesIn(letters string) (classes uint32) {
	for _, letter := range letters {
		classes |= map[rune]uint32{'u': user, 'g': group, 'o': others, 'a': everyone}[letter]
	}
	return classes
}

// specialBits returns the setuid, setgid and sticky bits that belong to some classes.
func specialBits(classes uint32) (bits uint32) {
	for class, bit := range map[uint32]uint32{user: setuid, group: setgid, others: sticky} {
		if classes&class != 0 {
			bits |= bit
		}
	}
	return bits
}

// parseRights reads what follows the operator.
func (c *change) parseRights(classes uint32, operator byte, letters string, umask uint32) error {
	setID := specialBits(classes) &^ sticky
	if classes == 0 {
		classes = everyone
	} else {
		umask = 0
	}
	reach := classes * (read | write | run)
	var bits uint32
	for _, letter := range letters {
		switch {
		case letter == 'r':
			bits |= classes * read
		case letter == 'w':
			bits |= classes * write
		case letter == 'x' || letter == 'X':
			bits |= classes * run
			c.runsIfAny = c.runsIfAny || letter == 'X'
		case letter == 's' && setID == 0:
			bits |= setuid
		case letter == 's':
			bits |= setID
		case letter == 't':
			bits |= sticky
		case len(letters) == 1 && strings.ContainsRune("ugo", letter):
			c.copyFrom, c.copyTo = classesIn(letters), reach&^umask
		default:
			return fmt.Errorf("has %q where one of rwxXst belongs", letter)
		}
	}
	bits &^= umask & 0o777
	switch operator {
	case '+':
		c.set = bits
	case '-':
		c.clear, c.subtracts = bits, true
	default:
		c.clear, c.set = reach, bits
		if c.copyFrom != 0 {
			c.clear |= specialBits(classes)
		} else if bits&(setuid|setgid|sticky) != 0 {
			c.clear |= setID
		}
	}
	return nil
}

// Apply returns what becomes of the twelve permission bits of a directory, or of any other file.
func (all Changes) Apply(mode uint32, isDir bool) uint32 {
	runnable := isDir || mode&(everyone*run) != 0
	for _, c := range all {
		if c.onlyDirs && !isDir || c.onlyFiles && isDir {
			continue
		}
		var copied uint32
		if c.copyFrom != 0 {
			rights := mode / c.copyFrom & (read | write | run)
			copied = everyone * rights & c.copyTo
		}
		if c.runsIfAny && !runnable {
			c.set &^= everyone * run
		}
		mode = mode&^c.clear | c.set
		if c.subtracts {
			mode &^= copied
		} else {
			mode |= copied
		}
	}
	return mode
}
