package integration

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"haul/internal/lab/faultfs"
)

// storageFolded is a snapshot with its names in lower case.
func storageFolded(t *testing.T, top string) map[string]string {
	folded := make(map[string]string)
	for name, description := range snapshot(t, top, false) {
		folded[strings.ToLower(name)] = description
	}
	return folded
}

func (s *storageRig) connectFolding() {
	s.mountDest(faultfs.Faults{FoldCase: true})
	s.connect(direct)
}

// wantOneOf checks that a job copied one of two spellings and failed the other,
// and that all else arrived. It removes the loser from the source.
func (s *storageRig) wantOneOf(r *result, a, b string) {
	s.t.Helper()
	loser := a
	for _, e := range r.want(3).ofType("error") {
		if e.Path == b {
			loser = b
		}
	}
	storageWantError(r, loser, "two sources")
	must(s.t, os.RemoveAll(filepath.Join(s.source, loser)))
	wantSnapshot(s.t, storageFolded(s.t, s.dest), storageFolded(s.t, s.source))
}

func TestStorageTwoSpellingsOfOneName(t *testing.T) {
	for name, files := range map[string][]string{
		"files":              {"Name", "name"},
		"directories":        {"Name/both", "Name/upper", "name/both", "name/lower"},
		"file and directory": {"Name", "name/inside"},
	} {
		t.Run(name, func(t *testing.T) {
			eachStorageRig(t, func(_ *testing.T, s *storageRig) {
				for _, file := range files {
					s.put(s.source, file, []byte(file))
				}
				s.connectFolding()
				s.sync().want(3)
				// Equal sizes and times must not let a rerun take the loser for done.
				s.wantOneOf(s.sync("--delete"), "Name", "name")
			})
		})
	}
}

func TestStorageTwoOperandsThatFoldToOneName(t *testing.T) {
	t.Parallel()
	eachRoute(t, func(t *testing.T, r route) {
		s := newStorageRig(t, r)
		s.put(s.source, "Été", []byte("upper"))
		s.put(s.source, "été", []byte("lower"))
		s.connectFolding()
		s.wantOneOf(s.run("cp", s.from+"Été", s.from+"été", s.to), "Été", "été")
	})
}

func TestStorageDeleteAfterARenameOfCaseAlone(t *testing.T) {
	eachStorageRig(t, func(t *testing.T, s *storageRig) {
		s.put(s.source, "other/doomed", nil)
		s.connectFolding()
		s.wantRerunMirrors()
		must(t, os.Remove(s.source+"/other/doomed"))
		for _, rename := range [][2]string{{"first", "FIRST"}, {"other/third", "other/Third"}, {"other", "Other"}} {
			must(t, os.Rename(filepath.Join(s.source, rename[0]), filepath.Join(s.source, rename[1])))
		}
		s.put(s.source, "Other/Third", []byte("renamed and rewritten"))
		for _, flags := range [][]string{{"--delete", "--dry-run"}, {"--delete"}} {
			if r := s.sync(flags...).want(0); r.Deleted != 1 {
				t.Errorf("%q deletes %d files, want 1", flags, r.Deleted)
			}
		}
		wantSnapshot(t, storageFolded(t, s.dest), storageFolded(t, s.source))
		s.run("verify", s.from, s.to).want(0)
	})
}

// A directory that fails for its name is still at the source, so its copy must stay.
func TestStorageDeleteSparesTheCopyOfADirectoryThatCollides(t *testing.T) {
	eachStorageRig(t, func(_ *testing.T, s *storageRig) {
		// Whichever spelling is listed first, one of these copies is the loser's.
		for _, name := range []string{"Data/upper", "data/lower"} {
			s.put(s.source, name, []byte(name))
			s.put(s.dest, strings.ToLower(name), []byte(name))
		}
		s.connectFolding()
		storageWantError(s.sync("--delete").want(3), "ata", "two sources")
		s.wantFile("data/upper", []byte("Data/upper"))
		s.wantFile("data/lower", []byte("data/lower"))
		s.wantNothingStaged()
	})
}

func TestStorageCollidingSymlinkLeadsNothingAstray(t *testing.T) {
	eachStorageRig(t, func(t *testing.T, s *storageRig) {
		must(t, os.Symlink("other", s.source+"/Name"))
		s.put(s.source, "name/second", []byte("not other/second"))
		s.connectFolding()
		s.wantOneOf(s.sync(), "Name", "name")
	})
}
