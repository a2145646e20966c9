package queue

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"haul/internal/job"
)

func TestAUserCanNeitherSeeNorChangeAnothersJob(t *testing.T) {
	q, ctx := open(t, fastDir(t), Options{}), t.Context()
	sub := Submission{Name: "run7", Task: []byte("task")}
	sub.ID = submit(t, q.For("ann", "a"), sub)
	for who, other := range map[string]Service{"another user": q.As("bob"), "another scope": q.For("ann", "b"), "no name": q.As("")} {
		for _, id := range []string{sub.ID, sub.Name, "../jobs/" + sub.ID, ""} {
			_, showErr := other.Show(ctx, id)
			_, cancelErr := other.Cancel(ctx, id)
			_, retryErr := other.Retry(ctx, id, nil)
			followErr := other.Follow(ctx, id, func(Record) error { return io.EOF })
			for i, err := range []error{showErr, cancelErr, retryErr, followErr, other.Fetch(ctx, id, TaskFile, io.Discard)} {
				if !errors.Is(err, job.ErrNoSource) {
					t.Errorf("%s, call %d with %q: %v", who, i, id, err)
				}
			}
		}
		if r, _, err := other.Submit(ctx, sub); err == nil || r.ID != "" {
			t.Errorf("%s repeats the id and gets %+v", who, r)
		}
		if got := list(t, other); len(got) != 0 {
			t.Errorf("%s lists %+v", who, got)
		}
	}
	for _, v := range []Service{q.As("ann"), q.For("ann", "a"), q.Operator()} {
		if r, err := v.Show(ctx, "run7"); err != nil || r.State != Queued || len(list(t, v)) != 1 {
			t.Errorf("%+v, %v", r, err)
		}
	}
	if err := q.As("ann").Fetch(ctx, sub.ID, "../../active", io.Discard); !errors.Is(err, job.ErrUsage) {
		t.Errorf("fetching another file: %v", err)
	}
	submit(t, q.As("bob"), sub)
	if _, err := q.Operator().Cancel(ctx, "run7"); !errors.Is(err, job.ErrUsage) {
		t.Errorf("cancelling by an ambiguous name: %v", err)
	}
}

func TestTheSameNameIsTheSameJob(t *testing.T) {
	dir := fastDir(t)
	for round := range 10 {
		name := fmt.Sprint("a/\xff\n", round)
		var ids, news journal[string]
		var submitters sync.WaitGroup
		for range 6 {
			v := open(t, dir, Options{}).As("ann")
			submitters.Go(func() {
				r, isNew, err := v.Submit(t.Context(), Submission{ID: NewID(), Name: name, List: strings.NewReader("x")})
				if err != nil || r.Name != name {
					t.Errorf("%+v, %v", r, err)
				}
				ids.add(r.ID)
				if isNew {
					news.add(r.ID)
				}
			})
		}
		submitters.Wait()
		if len(slices.Compact(ids.all())) != 1 || len(news.all()) != 1 {
			t.Fatalf("ids %q, new %q", ids.all(), news.all())
		}
	}
	v := open(t, dir, Options{}).As("ann")
	for _, other := range []Submission{{List: strings.NewReader("y")}, {List: strings.NewReader("x"), Task: []byte("other")}} {
		other.ID, other.Name = NewID(), "a/\xff\n0"
		if _, _, err := v.Submit(t.Context(), other); err == nil || !strings.Contains(err.Error(), "another name") {
			t.Errorf("the same name with another task: %v", err)
		}
	}
	if dirs, _ := readNames(filepath.Join(dir, jobsDir)); len(dirs) != 10 || len(list(t, v)) != 10 {
		t.Errorf("the jobs are %q", dirs)
	}
}

func TestASubmissionThatWasCutShortBlocksNeitherItsIDNorItsName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := open(t, fastDir(t), Options{})
		v := view{queue: q, user: "ann"}
		for _, id := range []string{"first", "another", ""} {
			sub := Submission{ID: "first" + id, Name: "name" + id}
			s, err := v.build(q.store.path(jobsDir, sub.ID), sub)
			check(t, err)
			_, err = q.store.claimName(t.Context(), s.Record)
			check(t, err)
			if id == "" {
				break
			}
			sub.ID = map[string]string{"first": sub.ID, "another": id}[id]
			if r, isNew, err := v.Submit(t.Context(), sub); err != nil || !isNew || r.ID != sub.ID {
				t.Errorf("%+v, new %v, %v", r, isNew, err)
			}
		}
		pass(leftoverAge + time.Second)
		check(t, q.store.sweep(t.Context(), DefaultHistory))
		jobs, _ := readNames(q.store.path(jobsDir))
		names, _ := readNames(q.store.path(namesDir))
		if len(jobs) != 2 || len(names) != 2 || len(list(t, v)) != 2 {
			t.Errorf("jobs %q, names %q", jobs, names)
		}
	})
}

func TestSubmissionsBeyondALimitAreRefused(t *testing.T) {
	q := open(t, fastDir(t), Options{Settings: Settings{Unfinished: 3, UnfinishedPerUser: 2, Patience: time.Hour}})
	refused := func(user, want string, s Submission) {
		t.Helper()
		if _, _, err := q.As(user).Submit(t.Context(), s); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	refused("ann", "malformed", Submission{ID: "../x"})
	refused("ann", "name is longer", Submission{ID: "x", Name: strings.Repeat("n", MaxName+1)})
	refused("ann", "operands", Submission{ID: "x", Task: make([]byte, MaxTask+1)})
	refused("ann", "credentials", Submission{ID: "x", Secrets: make([]byte, MaxSecrets+1)})
	refused("ann", "cannot name a program", Submission{ID: "x", Notify: []string{"true"}})
	first := submit(t, q.As("ann"), Submission{Patience: 1000 * time.Hour})
	if s, _, err := (view{queue: q, user: "ann"}).load(first); err != nil || s.Patience != time.Hour {
		t.Errorf("the server's deadline is no bound: %+v, %v", s, err)
	}
	submit(t, q.As("ann"), Submission{})
	refused("ann", "2 unfinished jobs", Submission{ID: "x", Name: "late"})
	if _, isNew, err := q.As("ann").Submit(t.Context(), Submission{ID: first}); isNew || err != nil {
		t.Errorf("repeating a submission at the limit: new %v, %v", isNew, err)
	}
	submit(t, q.As("bob"), Submission{})
	refused("bob", "queue is full", Submission{ID: "x"})
	_, err := q.As("ann").Cancel(t.Context(), first)
	check(t, err)
	submit(t, q.As("ann"), Submission{Name: "late"})
	if _, err := q.As("ann").Retry(t.Context(), first, nil); err == nil {
		t.Error("a retry got past the limit")
	}
	q.Configure(Settings{})
	submit(t, q.As("ann"), Submission{})
	if counts, err := q.Counts(); err != nil || len(counts) != 1 || counts[Queued] != 4 {
		t.Errorf("counts %v, %v", counts, err)
	}
}

func TestAnUnreadableJobIsReportedAndLeftAlone(t *testing.T) {
	for want, damage := range map[string]func([]byte) []byte{
		"damaged":   func(data []byte) []byte { return bytes.Replace(data, []byte("run7"), []byte("run8"), 1) },
		"version 2": func(data []byte) []byte { return slices.Concat(data[:headerSize-1], []byte{2}, data[headerSize:]) },
	} {
		var problems journal[error]
		q := open(t, fastDir(t), Options{OnProblem: problems.add})
		bad, good := submit(t, q.As("ann"), Submission{Source: "run7"}), submit(t, q.As("ann"), Submission{})
		head, err := q.store.head(bad)
		check(t, err)
		data, err := os.ReadFile(q.store.recordPath(head))
		check(t, err)
		check(t, os.WriteFile(q.store.recordPath(head), damage(data), fileMode))

		q.RunUntilIdle(t.Context(), executor{})
		wantState(t, q, good, Succeeded)
		if got := problems.all(); len(got) != 1 || !strings.Contains(got[0].Error(), want) {
			t.Errorf("problems: %v", got)
		}
		if _, err := q.As("ann").Cancel(t.Context(), bad); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("cancelling: %v", err)
		}
		if after, _ := os.ReadFile(q.store.recordPath(head)); !bytes.Equal(after, damage(data)) || len(list(t, q.As("ann"))) != 1 {
			t.Error("the file was changed, or the listing is wrong")
		}
	}
}

func TestADamagedTaskIsNotRun(t *testing.T) {
	q := open(t, fastDir(t), Options{})
	for _, file := range []File{TaskFile, ListFile} {
		id := submit(t, q.As("ann"), Submission{Task: []byte("task"), List: strings.NewReader("a\nb\n")})
		check(t, os.Truncate(q.store.path(jobsDir, id, string(file)), 2))
		q.RunUntilIdle(t.Context(), executor{})
		wantState(t, q, id, Failed)
	}
}

func TestConcurrentChangesAreAllKept(t *testing.T) {
	q := open(t, fastDir(t), Options{})
	id := submit(t, q.As("ann"), Submission{})
	var writers sync.WaitGroup
	for range 4 {
		writers.Go(func() {
			for range 50 {
				if _, err := q.store.update(id, func(s *stored) error { s.Record.Attempts++; return nil }); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()
	if _, revisions, _ := q.store.contents(id); wantState(t, q, id, Queued).Attempts != 200 || len(revisions) != 1 {
		t.Errorf("changes were lost, or revisions were left: %v", revisions)
	}
}

func TestRetryTakesWhatFailedAndSecretsEndWithTheJob(t *testing.T) {
	dir := fastDir(t)
	if runtime.GOOS == "linux" {
		f, err := os.Open(dir)
		check(t, err)
		defer f.Close()
		dir = fmt.Sprint("/proc/self/fd/", f.Fd())
	}
	var changes, released journal[string]
	q := open(t, dir, Options{OnChange: func(c Change) { changes.add(fmt.Sprintf("%s>%s", c.From, c.Record.State)) }})
	v := q.As("ann")
	id := submit(t, v, Submission{Secrets: []byte("secret-1")})
	e := executor{
		run: func(_ context.Context, a Attempt) Outcome {
			if a.OnlyFailed {
				return Outcome{Summary: job.Summary{Files: a.Record.Summary.Files + 1, Transport: a.Record.Summary.Transport}}
			}
			return Outcome{Summary: job.Summary{Files: 2, Failed: 1, Transport: "tcp"}, Err: errors.Join(job.ErrPartial, os.WriteFile(a.Path(FailedFile), []byte("x\n"), fileMode))}
		},
		release: func(a Attempt) error { released.add(string(a.Secrets)); return nil },
	}
	q.RunUntilIdle(t.Context(), e)
	wantState(t, q, id, Partial)
	var failed strings.Builder
	check(t, v.Fetch(t.Context(), id, FailedFile, &failed))

	// The second retry comes before any runner has ended the credentials of the first.
	retried, err := v.Retry(t.Context(), id, []byte("secret-2"))
	check(t, err)
	if retried.Summary.Failed != 0 {
		t.Error("a wait would show the old failure as the retry's")
	}
	_, err = v.Cancel(t.Context(), id)
	check(t, err)
	_, err = v.Retry(t.Context(), id, []byte("secret-3"))
	check(t, err)
	q.RunUntilIdle(t.Context(), e)
	if s := wantState(t, q, id, Succeeded).Summary; s.Files != 3 || s.Transport != "tcp" || failed.String() != "x\n" {
		t.Errorf("summary %+v, failed %q", s, &failed)
	}
	if _, err := v.Retry(t.Context(), id, nil); !errors.Is(err, job.ErrUsage) {
		t.Errorf("retrying a success: %v", err)
	}
	if got := strings.Join(released.all(), " "); got != "secret-1 secret-2 secret-3" {
		t.Errorf("released %s", got)
	}
	want := ">queued queued>running running>partial partial>queued queued>cancelled cancelled>queued queued>running running>succeeded"
	if got := strings.Join(changes.all(), " "); got != want {
		t.Errorf("changes: %s", got)
	}
	check(t, filepath.WalkDir(q.store.path(jobsDir), func(path string, _ fs.DirEntry, err error) error {
		if data, _ := os.ReadFile(path); bytes.Contains(data, []byte("secret-")) {
			t.Errorf("%s still has a secret", path)
		}
		return err
	}))
}

func TestHistoryIsKeptForASetTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := fastDir(t)
		q := open(t, dir, Options{})
		submit(t, q.As("ann"), Submission{Name: "old"})
		elsewhere := submit(t, open(t, dir, Options{Node: "other"}).As("ann"), Submission{IsPinned: true})
		q.RunUntilIdle(t.Context(), executor{})
		pass(DefaultHistory - time.Hour)
		q.RunUntilIdle(t.Context(), executor{})
		wantState(t, q, "old", Succeeded)
		pass(2 * time.Hour)
		q.RunUntilIdle(t.Context(), executor{})
		if jobs, _ := readNames(q.store.path(jobsDir)); !slices.Equal(jobs, []string{elsewhere}) {
			t.Errorf("the jobs are %q", jobs)
		}
		submit(t, q.As("ann"), Submission{Name: "old", Task: []byte("another")})
	})
}
