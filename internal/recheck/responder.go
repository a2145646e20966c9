package recheck

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"haul/fileset"
	"haul/internal/async"
	"haul/internal/job"
	"haul/internal/session"
	"haul/internal/spill"
	"haul/internal/storage"
	"haul/internal/wire"
)

// Responder tells a receiver whether files are still the versions that were
// listed. It looks only at what was listed, so a receiver learns nothing of other files.
type Responder struct {
	session *session.Session
	source  storage.Source
	// workers is how many files are looked up at once.
	workers int
	asked   chan *wire.Recheck
	// receiverAsks says that the receiver has announced that it checks its sets.
	// The features of the login do not tell, since they may be those of a relay.
	receiverAsks atomic.Bool
	// reportsGrowing is the ReportsGrowing of that announcement.
	reportsGrowing atomic.Bool

	mu sync.Mutex
	// listed maps a path to the id of its latest attempt, and to that attempt's version.
	listed spill.LazyTable
	// rootDirs holds the directories with a file that may be a root.
	rootDirs spill.Table
}

// NewResponder returns the Responder for the sender of a job. It must be closed.
func NewResponder(s *session.Session, source storage.Source) *Responder {
	caps := source.Caps()
	return &Responder{session: s, source: source, workers: max(caps.IO, caps.Metadata), asked: make(chan *wire.Recheck, wire.MaxRechecks)}
}

// Close releases its tables.
func (r *Responder) Close() {
	r.listed.Close()
	r.rootDirs.Close()
}

// Listed must be called with each part of the list before it is sent. Its entries are numbered from firstID.
func (r *Responder) Listed(firstID uint64, items []*storage.Info) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, item := range items {
		if item.Kind == job.Dir || item.Kind == job.Unreadable {
			continue
		}
		if err := r.listed.Put(item.Path, spill.Value{firstID + uint64(i), item.Version()}); err != nil {
			return err
		}
		if MayBeRoot(item) {
			dir, _ := job.Split(item.Path)
			if err := r.rootDirs.Put(dir, spill.Value{}); err != nil {
				return err
			}
		}
	}
	return nil
}

// MayBeRoot reports whether a sender, which does not look into its files, must take one for the root of a set.
func MayBeRoot(item *storage.Info) bool {
	_, name := job.Split(item.Path)
	return item.Root || fileset.NamedLikeRoot(name)
}

// MayMixSet reports whether a newer version of a file could end up under a root beside older members.
// That is true for a file near a root, if the receiver never asks. The sender then fails the file instead
// of listing it again, since even such a receiver holds back the set of a file that fails.
func (r *Responder) MayMixSet(path string) (nearRoot bool) {
	if r.receiverAsks.Load() {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	err := r.rootDirs.Above(path, func(string, spill.Value) { nearRoot = true })
	return nearRoot || err != nil
}

// ReceiverReportsGrowing is known once the receiver has answered any part of the list.
func (r *Responder) ReceiverReportsGrowing() bool { return r.reportsGrowing.Load() }

// Receive is called by the goroutine that reads the control connection, and does not block.
func (r *Responder) Receive(question *wire.Recheck) error {
	if len(question.Files) == 0 {
		r.receiverAsks.Store(true)
		r.reportsGrowing.Store(question.ReportsGrowing)
		return nil
	}
	if len(question.Files) > wire.MaxRecheckFiles {
		return job.Violation("it asked about %d files at once", len(question.Files))
	}
	select {
	case r.asked <- question:
		return nil
	default:
		return job.Violation("it asked about more files before it had the answers")
	}
}

// Run answers until ctx ends.
func (r *Responder) Run(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case question := <-r.asked:
			answer, err := r.answer(ctx, question)
			if err != nil {
				return err
			}
			if err := r.session.Send(&wire.Message{Rechecked: answer}); err != nil {
				return err
			}
		}
	}
}

func (r *Responder) answer(ctx context.Context, question *wire.Recheck) (*wire.Rechecked, error) {
	files := question.Files
	answer := &wire.Rechecked{ChangeTimes: make([]int64, len(files))}
	var indexes []int
	var paths []string
	var versions []uint64
	for i, file := range files {
		r.mu.Lock()
		latest, found, err := r.listed.Get(file.Path)
		r.mu.Unlock()
		if err != nil {
			return nil, err
		}
		if found && latest[0] == file.ID {
			indexes, paths, versions = append(indexes, i), append(paths, file.Path), append(versions, latest[1])
		} else {
			answer.Changed = append(answer.Changed, wire.Change{Index: i})
		}
	}
	items := make([]*storage.Info, len(paths))
	if batch := r.source.Optional().BatchStater; batch != nil && !question.Sums {
		items = batch.StatAll(ctx, paths)
	}
	isSame := func(i int) bool {
		return items[i] != nil && items[i].Kind != job.Unreadable && items[i].Version() == versions[i]
	}
	async.Each(len(paths), r.workers, func(i int) {
		if ctx.Err() == nil && !isSame(i) {
			items[i] = r.source.Stat(ctx, paths[i])
		}
	})
	if question.Sums {
		answer.Sums = make([][]byte, len(files))
		async.Each(len(paths), r.workers, func(i int) {
			if isSame(i) {
				answer.Sums[indexes[i]] = SumIfOnline(ctx, r.source, items[i])
			}
		})
	}
	for i, index := range indexes {
		item := items[i]
		switch {
		case isSame(i):
			answer.ChangeTimes[index] = lastChange(item).UnixNano()
		case item != nil && item.Kind == job.File:
			answer.Changed = append(answer.Changed, wire.Change{Index: index, Size: item.Size, ModTime: item.ModTime})
		default:
			answer.Changed = append(answer.Changed, wire.Change{Index: index})
		}
	}
	answer.Now = time.Now().UnixNano()
	return answer, ctx.Err()
}

// lastChange falls back on the modification time for storage that has no change time.
func lastChange(item *storage.Info) time.Time {
	if item.ChangeTime == (job.Time{}) {
		return item.ModTime.Std()
	}
	return item.ChangeTime.Std()
}

// SumIfOnline returns the storage.SparseSum of a file. It returns nothing if the file cannot be read, or would have to be recalled from tape.
func SumIfOnline(ctx context.Context, from storage.Opener, file *storage.Info) []byte {
	if file.Kind != job.File || file.Offline {
		return nil
	}
	sum, err := storage.SumFile(ctx, storage.SparseSum, from, file)
	if err != nil {
		return nil
	}
	return sum[:]
}
