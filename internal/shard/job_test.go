package shard_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"haul/internal/engine/enginetest"
	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/shard"
	"haul/internal/storage"
	"haul/internal/storage/storagetest"
)

type files = storagetest.Files

// sharedJob is a sync with --delete that several shards share.
type sharedJob struct {
	enginetest.Mirror
	t     *testing.T
	count int
}

func newSharedJob(t *testing.T, m enginetest.Mirror, count int) sharedJob {
	m.Publisher = shard.NewPublisher
	m.WrapSource = func(ctx context.Context, spec *job.Spec, whole storage.Source) storage.Source {
		return shard.NewSource(ctx, spec.Shard, whole, func(err error) { t.Errorf("the source has failed: %v", err) })
	}
	return sharedJob{m, t, count}
}

// run takes one shard through its passes, as the runner of jobs does, and adds up what they have done.
func (j sharedJob) run(index int, wait time.Duration) (total enginetest.Result) {
	spec := job.Shard{Job: "test", Index: index, Count: j.count, Wait: wait, Deletes: true}
	pass := func() enginetest.Result {
		result := j.Run(j.t, func(s *job.Spec) { s.Shard, s.Delete = new(spec), !spec.IsFirstPass() })
		total.Files += result.Files
		total.Failed += result.Failed
		total.Deleted += result.Deleted
		total.BytesSent += result.BytesSent
		total.Err, total.Events = result.Err, append(total.Events, result.Events...)
		return result
	}
	for ; ; spec.Turn, spec.Tried = nil, true {
		first := pass()
		if first.Err != nil || first.Turn.Published {
			return total
		}
		spec.Turn = first.Turn
		if !errors.Is(pass().Err, job.ErrUnfinished) {
			return total
		}
	}
}

// alone runs a shard that waits for no other.
func (j sharedJob) alone(index int) enginetest.Result { return j.run(index, 0) }

// together runs all shards at once.
func (j sharedJob) together() []enginetest.Result {
	results := make([]enginetest.Result, j.count)
	var running sync.WaitGroup
	for index := range j.count {
		running.Go(func() { results[index] = j.run(index, time.Minute) })
	}
	running.Wait()
	return results
}

// wantPublished checks that shards have succeeded, and that the destination is durably the source's equal.
func (j sharedJob) wantPublished(results ...enginetest.Result) {
	j.t.Helper()
	for _, result := range results {
		if !result.Succeeded() {
			j.t.Fatalf("a shard has failed: %+v", result)
		}
	}
	enginetest.WantFiles(j.t, j.To, j.From.Files())
	enginetest.WantFiles(j.t, j.To.AfterPowerCut(storagetest.PowerCut{}), j.From.Files())
}

// hugeSize is more than a share, so that the file has to be split.
const hugeSize = 2 << 20

// newAgedJob replaces sets and a file that is split, adds a set, deletes a file, and changes the kind of a name.
func newAgedJob(t *testing.T, count int) sharedJob {
	from, to := enginetest.Output(2, 4), enginetest.Output(1, 3)
	maps.Copy(from, files{"huge": string(storagetest.Random(1, hugeSize)), "new.pvd": enginetest.Root(2, "mesh.vtu"), "was dir": "x", "empty": ""})
	maps.Copy(to, files{"huge": "old", "extra": "x", "was dir/inside": "x"})
	return newSharedJob(t, enginetest.NewMirror(nil, from, to), count)
}

// wantUnpublished checks that the destination has all its old files, and no new root.
func (j sharedJob) wantUnpublished(old files) {
	j.t.Helper()
	found := j.To.Files()
	for path := range old {
		if found[path] != old[path] {
			j.t.Errorf("%s holds %.20q", path, found[path])
		}
	}
	if j.To.Describe("new.pvd") != nil {
		j.t.Error("a new root stands")
	}
}

func TestShardsShareTheWorkOfOneJob(t *testing.T) {
	j := newAgedJob(t, 4)
	var size int64
	for _, text := range j.From.Files() {
		size += int64(len(text))
	}
	results := j.together()
	j.wantPublished(results...)
	var sent []int64
	var total job.Summary
	for _, result := range results {
		sent = append(sent, result.BytesSent)
		total.Files, total.Deleted, total.BytesSent = total.Files+result.Files, total.Deleted+result.Deleted, total.BytesSent+result.BytesSent
	}
	if total.Files != int64(len(j.From.Files())) || total.Deleted != 2 || total.BytesSent != size || 10*slices.Max(sent) > 11*slices.Min(sent) {
		t.Errorf("the shards sent %v of %d bytes, and add up to %+v", sent, size, total)
	}
	for _, again := range j.together() {
		j.wantPublished(again)
		if again.Files+again.BytesSent != 0 {
			t.Errorf("a rerun did %+v", again)
		}
	}
}

func TestAMissingShardHoldsTheJobBackAndFinishesItAlone(t *testing.T) {
	j := newAgedJob(t, 3)
	old := j.To.Files()
	check.Error(t, j.alone(0).Err, job.ErrPartial, "shards 1, 2 of 3 are missing")
	check.Error(t, j.alone(2).Err, job.ErrPartial, "shard 1 of 3 is missing", "--shard 1/3 --job test")
	j.wantUnpublished(old)

	j.To = j.To.AfterPowerCut(storagetest.PowerCut{})
	last := j.alone(1)
	j.wantPublished(last)
	if last.BytesSent > hugeSize/2 {
		t.Errorf("the last shard sent %d bytes", last.BytesSent)
	}
}

func TestShardsThatDisagreeDoNotCountForEachOther(t *testing.T) {
	j := newAgedJob(t, 2)
	old := j.To.Files()
	check.Error(t, j.alone(0).Err, job.ErrPartial, "shard 1 of 2 is missing")
	three := j
	three.count = 3
	check.Error(t, three.alone(1).Err, job.ErrPartial, "shards 0, 2 of 3 are missing", "some count 2 shards")
	j.From.Put(2, files{"more": "x"})
	check.Error(t, j.alone(1).Err, job.ErrPartial, "shard 0 of 2 is missing", "disagree")
	j.wantUnpublished(old)
	j.wantPublished(j.alone(0))
}

func TestWhatChangesBetweenShardsIsNotMixed(t *testing.T) {
	j := newAgedJob(t, 2)
	check.Error(t, j.alone(0).Err, job.ErrPartial)
	j.From.Put(2, files{"huge": string(storagetest.Random(2, hugeSize))}) // Its size and time stay, and so does the manifest.
	for path := range j.To.Files().Visible() {
		if path != "extra" {
			j.To.Remove(path)
		}
	}
	j.wantPublished(j.alone(1))
}

func TestAFileThatFailsFailsEveryShard(t *testing.T) {
	j := newAgedJob(t, 3)
	old := j.To.Files()
	j.From.Before = func(op storagetest.Op) error {
		if op == (storagetest.Op{Name: "Open", Path: "mesh.vtu"}) {
			return errors.New("the test has injected a fault")
		}
		return nil
	}
	for _, result := range j.together() {
		// The shard that finishes the job counts the failure, and tells the others.
		if result.Failed == 0 && !errors.Is(result.Err, job.ErrPartial) {
			t.Errorf("a shard has ended with %+v", result)
		}
	}
	if found := j.To.Files(); found["extra"] != "x" || found["flow.pvd"] != old["flow.pvd"] || found["dump.pvd"] != j.From.Files()["dump.pvd"] {
		t.Errorf("the job leaves%v", found)
	}
	j.From.Before = nil
	j.wantPublished(j.alone(1))
}

// The files that the first passes have added must not make the destination look larger than it was.
func TestShardsKeepTheGuardAgainstAMassDeletion(t *testing.T) {
	from, to := make(files), make(files)
	for i := range 120 {
		from[fmt.Sprint("new", i)], from[fmt.Sprint("newer", i)], to[fmt.Sprint("old", i)] = "x", "x", "x"
	}
	j := newSharedJob(t, enginetest.NewMirror(nil, from, to), 2)
	check.Error(t, j.alone(0).Err, job.ErrPartial)
	check.Error(t, j.alone(1).Err, job.ErrUsage, "120 of the destination's 120 files")
	j.wantUnpublished(to)
}

// forgetTurns removes the records of who was to finish the job, which a power cut may lose too.
// A shard would otherwise wait half a minute for the other's turn.
func (j sharedJob) forgetTurns() {
	for path := range j.To.Files() {
		if strings.Contains(path, "/claim-") || strings.Contains(path, "/end-") {
			j.To.Remove(path)
		}
	}
}

func TestAPowerCutAtAnyMomentOfShardsBreaksNoPromise(t *testing.T) {
	for seed := range uint64(2) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			j := newSharedJob(t, enginetest.RandomOutputs(seed), 2)
			cuts := enginetest.CutPower(t, j.Mirror, j.To.Files(), seed)
			j.wantPublished(j.together()...)
			for _, j.To = range cuts.Outcomes() {
				j.forgetTurns()
				last := j.alone(0)
				if !last.Succeeded() {
					last = j.alone(1)
				}
				j.wantPublished(last)
			}
		})
	}
}
