package engine

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/zeebo/xxh3"

	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/store"
	"haul/internal/wire"
)

// This file tells a member from another job's version of it that has the same size and time.
//
// A file that the job has written or compared by content is known by its identity. Any other
// that is in place is compared with the source by content, if there is a sign of another job.

// identifier is a staged file that knows the store.Item.Identity which it will have in place.
type identifier interface {
	Identity() string
}

// sharedStaging is a destination that shows what other jobs are writing.
type sharedStaging interface {
	StagedByLiveJob(*job.Entry) bool
}

// knownCopies is what the job has learnt of single files at the destination. It is safe for concurrent use.
type knownCopies struct {
	mu sync.Mutex
	// identities has a hash of the identity of each file that is known to hold the source's version.
	identities spill.Table
	// rivalled holds the paths that another job has been seen to write, and anyRivalled says that there are some.
	rivalled    spill.Table
	anyRivalled bool
}

func (c *knownCopies) close() {
	c.identities.Close()
	c.rivalled.Close()
}

func (c *knownCopies) noteIdentity(path, identity string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.identities.Put(path, spill.Value{xxh3.HashString(identity)})
}

// recognise reports whether a copy of a path is known, and whether that is the file which is there now.
func (c *knownCopies) recognise(path string, have *store.Item) (known, same bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	value, known, err := c.identities.Get(path)
	return known, known && value[0] == xxh3.HashString(have.Identity()), err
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
func hasIdentity(have *store.Item) bool { return have.ChangeTime != job.Time{} }

// noteWritten takes a file that is about to be sealed.
func (k *keeper) noteWritten(e *job.Entry, staged store.Staged) error {
	file, able := staged.(identifier)
	if k == nil || !able || !hasData(e) {
		return nil
	}
	return k.copies.noteIdentity(e.Path, file.Identity())
}

// noteEqual takes a file at the destination whose contents have proved to be the source's.
func (k *keeper) noteEqual(path string, have *store.Item) error {
	if k == nil || !hasIdentity(have) {
		return nil
	}
	return k.copies.noteIdentity(path, have.Identity())
}

// noteWanted takes a file that the job is going to write, which another may be writing too.
func (k *keeper) noteWanted(e *job.Entry) error {
	if k == nil || k.shard != nil {
		return nil
	}
	if dest, able := k.dest.(sharedStaging); able && dest.StagedByLiveJob(e) {
		return k.copies.noteRival(e.Path)
	}
	return nil
}

// isContested reports whether another job has shown itself at a root, in its directory or at one of its members.
func (k *keeper) isContested(r *root) (contested bool, err error) {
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
func (k *keeper) isRecent(have *store.Item) bool {
	switch {
	case !hasIdentity(have) || k.shard != nil: // The other shards have just put their files there.
		return false
	case k.Spec.Settle > 0: // A watch would read again what its last passes have brought.
		return !have.QuietSince(k.began)
	}
	return !have.QuietSince(k.began.Add(-racyWindow))
}

// suspect is a file in place that has the size of the job's version, and yet may be another job's.
type suspect struct {
	expectation
	have *store.Item
	// needsProof holds its root back also if it cannot be compared.
	needsProof bool
}

// screen adds a file to the suspects, unless it is known or there is no reason for doubt.
func (c *destCheck) screen(e expectation, have *store.Item) error {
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
func (k *keeper) sumsOf(ctx context.Context, suspects []suspect) (own, sources [][]byte, err error) {
	own, sources = make([][]byte, len(suspects)), make([][]byte, len(suspects))
	if !k.senderFeatures.Has(wire.FeatureRecheck) {
		return own, sources, nil
	}
	k.rechecker.mu.Lock()
	defer k.rechecker.mu.Unlock()
	for i, s := range suspects {
		err := k.rechecker.askSum(ctx, wire.Attempt{ID: s.file.id, Path: s.path}, func(state sourceState) { sources[i] = state.sum })
		if err != nil {
			return nil, nil, err
		}
	}
	if err := k.rechecker.send(ctx); err != nil {
		return nil, nil, err
	}
	store.Each(len(suspects), k.dest.Parallelism(), func(i int) { own[i] = sumIfOnline(ctx, k.dest.Open, suspects[i].have) })
	return own, sources, cmp.Or(k.rechecker.wait(ctx), ctx.Err())
}

// sumIfOnline returns nothing for a file that cannot be read, or that would have to be recalled from tape.
func sumIfOnline(ctx context.Context, open func(*store.Item) (store.Reader, error), item *store.Item) []byte {
	if item.Kind != job.File || item.Offline() {
		return nil
	}
	sum, err := sumOf(ctx, open, item)
	if err != nil {
		return nil
	}
	return sum[:]
}
