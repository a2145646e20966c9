package integration

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"haul/internal/lab"
	"haul/internal/lab/faultfs"
)

// rewrittenElsewhere is storage that caches attributes, on which another host
// rewrites the victim once, after its first two blocks have been read.
func (s *storageRig) rewrittenElsewhere(top string) faultfs.Faults {
	var mu sync.Mutex
	var reads int
	return faultfs.Faults{AttrCache: time.Hour, ReadOnly: true, Before: func(op faultfs.Op, path string) syscall.Errno {
		if op != faultfs.OpRead || path != storageVictim {
			return 0
		}
		mu.Lock()
		defer mu.Unlock()
		reads++
		if reads == 3 {
			if err := storageRewrite(filepath.Join(top, path)); err != nil {
				s.t.Errorf("rewriting the file: %v", err)
			}
		}
		return 0
	}}
}

func TestCachedAttributesHideNoRewriteFromACopy(t *testing.T) {
	eachStorageRig(t, func(t *testing.T, s *storageRig) {
		s.mountSource(s.rewrittenElsewhere(s.source))
		s.connect(direct)
		s.sync().want(0)
		wantMirror(t, s.source, s.dest)
	})
}

func TestCachedAttributesHideNoRewriteFromOtherReaders(t *testing.T) {
	t.Parallel()
	rig := func(t *testing.T) *storageRig {
		s := newStorageRig(t, local)
		s.put(s.source, storageVictim, storageNew())
		s.mountSource(s.rewrittenElsewhere(s.source))
		return s
	}
	t.Run("sum", func(t *testing.T) {
		s := rig(t)
		out, err := direct("sum", s.sourceView).Output()
		now, _ := os.ReadFile(filepath.Join(s.source, storageVictim))
		if err == nil && !strings.Contains(string(out), fmt.Sprintf("%x", sha256.Sum256(now))) {
			t.Errorf("it summed two versions: %s", out)
		}
	})
	t.Run("FTP download", func(t *testing.T) {
		lab.NeedProgram(t, "curl")
		site := serveFTP(t, rig(t).sourceView, false)
		if site.curl(site.ftpURL(storageVictim)).Run() == nil {
			t.Error("the server confirmed a download of two versions")
		}
	})
}

func TestCachedAttributesHideNoEarlierChangeFromAScan(t *testing.T) {
	eachStorageRig(t, func(t *testing.T, s *storageRig) {
		s.put(s.source, "was empty", nil)
		s.mountSource(faultfs.Faults{AttrCache: time.Hour})
		s.mountDest(faultfs.Faults{AttrCache: time.Hour})
		s.connect(direct)
		s.sync().want(0)
		s.sync().want(0) // both caches are now full
		must(t, storageRewrite(filepath.Join(s.source, storageVictim)))
		must(t, os.WriteFile(filepath.Join(s.source, "was empty"), []byte("not any more"), 0o644))
		must(t, os.Truncate(filepath.Join(s.dest, "first"), 1))
		s.wantRerunMirrors()
	})
}
