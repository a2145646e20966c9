package mfem

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"haul/fileset/internal/formattest"
)

func TestLibrarySets(t *testing.T) {
	tree := formattest.Load(t)
	if len(tree.Roots()) != 3 {
		t.Fatalf("the roots are %q", tree.Roots())
	}
	for _, root := range tree.Roots() {
		tree.CheckExpected(t, Read, root)
		tree.CheckSpellings(t, Read, root)
		tree.CheckFailures(t, Read, root)
		tree.CheckTruncations(t, Read, root, root, `"dsets":`)
	}
}

func set(domains, mesh, fields string) string {
	return `{"dsets":{"main":{"fields":{` + fields + `},"mesh":{"path":"` + mesh + `"},"domains":` + domains + `}}}`
}

func TestRanks(t *testing.T) {
	got := formattest.Tree{"s.mfem_root": set("2", "out/s/pmesh.%02d", `"u":{"path":"u.%d"}`)}.Read(t, Read, "s.mfem_root")
	if got.String() != "mfem\n0 out/s/pmesh.00\n1 out/s/pmesh.01\n0 u.0\n1 u.1\n" || !slices.Equal(got.Refs[0].Fallbacks, []string{"s/pmesh.00"}) {
		t.Errorf("%+v", got.Refs)
	}
}

func TestRefusals(t *testing.T) {
	formattest.CheckOthers(t, Read, "", "{}", `["dsets"]`, `{"a":{"dsets":{}}}`, `"dsets"`)
	formattest.CheckRefusals(t, Read, map[string]string{
		"counts 2147483648": set("2147483648", "m%d", ""),
		"counts 16000000":   set("8000000", "m%d", `"u":{"path":"u%d"}`),
		"width":             set("1", "m%01000000000d", ""),
		"no path":           set("1", "m%d", `"u":{}`),
		"16384 fields":      set("1", "m%d", strings.Repeat(`"u":{"path":"u"},`, maxFields+1)),
		"no mesh":           `{"dsets":{"main":{"domains":1}}}`,
		"no dsets/main":     `{"dsets":{}}`,
	})
}

func FuzzRead(f *testing.F) {
	formattest.Tree{}.Fuzz(f, Read, "r", "r", set("2", "m.%06d", `"u":{"path":"\u00e9.%d","tags":{"a":[1]}}`))
}

func BenchmarkRead(b *testing.B) {
	for _, n := range []int{100_000, 1_000_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) { formattest.Benchmark(b, Read, set(fmt.Sprint(n), "m.%06d", ""), n) })
	}
}
