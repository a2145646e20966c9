package swap

import (
	"context"
	"sync"

	"haul/fileset"
	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/storage"
)

// updateLog finds the sets whose roots --update has kept, because they are newer at the
// destination, and to which the job has added members. It is safe for concurrent use.
type updateLog struct {
	mu sync.Mutex
	// keptRoots lists the files that --update has kept and that may be roots. added holds the files that replace none.
	keptRoots spill.Log
	added     spill.Table
}

func (u *updateLog) close() {
	u.keptRoots.Close()
	u.added.Close()
}

func (u *updateLog) noteKeptRoot(path string) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	_, err := u.keptRoots.Append([]byte(path))
	return err
}

func (u *updateLog) noteAdded(path string) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.added.Put(path, spill.Value{})
}

// report gives the notices about those sets, at the end of the job.
func (u *updateLog) report(ctx context.Context, env *engine.Receiving, tree storage.Tree, roots []*root) error {
	for _, r := range roots {
		if r.newer && r.changes > 0 {
			env.Results.Notice(r.path, "this root is newer at the destination, so --update keeps its members too")
		}
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.keptRoots.Each(ctx, func(path []byte) (err error) {
		var added tally
		// The file may be no root, or a damaged one. Then only the members that can be read count.
		_, _ = newWalker(env, tree).Walk(ctx, string(path), func(m fileset.Member) error {
			var found bool
			_, found, err = u.added.Get(m.Path)
			if found && !m.Again && !m.Incidental {
				added.add(job.Printable(m.Path))
			}
			return err
		})
		if added.count > 0 {
			env.Results.Amend(markPartial)
			env.Results.Notice(string(path), added.format("this root is newer at the destination, and its set has gained files that may be of an older version: "))
		}
		return err
	})
}
