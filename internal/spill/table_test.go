package spill

import (
	"path/filepath"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"haul/internal/job"
	"haul/internal/lab/check"
)

// spilled is more keys than memory has slots for.
const spilled = tableMemory/slotSize + 1

func fill(t check.T, table *Table, count int) {
	for i := range count {
		if _, found, err := table.Add(strconv.Itoa(i), Value{uint64(i), 1}); found || err != nil {
			t.Fatalf("adding key %d: found %t, %v", i, found, err)
		}
	}
}

func wantFilled(t check.T, table *Table, count int) {
	for i := range count {
		if v, found, err := table.Get(strconv.Itoa(i)); v != (Value{uint64(i), 1}) || !found || err != nil {
			t.Fatalf("key %d has %v, %t, %v", i, v, found, err)
		}
	}
}

// exercise holds table to a map. Its keys are never those of fill.
func exercise(t *rapid.T, table *Table, prefix string) {
	model := map[string]Value{}
	for range rapid.IntRange(0, 200).Draw(t, "steps") {
		key := prefix + "/" + strconv.Itoa(rapid.IntRange(0, 300).Draw(t, "key"))
		v := Value{rapid.Uint64().Draw(t, "first"), rapid.Uint64().Draw(t, "second")}
		want, had := model[key]
		got, found, err := table.Get(key)
		switch rapid.SampledFrom([]string{"get", "add", "put"}).Draw(t, "call") {
		case "add":
			got, found, err = table.Add(key, v)
			if !had {
				model[key] = v
			}
		case "put":
			check.Must(t, table.Put(key, v))
			model[key] = v
		}
		if got != want || found != had || err != nil {
			t.Fatalf("got %v, %t, %v, want %v, %t", got, found, err, want, had)
		}
	}
}

func TestTableMatchesAMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var table Table
		exercise(t, &table, "")
		check.Must(t, table.Close())
	})
}

func TestSpilledTable(t *testing.T) {
	var table Table
	defer table.Close()
	// Twice over, so that the file is split too.
	fill(t, &table, 2*spilled)
	if table.older == nil || table.older.layerCount < 2 {
		t.Fatal("the table has no file, or no layers")
	}
	round := 0
	rapid.Check(t, func(t *rapid.T) {
		round++
		exercise(t, &table, strconv.Itoa(round))
	})
	wantFilled(t, &table, 2*spilled)
	if table.older.layerCount > 0 || table.older.depth == table.depth {
		t.Fatal("many lookups have left layers, or the file has not been split")
	}

	allocations := testing.AllocsPerRun(100, func() {
		_, _, _ = table.Add("key", Value{})
		_, _, _ = table.Get("absent")
		_ = table.Put("key", Value{1})
	})
	if allocations > 0 {
		t.Errorf("%v allocations for three calls", allocations)
	}
}

// A file that is far larger than what it takes in is worked on a bucket at a time.
func TestAFileAbsorbsBucketsOfAnyNumber(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		file, err := newBucketFile(0)
		check.Must(t, err)
		defer func() { check.Must(t, file.close()) }()
		for range rapid.IntRange(0, 3).Draw(t, "splits") {
			check.Must(t, file.double())
		}
		model := map[digest]Value{}
		for round := range rapid.Uint64Range(1, 2*maxLayers+1).Draw(t, "layers") {
			bucket := make([]byte, bucketSize)
			for _, key := range rapid.SliceOfN(rapid.Uint64Range(1, 200), 1, bucketSize/slotSize).Draw(t, "keys") {
				d := digest{key, key * 0x9e3779b97f4a7c15}
				model[d] = Value{key, round}
				find(bucket, d).set(d, model[d])
			}
			check.Must(t, file.add(bucket))
		}
		for d, want := range model {
			if got, found, err := file.get(d); got != want || !found || err != nil {
				t.Fatalf("got %v, %t, %v, want %v", got, found, err, want)
			}
		}
	})
}

func TestTableWithoutATemporaryDirectory(t *testing.T) {
	t.Setenv("TMPDIR", filepath.Join(t.TempDir(), "missing"))
	var table Table
	defer table.Close()
	for i := range spilled {
		if err := table.Put(strconv.Itoa(i), Value{uint64(i), 1}); err != nil {
			check.Error(t, err, job.ErrFailed, "temporary directory failed", "set TMPDIR")
			wantFilled(t, &table, i)
			return
		}
	}
	t.Fatal("the table never spilled")
}

func BenchmarkTable(b *testing.B) {
	for _, count := range []int{20_000, 200_000, 1_000_000, 4_000_000} {
		run := func(name string, work func(check.T, *Table, int), table func() *Table) {
			b.Run(name+"/"+strconv.Itoa(count), func(b *testing.B) {
				for b.Loop() {
					work(b, table(), count)
				}
				b.ReportMetric(float64(b.Elapsed())/float64(b.N*count), "ns/key")
			})
		}
		var table Table
		run("add", fill, func() *Table {
			check.Must(b, table.Close())
			return &table
		})
		if table.recent != nil {
			run("get", wantFilled, func() *Table { return &table })
		}
		check.Must(b, table.Close())
	}
}

func TestLazyTableMatchesAMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var table LazyTable
		defer func() { check.Must(t, table.Close()) }()
		model := map[string]Value{}
		for step, number := range rapid.SliceOf(rapid.IntRange(0, 20)).Draw(t, "keys") {
			key := strconv.Itoa(number)
			if rapid.Bool().Draw(t, "put") {
				model[key] = Value{uint64(step), 1}
				check.Must(t, table.Put(key, model[key]))
				continue
			}
			want, had := model[key]
			if got, found, err := table.Get(key); got != want || found != had || err != nil {
				t.Fatalf("got %v, %t, %v, want %v, %t", got, found, err, want, had)
			}
		}
	})
}

func TestSpilledLazyTable(t *testing.T) {
	var table LazyTable
	defer table.Close()
	for i := range spilled {
		check.Must(t, table.Put(strconv.Itoa(i), Value{uint64(i), 1}))
	}
	if table.pending.file == nil || table.table.depth > 0 {
		t.Fatal("the keys are in memory, or were placed before any was asked for")
	}
	_, _, err := table.Get("")
	check.Must(t, err)
	wantFilled(t, &table.table, spilled)
}
