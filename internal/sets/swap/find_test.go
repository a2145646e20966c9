package swap

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/listing"
)

func TestAnUnchangedRootIsAwayWhileItsMembersAreReplaced(t *testing.T) {
	for name, c := range map[string]struct {
		root, prefix string
		// links maps each symlink to its text.
		links map[string]string
		// others is how many further files there are, named by the pattern otherNames.
		others     int
		otherNames string
	}{
		"its name has no known suffix":           {root: "data/index.xml"},
		"it is one of a series without a suffix": {root: "data/step77", others: 200, otherNames: "data/step1%d"},
		"it has no suffix, and lies above":       {root: "index", prefix: "data/", others: 1500, otherNames: "note%x"},
		"it is one of a series elsewhere":        {root: "views/v999.pvd", prefix: "../data/", others: 200, otherNames: "views/v%d.pvd"},
		"it lies in another directory":           {root: "views/r.pvd", prefix: "../data/"},
		"many files lie beside it":               {root: "views/r.pvd", prefix: "../data/", others: 200, otherNames: "views/a%d.h5"},
		"many directories come before its own":   {root: "views/deep/r.pvd", prefix: "../../data/", others: 1100, otherNames: "a%d/f.h5"},
		"it names them through a symlink":        {root: "r.pvd", prefix: "latest/", links: map[string]string{"latest": "data"}},
		"the symlink leads out of its directory": {root: "views/r.pvd", prefix: "in/", links: map[string]string{"views/in": "../data"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			from, to := t.TempDir(), t.TempDir()
			for version, top := range map[int]string{1: to, 2: from} {
				writeMembers(t, top+"/data", version)
				writeRoot(t, filepath.Join(top, c.root), c.prefix, 1)
				for i := range c.others {
					writeTimed(t, filepath.Join(top, fmt.Sprintf(c.otherNames, i)), "no root, though it is long enough for one", 1)
				}
				for link, target := range c.links {
					check.Must(t, os.Symlink(target, filepath.Join(top, link)))
				}
			}
			setJob(from, to, hookedDest{committed: func(path string) {
				if _, err := os.Stat(filepath.Join(to, c.root)); err == nil && strings.Contains(versionsOf(t, to+"/data"), " ") {
					t.Errorf("after %s, the root stands over two versions", path)
				}
			}}).mustSucceed(t)
			if _, err := os.Stat(filepath.Join(to, c.root)); err != nil || versionsOf(t, to+"/data") != "v2" {
				t.Errorf("the members are %s, and the root: %v", versionsOf(t, to+"/data"), err)
			}
		})
	}
}

func TestAnOldFileBehindASymlinkDoesNotJoinANewSet(t *testing.T) {
	from, to := t.TempDir(), t.TempDir()
	for version, top := range map[int]string{1: to, 2: from} {
		writeMembers(t, top+"/data", version)
		check.Must(t, os.Symlink("data", top+"/latest"))
		writeRoot(t, top+"/r.pvd", "latest/", version)
	}
	check.Must(t, os.Remove(from+"/data/m0.vtu"))
	setJob(from, to, hookedDest{}).mustFail(t)
	if got := versionsOf(t, to+"/data"); got != "v1" {
		t.Errorf("the members are %s", got)
	}
}

func TestARootThatOnlyTheDestinationHasIsNotLeftOverAMixture(t *testing.T) {
	for name, c := range map[string]struct {
		lacking     bool
		option      func(*job.Spec)
		members     string
		root, fails bool
	}{
		"some members would be replaced": {lacking: true, members: "v1", root: true, fails: true},
		"all of them are replaced":       {members: "v2", root: true},
		"the user excludes it":           {lacking: true, option: func(s *job.Spec) { s.Rules = []job.Rule{{Pattern: "r.pvd"}} }, members: "v1 v2", root: true},
		"it is deleted":                  {lacking: true, option: func(s *job.Spec) { s.Delete = true }, members: "none v2"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			from, to := t.TempDir(), t.TempDir()
			writeSet(t, to, 1)
			writeMembers(t, from, 2)
			if c.lacking {
				check.Must(t, os.Remove(from+"/m0.vtu"))
			}
			m := setJob(from, to, hookedDest{})
			m.options = c.option
			summary, err := m.run(t)
			check.Must(t, err)
			_, err = os.Stat(to + "/r.pvd")
			if got := versionsOf(t, to); got != c.members || (err == nil) != c.root || (summary.Failed > 0) != c.fails {
				t.Errorf("the members are %s, and the root: %v, after %+v", got, err, summary)
			}
		})
	}
}

func TestNewMembersDoNotFillTheGapsOfAnOlderSet(t *testing.T) {
	lackHalf := func(t *testing.T, dir string) {
		writeSet(t, dir, 1)
		for i := setMembers / 2; i < setMembers; i++ {
			check.Must(t, os.Remove(filepath.Join(dir, memberName(i))))
		}
	}
	t.Run("the set is replaced", func(t *testing.T) {
		r := newRivalry(t)
		lackHalf(t, r.to)
		setJob(r.first, r.to, hookedDest{committed: r.noMixture(t)}).mustSucceed(t)
		wantSet(t, r.to, 2)
	})
	t.Run("it is being completed, and is rewritten", func(t *testing.T) {
		from, to := t.TempDir(), t.TempDir()
		writeSet(t, from, 1)
		lackHalf(t, to)
		setJob(from, to, hookedDest{}).readingThrough(hookedSource{opening: afterAll(1, func() { writeSet(t, from, 2) })}).mustFail(t)
		if got := versionsOf(t, to); got != "none v1" {
			t.Errorf("the members are %s", got)
		}
	})
}

func (interruptibleDest) List(ctx context.Context, _ string, _ func(string) error) error {
	return ctx.Err()
}

func TestNothingIsReplacedAfterASearchForRootsWasInterrupted(t *testing.T) {
	env := &engine.Receiving{Spec: new(job.Spec), Listing: new(listing.Listing), Dest: interruptibleDest{}}
	finder := newRootFinder(env, nil, new(listedFiles), new(rootTable))
	defer finder.close()
	ctx, interrupt := context.WithCancel(t.Context())
	interrupt()
	for _, ctx := range []context.Context{ctx, t.Context()} {
		if err := finder.findFor(ctx, memberName(0)); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v, though the directory has not been searched", err)
		}
	}
}

// A root that reaches out of its directory is looked for once. If that read is cut short, its members are unknown for good.
func TestNothingIsReplacedAfterASearchForFarRootsWasInterrupted(t *testing.T) {
	dest := destIn(t, t.TempDir())
	tree := dest.Tree(t.Context())
	defer tree.Close()
	env := &engine.Receiving{Spec: new(job.Spec), Listing: new(listing.Listing), Dest: dest}
	finder := newRootFinder(env, tree, new(listedFiles), new(rootTable))
	defer finder.close()
	defer finder.listed.close()
	if err := errors.Join(finder.findFor(t.Context(), "data/a.vtu"), finder.oldDirs.Add("views")); err != nil {
		t.Fatal(err)
	}
	ctx, interrupt := context.WithCancel(t.Context())
	interrupt()
	for _, ctx := range []context.Context{ctx, t.Context()} {
		if err := finder.findFor(ctx, "data/b.vtu"); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v, though a root that may name the file has not been read", err)
		}
	}
}
