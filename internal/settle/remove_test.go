package settle

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/storage"
	"haul/internal/storage/posix"
)

// randomSets returns files, and for each what it names at any depth. Roots share members, and lie in each other.
func randomSets(random *rand.Rand) (texts map[string]string, names map[string][]string) {
	texts, names = make(map[string]string), make(map[string][]string)
	var all []string
	for i := range 12 {
		name, text := fmt.Sprint("m", i), "data"
		if i >= 8 {
			name, text = fmt.Sprint("r", i, ".visit"), ""
			for _, j := range random.Perm(i)[:1+random.IntN(3)] {
				text += all[j] + "\n"
				names[name] = slices.Concat(names[name], names[all[j]], all[j:j+1])
			}
		}
		all, texts[name] = append(all, name), text
	}
	return texts, names
}

func TestARemovalTakesExactlyWhatIsProvenUnchangedAndNeededByNoRoot(t *testing.T) {
	for seed := range uint64(30) {
		random, dir := rand.New(rand.NewPCG(seed, 0)), t.TempDir()
		texts, names := randomSets(random)
		sorted := slices.Sorted(maps.Keys(texts))
		put := func(name string) {
			check.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(texts[name]), 0o644))
			check.Must(t, os.Chtimes(filepath.Join(dir, name), time.Time{}, time.Unix(1e9, 0)))
		}
		for _, name := range sorted {
			put(name)
		}
		trees := posix.Local().OpenTree(t.Context(), storage.TreeOptions{})
		var proofs ProofList
		stays := make(map[string]bool)
		for _, name := range sorted {
			item, err := trees.In(dir).Lstat(name)
			check.Must(t, err)
			fate := random.IntN(12)
			stays[name] = fate < 2
			if fate != 0 {
				check.Must(t, proofs.Add(name, item.Version()))
			}
			if fate == 1 { // rewritten with its old size and time
				for !item.Final() {
					time.Sleep(time.Millisecond)
				}
				put(name)
			}
		}
		trees.Close()
		want := slices.DeleteFunc(slices.Clone(sorted), func(name string) bool {
			return !stays[name] && !slices.ContainsFunc(sorted, func(root string) bool {
				set := append(slices.Clone(names[root]), root)
				return slices.Contains(set, name) && slices.ContainsFunc(set, func(file string) bool { return stays[file] })
			})
		})

		left := slices.Clone(sorted)
		spec := &job.Spec{Mode: job.Sync, Operands: []job.Operand{{Path: dir, Name: "."}}}
		check.Must(t, RemoveSources(t.Context(), posix.Local(), spec, proofs.Each, func(e job.SetEvent) error {
			if name := strings.TrimPrefix(e.Path, dir+"/"); e.Type == job.SetRemoved {
				left = slices.DeleteFunc(left, func(other string) bool { return other == name })
				if slices.ContainsFunc(left, func(root string) bool { return slices.Contains(names[root], name) }) {
					t.Errorf("seed %d: %s went before a root that names it", seed, name)
				}
			}
			return nil
		}))
		proofs.Close()
		entries, err := os.ReadDir(dir)
		check.Must(t, err)
		if !slices.Equal(left, want) || !slices.EqualFunc(entries, want, func(e os.DirEntry, name string) bool { return e.Name() == name }) {
			t.Errorf("seed %d: %v are left and %v reported so, want %v", seed, entries, left, want)
		}
	}
}

func TestAMemberStaysForARootAnywhereWithinTheBoundary(t *testing.T) {
	for name, c := range map[string]struct {
		root, names string
		sets        bool
	}{
		"three levels above":                    {root: "v.pvd", names: "a/b/run/data/shared.vtu"},
		"above a set's members, with no suffix": {root: "a/b/run/index", names: "data/shared.vtu", sets: true},
		"far above a set":                       {root: "a/v.pvd", names: "b/run/data/shared.vtu", sets: true},
		"beside the members of a set":           {root: "a/b/run/data/index", names: "shared.vtu", sets: true},
		"in another directory of a set's own":   {root: "a/b/run/views/v.pvd", names: "../data/shared.vtu", sets: true},
	} {
		t.Run(name, func(t *testing.T) {
			const leaf = `<VTKFile type="UnstructuredGrid"></VTKFile>`
			dir := t.TempDir()
			run := dir + "/a/b/run"
			put := func(path, text string) {
				check.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
				check.Must(t, os.WriteFile(path, []byte(text), 0o644))
			}
			put(dir+"/"+c.root, `<VTKFile type="Collection"><Collection><DataSet file="`+c.names+`"/></Collection></VTKFile>`)
			trees := posix.Local().OpenTree(t.Context(), storage.TreeOptions{})
			defer trees.Close()
			var proofs ProofList
			defer proofs.Close()
			for file, text := range map[string]string{"all.visit": "data/own.vtu\ndata/shared.vtu\n", "data/own.vtu": leaf, "data/shared.vtu": leaf} {
				put(run+"/"+file, text)
				item, err := trees.In(run).Lstat(file)
				check.Must(t, err)
				check.Must(t, proofs.Add(file, item.Version()))
			}
			spec := &job.Spec{Mode: job.Sync, Operands: []job.Operand{{Path: run, Name: "."}}}
			if c.sets {
				spec.Mode, spec.Sets = job.Copy, &job.Sets{Roots: []string{run + "/all.visit"}}
			}
			check.Must(t, RemoveSources(t.Context(), posix.Local(), spec, proofs.Each, func(job.SetEvent) error { return nil }))
			_, errOwn := os.Stat(run + "/data/own.vtu")
			_, errShared := os.Stat(run + "/data/shared.vtu")
			if errOwn == nil || errShared != nil {
				t.Errorf("only the shared member should be left: own: %v, shared: %v", errOwn, errShared)
			}
		})
	}
}
