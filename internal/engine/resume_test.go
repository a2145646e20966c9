package engine_test

import (
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"

	"haul/internal/engine/enginetest"
	"haul/internal/job"
	"haul/internal/storage"
	"haul/internal/storage/storagetest"
	"haul/internal/wire"
)

const (
	chunk     = wire.ChunkSize
	largeSize = 8 * chunk
)

func large(seed byte) string { return string(storagetest.Random(seed, largeSize)) }

// cutJob returns a Mirror whose job has ended in the middle of its one file, and how many bytes that had written.
func cutJob(t *testing.T) (_ enginetest.Mirror, written int64) {
	t.Helper()
	m := newMirror(files{"dir/file": large(1)}, files{"dir/file": "old"})
	var writes atomic.Int32
	m.To.Before = func(op storagetest.Op) error {
		if op.Name == "WriteAt" && writes.Add(1) > 5 {
			return storage.Fatal(errInjected)
		}
		return nil
	}
	if result := m.Run(t); result.Err == nil {
		t.Fatalf("%+v", result)
	}
	m.To.Before = nil
	left := m.To.Files()
	if len(left) != 2 || left["dir/file"] != "old" {
		t.Fatalf("the job has left%v", left)
	}
	delete(left, "dir/file")
	for _, data := range left {
		for part := range slices.Chunk([]byte(data), chunk) {
			if !storage.IsZero(part) {
				written += chunk
			}
		}
	}
	return m, written
}

func TestARerunSendsOnlyWhatIsMissing(t *testing.T) {
	m, written := cutJob(t)
	// A block need not be a chunk, so each write may have left two chunks in part.
	if sent := m.MustMirror(t).BytesSent; sent < largeSize-written || sent >= largeSize {
		t.Errorf("%d bytes were written before, and the rerun sent %d", written, sent)
	}
}

// leftover returns a Mirror whose destination has a leftover with some contents, for the source's one file.
func leftover(t *testing.T, contents string) enginetest.Mirror {
	m, _ := cutJob(t)
	for path := range m.To.Files() {
		if path != "dir/file" {
			m.To.Put(1, files{path: contents})
		}
	}
	return m
}

func TestALeftoverIsChecked(t *testing.T) {
	right := large(1)
	for name, c := range map[string]struct {
		contents string
		sent     int64
	}{
		"all is right":       {right, 0},
		"a byte is wrong":    {right[:3*chunk+5] + "?" + right[3*chunk+6:], chunk},
		"it is cut short":    {right[:2*chunk+5], 6*chunk - 5},
		"it is another file": {large(2), largeSize},
	} {
		t.Run(name, func(t *testing.T) {
			if sent := leftover(t, c.contents).MustMirror(t).BytesSent; sent != c.sent {
				t.Errorf("sent %d bytes, want %d", sent, c.sent)
			}
		})
	}
}

func TestADeltaThatWasCutGoesOnAsADelta(t *testing.T) {
	right := large(1)
	m := leftover(t, right[:2*chunk])
	m.To.Put(1, files{"dir/file": large(2)[:2*chunk] + right[2*chunk:7*chunk] + large(2)[7*chunk:]})
	if sent := m.MustMirror(t, func(spec *job.Spec) { spec.Delta = job.AlwaysDelta }).BytesSent; sent != chunk {
		t.Errorf("sent %d bytes, want the one chunk that neither the leftover nor the old version has", sent)
	}
}

func TestALeftoverGoesWhateverBecomesOfItsFile(t *testing.T) {
	for name, change := range map[string]func(enginetest.Mirror){
		"it has a new version": func(m enginetest.Mirror) { m.From.Put(3, files{"dir/file": large(2)}) },
		"it is there already":  func(m enginetest.Mirror) { m.To.Put(2, m.From.Files()) },
		"it has gone":          func(m enginetest.Mirror) { m.From.Remove("dir/file") },
		"it is a directory": func(m enginetest.Mirror) {
			m.From.Remove("dir/file")
			m.From.Put(3, files{"dir/file/": ""})
		},
	} {
		t.Run(name, func(t *testing.T) {
			m, _ := cutJob(t)
			change(m)
			m.MustMirror(t, enginetest.Delete)
		})
	}
}

func TestALeftoverOutlastsARerunThatFails(t *testing.T) {
	m := leftover(t, large(1))
	m.From.Before = failing("Stat", "dir/file")
	wantPaths(t, m.Run(t, enginetest.Delete), job.Failed, "dir/file")
	m.From.Before = nil
	if sent := m.MustMirror(t).BytesSent; sent != 0 {
		t.Errorf("sent %d bytes", sent)
	}
}

// Each round edits a file at random, and may send only the chunks that it has touched.
func TestADeltaSendsOnlyWhatHasChanged(t *testing.T) {
	random, data := rand.New(rand.NewPCG(1, 2)), storagetest.Random(0, largeSize)
	m := newMirror(nil, files{"file": string(data)})
	for round := range byte(9) {
		grown := 0
		copy(data[random.IntN(len(data)):], [][]byte{storagetest.Random(round+1, 5000), make([]byte, chunk)}[round%2])
		change := random.IntN(2 * chunk)
		switch round % 3 {
		case 0:
			data, grown = append(data, storagetest.Random(round+100, change)...), change+chunk
		case 1:
			data = data[:len(data)-change]
		}
		m.From.Put(2+int(round), files{"file": string(data)})
		if sent := m.MustMirror(t, func(spec *job.Spec) { spec.Delta = job.AlwaysDelta }).BytesSent; sent > int64(2*chunk+grown) {
			t.Errorf("round %d sent %d bytes", round, sent)
		}
	}
}

func TestAnUnaskedDeltaIsTakenWhereItPays(t *testing.T) {
	const size = 17 << 20
	old := string(storagetest.Random(1, size))
	edited, other := "edited"+old[6:], string(storagetest.Random(2, size))
	slowLink := func(spec *job.Spec) { spec.BytesPerSecond = 1 << 40 }
	for name, c := range map[string]struct {
		fresh                string
		options              []enginetest.Option
		sentWhole, readWhole bool
	}{
		"over a slow link":        {edited, []enginetest.Option{slowLink}, false, true},
		"nearby":                  {edited, nil, true, false},
		"with --whole-file":       {edited, []enginetest.Option{slowLink, func(spec *job.Spec) { spec.Delta = job.NeverDelta }}, true, false},
		"when the sample differs": {other, []enginetest.Option{slowLink}, true, false},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMirror(files{"file": c.fresh}, files{"file": old})
			var read atomic.Int64
			m.To.Before = func(op storagetest.Op) error {
				if op.Name == "ReadAt" {
					read.Add(storage.StreamPart)
				}
				return nil
			}
			if sent := m.MustMirror(t, c.options...).BytesSent; c.sentWhole != (sent > size/2) || c.readWhole != (read.Load() > size/2) {
				t.Errorf("sent %d bytes, and read %d at the destination", sent, read.Load())
			}
		})
	}
}

func TestADeltaSendsWhatItCannotRead(t *testing.T) {
	m := newMirror(files{"file": large(1)}, files{"file": large(1)})
	m.To.Before = failing("ReadAt", "file")
	if sent := m.MustMirror(t, func(spec *job.Spec) { spec.Delta = job.AlwaysDelta }).BytesSent; sent != largeSize {
		t.Errorf("sent %d bytes", sent)
	}
}
