package swap

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"sync"

	"haul/internal/async"
	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/recheck"
	"haul/internal/spill"
	"haul/internal/storage"
	"haul/internal/wire"
)

// This file tells a member from another job's version of it that has the same size and time.
//
// A file that the job has written or compared by content is known by its identity. Any other
// that is in place is compared with the source by content, if there is a sign of another job.

// knownCopies is what the job has learnt of single files at the destination. It is safe for concurrent use.
type knownCopies struct {
	mu sync.Mutex
	// identities has the identity of each file that is known to hold the source's version.
	identities spill.Table
	// rivalled holds the paths that another job has been seen to write, and anyRivalled says that there are some.
	rivalled    spill.Table
	anyRivalled bool
}

func (c *knownCopies) close() {
	c.identities.Close()
	c.rivalled.Close()
}

func (c *knownCopies) noteIdentity(path string, id storage.FileID) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.identities.Put(path, spill.Value{id.Device, id.Inode})
}

// recognise reports whether a copy of a path is known, and whether that is the file which is there now.
func (c *knownCopies) recognise(path string, have *storage.Info) (known, same bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	value, known, err := c.identities.Get(path)
	return known, known && value == spill.Value{have.ID.Device, have.ID.Inode}, err
}

func (c *knownCopies) noteRival(path string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.anyRivalled = true
	return c.rivalled.Put(path, spill.Value{})
}

func (c *knownCopies) isRivalled(path string) (bool, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, found, err := c.rivalled.Get(path)
	return found, err
}

func (c *knownCopies) hasRivals() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.anyRivalled
}

// hasIdentity is false on storage that tells only a file's size and time, such as an FTP server.
func hasIdentity(have *storage.Info) bool { return have.ChangeTime != job.Time{} }

// noteEqual takes a file at the destination whose contents have proved to be the source's.
func (k *publisher) noteEqual(path string, have *storage.Info) error {
	if !hasIdentity(have) {
		return nil
	}
	return k.copies.noteIdentity(path, have.ID)
}

// isContested reports whether another job has shown itself at a root, in its directory or at one of its members.
func (k *publisher) isContested(r *root) (contested bool, err error) {
	dir, _ := job.Split(r.path)
	contested = r.overtaken || k.locks.contended[dir]
	if contested || !k.copies.hasRivals() {
		return contested, nil
	}
	err = k.eachListed(r, func(path string, _ listedFile) error {
		rivalled, err := k.copies.isRivalled(path)
		contested = contested || rivalled
		return err
	})
	return contested, err
}

// isRecent reports whether a file has changed at the destination since the job began, or so shortly
// before that its writer may be a job which this one overlaps with, or which it has just given way to.
func (k *publisher) isRecent(have *storage.Info) bool {
	switch {
	case !hasIdentity(have) || k.Spec.Shard != nil: // The other shards have just put their files there.
		return false
	case k.Spec.Settle > 0: // A watch would read again what its last passes have brought.
		return !have.QuietSince(k.began)
	}
	return !have.QuietSince(k.began.Add(-engine.RacyWindow))
}

// suspect is a file in place that has the size of the job's version, and yet may be another job's.
type suspect struct {
	expectation
	have *storage.Info
	// needsProof holds its root back also if it cannot be compared.
	needsProof bool
}

// screen adds a file to the suspects, unless it is known or there is no reason for doubt.
func (c *destCheck) screen(e expectation, have *storage.Info) error {
	known, same, err := c.copies.recognise(e.path, have)
	if same || !known && c.lookingAgain || err != nil {
		return err
	}
	if needsProof := known || c.contested[e.root]; needsProof || c.isRecent(have) {
		c.suspects = append(c.suspects, suspect{expectation: e, have: have, needsProof: needsProof})
	}
	return nil
}

// compareSuspects holds back the roots of those whose contents are not the source's.
func (c *destCheck) compareSuspects(ctx context.Context) error {
	suspects := slices.DeleteFunc(c.suspects, func(s suspect) bool { return c.inDoubt[s.root] })
	c.suspects = nil
	if len(suspects) == 0 {
		return nil
	}
	c.hashed = true
	own, sources, err := c.sumsOf(ctx, suspects)
	for i := 0; i < len(suspects) && err == nil; i++ {
		s := suspects[i]
		compared := len(own[i]) > 0 && len(sources[i]) > 0
		if compared && bytes.Equal(own[i], sources[i]) {
			err = c.noteEqual(s.path, s.have)
		} else if compared || s.needsProof {
			s.root.holdBack(s.path, changedHere)
			c.inDoubt[s.root] = true
		}
	}
	return err
}

// sumsOf has both ends hash some files at once. A sum is empty where an end cannot give it.
func (k *publisher) sumsOf(ctx context.Context, suspects []suspect) (own, sources [][]byte, err error) {
	own, sources = make([][]byte, len(suspects)), make([][]byte, len(suspects))
	if k.Source == nil {
		return own, sources, nil
	}
	k.asking.Lock()
	defer k.asking.Unlock()
	for i, s := range suspects {
		err := k.Source.AskSum(ctx, wire.Attempt{ID: s.file.id, Path: s.path}, func(state recheck.State) { sources[i] = state.Sum })
		if err != nil {
			return nil, nil, err
		}
	}
	if err := k.Source.Send(ctx); err != nil {
		return nil, nil, err
	}
	async.Each(len(suspects), k.Dest.Caps().IO, func(i int) { own[i] = recheck.SumIfOnline(ctx, k.Dest, suspects[i].have) })
	return own, sources, cmp.Or(k.Source.Wait(ctx), ctx.Err())
}
