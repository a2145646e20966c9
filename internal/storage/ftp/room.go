package ftp

import (
	"context"
	"sync"

	"haul/internal/storage"
)

// room keeps a file that does not fit on the server from shutting out smaller ones that do.
//
// FTP tells no free space, so such a file fills the disk before it fails. What it has sent is kept for a
// rerun, unless a smaller file needs the room. What an earlier job has sent never makes way.
// It is safe for concurrent use.
type room struct {
	dest *Dest

	mu sync.Mutex
	// claims has the uploads that are running, and those that have failed for lack of room.
	claims map[*reservation]bool
	// freed counts the files that have made way.
	freed int
}

// reservation is a new upload's share of the server's disk.
type reservation struct {
	size int64
	// ended is closed once the rest is set. kept is how much is staged, if the upload lacked room.
	ended  chan struct{}
	staged storage.Staged
	kept   int64
}

func (r *room) enter(c *reservation) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.claims[c] = true
}

func (r *room) leave(c *reservation) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if c.kept == 0 {
		delete(r.claims, c)
	}
	close(c.ended)
}

// survey returns the claims of the files that are larger than a size, and how many have made way so far.
func (r *room) survey(size int64) (larger []*reservation, freed int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for c := range r.claims {
		if c.size > size {
			larger = append(larger, c)
		}
	}
	return larger, r.freed
}

// makeRoom waits for the larger uploads, and removes one that has failed and holds enough.
// It reports whether any has been removed since so many had been.
func (r *room) makeRoom(ctx context.Context, size int64, freedBefore int) bool {
	larger, _ := r.survey(size)
	for _, c := range larger {
		select {
		case <-c.ended:
		case <-ctx.Done():
			return false
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range larger {
		if r.freed == freedBefore && r.claims[c] && c.kept >= size {
			r.dest.discard(c.staged)
			delete(r.claims, c)
			r.freed++
		}
	}
	return r.freed > freedBefore
}

// runWithRoom calls run, and calls it again whenever room has been made for a file that lacked it.
func (u *upload) runWithRoom(ctx context.Context) error {
	d, size := u.dest, u.entry.Size
	own := &reservation{size: size, ended: make(chan struct{})}
	if !u.begun && size >= resumable {
		d.room.enter(own)
	}
	defer d.room.leave(own)
	for {
		_, freed := d.room.survey(size)
		err := u.run(ctx)
		if !storage.IsNoRoom(err) {
			return err
		}
		madeRoom := d.room.makeRoom(ctx, size, freed)
		if madeRoom {
			continue
		}
		stored, _ := u.sizeOnServer(ctx) // The lack of room is the error to report.
		if stored == 0 {
			u.Discard()
		}
		own.staged, own.kept = u.staged(), max(stored, 0)
		return err
	}
}
