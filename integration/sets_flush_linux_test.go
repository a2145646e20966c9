package integration

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"haul/internal/lab/faultfs"
)

// A job that died may have left names unflushed, and a new directory's name is so too.
func TestASetDoesNotRestOnUnflushedNames(t *testing.T) {
	t.Parallel()
	type order struct{ first, then string }
	roots := []string{"flow.pvd", "step0/data.pvtu", "step1/data.pvtu", "dump.root"}
	for name, c := range map[string]struct {
		// left is the version that is at the destination, but for what is gone.
		left   int
		gone   []string
		orders []order
	}{
		"withdrawn roots": {1, roots, []order{{"fsyncdir .", "rename dump/d_0000000.json"}, {"fsyncdir step1", "rename mesh.vtu"}}},
		"placed members":  {2, roots, []order{{"fsyncdir dump", "rename dump.root"}, {"fsyncdir .", "rename step0/data.pvtu"}}},
		"new directories": {2, []string{"dump.root", "dump"}, []order{{"fsyncdir .", "rename dump.root"}}},
	} {
		t.Run(name, func(t *testing.T) {
			eachWayWithSets(t, func(t *testing.T, s *storageRig, command func() []string) {
				o := newOutput(2, 3, false)
				o.save(t, s.source)
				newOutput(c.left, 3, false).save(t, s.dest)
				for _, gone := range c.gone {
					must(t, os.RemoveAll(filepath.Join(s.dest, gone)))
				}
				recorded := s.recordDest()
				s.connect(direct)
				s.run(command()...).want(0)
				s.wantOutput(o)
				var steps []string
				for _, r := range recorded() {
					if r.op == faultfs.OpMkdir && r.path == "dump" {
						steps = nil // no flush so far covers it
					}
					steps = append(steps, string(r.op)+" "+r.path)
				}
				for _, want := range c.orders {
					if first := slices.Index(steps, want.first); first < 0 || first > slices.Index(steps, want.then) {
						t.Errorf("%q does not come before %q", want.first, want.then)
					}
				}
			})
		})
	}
}
