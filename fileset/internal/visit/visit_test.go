package visit

import (
	"strings"
	"testing"

	"haul/fileset/internal/formattest"
)

const blocks = "# two steps\n!NBLOCKS 2\n!TIME 0.5\na 0.vtk\na1.vtk\n!TIME 1\n/b0.vtk\nC:\\b1.vtk\n"

func TestLists(t *testing.T) {
	for contents, want := range map[string]string{
		blocks:                    "0 a 0.vtk\n1 a1.vtk\n0 /b0.vtk\n1 C:\\b1.vtk\n",
		"a\nb\n!NBLOCKS 1\n":      "0 a\n0 b\n",
		"!ENSEMBLE\n a \n\xff.h5": "-1  a \n-1 \xff.h5\n",
		"#" + strings.Repeat("x", 100_000) + "\na\n": "-1 a\n",
	} {
		if got := (formattest.Tree{"r": contents}).Read(t, Read, "r").String(); got != "visit\n"+want {
			t.Errorf("%.80q: %q", contents, got)
		}
	}
	tree := formattest.Tree{"r": blocks}
	tree.CheckSpellings(t, Read, "r")
	tree.CheckFailures(t, Read, "r")
}

func TestRefusals(t *testing.T) {
	formattest.CheckOthers(t, Read, "\x7fELF\x00\x01")
	formattest.CheckRefusals(t, Read, map[string]string{
		"names no file":       "!NBLOCKS 2\n",
		"no multiple":         "!NBLOCKS 2\na\nb\nc\n",
		"no number of blocks": "!NBLOCKS 0\na\n",
		"a second one":        "!NBLOCKS 1\na\n!NBLOCKS 2\nb\n",
		"counts 2147483648":   "!NBLOCKS 2147483648\na\n",
		"the limit is 4096":   strings.Repeat("x", 1<<20),
		"NUL":                 "a\nb\x00\n",
	})
}

func FuzzRead(f *testing.F) { formattest.Tree{}.Fuzz(f, Read, "r", "r", blocks) }

func BenchmarkRead(b *testing.B) {
	formattest.Benchmark(b, Read, strings.Repeat("step/block.000001.vtk\n", 1_000_000), 1_000_000)
}
