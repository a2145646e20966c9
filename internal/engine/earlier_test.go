package engine_test

import (
	"strings"
	"testing"

	"haul/internal/engine"
	"haul/internal/engine/enginetest"
	"haul/internal/job"
	"haul/internal/storage"
	"haul/internal/storage/storagetest"
)

// snapshot has a job write the directory "new", beside the earlier copies "old" and "older".
func snapshot(spec *job.Spec) { spec.Dest, spec.LinkDest = "new", []string{"../old", "../older"} }

func byChecksum(spec *job.Spec) { spec.Checksum = true }

func wantShared(t *testing.T, m *storagetest.Memory, a, b string, want bool) {
	t.Helper()
	if got := m.Describe(a).ID == m.Describe(b).ID; got != want {
		t.Errorf("%s and %s are one file: %v", a, b, got)
	}
}

func TestUnchangedFilesAreLinkedToTheFirstEarlierCopyThatHasThem(t *testing.T) {
	m := enginetest.NewMirror(engine.NewPlain, storagetest.Files{"both": "b", "d/older": "o", "empty": "", "changed": "c2"}, storagetest.Files{"old/d/older": "x", "old/changed": "c1"})
	m.To.Put(2, storagetest.Files{"old/both": "b", "older/both": "b", "older/d/older": "o", "old/empty": ""})
	dry := m.Run(t, snapshot, func(spec *job.Spec) { spec.DryRun = true })
	result := m.MustSucceed(t, snapshot)
	if dry.Linked != 3 || result.Linked != 3 || result.Files != 4 || result.Bytes != 2 || result.BytesSent != 2 {
		t.Errorf("the dry run says %+v, and the job %+v", dry.Summary, result.Summary)
	}
	wantShared(t, m.To, "new/both", "old/both", true)
	wantShared(t, m.To, "new/empty", "old/empty", true)
	wantShared(t, m.To, "new/d/older", "older/d/older", true)
	wantShared(t, m.To, "new/changed", "old/changed", false)
}

func TestChecksumDecidesWhatIsTakenFromAnEarlierCopy(t *testing.T) {
	for _, existing := range []storagetest.Files{{"older/": ""}, {"older/": "", "new/same": "x", "new/touched": "x", "new/lookalike": "x"}} {
		m := enginetest.NewMirror(engine.NewPlain, storagetest.Files{"same": "s", "touched": "t", "lookalike": "2"}, with(existing, "old/touched", "t"))
		m.To.Put(2, storagetest.Files{"old/same": "s", "old/lookalike": "1"})
		result := m.MustSucceed(t, snapshot, byChecksum)
		files := m.To.Files()
		if result.Linked != 1 || result.BytesSent != 1 || files["new/lookalike"] != "2" || files["new/touched"] != "t" {
			t.Errorf("the job has ended with %+v and:%v", result.Summary, files)
		}
		wantShared(t, m.To, "new/same", "old/same", true)
		if m.To.Describe("old/touched").ModTime != storagetest.TimeOf(1) || m.To.Describe("new/touched").ModTime != storagetest.TimeOf(2) {
			t.Error("the time of the file that was copied from the earlier one is wrong in one of them")
		}
	}
}

func with(files storagetest.Files, path, text string) storagetest.Files {
	files[path] = text
	return files
}

func TestAFileIsCopiedOrSentIfItCannotBeLinked(t *testing.T) {
	for failing, wantSent := range map[string]int64{"LinkEarlier": 0, "LinkEarlier ReadAt": 4} {
		m := enginetest.NewMirror(engine.NewPlain, storagetest.Files{"file": "data"}, nil)
		m.To.Put(2, storagetest.Files{"old/file": "data"})
		m.To.Before = func(op storagetest.Op) error {
			if strings.Contains(failing, op.Name) {
				return storage.ErrNoHardLinks
			}
			return nil
		}
		result := m.MustSucceed(t, snapshot)
		if result.Linked != 0 || result.BytesSent != wantSent || !result.Says("nothing is linked to ../older") {
			t.Errorf("with a failing %s: %+v", failing, result)
		}
		enginetest.WantFiles(t, m.To, storagetest.Files{"old/file": "data", "new/file": "data"})
	}
}

func TestAnEarlierCopyIsTheBasisOfADelta(t *testing.T) {
	old := string(storagetest.Random(1, 4<<20))
	m := enginetest.NewMirror(engine.NewPlain, storagetest.Files{"file": "x" + old[1:]}, storagetest.Files{"old/file": old})
	result := m.MustSucceed(t, snapshot, func(spec *job.Spec) { spec.Delta = job.AlwaysDelta })
	enginetest.WantFiles(t, m.To, storagetest.Files{"old/file": old, "new/file": "x" + old[1:]})
	if result.BytesSent > 1<<20 {
		t.Errorf("%d bytes were sent", result.BytesSent)
	}
}

func TestASnapshotHasTheHardLinksOfItsSource(t *testing.T) {
	m := enginetest.NewMirror(engine.NewPlain, storagetest.Files{"a": "x", "b": "x", "c": "y"}, nil)
	m.From.Link("c", "d")
	m.To.Put(2, storagetest.Files{"old/a": "x", "old/c": "y", "old/d": "y"})
	m.To.Link("old/a", "old/b")
	m.MustSucceed(t, snapshot)
	wantShared(t, m.To, "new/a", "new/b", false)
	wantShared(t, m.To, "new/c", "new/d", true)

	// The rerun must not correct the time of a file that the earlier copy has too.
	m.From.Put(3, storagetest.Files{"c": "y"}).Link("c", "d")
	m.MustSucceed(t, snapshot, byChecksum)
	wantShared(t, m.To, "new/c", "new/d", true)
	if m.To.Describe("old/c").ModTime != storagetest.TimeOf(2) || m.To.Describe("old/d").ModTime != storagetest.TimeOf(2) {
		t.Error("the earlier copy has changed")
	}
}

func TestARerunWithoutLinkDestLeavesTheEarlierCopyAsItIs(t *testing.T) {
	m := enginetest.NewMirror(engine.NewPlain, storagetest.Files{"a": "x"}, nil)
	m.From.Link("a", "b")
	m.To.Put(2, storagetest.Files{"old/a": "x"}).Link("old/a", "old/b")
	m.MustSucceed(t, snapshot)
	wantShared(t, m.To, "new/a", "old/a", true)

	m.From.Put(3, storagetest.Files{"a": "x"}).Link("a", "b")
	m.MustSucceed(t, byChecksum, func(spec *job.Spec) { spec.Dest = "new" })
	wantShared(t, m.To, "new/a", "new/b", true)
	if old, now := m.To.Describe("old/a").ModTime, m.To.Describe("new/a").ModTime; old != storagetest.TimeOf(2) || now != storagetest.TimeOf(3) {
		t.Errorf("the earlier copy has the time %v, and the new one %v", old, now)
	}
}
