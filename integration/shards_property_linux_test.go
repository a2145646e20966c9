package integration

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"haul/client"
)

var shardSeeds = flag.Uint64("shard-seeds", 1, "how many random trees to mirror in shards over each route")

// syncInShards starts each shard a little late. With cut, it interrupts one at some point, and runs that again.
func (m *inProcessMirror) syncInShards(random *rand.Rand, cut bool) (total client.Summary) {
	const moment = 40 * time.Millisecond
	count, id := 2+random.IntN(4), fmt.Sprint(random.IntN(2))
	summaries, errs := make([]client.Summary, count), make([]error, count)
	ctx, cancel := context.WithTimeout(m.t.Context(), processLimit)
	defer cancel()
	var shards sync.WaitGroup
	for index := range count {
		o, late, life := m.options, time.Duration(random.Int64N(int64(moment))), time.Duration(random.Int64N(int64(3*moment)))
		o.Shard = &client.Shard{Index: index, Count: count, Job: id}
		shards.Go(func() {
			time.Sleep(late)
			if cut && index == 0 {
				doomed, cancel := context.WithTimeout(ctx, life)
				_, _ = client.Sync(doomed, m.from, m.to, o)
				cancel()
			}
			summaries[index], errs[index] = client.Sync(ctx, m.from, m.to, o)
		})
	}
	shards.Wait()
	must(m.t, errors.Join(errs...))
	for _, s := range summaries {
		total.Files, total.Deleted, total.BytesSent = total.Files+s.Files, total.Deleted+s.Deleted, total.BytesSent+s.BytesSent
	}
	return total
}

func TestRandomTreesMirrorInShards(t *testing.T) {
	t.Parallel()
	eachRoute(t, func(t *testing.T, r route) {
		for seed := range *shardSeeds {
			t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
				t.Parallel()
				source, dest := mirrorDir{t, tempDir(t)}, mirrorDir{t, tempDir(t)}
				m := newInProcessMirror(t, r, source.top, dest.top)
				editor := &treeEditor{Rand: rand.New(rand.NewPCG(seed, uint64(r[len(r)-1])))}
				editor.edit(source, 40)
				for round := range 4 {
					m.options.Checksum = editor.IntN(4) == 0
					t.Log("round", round, "checksum", m.options.Checksum)
					want, _ := m.sync(true)
					// Which name of a file carries its data is not promised.
					cut, linked := round%2 == 1, round > 0 && len(hardLinkedNames(t, source.top))+len(hardLinkedNames(t, dest.top)) > 0
					got := m.syncInShards(editor.Rand, cut)
					wantMirror(t, source.top, dest.top)
					if !cut && !linked && (got.Files != want.Files || got.Deleted != want.Deleted || got.BytesSent != want.Bytes) {
						t.Fatalf("the shards did %+v, and one process would do %+v", got, want)
					}
					editor.edit(source, 1+editor.IntN(15))
					editor.edit(dest, editor.IntN(4))
				}
			})
		}
	})
}
