package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"haul/internal/lab/faultfs"
)

// storageRequest is one thing that haul asked of the destination.
type storageRequest struct {
	op   faultfs.Op
	path string
	// inode tells which final name a staged file came to have.
	inode uint64
	// began and ended are when the request came and when it was let through.
	began, ended time.Time
}

func (r storageRequest) isFlush() bool { return r.op == faultfs.OpFsync || r.op == faultfs.OpFsyncDir }

// inode returns 0 for a name that the destination does not have.
func (s *storageRig) inode(name string) uint64 {
	var st syscall.Stat_t
	_ = syscall.Lstat(filepath.Join(s.dest, name), &st)
	return st.Ino
}

// recordDest mounts the destination. The result returns the requests that have been let through, in that order.
func (s *storageRig) recordDest() func() []storageRequest {
	var mu sync.Mutex
	var requests []storageRequest
	s.mountDest(faultfs.Faults{Before: func(op faultfs.Op, path string) syscall.Errno {
		r := storageRequest{op: op, path: path, inode: s.inode(path), began: time.Now()}
		if r.isFlush() {
			time.Sleep(20 * time.Millisecond) // so that what does not wait for it overtakes it
		}
		mu.Lock()
		defer mu.Unlock()
		r.ended = time.Now()
		requests = append(requests, r)
		return 0
	}})
	return func() []storageRequest {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(requests)
	}
}

// syncRecorded runs a job with every kind of change, and returns the requests
// that had been let through when it exited.
func (s *storageRig) syncRecorded(flags ...string) (*result, []storageRequest) {
	s.put(s.source, "new/deep/large", randomBytes(2, 6*storageBlock))
	s.put(s.source, "new/empty", nil)
	for i := range 20 {
		s.put(s.source, fmt.Sprint("many/", i), []byte{byte(i)})
	}
	must(s.t, os.Symlink("second", s.source+"/other/symlink"))
	must(s.t, os.Link(s.source+"/first", s.source+"/new/deep/twin"))
	s.put(s.source, "pruned/kept", nil)
	s.put(s.dest, "pruned/kept", nil)
	s.put(s.dest, "pruned/extra", nil)

	recorded := s.recordDest()
	s.connect(direct)
	r := s.sync(append(flags, "--delete")...).want(0)
	atExit := recorded()
	wantMirror(s.t, s.source, s.dest)
	return r, atExit
}

// wantFlushedBeforeRename checks that a file's data and metadata were flushed
// after their last change, and before it got its name.
func (s *storageRig) wantFlushedBeforeRename(requests []storageRequest, rename storageRequest) {
	s.t.Helper()
	var changed time.Time
	var flush storageRequest
	inode := s.inode(rename.path)
	for _, r := range requests {
		if r.inode != inode {
			continue
		}
		switch r.op {
		case faultfs.OpWrite, faultfs.OpTruncate, faultfs.OpChmod, faultfs.OpUtimens:
			changed = r.ended
		case faultfs.OpFsync:
			if r.ended.Before(rename.began) {
				flush = r
			}
		}
	}
	if changed.IsZero() || !flush.began.After(changed) {
		s.t.Errorf("%s was not flushed between its last change and its rename", rename.path)
	}
}

func TestStorageFlushesDataThenRenamesThenFlushesTheDirectory(t *testing.T) {
	eachStorageRig(t, func(t *testing.T, s *storageRig) {
		summary, requests := s.syncRecorded()
		if !summary.Durable {
			t.Error("the summary does not say durable")
		}
		counts := make(map[faultfs.Op]int64)
		for _, change := range requests {
			namesChange := slices.Contains([]faultfs.Op{faultfs.OpRename, faultfs.OpMkdir, faultfs.OpRemove}, change.op)
			if !namesChange || storageIsStaged(change.path) {
				continue
			}
			counts[change.op]++
			// A symlink cannot be opened, so only its directory can be flushed.
			if change.op == faultfs.OpRename && change.path != "other/symlink" {
				s.wantFlushedBeforeRename(requests, change)
			}
			if !slices.ContainsFunc(requests, func(r storageRequest) bool {
				return r.op == faultfs.OpFsyncDir && r.path == filepath.Dir(change.path) && r.began.After(change.ended)
			}) {
				t.Errorf("the directory was not flushed between the %s of %s and the exit", change.op, change.path)
			}
		}
		if counts[faultfs.OpRename] != summary.Files || counts[faultfs.OpMkdir] == 0 || counts[faultfs.OpRemove] == 0 {
			t.Errorf("want a rename for each of %d files, a mkdir and a removal, got %v", summary.Files, counts)
		}
	})
}

func TestStorageNoFsyncFlushesNothing(t *testing.T) {
	eachStorageRig(t, func(t *testing.T, s *storageRig) {
		summary, requests := s.syncRecorded("--no-fsync")
		if summary.Durable || !summary.Verified {
			t.Errorf("want verified and not durable: %+v", summary.line)
		}
		for _, r := range requests {
			if r.isFlush() {
				t.Errorf("%s of %s", r.op, r.path)
			}
			if r.op == faultfs.OpWrite && !storageIsStaged(r.path) {
				t.Errorf("%s was written under its final name", r.path)
			}
		}
	})
}
