package integration

import (
	"fmt"
	"path/filepath"
	"sync/atomic"
	"testing"
)

// pastHandshake is an offset in a lane that only blocks reach.
const pastHandshake = 100_000

func laneWorkload(t testing.TB) (source string) {
	source = tempDir(t)
	write(t, filepath.Join(source, "large"), randomBytes(0, 4<<20))
	for i := range byte(20) {
		write(t, filepath.Join(source, fmt.Sprint("small", i)), randomBytes(i+1, 10_000))
	}
	return source
}

// reaches reports whether a chunk holds the lane's byte at offset.
func (f *flow) reaches(offset int, chunk []byte) bool {
	return f.lane && f.offset <= offset && offset < f.offset+len(chunk)
}

func TestJobOutlivesALane(t *testing.T) {
	t.Parallel()
	flip := func(_ *testing.T, b *byte) bool { *b ^= 0x10; return true }
	cut := func(*testing.T, *byte) bool { return false }
	stall := func(t *testing.T, _ *byte) bool { <-t.Context().Done(); return false }
	for name, c := range map[string]struct {
		fault func(*testing.T, *byte) (pass bool)
		flags []string
		// times is how many lanes meet the fault.
		times int32
	}{
		"a flipped bit in the clear": {flip, []string{"--clear"}, 2},
		"a flipped bit in TLS":       {flip, nil, 2},
		"one of three cut":           {cut, []string{"--lanes=3"}, 1},
		"the only one cut thrice":    {cut, []string{"--lanes=1"}, 3},
		"one of three stalled":       {stall, []string{"--lanes=3"}, 1},
		"the only one stalled":       {stall, []string{"--lanes=1", "--retry-for=0"}, 1},
		"a flipped bit, compressed":  {flip, []string{"--clear", "--compress"}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eachRemoteRoute(t, func(t *testing.T, r route) {
				source, dest := laneWorkload(t), tempDir(t)
				var reached atomic.Int32
				l := r.connect(t, direct, source, dest, "--allow-clear").relayed(t, func(f *flow, chunk []byte) bool {
					if f.reaches(pastHandshake, chunk) && reached.Add(1) <= c.times {
						return c.fault(t, &chunk[pastHandshake-f.offset])
					}
					return true
				})
				summary := l.sync(c.flags...).want(0)
				wantMirror(t, source, dest)
				if got := reached.Load(); got <= c.times {
					t.Errorf("%d lanes carried data, want a sound one beside the %d that failed", got, c.times)
				}
				if summary.Files != 21 || !summary.Verified {
					t.Errorf("the summary is %+v, want 21 verified files", summary.line)
				}
			})
		})
	}
}

func TestPathThatDamagesEveryBlockEndsTheJob(t *testing.T) {
	t.Parallel()
	eachRemoteRoute(t, func(t *testing.T, r route) {
		source, dest := tempDir(t), tempDir(t)
		write(t, filepath.Join(source, "file"), append(make([]byte, 200_000), 1))
		write(t, filepath.Join(dest, "file"), []byte("the old version"))
		before := snapshot(t, dest, false)
		l := r.connect(t, direct, source, dest, "--allow-clear").relayed(t, func(f *flow, chunk []byte) bool {
			// Only the file's data has such runs of zeros.
			for i, zeros := 0, 0; f.lane && i < len(chunk); i++ {
				zeros++
				if chunk[i] != 0 {
					zeros = 0
				} else if zeros == 100 {
					chunk[i-50] = 1
					break
				}
			}
			return true
		})
		l.sync("--clear").want(4, "damage")
		l.server.awaitFailedRequest()
		wantSnapshot(t, snapshot(t, dest, false), before)
	})
}
