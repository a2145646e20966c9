package integration

import (
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"

	"haul/internal/lab/faultfs"
)

// A job that died may have left names unflushed, and a new directory's name is so too.
func TestASetDoesNotRestOnUnflushedNames(t *testing.T) {
	t.Parallel()
	type order struct{ first, then string }
	for name, c := range map[string]struct {
		// left is the version whose members are at the destination, without their roots.
		left   int
		orders []order
	}{
		"withdrawn roots": {1, []order{{"fsyncdir .", "rename dump/d_0000000.json"}, {"fsyncdir step1", "rename mesh.vtu"}}},
		"placed members":  {2, []order{{"fsyncdir dump", "rename dump.root"}, {"fsyncdir .", "rename step0/data.pvtu"}}},
		"new directories": {0, []order{{"fsyncdir .", "rename dump.root"}}},
	} {
		t.Run(name, func(t *testing.T) {
			eachWayWithSets(t, func(t *testing.T, s *storageRig, command func() []string) {
				o := newOutput(2, 3, false)
				o.save(t, s.source)
				newOutput(c.left, 3, false).save(t, s.dest)
				for root := range o.names {
					must(t, os.Remove(filepath.Join(s.dest, root)))
				}
				if c.left == 0 { // so that only dump.root and its directory are missing
					o.save(t, s.dest)
					must(t, os.Remove(s.dest+"/dump.root"))
					must(t, os.RemoveAll(s.dest+"/dump"))
				}
				var mu sync.Mutex
				var steps []string
				s.mountDest(faultfs.Faults{Before: func(op faultfs.Op, name string) syscall.Errno {
					mu.Lock()
					defer mu.Unlock()
					if op == faultfs.OpMkdir && name == "dump" {
						steps = nil // no flush so far covers it
					}
					steps = append(steps, string(op)+" "+name)
					return 0
				}})
				s.connect(direct)
				s.run(command()...).want(0)
				s.wantOutput(o)
				mu.Lock()
				defer mu.Unlock()
				for _, want := range c.orders {
					if first := slices.Index(steps, want.first); first < 0 || first > slices.Index(steps, want.then) {
						t.Errorf("%q does not come before %q", want.first, want.then)
					}
				}
			})
		})
	}
}
