package listing

import (
	"testing"

	"haul/internal/job"
	"haul/internal/lab/check"
)

// offer is an entry that a sender lists. Partial says that nothing in it may then be deleted.
type offer struct {
	path             string
	kind             job.Kind
	allowed, partial bool
}

func checkOffers(t *testing.T, spec *job.Spec, origins []job.Origin, offers []offer) {
	names := new(Listing)
	defer names.Close()
	scope := Scope{Spec: spec, Listing: names}
	_, err := scope.Begin(origins)
	check.Must(t, err)
	for _, c := range offers {
		e := &job.Entry{Path: c.path, Kind: c.kind}
		_, err := scope.Authorise(e)
		if (err == nil) != c.allowed || e.Partial != c.partial {
			t.Fatalf("the %v %s: got %v, and Partial is %t", c.kind, c.path, err, e.Partial)
		}
		if !c.allowed {
			continue
		}
		claim, _, err := names.Claim(t.Context(), e)
		check.Must(t, err)
		if c.kind == job.Dir {
			check.Must(t, names.Ready(claim, e, false))
		}
	}
}

func TestASenderMayListOnlyWhatWasAskedFor(t *testing.T) {
	checkOffers(t, &job.Spec{Recursive: true, Operands: []job.Operand{{Name: "top"}}}, []job.Origin{{Dir: true}}, []offer{
		{"top", job.File, false, false},
		{"top", job.Dir, true, false},
		{"top/file", job.File, true, false},
		{"top/link", job.Symlink, true, false},
		{"top/link/file", job.File, false, false},
		{"top/unlisted/file", job.File, false, false},
		{"other", job.File, false, false},
		{".", job.Dir, false, false},
	})
}

func TestAnImpliedDirectoryHoldsOnlyItsOperands(t *testing.T) {
	spec := &job.Spec{Recursive: true, Operands: []job.Operand{{Name: "a/b/file"}, {Name: "a/dir"}, {Name: "a/missing"}}}
	checkOffers(t, spec, []job.Origin{{}, {Dir: true}, {Failure: "it is missing"}}, []offer{
		{"a/b/file", job.File, false, false},
		{"a", job.Symlink, false, false},
		{"a", job.Dir, true, true},
		{"a/other", job.File, false, false},
		{"a/missing", job.File, false, false},
		{"a/b", job.Dir, true, true},
		{"a/b/file", job.Dir, false, false},
		{"a/b/file", job.File, true, false},
		{"a/dir", job.Dir, true, false},
		{"a/dir/sub", job.Dir, true, false},
	})
}

func TestAShallowCopyGoesOneLevelDown(t *testing.T) {
	spec := &job.Spec{Dirs: job.ShallowDirs, Operands: []job.Operand{{Name: "bare"}, {Name: "read", Contents: true}}}
	checkOffers(t, spec, []job.Origin{{Dir: true}, {Dir: true}}, []offer{
		{"bare", job.Dir, true, true},
		{"bare/file", job.File, false, false},
		{"read", job.Dir, true, false},
		{"read/sub", job.Dir, true, true},
		{"read/sub/file", job.File, false, false},
	})
}
