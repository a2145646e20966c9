package filter_test

import (
	"slices"
	"strings"
	"testing"

	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/lab/check"
)

func FuzzAWrittenListIsReadExactly(f *testing.F) {
	for _, path := range []string{
		"a/b", "two\nlines", "return\r", " ", "\t/x", "#x", ";x", `"quoted"`, `"`, "\xef\xbb\xbfmark", "\xff\xfeab", "caf\xe9", ".",
		"# haul failed list 1", `back\slash`,
	} {
		for _, within := range []string{"", ".", "a\n\"b"} {
			f.Add(path, within, false)
			f.Add(path, within, true)
		}
	}
	f.Fuzz(func(t *testing.T, path, within string, nulSeparated bool) {
		if !job.ValidPath(path) || within != "" && !job.ValidPath(within) || path == "last" || len(path+within) > job.MaxPath/8 {
			t.Skip()
		}
		format := filter.ListFormat{NulSeparated: nulSeparated, Within: within}
		text := format.Item(path) + format.Item("last")
		if within != "" || format.MustQuote(path) {
			text = format.Heading() + text
		}
		list, err := filter.ReadSelection(strings.NewReader(text), nulSeparated)
		check.Must(t, err)
		defer list.Close()
		var read []string
		check.Must(t, list.Each(func(path string) error { read = append(read, path); return nil }))
		if !slices.Equal(read, []string{path, "last"}) || list.Within != within {
			t.Errorf("%q is read as %q within %q", text, read, list.Within)
		}
	})
}

func TestADamagedListIsRefused(t *testing.T) {
	for text, cause := range map[string]string{
		"# haul failed list 2\na\n":              "heading",
		"# haul failed list 1 in \"../up\"\na\n": "heading",
		"# haul failed list 1\n\"open\n":         "quotation mark",
		"# haul failed list 1\n\"../a\\n\"\n":    `".."`,
		"# haul failed list 1\n\"a\\x00\"\n":     "not plain",
	} {
		_, err := filter.ReadSelection(strings.NewReader(text), false)
		check.Error(t, err, job.ErrUsage, cause)
	}
}
