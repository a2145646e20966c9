package engine_test

import (
	"slices"
	"strings"
	"testing"

	"haul/internal/engine/enginetest"
	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/storage/storagetest"
)

// differingTrees differ in each way that a job knows, and the destination has a leftover.
func differingTrees(t *testing.T) enginetest.Mirror {
	m, _ := cutJob(t)
	m.From.Put(2, union(enginetest.Output(2, 1), files{"same": "text", "rotten": "text", "new/file": "x", "link": storagetest.SymlinkTo + "a", "was dir": "x", "was file/": ""}))
	m.From.Link("same", "same too")
	m.To.Put(1, union(enginetest.Output(1, 1), files{"link": storagetest.SymlinkTo + "b", "was dir/inside": "x", "was file": "x", "extra/file": "x"}))
	m.To.Put(2, files{"same": "text", "rotten": "rot!"})
	return m
}

// runReadOnly fails the test if the job does anything to the destination but read it.
func runReadOnly(t *testing.T, m enginetest.Mirror, options ...enginetest.Option) enginetest.Result {
	t.Helper()
	before := m.To.Files()
	m.To.Before = func(op storagetest.Op) error {
		// A back end makes the calls about leftovers harmless in a job that does not write.
		if !op.OnlyReads() && !strings.HasPrefix(op.Name, "DropLeftovers") {
			t.Errorf("the job has called %v", op)
		}
		return nil
	}
	result := m.Run(t, options...)
	m.To.Before = nil
	enginetest.WantFiles(t, m.To, before)
	return result
}

func verify(spec *job.Spec) { spec.Mode = job.Verify }
func dryRun(spec *job.Spec) { spec.DryRun = true }

func TestADryRunChangesNothingAndForetellsTheJob(t *testing.T) {
	for _, options := range [][]enginetest.Option{{enginetest.Delete, checksum}, {enginetest.Delete}, nil} {
		m := differingTrees(t)
		foretold := runReadOnly(t, m, append(options, dryRun)...)
		check.Must(t, foretold.Err)
		done := m.Run(t, options...)
		for _, of := range []job.EventType{job.Copied, job.Deleted, job.Failed} {
			wantPaths(t, foretold, of, done.Paths(of)...)
		}
		counts := func(r enginetest.Result) [5]int64 { return [5]int64{r.Files, r.Bytes, r.Skipped, r.Deleted, r.Failed} }
		if counts(foretold) != counts(done) || done.Files == 0 || foretold.BytesSent != 0 || foretold.Verified || foretold.Durable {
			t.Errorf("the dry run says %+v, and the job %+v", foretold.Summary, done.Summary)
		}
	}
}

func TestVerifyingChangesNothingAndNamesEachDifference(t *testing.T) {
	m := differingTrees(t)
	result := runReadOnly(t, m, verify)
	want := []string{"dir/file", "extra", "link", "new", "new/file", "rotten", "same too", "was dir", "was file"}
	for path := range enginetest.Output(2, 1) {
		want = append(want, path)
	}
	slices.Sort(want)
	wantPaths(t, result, job.Differs, want...)
	if result.Files != 1 || result.Verified || result.BytesSent != 0 {
		t.Errorf("%+v", result.Summary)
	}

	m.MustMirror(t, enginetest.Delete, checksum)
	if result := runReadOnly(t, m, verify); !result.Succeeded() || !result.Verified || result.Files != int64(len(m.From.Files())-1) {
		t.Errorf("%+v", result)
	}
}

func TestVerifyingDoesNotPassWhatItCannotRead(t *testing.T) {
	for _, atSource := range []bool{false, true} {
		m := newMirror(files{"file": "text"}, files{"file": "text"})
		if atSource {
			m.From.Before = failing("ReadAt", "file")
		} else {
			m.To.Before = failing("ReadAt", "file")
		}
		result := m.Run(t, verify)
		wantPaths(t, result, job.Failed, "file")
		if result.Verified || result.Files != 0 {
			t.Errorf("%+v", result)
		}
	}
}
