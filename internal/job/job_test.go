package job

import (
	"errors"
	"strconv"
	"strings"
	"testing"
	"unicode"
)

func TestValidPath(t *testing.T) {
	for path, want := range map[string]bool{
		".": true, "a": true, "a/b": true, "...": true, "\xff\n": true, `a\..\b`: true,
		"": false, "/a": false, "a/": false, "a//b": false, "./a": false, "..": false, "a/../b": false, "a\x00": false,
		strings.Repeat("a", MaxPath+1): false,
	} {
		if got := ValidPath(path); got != want {
			t.Errorf("ValidPath(%.20q) = %v", path, got)
		}
	}
}

func TestCheckRefusesWhatNoClientSends(t *testing.T) {
	one := []Operand{{Name: "a"}}
	if err := (&Spec{Operands: one}).Check(); err != nil {
		t.Fatal(err)
	}
	for name, spec := range map[string]Spec{
		"no operand":         {},
		"unknown mode":       {Mode: List + 1, Operands: one},
		"sync of two":        {Mode: Sync, Operands: append(one, one...)},
		"verify that prunes": {Mode: Verify, Operands: one, Delete: true},
		"name goes up":       {Operands: []Operand{{Name: ".."}}},
		"name is a path":     {Operands: []Operand{{Name: "a/b"}}},
		"path goes up":       {Operands: []Operand{{Name: "a/../b"}}, FirstWins: true},
	} {
		if _, ok := errors.AsType[*Error](spec.Check()); !ok {
			t.Errorf("%s: accepted", name)
		}
	}
}

func FuzzPrintableLosesNothingAndSteersNothing(f *testing.F) {
	for _, seed := range []string{"plain", "é", "a\nb", "\x1b[2J", "\xff", `"quoted"`, "\u202e"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		shown := Printable(text)
		if strings.ContainsFunc(shown, func(r rune) bool { return !unicode.IsPrint(r) }) {
			t.Fatalf("%q is not printable", shown)
		}
		back := shown
		if strings.HasPrefix(shown, `"`) {
			back, _ = strconv.Unquote(shown)
		}
		if back != text {
			t.Fatalf("%q reads back as %q", text, back)
		}
	})
}
