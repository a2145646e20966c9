package ftp

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/zeebo/xxh3"
	"golang.org/x/text/unicode/norm"

	"haul/internal/spill"
)

// Many servers take one name for another: they drop or replace odd characters, ignore case, or cut
// long names short, and report success. No command tells which. So haul finds the names that could
// be confused (here), and tests the server on those (confusions.go and confusions_read.go for reading, trial.go for writing).

// shortestLimit is the least length at which a server is thought to cut names.
const shortestLimit = 8

// resemblance says how a name could be confused with another in its directory.
type resemblance struct {
	// byCase is for one that differs only in letter case or in Unicode's form.
	byCase bool
	// byLetters is for one with the same ASCII letters and digits.
	byLetters bool
	// byStart is for a shorter one that begins alike.
	byStart bool
}

func (r resemblance) any() bool { return r != resemblance{} }

// twin reports whether a name is so like another that the server must prove to keep them apart.
// It ignores the likenesses that are common among ordinary names.
func (r resemblance) twin(name string) bool { return r.byCase || r.byLetters && !isPlain(name) }

// lookalikes indexes names by what they resemble. Its zero value is empty, and it must be closed.
type lookalikes struct {
	// table maps a key by case or by letters to the hash of the first name that had it, and to 1 if
	// another has had it too. It maps a key by start to the least length of the names that have it.
	table spill.Table
}

func (l *lookalikes) close() { l.table.Close() }

func lookalikeKeys(dir, name string) (byCase, byLetters, byStart string) {
	lower := strings.ToLower(name)
	letters := strings.Map(func(r rune) rune {
		if isAlphanumeric(r) {
			return r
		}
		return -1
	}, lower)
	if len(lower) >= shortestLimit {
		byStart = "s" + dir + "/" + lower[:shortestLimit]
	}
	return "c" + dir + "/" + norm.NFD.String(lower), "l" + dir + "/" + letters, byStart
}

func (l *lookalikes) add(dir, name string) error {
	if strings.HasPrefix(name, ownPrefix) {
		return nil
	}
	byCase, byLetters, byStart := lookalikeKeys(dir, name)
	own := spill.Value{xxh3.HashString(name)}
	for _, key := range []string{byCase, byLetters} {
		first, found, err := l.table.Add(key, own)
		if err == nil && found && first != own {
			err = l.table.Put(key, spill.Value{first[0], 1})
		}
		if err != nil {
			return err
		}
	}
	if byStart == "" {
		return nil
	}
	length := spill.Value{uint64(len(name))}
	least, found, err := l.table.Add(byStart, length)
	if err == nil && found && length[0] < least[0] {
		err = l.table.Put(byStart, length)
	}
	return err
}

// of compares a name, which need not have been added, with the others.
func (l *lookalikes) of(dir, name string) (resemblance, error) {
	byCase, byLetters, byStart := lookalikeKeys(dir, name)
	own := spill.Value{xxh3.HashString(name)}
	sameCase, hasCase, errCase := l.table.Get(byCase)
	sameLetters, hasLetters, errLetters := l.table.Get(byLetters)
	least, hasStart, errStart := l.table.Get(byStart)
	return resemblance{
		byCase:    hasCase && sameCase != own,
		byLetters: hasLetters && sameLetters != own,
		byStart:   hasStart && least[0] < uint64(len(name)),
	}, cmp.Or(errCase, errLetters, errStart)
}

// ownPrefix begins the names that haul makes up.
const ownPrefix = ".haul-"

func isAlphanumeric(r rune) bool {
	return r < utf8.RuneSelf && (unicode.IsLetter(r) || unicode.IsDigit(r))
}

func isOdd(r rune) bool { return !isAlphanumeric(r) && !strings.ContainsRune("._-", r) }

// isPlain reports whether a name keeps to POSIX's portable characters. Windows drops a dot at the end.
func isPlain(name string) bool {
	return !strings.ContainsFunc(name, isOdd) && !strings.HasSuffix(name, ".")
}

// caseVariants returns a few spellings of a name in other letter case.
func caseVariants(name string) (variants []string) {
	const most = 3
	for i, r := range name {
		if other := unicode.SimpleFold(r); other != r && len(variants) < most {
			variants = append(variants, name[:i]+string(other)+name[i+utf8.RuneLen(r):])
		}
	}
	return variants
}

// cuts returns the beginnings of a name that have at least so many bytes.
func cuts(name string, least int) (beginnings []string) {
	for at := range name {
		if at >= least {
			beginnings = append(beginnings, name[:at])
		}
	}
	return beginnings
}

// plainVariants returns the neighbours that a server which folds case or cuts names may take this name for.
func plainVariants(name string) []string {
	variants := slices.Concat([]string{strings.ToLower(name), strings.ToUpper(name)}, caseVariants(name), cuts(name, shortestLimit))
	return slices.DeleteFunc(variants, func(variant string) bool { return variant == name })
}

// oddVariants returns names that lead where this one does on a server that drops or replaces its odd characters.
func oddVariants(name string) (variants []string) {
	if strings.HasSuffix(name, ".") {
		variants = append(variants, name+".")
	}
	if before, found := strings.CutSuffix(name, " "); found {
		variants = append(variants, before+"\t")
	}
	first, last := strings.IndexFunc(name, isOdd), strings.LastIndexFunc(name, isOdd)
	if first < 0 {
		return variants
	}
	for _, at := range []int{first, last} {
		_, width := utf8.DecodeRuneInString(name[at:])
		odd := name[at : at+width]
		for _, other := range []string{odd + odd, ":", "é"} {
			if other != odd {
				variants = append(variants, name[:at]+other+name[at+width:])
			}
		}
		if first == last {
			break
		}
	}
	return variants
}

// syntaxVariants is oddVariants for a server that reads a name as part of a URL: it decodes %20, or ends
// the name at a semicolon. There are none unless the name that would result is listed too.
func syntaxVariants(name string, listed func(name string) bool) (variants []string) {
	if decoded, err := url.PathUnescape(name); err == nil && decoded != name && listed(decoded) {
		variants = append(variants, fmt.Sprintf("%%%02X%s", decoded[0], url.PathEscape(decoded[1:])))
	}
	if before, _, found := strings.Cut(name, ";"); found && listed(before) {
		variants = append(variants, name+";")
	}
	return variants
}
