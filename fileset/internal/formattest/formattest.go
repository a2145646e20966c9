// Package formattest runs the readers of roots on sets that are held in memory.
package formattest

import (
	"archive/tar"
	"compress/bzip2"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"haul/fileset/internal/format"
)

// Reader is a format's Read.
type Reader func(*format.Root) (format.Info, error)

// Tree has the contents of files by their paths.
type Tree map[string]string

// Load reads testdata/sets.tar.gz.
func Load(t testing.TB) Tree { return Unpack(t, "testdata/sets.tar.gz") }

// Unpack reads the regular files of a .tar.gz or .tar.bz2 archive.
func Unpack(t testing.TB, name string) Tree {
	t.Helper()
	must := func(err error) {
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
	}
	packed, err := os.Open(name)
	must(err)
	defer packed.Close()
	unpacked := bzip2.NewReader(packed)
	if path.Ext(name) == ".gz" {
		unpacked, err = gzip.NewReader(packed)
		must(err)
	}
	tree := Tree{}
	for archive := tar.NewReader(unpacked); ; {
		entry, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return tree
		}
		must(err)
		data, err := io.ReadAll(archive)
		must(err)
		if entry.Typeflag == tar.TypeReg {
			tree[path.Clean(entry.Name)] = string(data)
		}
	}
}

// With returns a copy in which one file has other contents.
func (tree Tree) With(name, contents string) Tree {
	changed := maps.Clone(tree)
	changed[name] = contents
	return changed
}

// Roots returns the files that have a NAME.expected.
func (tree Tree) Roots() []string {
	var roots []string
	for _, name := range slices.Sorted(maps.Keys(tree)) {
		if root, found := strings.CutSuffix(name, ".expected"); found {
			roots = append(roots, root)
		}
	}
	return roots
}

// Root makes a root of one file.
func (tree Tree) Root(name string, emit func(format.Ref) error) *format.Root {
	return &format.Root{File: strings.NewReader(tree[name]), Name: path.Base(name), Dir: dir{tree, path.Dir(name)}, Emit: emit}
}

// Result is what a reader made of a root.
type Result struct {
	format.Info
	// Refs has one for each name but the root's own, with the greatest Length given.
	Refs []format.Ref
	Err  error
}

// Read runs a reader, and fails the test if it breaks the contract of package format.
func (tree Tree) Read(t testing.TB, read Reader, name string) Result {
	t.Helper()
	var result Result
	index := map[string]int{}
	result.Info, result.Err = read(tree.Root(name, func(ref format.Ref) error {
		if ref.Name == "" || len(ref.Name) > format.MaxName || ref.Length < 0 || ref.Piece < format.Always {
			t.Errorf("%s: emitted %+v", name, ref)
		}
		if i, again := index[ref.Name]; again {
			result.Refs[i].Length = max(result.Refs[i].Length, ref.Length)
			result.Refs[i].Incidental = result.Refs[i].Incidental && ref.Incidental
		} else if ref.Name != path.Base(name) {
			index[ref.Name] = len(result.Refs)
			result.Refs = append(result.Refs, ref)
		}
		if len(result.Refs) > 20_000 {
			return format.Bad("the test has had enough")
		}
		return nil
	}))
	if other := errors.Is(result.Err, format.ErrOther); other && len(result.Refs) > 0 ||
		!other && result.Err != nil && !errors.Is(result.Err, format.ErrBad) {
		t.Errorf("%s: %v, after %d names", name, result.Err, len(result.Refs))
	}
	return result
}

// String has the form of a NAME.expected.
func (r Result) String() string {
	if r.Err != nil {
		return r.Err.Error()
	}
	var lines []string
	for _, ref := range r.Refs {
		lines = append(lines, fmt.Sprintf("%d %s\n", ref.Piece, ref.Name))
	}
	return r.Format + "\n" + strings.Join(lines, "")
}

// Lacking returns the members that the tree does not have, or not whole.
func (tree Tree) Lacking(root string, result Result) (names []string) {
	for _, ref := range result.Refs {
		data, found := tree[path.Join(path.Dir(root), ref.Name)]
		if ref.Need != format.Optional && (!found || int64(len(data)) < ref.Length || data == "" && ref.Need == format.NonEmpty) {
			names = append(names, ref.Name)
		}
	}
	return names
}

// CheckExpected compares a root with its NAME.expected, in any order.
func (tree Tree) CheckExpected(t *testing.T, read Reader, root string) {
	t.Helper()
	result := tree.Read(t, read, root)
	got, want := strings.Split(result.String(), "\n"), strings.Split(tree[root+".expected"], "\n")
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		t.Errorf("%s: got %q, want %q", root, got, want)
	}
	if lacking := tree.Lacking(root, result); lacking != nil {
		t.Errorf("%s: %q seem incomplete", root, lacking)
	}
}

// Spellings returns a text as editors may save it.
func Spellings(t *testing.T, clean string) map[string]string {
	t.Helper()
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	return map[string]string{
		"CRLF":              strings.ReplaceAll(clean, "\n", "\r\n"),
		"a byte-order mark": "\ufeff" + clean,
		"UTF-16":            wide,
		"blank lines":       "\n" + strings.ReplaceAll(clean, "\n", "\n\n \n"),
		"no final newline":  strings.TrimRight(clean, "\n"),
	}
}

// CheckSpellings wants the same from a text root however an editor has saved it.
func (tree Tree) CheckSpellings(t *testing.T, read Reader, root string) {
	t.Helper()
	want := tree.Read(t, read, root).String()
	for spelling, contents := range Spellings(t, tree[root]) {
		if got := tree.With(root, contents).Read(t, read, root).String(); got != want {
			t.Errorf("%s with %s: got %q, want %q", root, spelling, got, want)
		}
	}
}

// CheckTruncations cuts a file at every length. The root must then give the same list, an error, or a
// member that is lacking. Once the file has the mark, unless that is "", it must not be format.ErrOther.
func (tree Tree) CheckTruncations(t *testing.T, read Reader, root, file, mark string) {
	t.Helper()
	want, cut := tree.Read(t, read, root).String(), maps.Clone(tree)
	for length := range len(tree[file]) {
		cut[file] = tree[file][:length]
		got := cut.Read(t, read, root)
		if got.Err == nil && got.String() != want && cut.Lacking(root, got) == nil ||
			errors.Is(got.Err, format.ErrOther) && mark != "" && strings.Contains(cut[file], mark) {
			t.Fatalf("%s cut at %d: %s", file, length, got)
		}
	}
}

// CheckFailures wants the errors of Emit and of the file to come back as they are.
func (tree Tree) CheckFailures(t *testing.T, read Reader, name string) {
	t.Helper()
	root := tree.Root(name, func(format.Ref) error { return errInjected })
	if _, err := read(root); !errors.Is(err, errInjected) {
		t.Errorf("%s with an Emit that fails: %v", name, err)
	}
	root = tree.Root(name, func(format.Ref) error { return nil })
	root.File = brokenFile{root.File}
	if _, err := read(root); !errors.Is(err, errInjected) {
		t.Errorf("%s with a file that fails: %v", name, err)
	}
}

// CheckRefusals wants a format.ErrBad for each root, which says what its key does.
func CheckRefusals(t *testing.T, read Reader, roots map[string]string) {
	t.Helper()
	for cause, contents := range roots {
		if err := (Tree{"root": contents}).Read(t, read, "root").Err; !errors.Is(err, format.ErrBad) || !strings.Contains(err.Error(), cause) {
			t.Errorf("%.200q: got %v, want %q", contents, err, cause)
		}
	}
}

// CheckOthers wants format.ErrOther for each file.
func CheckOthers(t *testing.T, read Reader, files ...string) {
	t.Helper()
	for _, contents := range files {
		if got := (Tree{"root": contents}).Read(t, read, "root"); !errors.Is(got.Err, format.ErrOther) {
			t.Errorf("%.200q: %s", contents, got)
		}
	}
}

// Fuzz varies one file, starting from each of the seeds.
func (tree Tree) Fuzz(f *testing.F, read Reader, root, file string, seeds ...string) {
	for _, seed := range seeds {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, contents string) { tree.With(file, contents).Read(t, read, root) })
}

// Benchmark reads a root that must emit so many names, or is format.ErrOther if that is 0.
func Benchmark(b *testing.B, read Reader, contents string, names int) {
	b.SetBytes(int64(len(contents)))
	b.ReportAllocs()
	for b.Loop() {
		count := 0
		_, err := read(Tree{"root": contents}.Root("root", func(format.Ref) error { count++; return nil }))
		if count != names || err != nil && (names > 0 || !errors.Is(err, format.ErrOther)) {
			b.Fatal(count, err)
		}
	}
}

var errInjected = errors.New("injected")

type brokenFile struct{ format.File }

func (brokenFile) ReadAt([]byte, int64) (int, error) { return 0, errInjected }

type dir struct {
	tree Tree
	path string
}

type openFile struct{ *strings.Reader }

func (openFile) Close() error { return nil }

func (d dir) Open(name string) (format.OpenFile, error) {
	data, found := d.tree[path.Join(d.path, name)]
	if !found {
		return nil, fs.ErrNotExist
	}
	return openFile{strings.NewReader(data)}, nil
}

func (d dir) List(name string, each func(string, bool) error) error {
	entries := map[string]bool{}
	prefix := strings.TrimPrefix(path.Join(d.path, name)+"/", "./")
	for file := range d.tree {
		if rest, within := strings.CutPrefix(file, prefix); within {
			entry, _, isDir := strings.Cut(rest, "/")
			entries[entry] = isDir
		}
	}
	for entry, isDir := range entries {
		if err := each(entry, isDir); err != nil {
			return err
		}
	}
	return nil
}
