package engine_test

import (
	"sync/atomic"
	"testing"

	"haul/internal/engine/enginetest"
	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/storage/storagetest"
)

func TestABadFileFailsAloneAndKeepsItsOldVersion(t *testing.T) {
	for _, c := range []struct {
		atSource bool
		op       string
	}{{true, "Stat"}, {true, "Open"}, {true, "ReadAt"}, {false, "Stat"}, {false, "Create"}, {false, "WriteAt"}, {false, "Seal"}, {false, "Stage"}, {false, "Commit"}} {
		m := newMirror(files{"a": "new", "bad": "new", "z": "new"}, files{"bad": "old"})
		if c.atSource {
			m.From.Before = failing(c.op, "bad")
		} else {
			m.To.Before = failing(c.op, "bad")
		}
		result := m.Run(t, enginetest.Delete)
		check.Must(t, result.Err)
		wantPaths(t, result, job.Failed, "bad")
		if !result.Says(errInjected.Cause) || result.Files != 2 {
			t.Errorf("%+v: %+v", c, result)
		}
		enginetest.WantFiles(t, m.To, files{"a": "new", "bad": "old", "z": "new"})
	}
}

func TestWhatLiesInADirectoryThatFailsIsNamed(t *testing.T) {
	m := newMirror(files{"bad/file": "x", "bad/sub/file": "x", "good/file": "x"}, nil)
	m.To.Before = failing("Mkdir", "bad")
	wantPaths(t, m.Run(t), job.Failed, "bad", "bad/file", "bad/sub", "bad/sub/file")
	enginetest.WantFiles(t, m.To, files{"good/file": "x"})
}

func TestAFileThatChangesWhileItIsReadIsSentAgain(t *testing.T) {
	m := newMirror(files{"file": large(1)}, files{"file": "old"})
	var reads atomic.Int32
	m.From.Before = func(op storagetest.Op) error {
		if op.Name == "ReadAt" && reads.Add(1) == 4 {
			m.From.Put(3, files{"file": large(2)})
		}
		return nil
	}
	if result := m.MustMirror(t); result.Files != 1 || m.To.Describe("file").ModTime != storagetest.TimeOf(3) {
		t.Errorf("%+v", result)
	}
}
