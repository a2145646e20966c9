package ftpwire

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

const timeLayout = "20060102150405"

// FormatTime gives whole seconds, in UTC. A year that four digits cannot hold becomes the nearest that they can.
func FormatTime(t time.Time) string {
	const first, last = -62135596800, 253402300799
	return time.Unix(min(max(t.Unix(), first), last), 0).UTC().Format(timeLayout)
}

// ParseTime reads YYYYMMDDHHMMSS in UTC, with or without a fraction.
func ParseTime(text string) (time.Time, error) {
	t, err := time.Parse(timeLayout, text)
	if err != nil {
		return time.Time{}, fmt.Errorf("%.40q is no time of the form YYYYMMDDHHMMSS", text)
	}
	return t, nil
}

// The types of entry. A server may give others.
const (
	TypeFile    = "file"
	TypeDir     = "dir"
	TypeCurrent = "cdir"
	TypeParent  = "pdir"
	TypeSymlink = "os.unix=slink"
)

// Unknown stands for a size or mode that a line does not give.
const Unknown = -1

// Facts are one line of MLSD or MLST. Those from a server are untrusted, the name above all.
type Facts struct {
	Name string
	// Type is in lower case.
	Type string
	// Size and Mode, the twelve Unix permission bits, may be Unknown.
	Size int64
	Mode int32
	// The following are zero if the line does not give them.
	Modify       time.Time
	Perm, Unique string
	// Target is a symlink's text. Globus gives it along with the type of what the link leads to.
	Target string
	// Followed marks a symlink that the other facts show as what it leads to. The fact is haul's own.
	Followed bool
}

// FactNames are the facts that Append can give.
func FactNames() []string {
	return []string{"type", "size", "modify", "perm", "unique", "UNIX.mode", "X.followed"}
}

// Append adds the line, without its end, with those of the chosen facts that are known.
func (f *Facts) Append(line []byte, chosen []string) []byte {
	add := func(name string, known bool, value string) {
		if known && slices.Contains(chosen, name) {
			line = append(append(append(append(line, name...), '='), value...), ';')
		}
	}
	kind := f.Type
	if kind == TypeSymlink {
		kind = "OS.unix=slink:"
		if !strings.ContainsAny(f.Target, "; ") { // Those characters would end the fact.
			kind += f.Target
		}
	}
	add("type", true, kind)
	add("size", f.Size != Unknown, strconv.FormatInt(f.Size, 10))
	add("modify", !f.Modify.IsZero(), FormatTime(f.Modify))
	add("perm", f.Perm != "", f.Perm)
	add("unique", f.Unique != "", f.Unique)
	add("UNIX.mode", f.Mode != Unknown, fmt.Sprintf("%04o", f.Mode))
	add("X.followed", f.Followed, "yes")
	return append(append(line, ' '), f.Name...)
}

// ParseFacts reads a line without its end, and without the space that MLST puts before it.
func ParseFacts(line string) (Facts, error) {
	f := Facts{Size: Unknown, Mode: Unknown}
	// No value holds a semicolon, but some servers' hold spaces.
	facts, name, ok := strings.Cut(line, "; ")
	if !ok || strings.HasPrefix(line, " ") {
		facts, name, _ = strings.Cut(line, " ")
	}
	f.Name = name
	if name == "" {
		return f, fmt.Errorf("the line %.80q of a listing has no name", line)
	}
	for fact := range strings.SplitSeq(facts, ";") {
		key, value, _ := strings.Cut(fact, "=")
		if err := f.set(strings.ToLower(key), value); err != nil {
			return f, fmt.Errorf("in the listing of %.80q: %w", name, err)
		}
	}
	return f, nil
}

func (f *Facts) set(key, value string) (err error) {
	switch key {
	case "type":
		kind, target, _ := strings.Cut(value, ":")
		f.Type = strings.ToLower(kind)
		if f.Type == TypeSymlink || f.Type == "os.unix=symlink" {
			f.Type, f.Target = TypeSymlink, cmp.Or(f.Target, target)
		}
	case "size":
		f.Size, err = ParseCount(value)
	case "modify":
		f.Modify, err = ParseTime(value)
	case "perm":
		f.Perm = value
	case "unique":
		f.Unique = value
	case "unix.slink":
		f.Target = value
	case "x.followed":
		f.Followed = true
	case "unix.mode":
		if mode, err := strconv.ParseUint(value, 8, 32); err == nil { // No standard defines its form, so any other is ignored.
			f.Mode = int32(mode & 0o7777)
		}
	}
	return err
}
