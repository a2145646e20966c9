package filter

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"

	"haul/internal/job"
	"haul/internal/lab/check"
)

func listed(t check.T, s *Selection) (paths []string) {
	check.Must(t, s.Each(func(path string) error {
		if standing, err := s.Lookup(path); standing != Listed {
			t.Fatalf("%q is listed, with standing %d, %v", path, standing, err)
		}
		paths = append(paths, path)
		return nil
	}))
	return paths
}

func readList(t check.T, r io.Reader, nulSeparated bool) []string {
	s, err := ReadSelection(r, nulSeparated)
	check.Must(t, err)
	defer s.Close()
	return listed(t, s)
}

func TestSelectionMatchesASlice(t *testing.T) {
	paths := rapid.StringMatching(`\.|[ab]{1,2}(/[ab]){0,3}`)
	rapid.Check(t, func(t *rapid.T) {
		var s Selection
		defer s.Close()
		var model []string
		for _, path := range rapid.SliceOf(paths).Draw(t, "list") {
			check.Must(t, s.Add(path))
			if !slices.Contains(model, path) {
				model = append(model, path)
			}
		}
		if got := listed(t, &s); !slices.Equal(got, model) {
			t.Fatalf("listed %q, want %q", got, model)
		}
		for _, path := range rapid.SliceOfN(paths, 20, 20).Draw(t, "lookups") {
			want := Unlisted
			if slices.Contains(model, path) {
				want = Listed
			} else if path == "." || slices.ContainsFunc(model, func(p string) bool { return strings.HasPrefix(p, path+"/") }) {
				want = Ancestor
			}
			if got, err := s.Lookup(path); got != want || err != nil {
				t.Fatalf("%q has standing %d, %v, want %d", path, got, err, want)
			}
		}
	})
}

func TestSelectionLargerThanMemory(t *testing.T) {
	want := make([]string, 140_000)
	for i := range want {
		want[i] = fmt.Sprintf("run%d/file%d", i%1000, i)
	}
	if got := readList(t, strings.NewReader(strings.Join(want, "\n")), false); !slices.Equal(got, want) {
		t.Errorf("%d paths came back unlike the %d that went in", len(got), len(want))
	}
}

func TestAddTakesOnlyValidPaths(t *testing.T) {
	var s Selection
	for _, path := range []string{"", "/a", "a/", "../a", "a/./b", "a\x00"} {
		check.Error(t, s.Add(path), job.ErrUsage)
	}
}

func TestEachStopsAtAnError(t *testing.T) {
	s, err := ReadSelection(strings.NewReader("a\nb\n"), false)
	check.Must(t, err)
	defer s.Close()
	calls, stop := 0, errors.New("stop")
	if err := s.Each(func(string) error { calls++; return stop }); !errors.Is(err, stop) || calls != 1 {
		t.Errorf("%d calls, %v", calls, err)
	}
}

var lists = []struct {
	text         string
	nulSeparated bool
	want         []string
}{
	{"x\na/b\n", false, []string{"x", "a/b"}},
	{"x\r\n\r\na/b\r\n", false, []string{"x", "a/b"}},
	{"\ufeffx\n\n\na/b", false, []string{"x", "a/b"}},
	{"./x/\n/a//./b\nx\r", false, []string{"x", "a/b"}},
	{"\xff\xfex\x00\r\x00\n\x00\xe9\x00", false, []string{"x", "é"}},
	{"\xfe\xff\x00x\x00\n\x00\xe9", false, []string{"x", "é"}},
	{"\ufeff\xe9\xff\n", false, []string{"\xe9\xff"}},
	{"# a\n b \n \n;c\n...\n\xff", false, []string{"# a", " b ", ";c", "...", "\xff"}},
	{"./\n/\n", false, []string{"."}},
	{"x", false, []string{"x"}},
	{"", false, nil},
	{"\ufeffa\nb\x00\x00./c\r\x00/d//e/", true, []string{"\ufeffa\nb", "c\r", "d/e"}},
}

func TestReadSelection(t *testing.T) {
	for _, list := range lists {
		for _, r := range []io.Reader{strings.NewReader(list.text), iotest.OneByteReader(strings.NewReader(list.text))} {
			if got := readList(t, r, list.nulSeparated); !slices.Equal(got, list.want) {
				t.Errorf("%q gave %q, want %q", list.text, got, list.want)
			}
		}
	}
	longest := strings.Repeat("a", job.MaxPath)
	if got := readList(t, strings.NewReader(longest+"\r\n"), false); !slices.Equal(got, []string{longest}) {
		t.Error("the longest path did not come back")
	}
}

// endless repeats its text for ever.
type endless string

func (e endless) Read(p []byte) (int, error) { return copy(p, e), nil }

func TestBadLists(t *testing.T) {
	for _, list := range []struct {
		r            io.Reader
		nulSeparated bool
		words        []string
	}{
		{strings.NewReader("a\n\nb/../c\n"), false, []string{"line 3", `".."`}},
		{strings.NewReader("a\x00.."), true, []string{"entry 2", `".."`}},
		{endless("name\x00"), false, []string{"line 1", "use From0"}},
		{endless(strings.Repeat("a", 999)), false, []string{"line 1", "longer than 65536"}},
		{endless(strings.Repeat("a\n", 999)), true, []string{"entry 1", "leave out From0"}},
		{iotest.ErrReader(errors.New("is a directory")), false, []string{"is a directory"}},
	} {
		_, err := ReadSelection(list.r, list.nulSeparated)
		check.Error(t, err, job.ErrUsage, list.words...)
	}
}

func FuzzReadSelection(f *testing.F) {
	for _, list := range lists {
		f.Add(list.text, list.nulSeparated)
	}
	f.Fuzz(func(t *testing.T, text string, nulSeparated bool) {
		s, err := ReadSelection(strings.NewReader(text), nulSeparated)
		if err != nil {
			check.Error(t, err, job.ErrUsage, listName)
			return
		}
		defer s.Close()
		paths := listed(t, s)
		if again := readList(t, strings.NewReader(strings.Join(paths, "\x00")), true); !slices.Equal(again, paths) {
			t.Errorf("%q was read back as %q", paths, again)
		}
	})
}
