package integration

import (
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"haul/internal/lab/faultfs"
)

func TestFurtherNameIsNotLinkedToAFileThatReplacedTheFirst(t *testing.T) {
	eachStorageRig(t, func(t *testing.T, s *storageRig) {
		const first, further = "linked", "other/deep/further"
		s.put(s.source, first, []byte("the original"))
		s.put(s.source, "other/deep/file", nil)
		must(t, os.Link(filepath.Join(s.source, first), filepath.Join(s.source, further)))
		s.put(s.source, "other/edited", []byte("an edited version"))
		var once sync.Once
		s.mountSource(faultfs.Faults{Before: func(op faultfs.Op, path string) syscall.Errno {
			if op == faultfs.OpOpen && (path == first || path == further) {
				once.Do(func() {
					if err := os.Rename(filepath.Join(s.source, "other/edited"), filepath.Join(s.source, first)); err != nil {
						t.Error(err)
					}
				})
			}
			return 0
		}})
		s.connect(direct)
		r := s.sync("--exclude", "edited")
		s.wantFile(first, []byte("an edited version"))
		if _, err := os.Stat(filepath.Join(s.dest, further)); err != nil {
			storageWantFailedAlone(r, further, "replaced")
			s.wantRerunMirrors()
		}
		s.wantFile(further, []byte("the original"))
	})
}
