package conduit

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"haul/fileset/internal/format"
	"haul/fileset/internal/formattest"
	"haul/fileset/internal/hdf5"
)

func readHDF5(root *format.Root) (format.Info, error) {
	file, err := hdf5.Open(root.File)
	if err != nil {
		return format.Info{}, err
	}
	return ReadHDF5(root, file)
}

func TestLibrarySets(t *testing.T) {
	tree := formattest.Load(t)
	if len(tree.Roots()) != 39 {
		t.Fatalf("there are %d roots", len(tree.Roots()))
	}
	for _, root := range tree.Roots() {
		kind, members, _ := strings.Cut(tree[root+".expected"], "\n")
		switch {
		case strings.HasSuffix(kind, "hdf5"):
			tree.CheckExpected(t, readHDF5, root)
			tree.CheckFailures(t, readHDF5, root)
			if got := tree.Read(t, readHDF5, root); got.NameMatters != (members == "") {
				t.Errorf("%s: %+v", root, got.Info)
			}
		case strings.HasSuffix(kind, "bin"):
			sidecar := fmt.Sprintf("%d %s_json\n", format.Always, strings.TrimPrefix(root, "conduit_bin/"))
			tree.With(root+".expected", tree[root+".expected"]+sidecar).CheckExpected(t, ReadBinary, root)
			tree.CheckFailures(t, ReadBinary, root)
			if !tree.Read(t, ReadBinary, root).NameMatters {
				t.Errorf("%s may be renamed", root)
			}
		default:
			tree.CheckExpected(t, Read, root)
			tree.CheckFailures(t, Read, root)
			tree.CheckSpellings(t, Read, root)
			if got := tree.Read(t, Read, root); got.NameMatters != (members == "") {
				t.Errorf("%s: %+v", root, got.Info)
			}
		}
	}
}

func TestTruncations(t *testing.T) {
	tree := formattest.Load(t)
	for root, mark := range map[string]string{
		"json/fewer.root": `"blueprint_index":`, "conduit_json/meshes.root": `"blueprint_index":`,
		"conduit_base64_json/meshes.root": `"little"}`, "sidre/conduit_bin.root": `"file_pattern":`,
		"yaml/fewer.root": "blueprint_index:", "yaml/meshes.root": "blueprint_index:",
	} {
		tree.CheckTruncations(t, Read, root, root, mark)
	}
	tree.CheckTruncations(t, readHDF5, "sidre/sidre_hdf5.root", "sidre/sidre_hdf5.root", "")
	const binary = "conduit_bin/meshes.root"
	tree.CheckTruncations(t, ReadBinary, binary, binary, "a")
	tree.CheckTruncations(t, ReadBinary, binary, binary+"_json", `"blueprint_index":`)
}

func TestDamagedBinaryMembers(t *testing.T) {
	tree := formattest.Load(t)
	const root, member = "conduit_bin/each.cycle_000005.root", "each.cycle_000005/domain_000001.conduit_bin"
	for _, name := range []string{member, member + "_json"} {
		whole := strings.TrimRight(tree["conduit_bin/"+name], "\n")
		for _, length := range []int{0, len(whole) / 2, len(whole) - 1} {
			cut := tree.With("conduit_bin/"+name, whole[:length])
			got := cut.Read(t, ReadBinary, root)
			if got.Err != nil || !slices.Equal(cut.Lacking(root, got), []string{name}) {
				t.Errorf("%s cut at %d: %v, %q", name, length, got.Err, cut.Lacking(root, got))
			}
		}
	}
}

func TestMembersAreNoRoots(t *testing.T) {
	tree := formattest.Load(t)
	for name := range tree {
		if strings.HasSuffix(name, ".root") {
			continue
		}
		for _, read := range []formattest.Reader{Read, ReadBinary, readHDF5} {
			if got := tree.Read(t, read, name); !errors.Is(got.Err, format.ErrOther) {
				t.Errorf("%s: %s", name, got)
			}
		}
	}
	formattest.CheckOthers(t, Read, "", "{", "[1]", "a,b\nfile_pattern: x\n", `{"a":{"file_pattern":"x"}}`,
		`{"schema":{"file_pattern":"x"}}`, "a:\n  file_pattern: x\n", `{"protocol":"https"}`, "root\x00\x00")
}

func older(pattern, count string) string {
	return `{"file_pattern":"` + pattern + `","number_of_files":` + count + `}`
}

func partition(pattern, columns string) string {
	return `{"blueprint_index":{"m":{"state":{"partition_pattern":"` + pattern + `","partition_map":{` + columns + `}}}}}`
}

func TestForms(t *testing.T) {
	for contents, want := range map[string]string{
		older("100%/\xff\\u00e9%d", "[2]"): "0 100%/\xffé0\n1 100%/\xffé1\n",
		older("one", "5"):                  "0 one\n",
		partition("f{file}:/{domain}", `"file":[7,3,7],"domain":[0,1,2]`):                            "3 f3\n7 f7\n",
		partition("{{{n}}}", `"n":["a","b"]`):                                                        "-1 {a}\n-1 {b}\n",
		partition("{n:03d}", `"n":-1`):                                                               "-1 -01\n",
		`{"x":["}\"",NaN],"number_of_files":1.0,"file_pattern":"a%02d"}`:                             "0 a00\n",
		`{"blueprint_index":{"a":{"state":{"partition_pattern":"p"}},"b":{}},` + older("q", "1")[1:]: "0 p\n0 q\n",
	} {
		if got := (formattest.Tree{"r": contents}).Read(t, Read, "r").String(); got != "blueprint-json\n"+want {
			t.Errorf("%s: %q", contents, got)
		}
	}
}

func TestDoubledDirectory(t *testing.T) {
	for contents, want := range map[string][]string{
		`{"tree_pattern":"datagroup",` + older("out/a_%07d.json", "1")[1:]: {"a_0000000.json"},
		older("out/a/d%d", "1"): {"a/d0"},
		older("a/d%d", "1"):     nil,
	} {
		got := formattest.Tree{"a.root": contents}.Read(t, Read, "a.root")
		if len(got.Refs) != 1 || !slices.Equal(got.Refs[0].Fallbacks, want) {
			t.Errorf("%s: %+v", contents, got.Refs)
		}
	}
}

func TestRefusals(t *testing.T) {
	placed := func(leaf string) string {
		return `{"schema":{"file_pattern":{"dtype":"char8_str","element_bytes":1,` + leaf + `}},"data":{"base64":"YQ=="}}`
	}
	formattest.CheckRefusals(t, Read, map[string]string{
		"counts 2147483648":    older("a%d", "2147483648"),
		"counts -1":            older("a%d", "-1"),
		"no number_of_files":   older("a%d", `"x"`),
		"whole number":         older("a%d", "1.5"),
		"width of 01000000000": older("a%01000000000d", "1"),
		"name of 4097":         older("a%04096d", "1"),
		"NUL":                  older(`a\u0000`, "1"),
		"after the end":        older("a", "1") + "x",
		"width of 999999999":   partition("{n:999999999d}", `"n":1`),
		"differ in length":     partition("{n}", `"n":[1],"m":[1,2]`),
		"no integers":          partition("{n}", `"m":1`),
		"not supported":        partition("{n:x}", `"n":1`),
		"more than 16":         partition(strings.Repeat("{n}", 17), `"n":1`),
		"index needs":          `{"blueprint_index":{` + strings.Repeat(`"a":{},`, 300_000),
		"nested":               `{"file_pattern":"a","x":` + strings.Repeat("[", 1000),
		"needs more":           placed(`"stride":1,"number_of_elements":2147483648`),
		"impossible":           placed(`"stride":9223372036854775807,"number_of_elements":3`),
		"truncated":            placed(`"stride":1,"number_of_elements":9`),
		"merged":               "blueprint_index:\n  a:\n    <<: {}\n",
		"bytes of YAML":        "blueprint_index:\n" + strings.Repeat("  a: b\n", 400_000),
	})
}

func mapped(files []int) (asJSON, asYAML string) {
	array := strings.ReplaceAll(fmt.Sprint(files), " ", ", ")
	return partition("f{file:06d}:/", `"file":`+array),
		"blueprint_index: \n  m: \n    state: \n      partition_pattern: \"f{file:06d}:/\"\n      partition_map: \n        file: " +
			array + "\nprotocol: \n  name: \"yaml\"\n"
}

func TestRandomMaps(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		files := make([]int, 1+random.IntN(300))
		for i := range files {
			files[i] = random.IntN(100)
		}
		asJSON, asYAML := mapped(files)
		slices.Sort(files)
		var want strings.Builder
		for _, n := range slices.Compact(files) {
			fmt.Fprintf(&want, "%d f%06d\n", n, n)
		}
		for _, contents := range []string{asJSON, asYAML} {
			if _, got, _ := strings.Cut(formattest.Tree{"r": contents}.Read(t, Read, "r").String(), "\n"); got != want.String() {
				t.Fatalf("%s: %q", contents, got)
			}
		}
	}
}

func FuzzRead(f *testing.F) {
	tree := formattest.Load(f)
	formattest.Tree{}.Fuzz(f, Read, "r", "r", tree["json/meshes.root"], tree["yaml/meshes.root"],
		tree["conduit_json/meshes.root"], tree["conduit_base64_json/meshes.root"], tree["sidre/conduit_bin.root"])
}

func FuzzSidecar(f *testing.F) {
	tree := formattest.Load(f)
	formattest.Tree{"r": tree["conduit_bin/meshes.root"]}.Fuzz(f, ReadBinary, "r", "r_json", tree["conduit_bin/meshes.root_json"])
}

func FuzzHDF5(f *testing.F) {
	tree := formattest.Load(f)
	formattest.Tree{}.Fuzz(f, readHDF5, "r", "r", tree["sidre/sidre_hdf5.root"], tree["hdf5/meshes.root"])
}

func BenchmarkRead(b *testing.B) {
	for _, n := range []int{100_000, 1_000_000} {
		asJSON, asYAML := mapped(rand.New(rand.NewPCG(1, 2)).Perm(n))
		b.Run(fmt.Sprint("older/", n), func(b *testing.B) { formattest.Benchmark(b, Read, older("a%07d", fmt.Sprint(n)), n) })
		b.Run(fmt.Sprint("json/", n), func(b *testing.B) { formattest.Benchmark(b, Read, asJSON, n) })
		b.Run(fmt.Sprint("yaml/", n), func(b *testing.B) { formattest.Benchmark(b, Read, asYAML, n) })
	}
	b.Run("other", func(b *testing.B) {
		formattest.Benchmark(b, Read, `{"a":[`+strings.Repeat(`{"x": [1.25, 2.5, 3.125]},`, 1<<20)+`0]}`, 0)
	})
}

func BenchmarkOtherHDF5(b *testing.B) {
	formattest.Benchmark(b, readHDF5, formattest.Load(b)["sidre/s/s_0000000.hdf5"], 0)
}
