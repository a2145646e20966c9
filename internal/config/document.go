// Package config reads the files that people type for haul, and refuses a wrong one with its line.
package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"haul/internal/job"
)

const maxDocument = 16 << 20

// key is the path of a value in a document. A table in an array is named by its index.
type key []string

func (k key) at(names ...string) key { return slices.Concat(k, names) }
func (k key) String() string         { return strings.Join(k, ".") }

// folded returns a form of the key that ignores letter case, as the decoder does.
func (k key) folded() string { return strings.ToLower(strings.Join(k, "\x00")) }

// document is a TOML file that has been decoded, and the first thing found wrong with it.
type document struct {
	file string
	text []byte
	// manual is the remedy that points to the documentation of the keys.
	manual    string
	positions map[string]keyPosition
	err       error
}

type keyPosition struct {
	line    int
	spelled string
}

// readDocument decodes a file into a struct, and refuses keys that the struct lacks.
func readDocument[T any](file, manual string, into *T) *document {
	return parseDocument(file, nil, manual, into)
}

// parseDocument is readDocument, and takes the text in place of the file's unless that is nil.
func parseDocument[T any](file string, text []byte, manual string, into *T) *document {
	d := &document{file: file, manual: "see " + manual}
	var f *os.File
	var err error
	if text == nil {
		f, err = os.Open(file)
	}
	if f != nil {
		defer f.Close()
		text, err = io.ReadAll(io.LimitReader(transform.NewReader(f, unicode.BOMOverride(transform.Nop)), maxDocument+1))
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	if err != nil {
		d.refuseLine(0, "cannot read it: "+err.Error(), "name a readable TOML file")
	} else if len(text) > maxDocument {
		d.refuseLine(0, "it is larger than 16 MiB", "name a TOML file")
	} else {
		d.text = text
		decode(d, text, into)
	}
	return d
}

func decode[T any](d *document, text []byte, into *T) {
	err := toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(into)
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		line, _ := unknown.Errors[0].Position()
		d.refuseLine(line, fmt.Sprintf("the key %s is unknown", key(unknown.Errors[0].Key())), d.manual)
	} else if malformed, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, column := malformed.Position()
		d.refuseLine(line, nameCharacter(explain(malformed), text, line, column), d.manual)
	} else if err != nil {
		d.refuseLine(0, err.Error(), d.manual)
	} else {
		d.index(text)
	}
}

// explain rewrites the decoder's message about a value of the wrong type, so that it names no Go type. The decoder
// reports the wanted type only in that message.
func explain(e *toml.DecodeError) string {
	cause := strings.TrimPrefix(e.Error(), "toml: ")
	if !strings.HasPrefix(cause, "cannot decode") && !strings.HasPrefix(cause, "cannot store") {
		return cause
	}
	want := "a table"
	for _, kind := range [][2]string{{"[]string", `a list, as in ["a", "b"]`}, {"string", "text in quotes"}, {"bool", "true or false"}, {"int", "a whole number"}} {
		if strings.HasSuffix(cause, kind[0]) && !strings.Contains(cause, "map[") {
			want = kind[1]
			break
		}
	}
	return strings.TrimSpace(fmt.Sprintf("%s must be %s", key(e.Key()), want))
}

// firstByte matches how the decoder shows a character beyond ASCII: it takes the first of its bytes for the character.
var firstByte = regexp.MustCompile(`U\+00[89A-F][0-9A-F]( '.')?`)

// nameCharacter makes a message of the decoder name the character that it is about, which is at or after a column.
func nameCharacter(cause string, text []byte, line, column int) string {
	lines := bytes.SplitN(text, []byte("\n"), line+1)
	if len(lines) < line || column < 1 || column > len(lines[line-1]) {
		return cause
	}
	rest := bytes.TrimLeftFunc(lines[line-1][column-1:], func(r rune) bool { return r < utf8.RuneSelf })
	character, size := utf8.DecodeRune(rest)
	name := fmt.Sprintf("%#U", character)
	if size == 1 {
		name = fmt.Sprintf("0x%X, which is not UTF-8,", rest[0])
	}
	return firstByte.ReplaceAllLiteralString(cause, name)
}

// index records the line of each key.
func (d *document) index(text []byte) {
	d.positions = make(map[string]keyPosition)
	var parser unstable.Parser
	var table key
	tables := make(map[string]int) // the length of each array of them
	counted, line := 0, 1
	note := func(within key, node *unstable.Node) key {
		for parts := node.Key(); parts.Next(); {
			if n := tables[within.folded()]; n > 0 {
				within = within.at(strconv.Itoa(n - 1))
			}
			if offset := int(parts.Node().Raw.Offset); offset > counted {
				counted, line = offset, line+bytes.Count(text[counted:offset], []byte("\n"))
			}
			within = within.at(string(parts.Node().Data))
			d.note(within, line)
		}
		return within
	}
	var value func(within key, node *unstable.Node)
	value = func(within key, node *unstable.Node) {
		for i, children := 0, node.Children(); children.Next(); i++ {
			if child := children.Node(); node.Kind == unstable.InlineTable {
				value(note(within, child), child.Value())
			} else if node.Kind == unstable.Array {
				value(within.at(strconv.Itoa(i)), child)
			}
		}
	}
	for parser.Reset(text); parser.NextExpression(); {
		switch node := parser.Expression(); node.Kind {
		case unstable.KeyValue:
			value(note(table, node), node.Value())
		case unstable.Table:
			table = note(nil, node)
		case unstable.ArrayTable:
			array := note(nil, node)
			table = array.at(strconv.Itoa(tables[array.folded()]))
			tables[array.folded()]++
			d.note(table, line)
		}
	}
}

func (d *document) note(k key, line int) {
	if first, seen := d.positions[k.folded()]; !seen {
		d.positions[k.folded()] = keyPosition{line, k.String()}
	} else if first.spelled != k.String() {
		d.refuseLine(line, fmt.Sprintf("%s differs from %s, on line %d, only in letter case", k, first.spelled, first.line), "spell them alike, or remove one")
	}
}

// line returns where the file sets a key, or 0.
func (d *document) line(k key) int { return d.positions[k.folded()].line }

// has reports whether the file sets a key.
func (d *document) has(k key) bool { return d.line(k) > 0 }

// refuse records an error at the line of a key or, if the file lacks the key, at that of its table.
func (d *document) refuse(k key, cause, remedy string) {
	found := k
	for len(found) > 0 && !d.has(found) {
		found = found[:len(found)-1]
	}
	d.refuseLine(d.line(found), k.String()+": "+cause, remedy)
}

func (d *document) refuseLine(line int, cause, remedy string) {
	if line > 0 {
		cause = fmt.Sprintf("line %d: %s", line, cause)
	}
	if d.err == nil {
		d.err = &job.Error{Code: job.ErrUsage, Path: d.file, Cause: cause, Remedy: remedy}
	}
}

// check records err, unless it is nil, at the line of a key.
func (d *document) check(k key, err error) {
	if err == nil {
		return
	}
	e := job.AsError(err)
	if e.Remedy == "" {
		e.Remedy = d.manual
	}
	d.refuse(k, strings.TrimPrefix(e.Path+": "+e.Cause, ": "), e.Remedy)
}

// parsed returns what a key's text means, or the default if the file lacks the key.
func parsed[T any](d *document, k key, text string, byDefault T, parse func(string) (T, error)) T {
	if !d.has(k) {
		return byDefault
	}
	value, err := parse(strings.TrimSpace(text))
	d.check(k, err)
	return value
}

// count returns a key's number, which must be from least to most, or the default if the file lacks the key.
func (d *document) count(k key, n, byDefault, least, most int) int {
	if !d.has(k) {
		return byDefault
	} else if n < least || n > most {
		d.refuse(k, fmt.Sprintf("%d is out of range", n), fmt.Sprintf("give %d to %d", least, most))
		return least
	}
	return n
}
