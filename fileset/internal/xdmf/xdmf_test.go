package xdmf

import (
	"fmt"
	"strings"
	"testing"

	"haul/fileset/internal/formattest"
)

func TestLibrarySets(t *testing.T) {
	tree := formattest.Load(t)
	if len(tree.Roots()) != 4 {
		t.Fatalf("the roots are %q", tree.Roots())
	}
	for _, root := range tree.Roots() {
		tree.CheckExpected(t, Read, root)
		tree.CheckSpellings(t, Read, root)
		tree.CheckTruncations(t, Read, root, root, "<Xdmf")
	}
	tree.CheckFailures(t, Read, "HDF.xdmf")
	for _, ref := range tree.Read(t, Read, "Binary.xdmf").Refs {
		if ref.Length != int64(len(tree[ref.Name])) || !ref.Opaque {
			t.Errorf("%+v has %d bytes", ref, len(tree[ref.Name]))
		}
	}
}

func xdmf(content string) string {
	return `<Xdmf xmlns:xi="http://www.w3.org/2001/XInclude"><Domain>` + content + `</Domain></Xdmf>`
}

func hdf(sources string) string { return `<DataItem Format="HDF">` + sources + `</DataItem>` }

func doctype(subset string) string { return `<!DOCTYPE Xdmf SYSTEM "Xdmf.dtd" [` + subset + `]>` }

func TestItems(t *testing.T) {
	for contents, want := range map[string]string{
		xdmf(hdf("\n a b.h5:/x:y \n")):                                                                            "a b.h5",
		xdmf(hdf(`C:\a.h5:/x`) + hdf("d:/x") + hdf("FILE:e.h5:/x")):                                               `C:\a.h5,d,e.h5`,
		xdmf(hdf("a.h5:x|0 0:1 1:2 3:2 3|b.h5:y|4|c.h5:z|d.h5:z")):                                                "a.h5,b.h5,c.h5,d.h5",
		xdmf(hdf("a<!-- -->b<![CDATA[.h5]]>:/x")):                                                                 "ab.h5",
		xdmf(`<DataItem Format="Binary">1|4|2|4</DataItem>`):                                                      "1,2",
		xdmf(`<DataItem Format="HDF" Reference="XML">/Xdmf/a</DataItem>`):                                         "",
		xdmf(`<DataItem ItemType="Function">` + hdf("a:x") + `</DataItem>`):                                       "a",
		doctype(`<!ENTITY f "&d;/a&#46;h5"><!-- <!ENTITY d "no"> --><!ENTITY d 'x&amp;y'>`) + xdmf(hdf("&f;:/x")): "x&y/a.h5",
	} {
		got := formattest.Tree{"r": contents}.Read(t, Read, "r")
		var names []string
		for _, ref := range got.Refs {
			names = append(names, ref.Name)
		}
		if got.Err != nil || strings.Join(names, ",") != want {
			t.Errorf("%s: %s", contents, got)
		}
	}
}

func TestLengths(t *testing.T) {
	for attributes, want := range map[string]int64{
		`Dimensions="2 3"`:                                    24,
		`Dimensions="2 3" Precision="8" Seek="5"`:             53,
		`Dimensions="2 3" NumberType="UChar"`:                 6,
		`Dimensions="2 3" Compression="Zlib"`:                 0,
		`Dimensions="2 3" NumberType="String"`:                0,
		`Dimensions="4294967296 4294967296 3" DataType="Int"`: 0,
	} {
		got := formattest.Tree{"r": xdmf(`<DataItem Format="Binary" ` + attributes + `>a</DataItem>`)}.Read(t, Read, "r")
		if len(got.Refs) != 1 || got.Refs[0].Length != want {
			t.Errorf("%s: %+v", attributes, got.Refs)
		}
	}
}

func TestIncludes(t *testing.T) {
	tree := formattest.Tree{
		"r": xdmf(`<xi:include href="d/one%20step.xmf"/><xi:include href="r" xpointer="x"/><xi:include href="t" parse="text"/>` +
			`<xi:include href="gone"><xi:fallback>` + hdf("spare.h5:/x") + `</xi:fallback></xi:include>` +
			`<xi:include href="d/two"><xi:fallback>` + hdf("unused.h5:/x") + `</xi:fallback></xi:include><xi:include href="lost"/>`),
		"d/one step.xmf": `<Grid><xi:include href="two"/></Grid>`,
		"d/two":          hdf("heavy.h5:/x"),
		"t":              "<", "heavy.h5": "x", "spare.h5": "x",
	}
	got := tree.Read(t, Read, "r")
	want := "xdmf\n-2 d/one step.xmf\n-2 d/two\n-1 heavy.h5\n-2 t\n-2 gone\n-1 spare.h5\n-2 lost\n"
	if got.String() != want || !got.NameMatters || fmt.Sprint(tree.Lacking("r", got)) != "[lost]" {
		t.Errorf("%s lacks %q", got, tree.Lacking("r", got))
	}
	tree.With("lost", "<a/>").CheckTruncations(t, Read, "r", "d/two", "")
}

func TestIncludesAreBounded(t *testing.T) {
	for depth, allowed := range map[int]bool{maxIncludeDepth: true, maxIncludeDepth + 1: false} {
		tree := formattest.Tree{fmt.Sprint(depth): "<a/>"}
		for n := range depth {
			tree[fmt.Sprint(n)] = xdmf(strings.Repeat(fmt.Sprintf(`<xi:include href="%d"/>`, n+1), 10))
		}
		if got := tree.Read(t, Read, "0"); (got.Err == nil) != allowed {
			t.Errorf("at depth %d: %s", depth, got)
		}
	}
}

func TestRefusals(t *testing.T) {
	laughs := `<!ENTITY e0 "ha">`
	for n := range 30 {
		laughs += fmt.Sprintf(`<!ENTITY e%d "&e%d;&e%[2]d;">`, n+1, n)
	}
	formattest.CheckOthers(t, Read, "", "<html>", "see <Xdmf>", "{}")
	formattest.CheckRefusals(t, Read, map[string]string{
		"longer than 4096":     doctype(laughs) + xdmf(""),
		"entities form":        doctype(`<!ENTITY a "&b;"><!ENTITY b "&a;">`) + xdmf(""),
		"4096 entities":        doctype(strings.Repeat(`<!ENTITY a "">`, 5000)) + xdmf(""),
		"past a limit":         doctype(`<!ENTITY a "`+strings.Repeat("x", 4000)+`"><!ENTITY b "">`) + xdmf(strings.Repeat("&b;", 100_000)),
		"too long to be names": doctype(`<!ENTITY a "`+strings.Repeat("x", 4000)+`">`) + xdmf(hdf(strings.Repeat("&a;", 17_000))),
		"&markup;":             doctype(`<!ENTITY markup "<a/>">`) + xdmf("&markup;"),
		"&outside;":            doctype(`<!ENTITY outside SYSTEM "a.xml">`) + xdmf("&outside;"),
		"declares attributes":  doctype(`<!ATTLIST DataItem Format CDATA "HDF">`) + xdmf(""),
		"includes form":        xdmf(`<xi:include href="root"/>`),
		"not a file":           xdmf(`<xi:include href="scheme://a"/>`),
		"as text":              xdmf(hdf(`<xi:include href="a" parse="text"/>`)),
		"file:dataset":         xdmf(hdf("a.h5")),
		`"MYSQL"`:              xdmf(`<DataItem Format="MySQL">a</DataItem>`),
		"nested":               xdmf(strings.Repeat("<DataItem>", 1000)),
	})
}

func FuzzRead(f *testing.F) {
	formattest.Tree{"i": hdf("a:b")}.Fuzz(f, Read, "r", "r", doctype(`<!ENTITY a "&b;&#65;"><!ENTITY b 'c'>`)+xdmf(hdf("&a;:x|1|C:/b:y")+
		`<xi:include href="i"><xi:fallback/></xi:include><DataItem Format="Binary" Dimensions="2 3" Seek="1">a</DataItem>`))
}

func BenchmarkRead(b *testing.B) {
	formattest.Benchmark(b, Read, xdmf(strings.Repeat(hdf("a_000001.h5:/x"), 100_000)), 100_000)
}
