package engine

import (
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestIDMapMatchesAMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var ids idMap[uint64]
		model := make(map[uint64]*uint64)
		for _, id := range rapid.SliceOf(rapid.Uint64Range(0, 3*idsPerPage)).Draw(t, "ids") {
			if got := ids.get(id); got != model[id] {
				t.Fatalf("id %d has %p, not %p", id, got, model[id])
			}
			if model[id] == nil {
				model[id] = &id
				ids.put(id, &id)
			} else {
				delete(model, id)
				ids.remove(id)
			}
		}
		var left []uint64
		for _, id := range slices.Collect(ids.values) {
			left = append(left, *id)
			ids.remove(*id)
		}
		slices.Sort(left)
		if want := slices.Sorted(maps.Keys(model)); !slices.Equal(left, want) || len(ids.pages) > 0 {
			t.Fatalf("it held %v, not %v, and keeps %d pages once empty", left, want, len(ids.pages))
		}
	})
}
