package fileset

import (
	"errors"
	"fmt"
	"path"
	"strings"
	"testing"

	"haul/fileset/internal/formattest"
)

// samples returns the sets that a format's own library wrote.
func samples(t *testing.T, reader string) (tree formattest.Tree) {
	t.Run("load", func(t *testing.T) {
		t.Chdir("internal/" + reader)
		tree = formattest.Load(t)
	})
	return tree
}

// listed returns a complete set's format and members.
func listed(t *testing.T, tree formattest.Tree, root string) string {
	t.Helper()
	top, members, err := walkAll(t, memoryTree(tree), root)
	if err != nil {
		t.Errorf("%s: %v", root, err)
	}
	list := top.Format + "\n"
	for _, m := range members {
		list += m.Path + "\n"
		if m.State.Fault() {
			t.Errorf("%s: %+v", root, m)
		}
	}
	if name, data := path.Base(root), Bytes(tree[root]); len(members) > 0 && (!MayBeRoot(name, data) || !IsRoot(name, data)) {
		t.Errorf("%s would pass for a plain file", root)
	}
	return list
}

func checkSpellings(t *testing.T, tree formattest.Tree, root string) {
	t.Helper()
	want := listed(t, tree, root)
	for spelling, contents := range formattest.Spellings(t, tree[root]) {
		if got := listed(t, tree.With(root, contents), root); got != want {
			t.Errorf("%s with %s: got %q, want %q", root, spelling, got, want)
		}
	}
}

func TestLibrarySetsAreRecognisedInEverySpelling(t *testing.T) {
	for _, reader := range []string{"conduit", "mfem", "vtk", "xdmf"} {
		tree := samples(t, reader)
		for _, root := range tree.Roots() {
			got, want := listed(t, tree, root), strings.Split(strings.TrimSpace(tree[root+".expected"]), "\n")
			if !strings.HasPrefix(got, want[0]+"\n") {
				t.Errorf("%s is no %s: %q", root, want[0], got)
			}
			for _, line := range want[1:] {
				if _, name, _ := strings.Cut(line, " "); !strings.Contains(got, fmt.Sprintf("\n%s\n", path.Join(path.Dir(root), name))) {
					t.Errorf("%s lacks %s", root, name)
				}
			}
			if !strings.HasSuffix(want[0], "-hdf5") && !strings.HasSuffix(want[0], "-bin") {
				checkSpellings(t, tree, root)
			}
		}
	}
	checkSpellings(t, samples(t, "amrex"), "one/Header")
	lists := formattest.Tree{
		"m": "data", "a.visit": "m\n", "a.series": `{"file-series-version":"1.0","files":[{"name":"m"}]}`,
		"a.pvd": `<VTKFile type="Collection"><Collection><DataSet file="m"/></Collection></VTKFile>`,
	}
	lists["unusual"] = lists["a.pvd"]
	for _, root := range []string{"a.visit", "a.series", "a.pvd", "unusual"} {
		checkSpellings(t, lists, root)
	}
}

// binarySet is a root in conduit_bin whose first byte is its cycle.
func binarySet(cycle byte) formattest.Tree {
	return formattest.Tree{
		"outer.visit": "a.root", "a.root": string([]byte{cycle, 1, 'm', 0}), "m": "data",
		"a.root_json": `{"cycle":{"dtype":"uint8","number_of_elements":1,"offset":0,"stride":1,"element_bytes":1,"endianness":"little"},` +
			`"number_of_files":{"dtype":"uint8","number_of_elements":1,"offset":1,"stride":1,"element_bytes":1,"endianness":"little"},` +
			`"file_pattern":{"dtype":"char8_str","number_of_elements":2,"offset":2,"stride":1,"element_bytes":1,"endianness":"little"}}`,
	}
}

func TestABinaryRootMayBeginWithAnyByte(t *testing.T) {
	for cycle := range 256 {
		tree := binarySet(byte(cycle))
		if got := listed(t, tree, "a.root") + listed(t, tree, "outer.visit"); got != "blueprint-bin\na.root_json\nm\nvisit\na.root_json\nm\na.root\n" {
			t.Errorf("cycle %d: %q", cycle, got)
		}
	}
}

func TestACutSidecarDamagesItsRoot(t *testing.T) {
	whole := binarySet(5)
	for length := range len(whole["a.root_json"]) {
		tree := memoryTree(whole.With("a.root_json", whole["a.root_json"][:length]))
		if _, _, err := walkAll(t, tree, "a.root"); !errors.Is(err, ErrBadRoot) {
			t.Errorf("cut at %d: %v", length, err)
		}
		if _, members, err := walkAll(t, tree, "outer.visit"); err != nil || members[0].State != Damaged {
			t.Errorf("cut at %d, under a list: %v, %v", length, members, err)
		}
	}
}
