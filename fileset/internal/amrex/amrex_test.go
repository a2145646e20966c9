package amrex

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"

	"haul/fileset/internal/format"
	"haul/fileset/internal/formattest"
)

var plotfiles = []string{"one", "two", "v2", "v3", "v4", "single"}

// only returns one plotfile.
func only(t testing.TB, name string) formattest.Tree {
	tree := formattest.Tree{}
	for file, contents := range formattest.Load(t) {
		if rest, within := strings.CutPrefix(file, name+"/"); within {
			tree[rest] = contents
		}
	}
	return tree
}

func TestLibrarySets(t *testing.T) {
	for _, name := range plotfiles {
		tree := only(t, name)
		got := tree.Read(t, Read, headerName)
		if got.Err != nil || !got.NameMatters || len(got.Refs) != len(tree)-1 || tree.Lacking(headerName, got) != nil {
			t.Fatalf("%s: %s", name, got)
		}
		for _, ref := range got.Refs {
			if base := path.Base(ref.Name); strings.HasSuffix(base, "_00000") && (ref.Length != int64(len(tree[ref.Name])) || ref.Piece != 0) {
				t.Errorf("%s: %+v has %d bytes", name, ref, len(tree[ref.Name]))
			}
		}
		tree.CheckSpellings(t, Read, headerName)
		tree.CheckFailures(t, Read, headerName)
		tree.CheckTruncations(t, Read, headerName, headerName, "HyperCLaw-")
	}
}

func TestEveryDamagedMemberIsNamed(t *testing.T) {
	for _, name := range plotfiles {
		tree := only(t, name)
		for file, whole := range tree {
			// Nothing counts a species with no particles, or records the length of a Particle_H.
			if file == headerName || file == "none/Header" {
				continue
			}
			damaged := maps.Clone(tree)
			delete(damaged, file)
			for length := 0; length < len(whole); length += 1 + length/50 {
				got := damaged.Read(t, Read, headerName)
				if got.Err != nil || !slices.Equal(damaged.Lacking(headerName, got), []string{file}) {
					t.Fatalf("%s/%s with %d bytes: %v, %q", name, file, len(damaged[file]), got.Err, damaged.Lacking(headerName, got))
				}
				if path.Base(file) != "Particle_H" {
					damaged[file] = whole[:length]
				}
			}
		}
	}
}

func TestUnnamedFiles(t *testing.T) {
	tree := only(t, "one")
	want := tree.Read(t, Read, headerName).Refs
	for _, name := range []string{"app/Header", "app/deep/x", "job_info"} {
		tree[name] = ""
		want = append(want, format.Ref{Name: name, Need: format.Existing, Piece: format.Always, Opaque: true, Incidental: true})
	}
	tree[".haul-part"], tree["app/.haul-stage/x"] = "x", "x"
	got := tree.Read(t, Read, headerName).Refs
	for _, refs := range [][]format.Ref{got, want} {
		slices.SortFunc(refs, func(a, b format.Ref) int { return strings.Compare(a.Name, b.Name) })
	}
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestRefusals(t *testing.T) {
	tree := only(t, "one")
	header := tree[headerName]
	if got := tree.With(headerName, strings.Replace(header, "HyperCLaw", "NavierStokes", 1)).Read(t, Read, headerName); got.Err != nil {
		t.Errorf("with an application's version: %s", got)
	}
	formattest.CheckOthers(t, Read, "", "Subject: x\n", tree["tracers/Header"], "CheckPointVersion_1.0\n3\n0.5\n1\n1\n", strings.Repeat("x", 1<<20))
	formattest.CheckRefusals(t, Read, map[string]string{
		"number of variables": "HyperCLaw-V1.1\n2147483648\n",
		"finest level":        "HyperCLaw-V1.1\n0\n3\n0\n2147483648\n",
		"number of grids":     strings.Replace(header, "\n0 8 ", "\n0 2147483648 ", 1),
		"a line of more":      "HyperCLaw-V1.1\n" + strings.Repeat("1", 1<<20),
	})
	for file, contents := range map[string]string{
		"Level_0/Cell_H":                "1\n1\n2\n0\n(2147483648 0\n",
		"tracers/Header":                "Version_Two_Dot_Zero_double\n3\n2147483648\n",
		strings.Repeat("d/", 300) + "x": "",
	} {
		if got := tree.With(file, contents).Read(t, Read, headerName); !errors.Is(got.Err, format.ErrBad) {
			t.Errorf("%.40s: %s", file, got)
		}
	}
}

func fuzz(f *testing.F, file string) {
	tree := only(f, "one")
	tree.Fuzz(f, Read, headerName, file, tree[file], only(f, "v3")[file])
}

func FuzzHeader(f *testing.F)    { fuzz(f, headerName) }
func FuzzMultiFab(f *testing.F)  { fuzz(f, "Level_0/Cell_H") }
func FuzzParticles(f *testing.F) { fuzz(f, "tracers/Header") }

func BenchmarkRead(b *testing.B) {
	const n = 100_000
	var level strings.Builder
	fmt.Fprintf(&level, "2\n1\n1\n0\n(%d 0\n%s)\n%[1]d\n", n, strings.Repeat("((0,0,0) (7,7,7) (0,0,0))\n", n))
	for i := range n {
		fmt.Fprintf(&level, "FabOnDisk: Cell_D_%05d 0\n", i)
	}
	tree := only(b, "one").With("Level_0/Cell_H", level.String()+"unknown real\n")
	for b.Loop() {
		count := 0
		if _, err := Read(tree.Root(headerName, func(format.Ref) error { count++; return nil })); err != nil || count < n {
			b.Fatal(count, err)
		}
	}
}
