package fileset

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"haul/fileset/internal/formattest"
	"haul/fileset/internal/hdf5"
)

type memoryTree map[string]string

type memoryFile struct{ Bytes }

func (memoryFile) Close() error { return nil }

func (memoryTree) Locate(name string) (string, error) {
	name = path.Clean(name)
	if !fs.ValidPath(name) {
		return "", ErrOutside
	}
	return name, nil
}

func (m memoryTree) List(dir string, each func(string, bool) error) error {
	return formattest.Tree(m).Root("", nil).Dir.List(dir, each)
}

func (m memoryTree) Open(path string) (File, error) {
	text, found := m[path]
	if !found {
		return nil, fs.ErrNotExist
	}
	return memoryFile{Bytes(text)}, nil
}

func walkAll(tb testing.TB, tree Tree, root string) (top Member, members []Member, err error) {
	top, err = Walker{Tree: tree, Parallelism: 3}.Walk(tb.Context(), root, func(m Member) error {
		members = append(members, m)
		return nil
	})
	return top, members, err
}

// Lists name later lists and leaves at random, so that much is shared.
func TestNestedRootsComeOnceAndAfterTheirMembers(t *testing.T) {
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		tree, names := memoryTree{}, map[string][]string{}
		const lists, leaves = 12, 400
		for i := range lists {
			list := fmt.Sprintf("d%d/l.visit", i)
			for range 1 + random.IntN(300) {
				name := fmt.Sprint("leaves/", random.IntN(leaves))
				if later := i + 1 + random.IntN(lists); later < lists && random.IntN(30) == 0 {
					name = fmt.Sprintf("d%d/l.visit", later)
				} else {
					tree[name] = "data"
				}
				tree[list] += "../" + name + "\n"
				names[list] = append(names[list], name)
			}
		}
		top, members, err := walkAll(t, tree, "d0/l.visit")
		if err != nil {
			t.Fatal(err)
		}
		heights, want := map[string]int{}, map[string]bool{top.Path: true}
		for _, m := range append(members, top) {
			for _, name := range names[m.Path] {
				if height, earlier := heights[name]; !earlier || height >= m.Height {
					t.Fatalf("seed %d: %s does not come after %s", seed, m.Path, name)
				}
				want[name] = true
			}
			heights[m.Path] = m.Height
		}
		if len(members)+1 != len(heights) || !slices.Equal(slices.Sorted(maps.Keys(heights)), slices.Sorted(maps.Keys(want))) {
			t.Fatalf("seed %d: %d members, of %d names, want %d", seed, len(members), len(heights)-1, len(want)-1)
		}
	}
}

func TestEachMemberHasItsStateAndNumber(t *testing.T) {
	tree := memoryTree{
		"r.visit": "ok\nok\ngone\nempty\n../up\n/abs\ncut.h5\ncut.pvd\nlike.root\n",
		"ok":      "data", "empty": "", "cut.h5": "\x89HD", "cut.pvd": `<VTKFile type="Collection"><`, "like.root": "root\x00",
	}
	_, members, err := walkAll(t, tree, "r.visit")
	var got []string
	for _, m := range members {
		got = append(got, fmt.Sprint(m.Piece, " ", m.Path, " ", m.State, " ", m.Absolute))
	}
	want := []string{
		"0 ok present false", "1 gone missing false", "2 empty empty false", "3 ../up outside false", "4 /abs outside true",
		"5 cut.h5 truncated false", "-1 cut.pvd damaged false", "7 like.root present false",
	}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v\nwant %q", got, err, want)
	}
}

func TestAMemberThatIsRightlyAbsentIsNoFault(t *testing.T) {
	tree := memoryTree{"a.xmf": `<Xdmf><xi:include href="optional"><xi:fallback/></xi:include></Xdmf>`}
	if _, members, err := walkAll(t, tree, "a.xmf"); err != nil || len(members) != 1 || members[0].State != Absent || members[0].Err != nil {
		t.Errorf("%+v, %v", members, err)
	}
}

func TestARootsNameMattersIfItLeadsToMembers(t *testing.T) {
	for _, root := range []string{
		`{"file_pattern":"out/s/m%d","number_of_files":1}`,
		`{"dsets":{"main":{"mesh":{"path":"out/s/m%d"},"domains":1}}}`,
	} {
		for member, want := range map[string]bool{"s/m0": true, "out/s/m0": false} {
			top, members, err := walkAll(t, memoryTree{"s.root": root, member: "data"}, "s.root")
			if err != nil || members[0].State != Present || top.NameMatters != want {
				t.Errorf("%s with %s: %+v, %v, %v", root, member, top, members, err)
			}
		}
	}
}

func TestAFileFirstNamedAsDataIsReadWhenNamedAsARoot(t *testing.T) {
	tree := memoryTree{
		"r.visit": "a.xmf\nb.visit\n./b.visit\n", "b.visit": "leaf\n", "leaf": "data",
		"a.xmf": `<Xdmf><DataItem Format="Binary">b.visit</DataItem></Xdmf>`,
	}
	top, members, err := walkAll(t, tree, "r.visit")
	var got []string
	for _, m := range members {
		got = append(got, fmt.Sprint(m.Path, " ", m.Height, " ", m.Again))
	}
	if want := []string{"b.visit 0 false", "a.xmf 1 false", "leaf 0 false", "b.visit 1 true"}; err != nil || top.Height != 2 || !slices.Equal(got, want) {
		t.Errorf("got %q, %v\nwant %q", got, err, want)
	}
}

// countingTree counts the reads of the file m.
type countingTree struct {
	memoryTree
	reads *atomic.Int64
}

type countedFile struct {
	File
	reads *atomic.Int64
}

func (c countingTree) Open(path string) (File, error) {
	file, err := c.memoryTree.Open(path)
	if path == "m" {
		file = countedFile{file, c.reads}
	}
	return file, err
}

func (f countedFile) ReadAt(p []byte, offset int64) (int, error) {
	f.reads.Add(1)
	return f.File.ReadAt(p, offset)
}

func TestAMemberIsReadOnceHoweverItIsSpelled(t *testing.T) {
	readsFor := func(spellings int) int64 {
		tree := countingTree{memoryTree{"m": "data"}, new(atomic.Int64)}
		for i := range spellings {
			tree.memoryTree["r.visit"] += strings.Repeat("./", i) + "m\n"
		}
		if _, members, err := walkAll(t, tree, "r.visit"); err != nil || len(members) != 1 {
			t.Fatal(members, err)
		}
		return tree.reads.Load()
	}
	if one, many := readsFor(1), readsFor(2*batchSize); many != one {
		t.Errorf("%d reads, and %d for one name", many, one)
	}
}

func TestListsThatNeverEndAreRefused(t *testing.T) {
	deep := memoryTree{}
	for i := range 2 * maxNesting {
		deep[fmt.Sprint(i, ".visit")] = fmt.Sprint(i+1, ".visit")
	}
	for cause, tree := range map[string]memoryTree{
		"nested over": deep,
		"a cycle":     {"0.visit": "1.visit", "1.visit": "leaf\n./0.visit"},
	} {
		if _, _, err := walkAll(t, tree, "0.visit"); !errors.Is(err, ErrBadRoot) || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: %v", cause, err)
		}
	}
}

func TestARootThatIsCutIsNeverTakenForAnotherFile(t *testing.T) {
	for name, whole := range map[string]string{
		"json.root":   `{"note": [1.5e3, true, "\u00e9"], "file_pattern":"%d","number_of_files":1,"protocol":{"name":"json"}}`,
		"yaml.root":   "\nblueprint_index:",
		"a.mfem_root": `{ "dsets": {}}`,
		"a.pvd":       "<?xml version=\"1.0\" encoding=\"latin1\"?>\n<!-- a note -->\n<VTKFile type=\"Collection\"><Collection/></VTKFile>",
		"a.xmf":       `<!DOCTYPE Xdmf SYSTEM "Xdmf.dtd" []><Xdmf Version="2.0"></Xdmf>`,
		"a.silo":      pdbMagic + "\n",
		"a.h5":        hdf5.Signature + "\x00",
		"Header":      "HyperCLaw-V1.1\n1\n",
	} {
		for length := range len(whole) {
			tree := memoryTree{name: whole[:length], "outer.visit": name}
			if _, _, err := walkAll(t, tree, name); !errors.Is(err, ErrBadRoot) {
				t.Errorf("%s with %q: %v", name, tree[name], err)
			}
			if _, members, err := walkAll(t, tree, "outer.visit"); err != nil || !members[0].State.Fault() {
				t.Errorf("%s with %q as a member: %v, %v", name, tree[name], members, err)
			}
		}
	}
	for _, whole := range []string{"notes", `{"a": 1}`, "{ not JSON", "<html><p>", "<<< text"} {
		if _, _, err := walkAll(t, memoryTree{"a.root": whole}, "a.root"); !errors.Is(err, ErrNotRoot) {
			t.Errorf("%q: %v", whole, err)
		}
	}
}

func FuzzARootIsAlwaysASuspect(f *testing.F) {
	f.Add("a.visit", "b\n")
	f.Add("a", `{"file_pattern":"%d","number_of_files":1,"protocol":{"name":"json"}}`)
	f.Add("a", "\xef\xbb\xbf\r\n<VTKFile type=\"Collection\"><Collection><DataSet file=\"b\"/></Collection></VTKFile>")
	f.Add("a.root", "\x01\x02")
	f.Add("Header", "HyperCLaw-V1.1\n")
	f.Fuzz(func(t *testing.T, name, text string) {
		if IsRoot(name, Bytes(text)) && !MayBeRoot(name, []byte(text)) {
			t.Fatal("a root would not be looked at")
		}
	})
}

func BenchmarkWalk(b *testing.B) {
	for _, count := range []int{100_000, 1_000_000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			tree := memoryTree{"r.root": fmt.Sprintf(`{"file_pattern":"r/%%07d","number_of_files":%d,"protocol":{"name":"json"}}`, count)}
			for b.Loop() {
				if _, err := (Walker{Tree: tree}).Walk(b.Context(), "r.root", func(Member) error { return nil }); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
