package vtk

import (
	"errors"
	"strings"
	"testing"

	"haul/fileset/internal/format"
	"haul/fileset/internal/formattest"
)

const series = `{
  "file-series-version": "1.0",
  "files": [{"name": "a.vtu", "time": 0}, {"time": 1, "name": "b\u00e9.vtm"}]
}
`

func collection(content string) string {
	return `<VTKFile type="Collection"><Collection>` + content + `</Collection></VTKFile>`
}

func TestLibrarySets(t *testing.T) {
	tree := formattest.Load(t)
	if len(tree.Roots()) != 7 {
		t.Fatalf("the roots are %q", tree.Roots())
	}
	for name := range tree {
		if _, isRoot := tree[name+".expected"]; !isRoot {
			if got := tree.Read(t, Read, name); !errors.Is(got.Err, format.ErrOther) {
				t.Errorf("%s: %s", name, got)
			}
			continue
		}
		tree.CheckExpected(t, Read, name)
		tree.CheckSpellings(t, Read, name)
		tree.CheckFailures(t, Read, name)
		tree.CheckTruncations(t, Read, name, name, `" version`)
	}
}

func TestParaView(t *testing.T) {
	tree := formattest.Tree{
		"s": series, "s.expected": "vtk-series\n-1 a.vtu\n-1 bé.vtm\n",
		"c":          "<?xml version=\"1.0\"?>\n<!-- steps -->\n" + collection(`<DataSet file="a.vtu"/><DataSet file=""/><DataSet file='b&#233;.vtm'/>`),
		"c.expected": "vtk-pvd\n-1 a.vtu\n-1 bé.vtm\n",
		"a.vtu":      "x", "bé.vtm": "x",
	}
	for root, mark := range map[string]string{"s": `version":`, "c": `"Collection"`} {
		tree.CheckExpected(t, Read, root)
		tree.CheckSpellings(t, Read, root)
		tree.CheckFailures(t, Read, root)
		tree.CheckTruncations(t, Read, root, root, mark)
	}
}

func TestForms(t *testing.T) {
	for contents, want := range map[string]string{
		`{"files":[{"name":"a"}],"file-series-version":"1.0"}`:                                           "vtk-series\n-1 a\n",
		`<?xml version="1.0" encoding="ISO-8859-1"?>` + collection("<DataSet file='\xe9'/>"):             "vtk-pvd\n-1 é\n",
		"<VTKFile type='PTable'><PTable><Piece Source='a'/></PTable><AppendedData encoding='raw'>_\x00<": "vtk-pvtt\n-1 a\n",
	} {
		if got := (formattest.Tree{"r": contents}).Read(t, Read, "r").String(); got != want {
			t.Errorf("%q: %q", contents, got)
		}
	}
}

func TestRefusals(t *testing.T) {
	formattest.CheckOthers(t, Read, "", "<html>", "# vtk DataFile", `{"files":[{"name":"a"}]}`, `<VTKFile type="PolyData"`, "x"+collection(""))
	formattest.CheckRefusals(t, Read, map[string]string{
		"nested":         collection(strings.Repeat("<a>", 1000)),
		"for a tag":      collection("<a " + strings.Repeat(`b="" `, 300_000) + "/>"),
		"name of 5000":   collection(`<DataSet file="` + strings.Repeat("a", 5000) + `"/>`),
		"cannot be read": collection("<a>"),
		"no Collection":  `<VTKFile type="Collection"/>`,
		"no list":        `{"file-series-version":"1.0"}`,
		"empty name":     `{"file-series-version":"1.0","files":[{}]}`,
	})
}

func FuzzRead(f *testing.F) {
	formattest.Tree{}.Fuzz(f, Read, "r", "r", series, `<?xml version="1.0" encoding="latin1"?>`+collection(`<DataSet file="a"/>`))
}

func BenchmarkRead(b *testing.B) {
	formattest.Benchmark(b, Read, collection(strings.Repeat(`<DataSet timestep="1" part="0" file="a/b_000001.vtu"/>`+"\n", 100_000)), 100_000)
}
