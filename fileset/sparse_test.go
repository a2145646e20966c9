package fileset

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
)

// meteredTree counts the calls that would reach the storage.
type meteredTree struct {
	memoryTree
	calls *atomic.Int64
}

func (m meteredTree) Open(path string) (File, error) {
	m.calls.Add(1)
	return m.memoryTree.Open(path)
}

func (m meteredTree) List(dir string, each func(string, bool) error) error {
	m.calls.Add(1)
	return m.memoryTree.List(dir, each)
}

func counting(pattern, protocol string, count int) string {
	return fmt.Sprintf(`{"file_pattern":%q,"number_of_files":%d,"protocol":{"name":%q}}`, pattern, count, protocol)
}

// tally returns the pieces of the members that exist by their paths, and counts the others.
func tally(members []Member) (existing map[string]int, absent int) {
	existing = map[string]int{}
	for _, m := range members {
		if m.State.Exists() {
			existing[m.Path] = m.Piece
		} else {
			absent += 1 + m.More
		}
	}
	return existing, absent
}

func TestMillionsOfAbsentMembersCostNoMoreThanAFew(t *testing.T) {
	const count = 3_999_999
	for name, c := range map[string]struct {
		root     string
		members  int
		existing map[string]int
	}{
		"none there":           {counting("d_%07d.json", "json", count), count, map[string]int{}},
		"first, far and last":  {counting("d_%07d.json", "json", count), count, map[string]int{"d_0000000.json": 0, "d_2000000.json": 2_000_000, "d_3999998.json": count - 1}},
		"digits on both sides": {counting("Run1%d00", "json", count), count, map[string]int{"Run1500000": 5000, "Run15000000": 50_000}},
		"spaces":               {counting("d%9d", "json", count), count, map[string]int{"d    70000": 70_000}},
		"wider than a count":   {counting("d%012d", "json", count), count, map[string]int{"d000000070000": 70_000}},
		"a directory each":     {counting("out/p%d/x", "json", count), count, map[string]int{"out/p123456/x": 123_456}},
		"beside the root":      {counting("out/a/m%d", "json", count), count, map[string]int{"a/m123456": 123_456}},
		"outside":              {counting("../m%d", "json", count), count, map[string]int{}},
		"a sidecar alone":      {counting("m%d.bin", "conduit_bin", count), 2 * count, map[string]int{"m123456.bin_json": 123_456}},
		"MFEM": {
			fmt.Sprintf(`{"dsets":{"main":{"domains":%d,"mesh":{"path":"m.%%06d"},"fields":{"u":{"path":"u.%%06d"}}}}}`, count),
			2 * count, map[string]int{"m.100000": 100_000, "u.200000": 200_000},
		},
	} {
		tree := meteredTree{memoryTree{"a.root": c.root, "d_0000005.json.old": "no member", "d_9999999.json": "past the count"}, new(atomic.Int64)}
		for member := range c.existing {
			tree.memoryTree[member] = "{}"
		}
		_, members, err := walkAll(t, tree, "a.root")
		existing, absent := tally(members)
		if err != nil || !maps.Equal(existing, c.existing) || absent != c.members-len(existing) {
			t.Errorf("%s: %v, and %d absent: %v", name, existing, absent, err)
		}
		if len(members) > 300 || tree.calls.Load() > 1000 {
			t.Errorf("%s: %d visits and %d calls", name, len(members), tree.calls.Load())
		}
	}
}

// However much of a set is there, and whether its root counts or lists, each member has its number and is reported once.
func TestRunsOfAbsentMembersCoverExactlyTheGaps(t *testing.T) {
	const count = untestedNames + 2000
	for seed := range uint64(6) {
		random, tree, list := rand.New(rand.NewPCG(seed, 0)), memoryTree{}, ""
		want := make([]bool, count)
		for n, there := 0, seed%2 == 0; n < count; n++ {
			if random.IntN(1+int(seed)*200) == 0 {
				there = !there
			}
			name := fmt.Sprint("d/m", n)
			want[n] = there
			if there {
				tree[name] = "data"
			}
			list += strings.Repeat(name+"\n", 1+n%2)
		}
		tree["a.root"], tree["a.visit"] = counting("d/m%d", "json", count), list
		for _, root := range []string{"a.root", "a.visit"} {
			_, members, err := walkAll(t, tree, root)
			var got []bool
			for _, m := range members {
				if m.Piece != len(got) || m.Path != fmt.Sprint("d/m", m.Piece) || m.LastPiece != m.Piece+m.More {
					t.Fatalf("seed %d, %s: after %d members comes %+v", seed, root, len(got), m)
				}
				got = append(got, slices.Repeat([]bool{!m.State.Fault()}, 1+m.More)...)
			}
			if err != nil || !slices.Equal(got, want) {
				t.Errorf("seed %d, %s: the %d members differ: %v", seed, root, len(got), err)
			}
		}
	}
}

func TestASetOfOrdinarySizeNamesEachMissingMember(t *testing.T) {
	_, members, err := walkAll(t, memoryTree{"a.root": counting("m%d", "json", untestedNames)}, "a.root")
	if err != nil || len(members) != untestedNames {
		t.Errorf("%d members: %v", len(members), err)
	}
}
