package listing

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/storage"
	"haul/internal/wire"
)

type foldsCase struct{ storage.Prober }

func (foldsCase) SameName(_ context.Context, _, a, b string) (bool, error) {
	return strings.EqualFold(a, b), nil
}

func TestNamesConflictOnlyIfTheDestinationConfusesThem(t *testing.T) {
	for folds, dest := range map[bool]storage.Optional{false: {}, true: {Prober: foldsCase{}}} {
		l := &Listing{Dest: dest}
		defer l.Close()
		for _, c := range []struct {
			path      string
			conflicts bool
		}{{"data", false}, {"Data", folds}, {"data", true}, {"dir/data", false}} {
			_, conflict, err := l.Claim(t.Context(), &job.Entry{Path: c.path, Kind: job.File})
			if err != nil || (conflict != nil) != c.conflicts {
				t.Errorf("folding %v, %s has the conflict %v: %v", folds, c.path, conflict, err)
			}
		}
		if accounted, err := l.Accounts(t.Context(), "DATA"); accounted != folds || err != nil {
			t.Errorf("folding %v, a third spelling is the source's: %v, %v", folds, accounted, err)
		}
	}
}

func TestOnlyADirectoryThatIsWhollyKnownMayHoldExtras(t *testing.T) {
	var l Listing
	defer l.Close()
	check.Must(t, l.MarkUnreadable("unreadable"))
	for _, path := range []string{".", "whole", "partial", "new", "unreadable", "unreadable/a", "unreadable/a/b"} {
		dir := &job.Entry{Path: path, Kind: job.Dir, Partial: path == "partial"}
		claim, _, err := l.Claim(t.Context(), dir)
		check.Must(t, err)
		before, _ := l.DirName(path)
		check.Must(t, l.Ready(claim, dir, path == "new"))
		if after, _ := l.DirName(path); before&Failed == 0 || after&Failed != 0 {
			t.Errorf("%s is %b before it is ready, and %b afterwards", path, before, after)
		}
	}
	var searched []string
	check.Must(t, l.Dirs.Each(t.Context(), func(dir *job.Entry) error {
		may, err := l.MayHoldExtras(dir.Path)
		if may {
			searched = append(searched, dir.Path)
		}
		return err
	}))
	if !slices.Equal(searched, []string{".", "whole"}) {
		t.Errorf("extras may lie in %q", searched)
	}
}

func TestNoBatchHoldsADirectoryTogetherWithItsContents(t *testing.T) {
	var log Log
	defer log.Clear()
	for _, path := range []string{"a", "b", "a/c", "b/d", "a/c/e"} {
		_, err := log.Add(&job.Entry{Path: path, Kind: job.Dir})
		check.Must(t, err)
	}
	var got string
	check.Must(t, log.ChildrenFirst(t.Context(), func(batch []*job.Entry) error {
		for _, e := range batch {
			got += e.Path + " "
		}
		got += "| "
		return nil
	}))
	if got != "a/c/e b/d | a/c b | a | " {
		t.Errorf("the batches are %s", got)
	}
}

func TestTheLedgerFollowsEachPath(t *testing.T) {
	var l Ledger
	defer l.Close()
	l.Begin("retried")
	l.Begin("retried")
	l.End("retried")
	l.Begin("done")
	l.End("done")
	check.Must(t, l.Set("held", StateHeld, 7))
	for _, e := range []job.Entry{{Path: "held"}, {Path: "dir"}, {Path: "lacking", Incomplete: true}, {Path: "root", Incomplete: true, Root: true}} {
		l.SetFailed(&e)
	}
	for path, want := range map[string]State{
		"retried": StateUnderWay, "done": StateInPlace, "held": StateHeld, "dir/a/b": StateFailed, "lacking": StateInPlace, "root": StateRefused,
	} {
		if got, _, err := l.Get(path); got != want || err != nil {
			t.Errorf("%s is in state %d, want %d: %v", path, got, want, err)
		}
	}
}

func TestASenderThatIgnoresItsCreditIsStopped(t *testing.T) {
	part := &wire.List{Entries: make([]wire.Listed, 1000)}
	cost := 1000 * wire.Cost(new(job.Entry))
	for _, retiring := range []bool{true, false} {
		w := NewWindow(func() int64 { return MaxWindow })
		var err error
		for listed := int64(0); listed < 2*(2*MaxWindow+wire.MaxFrame) && err == nil; listed += cost {
			err = w.Charge(part)
			if retiring {
				w.Retire(cost)
			}
			w.Grant()
		}
		if (err == nil) != retiring {
			t.Errorf("retiring %v, with %d in hand: %v", retiring, w.InHand(), err)
		}
	}
}

// A sender that has used up its credit must hear of more before the receiver has nothing left to do.
func TestCreditIsDueInStepsAndBeforeTheWindowEmpties(t *testing.T) {
	const cost = 400
	for _, size := range []int64{wire.InitialListCredit / 4, WindowFor(0), WindowFor(time.Hour)} {
		w := NewWindow(func() int64 { return size })
		credit, grants := w.Grant(), 0
		for retired := int64(cost); retired <= 4*size; retired += cost {
			w.Retire(cost)
			select {
			case <-w.Due:
				credit = w.Grant()
				grants++
			default:
			}
			if credit-retired < size*9/10 {
				t.Fatalf("with %d retired, the credit is only %d for a window of %d", retired, credit, size)
			}
		}
		if grants > 4*grantsPerWindow || size > MaxWindow {
			t.Errorf("%d grants for four windows of %d", grants, size)
		}
	}
}
