package posix

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"haul/internal/lab/check"
	"haul/internal/lab/faultfs"
	"haul/internal/storage"
	"haul/internal/storage/staging"
	"haul/pipeline"
)

func poolOf(t *testing.T, bytes int64) *pipeline.Pool {
	pool, err := pipeline.NewPool(bytes)
	check.Must(t, err)
	t.Cleanup(func() { check.Must(t, pool.Close()) })
	return pool
}

// measureOneFile checks that the measurement leaves the directory as it was, whatever its result.
func measureOneFile(ctx context.Context, t *testing.T, dir string) (storage.Speed, error) {
	t.Helper()
	past := time.Unix(1e9, 0)
	check.Must(t, os.Chtimes(dir, past, past))
	speed, measureErr := Local().MeasureStorage(ctx, dir, 0, poolOf(t, 64<<20))
	names, err := os.ReadDir(dir)
	check.Must(t, err)
	info, err := os.Stat(dir)
	check.Must(t, err)
	if len(names) > 0 || !info.ModTime().Equal(past) {
		t.Errorf("the directory has %v, and the time %v", names, info.ModTime())
	}
	return speed, measureErr
}

func TestAMeasurementTakesTheRouteOfAJob(t *testing.T) {
	for parent, want := range map[string]storage.Route{"/var/tmp": storage.Direct, "/dev/shm": storage.Cached} {
		t.Run(string(want), func(t *testing.T) {
			dir, err := os.MkdirTemp(parent, "scratch")
			check.Must(t, err)
			t.Cleanup(func() { check.Must(t, os.RemoveAll(dir)) })
			var volume unix.Statfs_t
			check.Must(t, unix.Statfs(dir, &volume))
			if want == storage.Direct && volume.Type != unix.EXT4_SUPER_MAGIC && volume.Type != unix.XFS_SUPER_MAGIC {
				t.Skipf("%s is neither ext4 nor XFS, so it may lack direct I/O", parent)
			}
			speed, err := measureOneFile(t.Context(), t, dir)
			check.Must(t, err)
			caps := beginDest(t, dir).Caps()
			method := storage.Method{Write: want, Read: want, Request: max(caps.Request, pipeline.Payload), InFlight: caps.IO}
			if speed.Write <= 0 || speed.Read <= 0 || speed.Method != method {
				t.Errorf("got %+v, want %+v", speed, method)
			}
		})
	}
}

func TestAMeasurementShowsNoNameWhileItWrites(t *testing.T) {
	backing := t.TempDir()
	var once sync.Once
	seen := make(chan []os.DirEntry, 1)
	dir := faultfs.Mount(t, backing, faultfs.Faults{Before: func(op faultfs.Op, _ string) syscall.Errno {
		if op == faultfs.OpWrite {
			once.Do(func() {
				names, _ := os.ReadDir(backing)
				seen <- names
			})
		}
		return 0
	}})
	_, err := measureOneFile(t.Context(), t, dir)
	check.Must(t, err)
	if names := <-seen; len(names) > 0 {
		t.Errorf("the directory had %v", names)
	}
}

func TestAMeasurementReportsFailingStorage(t *testing.T) {
	for _, failing := range []faultfs.Op{faultfs.OpCreate, faultfs.OpWrite, faultfs.OpFsync, faultfs.OpRead} {
		dir := faultfs.Mount(t, t.TempDir(), faultfs.Faults{Before: func(op faultfs.Op, path string) syscall.Errno {
			if op == failing && (op != faultfs.OpCreate || filepath.Ext(path) == staging.DataSuffix) {
				return syscall.EIO
			}
			return 0
		}})
		_, err := measureOneFile(t.Context(), t, dir)
		if err == nil || !strings.Contains(err.Error(), syscall.EIO.Error()) {
			t.Errorf("%v: got %v", failing, err)
		}
	}
}

func TestAMeasurementEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := measureOneFile(ctx, t, t.TempDir()); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestRequestsCoverAFileOnce(t *testing.T) {
	const blocks = 43
	caps := storage.Caps{IO: 8, Request: 4 * pipeline.Payload}
	for _, budget := range []int64{64 << 20, pipeline.MinPoolBytes} {
		var mu sync.Mutex
		var covered [blocks]int
		requests := 0
		err := eachRequest(t.Context(), poolOf(t, budget), caps, blocks*pipeline.Payload, func(parts [][]byte, offset int64) error {
			mu.Lock()
			defer mu.Unlock()
			requests++
			if !isAligned(parts, offset) {
				t.Errorf("the request at %d does not suit direct I/O", offset)
			}
			for i := range parts {
				covered[int(offset/pipeline.Payload)+i]++
			}
			return nil
		})
		check.Must(t, err)
		for block, times := range covered {
			if times != 1 {
				t.Errorf("block %d was covered %d times", block, times)
			}
		}
		if budget > pipeline.MinPoolBytes && requests != 11 { // A pool that is short of slots makes them shorter.
			t.Errorf("there were %d requests", requests)
		}
	}
}
