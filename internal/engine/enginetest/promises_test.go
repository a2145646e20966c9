package enginetest

import (
	"maps"
	"testing"

	"haul/internal/storage/storagetest"
)

// The tests of crash order are worth only as much as this check finds.
func TestBrokenPromise(t *testing.T) {
	old, fresh := Output(1, 2), Output(2, 2)
	for name, c := range map[string]struct {
		put     storagetest.Files
		removed []string
		broken  bool
	}{
		"nothing has changed":                    {},
		"a file of no set is new":                {put: storagetest.Files{"log": fresh["log"]}},
		"a member is new while its root is away": {put: storagetest.Files{"step0/p0.vtu": fresh["step0/p0.vtu"]}, removed: []string{"flow.pvd", "step0/data.pvd"}},
		"a file is partial":                      {put: storagetest.Files{"log": fresh["log"][:3]}, broken: true},
		"a file has gone":                        {removed: []string{"log"}, broken: true},
		"a member is new under an old root":      {put: storagetest.Files{"mesh.vtu": fresh["mesh.vtu"]}, broken: true},
		"a root is new over old members":         {put: storagetest.Files{"dump.pvd": fresh["dump.pvd"]}, broken: true},
		"an inner root is away":                  {removed: []string{"step0/data.pvd"}, broken: true},
	} {
		found := maps.Clone(old)
		maps.Copy(found, c.put)
		for _, path := range c.removed {
			delete(found, path)
		}
		if got := BrokenPromise(found, old, fresh); (got != "") != c.broken {
			t.Errorf("%s: got %q", name, got)
		}
	}
}
