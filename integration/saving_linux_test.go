package integration

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"

	"haul/internal/lab/faultfs"
)

func allocated(t *testing.T, path string) int64 {
	t.Helper()
	var st syscall.Stat_t
	must(t, syscall.Stat(path, &st))
	return st.Blocks * 512
}

func TestHolesAreNeitherSentNorFilled(t *testing.T) {
	t.Parallel()
	const size = 100 << 30
	extents := map[int64][]byte{0: randomBytes(1, 5000), 20 << 10: {1}, 7 << 30: randomBytes(2, 1<<20), 50<<30 + 17: randomBytes(3, 300_000)}
	eachRoute(t, func(t *testing.T, r route) {
		source, dest := tempDir(t), tempDir(t)
		f, err := os.Create(source + "/sparse")
		must(t, err)
		for offset, data := range extents {
			_, err := f.WriteAt(data, offset)
			must(t, err)
		}
		must(t, f.Truncate(size))
		must(t, f.Close())
		write(t, source+"/hole", nil)
		must(t, os.Truncate(source+"/hole", 1<<30))
		got := r.connect(t, direct, source, dest).sync().want(0)
		if got.BytesSent > 2<<20 || allocated(t, dest+"/sparse") > allocated(t, source+"/sparse")+64<<10 || allocated(t, dest+"/hole") > 0 {
			t.Errorf("%d bytes were sent, and the copy takes %d", got.BytesSent, allocated(t, dest+"/sparse"))
		}
		f, err = os.Open(dest + "/sparse")
		must(t, err)
		defer f.Close()
		if end, _ := f.Seek(0, 2); end != size {
			t.Errorf("the copy has %d bytes", end)
		}
		for offset, data := range extents {
			read := make([]byte, len(data)+1000)
			if _, err := f.ReadAt(read, offset); err != nil || !bytes.Equal(read, slices.Concat(data, make([]byte, 1000))) {
				t.Errorf("the data at %d is wrong: %v", offset, err)
			}
		}
	})
}

func TestRunsOfZerosAreNotSent(t *testing.T) {
	t.Parallel()
	eachRoute(t, func(t *testing.T, r route) {
		source, dest := tempDir(t), tempDir(t)
		write(t, source+"/early", slices.Concat(randomBytes(1, 1000), make([]byte, 4<<20), randomBytes(2, 1000), make([]byte, 4<<20)))
		if sent := r.connect(t, direct, source, dest).sync().want(0).BytesSent; sent > 2*storageBlock+2000 {
			t.Errorf("%d bytes were sent", sent)
		}
		wantMirror(t, source, dest)
	})
}

// Each round edits a file at random, and may send only the chunks that it touched.
func TestADeltaSendsOnlyWhatChanged(t *testing.T) {
	t.Parallel()
	onRoutes(t, []route{pull}, func(t *testing.T, r route) {
		source, dest := tempDir(t), tempDir(t)
		l := r.connect(t, direct, source, dest)
		random, data := rand.New(rand.NewPCG(1, 2)), randomBytes(0, 4<<20)
		write(t, source+"/file", data)
		l.sync().want(0)
		for round := range byte(8) {
			snapshotName := filepath.Join(tempDir(t), "snapshot")
			must(t, os.Link(dest+"/file", snapshotName))
			old, grown := slices.Clone(data), 0
			copy(data[random.IntN(len(data)):], []([]byte){randomBytes(round, 5000), make([]byte, storageBlock)}[round%2])
			if change := random.IntN(600_000); round%3 == 0 {
				data, grown = append(data, randomBytes(round+100, change)...), change
			} else if round%3 == 1 {
				data = data[:len(data)-change]
			}
			write(t, source+"/file", data)
			if sent := l.sync("--delta").want(0).BytesSent; sent > int64(2*storageBlock+grown) {
				t.Errorf("round %d sent %d bytes", round, sent)
			}
			wantContents(t, source, dest)
			if kept, err := os.ReadFile(snapshotName); err != nil || !bytes.Equal(kept, old) {
				t.Fatalf("round %d changed the old version in place: %v", round, err)
			}
		}
	})
}

func TestAnUnaskedDeltaIsTakenWhereItPays(t *testing.T) {
	t.Parallel()
	const size = 17 << 20
	s := newStorageRig(t, push)
	var read atomic.Int64
	s.mountDest(faultfs.Faults{BeforeIO: func(op faultfs.Op, _ string, _ int64, length int) syscall.Errno {
		if op == faultfs.OpRead {
			read.Add(int64(length))
		}
		return 0
	}})
	s.connect(direct)
	s.put(s.dest, "file", randomBytes(1, size))
	for i, c := range []struct {
		seed                 byte
		flags                []string
		sentWhole, readWhole bool
	}{
		{1, []string{"--bwlimit=1GB/s"}, false, true},
		{1, []string{"--bwlimit=1GB/s", "--whole-file"}, true, false},
		{2, []string{"--bwlimit=1GB/s"}, true, false}, // its sample is all different
	} {
		data := randomBytes(c.seed, size)
		data[1000] += byte(i + 1)
		write(t, s.source+"/file", data)
		read.Store(0)
		sent := s.sync(c.flags...).want(0).BytesSent
		if c.sentWhole != (sent > size/2) || c.readWhole != (read.Load() > size/2) {
			t.Errorf("case %d sent %d bytes, and read %d at the destination", i, sent, read.Load())
		}
		wantContents(t, s.source, s.dest)
	}
}

// textLike is a simulation's log.
func textLike(size int) []byte {
	random := rand.New(rand.NewPCG(1, 1))
	var text []byte
	for step := 0; len(text) < size; step++ {
		text = fmt.Appendf(text, "cycle %7d time %.6e rank %4d residual %.4e converged\n", step/64, float64(step/64)*1e-4, step%64, random.Float64())
	}
	return text[:size]
}

func TestCompressionShrinksWhatItCan(t *testing.T) {
	t.Parallel()
	const size = 2 << 20
	eachRemoteRoute(t, func(t *testing.T, r route) {
		for name, data := range map[string][]byte{"text": textLike(size), "noise": randomBytes(1, size)} {
			source, dest := tempDir(t), tempDir(t)
			write(t, filepath.Join(source, name), data)
			var tap wiretap
			got := r.connect(t, direct, source, dest).relayed(t, tap.record).sync("--compress", "--bwlimit=2MB/s", "--lanes=1").want(0)
			crossed := int64(len(tap.heard()))
			if shrunk := crossed < size*3/4; shrunk != (name == "text") || got.BytesSent > crossed || got.BytesSent < crossed-100_000 {
				t.Errorf("of %s, %d bytes crossed, and the summary says %d", name, crossed, got.BytesSent)
			}
			wantMirror(t, source, dest)
		}
	})
}
