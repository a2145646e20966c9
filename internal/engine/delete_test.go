package engine_test

import (
	"testing"

	"haul/internal/engine/enginetest"
	"haul/internal/job"
	"haul/internal/lab/check"
)

func TestExtrasAreDeletedOnlyOnRequest(t *testing.T) {
	extras := files{"extra": "x", "dir/extra": "x", "tree/a/b/c": "x", "vacant/": ""}
	m := newMirror(files{"dir/kept": "text"}, extras)
	m.MustSucceed(t)
	enginetest.WantFiles(t, m.To, union(extras, m.From.Files()))
	result := m.MustMirror(t, enginetest.Delete)
	wantPaths(t, result, job.Deleted, "dir/extra", "extra", "tree", "tree/a", "tree/a/b", "tree/a/b/c", "vacant")
	if result.Deleted != 3 {
		t.Errorf("%+v", result.Summary)
	}
}

func TestExcludedFilesKeepTheirDirectories(t *testing.T) {
	kept := files{"top.log": "x", "old/deep/run.log": "x"}
	m := newMirror(files{"file": "text"}, union(kept, files{"old/deep/extra": "x", "old/other/extra": "x"}))
	if result := m.Run(t, enginetest.Delete, excluding("*.log")); !result.Succeeded() {
		t.Fatalf("%+v", result)
	}
	enginetest.WantFiles(t, m.To, union(kept, m.From.Files()))

	m.From.Put(2, files{"old": "a file now"})
	wantPaths(t, m.Run(t, enginetest.Delete, excluding("*.log")), job.Failed, "old")
	enginetest.WantFiles(t, m.To, union(kept, files{"file": "text"}))
}

func TestTheGuardAgainstAMassDeletion(t *testing.T) {
	one := files{"file": ""}
	for name, c := range map[string]struct {
		from, to files
		limit    *int64
		// refusal is empty if the job may delete.
		refusal string
	}{
		"a hundred files":                {from: one, to: numbered("extra%d", 100)},
		"more, and over half":            {from: one, to: numbered("dir/extra%d", 101), refusal: "101 of the destination's 101 files"},
		"more, but only half":            {from: numbered("%d", 101), to: union(numbered("%d", 101), numbered("extra%d", 101))},
		"new files do not count":         {from: numbered("%d", 200), to: numbered("extra%d", 101), refusal: "--max-delete 101"},
		"an empty source":                {to: one, refusal: "the source is empty"},
		"a new file system":              {from: files{"lost+found/": ""}, to: one, refusal: "the source is empty"},
		"an empty source, within limit":  {to: one, limit: new(int64(1))},
		"a high limit":                   {from: one, to: numbered("extra%d", 101), limit: new(int64(101))},
		"a low limit":                    {from: one, to: numbered("extra%d", 3), limit: new(int64(2)), refusal: "3 files, and --max-delete is 2"},
		"a limit of 0 keeps directories": {from: one, to: files{"vacant/": ""}, limit: new(int64(0)), refusal: "empty directories"},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMirror(c.from, c.to)
			limited := func(spec *job.Spec) { spec.MaxDelete = c.limit }
			if c.refusal == "" {
				m.MustMirror(t, enginetest.Delete, limited)
				return
			}
			check.Error(t, m.Run(t, enginetest.Delete, limited).Err, job.ErrUsage, "nothing was deleted", c.refusal)
			enginetest.WantFiles(t, m.To, union(c.from, c.to))
		})
	}
}

func TestWhatCannotBeReadOrRemovedStaysAndFailsAlone(t *testing.T) {
	from, to := files{"dir/sub/file": "new"}, files{"extra": "x", "dir/sub/extra": "x", "old/sub/extra": "x"}
	for name, c := range map[string]struct {
		atSource bool
		op, path string
		stays    string
	}{
		"a directory of the source": {true, "List", "dir", "dir/sub/extra"},
		"a name in the source":      {true, "Stat", "dir/sub", "dir/sub/extra"},
		"a directory with extras":   {false, "List", "dir/sub", "dir/sub/extra"},
		"an extra directory":        {false, "List", "old/sub", "old/sub/extra"},
		"an extra that is unknown":  {false, "Stat", "old/sub/extra", "old/sub/extra"},
		"an extra that will not go": {false, "Remove", "old/sub/extra", "old/sub/extra"},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMirror(from, to)
			want := files{c.stays: "x"}
			if c.atSource {
				m.From.Before = failing(c.op, c.path)
			} else {
				m.To.Before, want = failing(c.op, c.path), union(want, from)
			}
			result := m.Run(t, enginetest.Delete)
			check.Must(t, result.Err)
			wantPaths(t, result, job.Failed, c.path)
			enginetest.WantFiles(t, m.To, want)
		})
	}
}

// The extra may be the only copy at the destination of a file that was moved at the source.
func TestNothingIsDeletedIfAFileDoesNotFit(t *testing.T) {
	m := newMirror(files{"moved": "contents", "small": "x"}, files{"old name": "contents"})
	m.To.Capacity = 10
	result := m.Run(t, enginetest.Delete)
	wantPaths(t, result, job.Failed, "moved")
	enginetest.WantFiles(t, m.To, files{"old name": "contents", "small": "x"})
	if !result.Says("nothing is deleted") {
		t.Errorf("%+v", result)
	}
}
