package namescheme

import (
	"errors"
	"os"
	"strings"
	"testing"

	"haul/fileset/internal/format"
)

// testArrays are those of testdata/make.c, and some that lead to trouble.
type testArrays struct{}

func (testArrays) Ints(name string) ([]int64, error) {
	if name != "ints" {
		return nil, format.Bad("no such array")
	}
	return []int64{3, 0, -7, 12}, nil
}

func (testArrays) Strings(name string) ([]string, error) {
	switch name {
	case "words":
		return []string{"one", "", "~w%02d~n+1", "four.4"}, nil
	case "loop":
		return []string{"~%s~$loop[0]"}, nil
	}
	return nil, format.Bad("no such array")
}

func evaluate(text string, n int64) (string, error) {
	s, err := Parse(text, testArrays{})
	if err != nil {
		return "", err
	}
	name, _, err := s.AppendName(nil, n)
	return string(name), err
}

func TestAgreesWithSilo(t *testing.T) {
	table, err := os.ReadFile("testdata/names.tsv")
	if err != nil || len(table) == 0 {
		t.Fatalf("no table: %v", err)
	}
	for line := range strings.Lines(string(table)) {
		cells := strings.Split(strings.TrimSuffix(line, "\n"), "\t")
		for i, n := range []int64{0, 1, 7, 38, 1001} {
			if got, err := evaluate(cells[0], n); err != nil || got != cells[1+i] {
				t.Fatalf("%q for %d gives %q, %v; Silo gives %q", cells[0], n, got, err, cells[1+i])
			}
		}
	}
}

func TestForms(t *testing.T) {
	for text, want := range map[string]string{
		"":                      "",
		"plain.silo":            "plain.silo",
		"/dir/":                 "/dir/",
		"data-set.d":            "data-set.d",
		"@a/b.silo@":            "a/b.silo",
		"|%d|2+n*3":             "15",
		"|%d|n/0":               "1",
		"|%c|n+97":              "d",
		"|%d|n?1:2":             "1",
		"|%d|#ints[n]?4:5:":     "4",
		"|%d|#ints[#ints[0]]":   "12",
		"H%dHnHn+1":             "3",
		"|%llX|n*4294967296":    "300000000",
		"|%d|n*4294967296+1":    "1",
		"|%ld|0-n*4294967296/2": "-6442450944",
	} {
		if got, err := evaluate(text, 3); err != nil || got != want {
			t.Errorf("%q gives %q, %v; want %q", text, got, err, want)
		}
	}
}

var refusals = map[string]string{
	"|%1000000000d|n":               "wider than",
	"|%.99999999999999999999999d|n": "wider than",
	"|%4000d%4000d|n|n":             "name of more than",
	"|%d%d|n":                       "more conversions",
	"%d":                            "delimiter",
	"|%n|n":                         "neither",
	"|%f|n":                         "neither",
	"|%*d|n|n":                      "neither",
	"|%9s|'a'":                      "neither",
	"|a%%d|n":                       "neither",
	"|a%":                           "neither",
	"|%s|n":                         "does not suit",
	"|%d|'a'":                       "does not suit",
	"|%d|":                          "operand is missing",
	"|%d|-n":                        "operand is missing",
	"|%d|0x10":                      "operator is missing",
	"|%d|(n":                        `")" is missing`,
	"|%d|n?1":                       `":" is missing`,
	"|%d|n?1:'a':":                  "mixes",
	"|%d|'a'+1":                     "computes with text",
	"|%s|'a":                        "not closed",
	"|%d|99999999999999999999":      "too large",
	"|%d|#ints":                     "no index",
	"|%d|#ints['a']":                "index is text",
	"|%d|#other[n]":                 "no such array",
	"|%d|#ints[n+1]":                "item 4",
	"|%s|$words[0-1]":               "item -1",
	"|%d|#ints[n]+1":                "misreads",
	"|%d|(#ints[n])+1":              "misreads",
	"|%d|1+#ints[n]":                "misreads",
	"|%s|$loop[0]":                  "within a scheme",

	"|%d|" + strings.Repeat("(", 1000):    "nests",
	strings.Repeat("a", format.MaxName+1): "limit is 4096",
}

func TestRefusals(t *testing.T) {
	for text, want := range refusals {
		if got, err := evaluate(text, 3); !errors.Is(err, format.ErrBad) || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q gives %.40q, %v; want an error with %q", text, got, err, want)
		}
	}
}

func FuzzScheme(f *testing.F) {
	f.Add("@%s/%#06x@(n/4)?'&f.%d&n/4':$words[n%4]:@1&(#ints[n])@", int64(2))
	for text := range refusals {
		f.Add(text, int64(3))
	}
	f.Fuzz(func(t *testing.T, text string, n int64) {
		name, err := evaluate(text, n)
		if err != nil && !errors.Is(err, format.ErrBad) || len(name) > format.MaxName {
			t.Fatalf("a name of %d bytes, and the error %v", len(name), err)
		}
	})
}
