package swap

import (
	"context"
	"errors"
	"testing"

	"haul/internal/job"
	"haul/internal/storage"
	"haul/internal/storage/posix"
)

// lateAsker fails one member, and asks for room as a write does that outlasts its file:
// it gets an offer before the last swap, and takes that up afterwards.
type lateAsker struct {
	*posix.Dest
	storage.Space
	holder  storage.RoomHolder
	offered int64
}

func (d *lateAsker) Optional() storage.Optional {
	optional := d.Dest.Optional()
	d.Space = optional.Space
	optional.Space, optional.TopChecker = d, d
	return optional
}

func (d *lateAsker) UseHolder(holder storage.RoomHolder) { d.holder = holder }

func (d *lateAsker) Create(ctx context.Context, e *job.Entry) (storage.Writer, error) {
	if e.Path == memberName(0) {
		return nil, errors.New("injected")
	}
	return d.Dest.Create(ctx, e)
}

func (d *lateAsker) CheckTop(_ context.Context, final bool) error {
	if final {
		d.holder.GiveUp(d.offered)
	} else {
		d.offered = d.holder.Offers("other")
	}
	return nil
}

func TestRoomThatIsAskedForAfterTheLastSwapDoesNotEndTheJob(t *testing.T) {
	from, to := t.TempDir(), t.TempDir()
	writeSet(t, to, 1)
	writeSet(t, from, 2)
	asker := new(lateAsker)
	mirror{from: from, to: to, dest: func(d *posix.Dest) storage.WriteFS {
		asker.Dest = d
		return asker
	}}.mustFail(t)
	if asker.offered == 0 {
		t.Error("the held members offered no room")
	}
	wantSet(t, to, 1)

	mirror{from: from, to: to}.mustSucceed(t)
	wantSet(t, to, 2)
	wantNothingHidden(t, to)
}
