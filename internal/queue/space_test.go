package queue

import (
	"os"
	"strings"
	"testing"
)

func TestOneUsersListsAreLimited(t *testing.T) {
	q := open(t, fastDir(t), Options{})
	ann := q.As("ann")
	withList := func() Submission {
		return Submission{ID: NewID(), List: strings.NewReader(strings.Repeat("a\n", smallJob))}
	}
	first := submit(t, ann, withList())
	check(t, os.Truncate(q.store.path(jobsDir, first, string(ListFile)), maxUserBytes)) // A hole takes no room.
	if _, _, err := ann.Submit(t.Context(), withList()); err == nil || !strings.Contains(err.Error(), "would take more than") {
		t.Fatalf("a further list: %v", err)
	}
	if left, _ := readNames(q.store.path(jobsDir)); len(left) != 1 {
		t.Errorf("the refused job has left %v", left)
	}
	submit(t, q.As("bob"), withList())
	submit(t, ann, Submission{})

	_, err := q.update(first, func(s *stored) error {
		s.Record.State = Succeeded
		return nil
	})
	check(t, err)
	submit(t, ann, withList())
	wantState(t, q, first, Succeeded)
	if size := q.store.sizeOf(first, ListFile); size != 0 {
		t.Errorf("the ended job still has a list of %d bytes", size)
	}
}
