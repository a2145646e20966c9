package settle

import (
	"context"
	"maps"
	"sync"
	"time"

	"haul/internal/job"
	"haul/internal/storage"
)

const (
	// followRate, in bytes a second, spaces out the states of a large file, since both ends read all of each state once.
	followRate = 100 << 20
	// maxTracks bounds the files that a process remembers as unsettled.
	maxTracks = 1 << 16
	// A track is forgotten once its file has been settled for settledLife, or has not been seen for unseenLife.
	settledLife, unseenLife = time.Minute, time.Hour
)

// follower gives a watch whole states of the files that never settle because they are appended to.
// A nil follower gives none. It serves one source, and is safe for concurrent use.
type follower struct {
	files storage.GrowingFiles
	every time.Duration
	// qualifies chooses the files to follow, among those that have been seen to grow.
	qualifies func(storage.GrowingFiles, *storage.Info, growth) bool
}

// growth is how many bytes a file has gained, over how long a time.
type growth struct {
	bytes int64
	over  time.Duration
}

// newFollower returns nil unless the job follows logs, and its source can.
func newFollower(spec *job.Spec, source storage.Source) *follower {
	files := source.Optional().Growing
	if files == nil || spec.FollowEvery == 0 || spec.Confirm {
		return nil
	}
	return &follower{files: files, every: spec.FollowEvery, qualifies: isLog}
}

// stateOf returns the prefix to offer for an unsettled file, or nil if the file must wait. The result stays the same until
// the next one is due. So other passes skip the file at no cost, and all the copies of a plan get the same state.
func (f *follower) stateOf(ctx context.Context, item *storage.Info) *storage.Info {
	t := f.lockTrack(item, true)
	if t == nil {
		return nil
	}
	defer t.mu.Unlock()
	t.note(item)
	if !time.Now().Before(t.due) {
		f.advance(ctx, t, item)
	}
	if !t.offered {
		return nil
	}
	return item.WithContentsOf(t.prefix)
}

// advance takes the next prefix. A file's first one is not offered. The second builds on it, and so
// can be read only if the file has done nothing but grow in between.
func (f *follower) advance(ctx context.Context, t *track, item *storage.Info) {
	earlier := t.prefix
	switch {
	case earlier != nil && item.Size <= earlier.Size:
		t.offered = t.offered && item.SameVersion(earlier)
		return
	case earlier == nil && item.Size <= t.firstSize:
		return
	}
	defer func() { t.due = time.Now().Add(max(f.every, time.Duration(item.Size/followRate)*time.Second)) }()
	if earlier == nil && !f.qualifies(f.files, item, growth{item.Size - t.firstSize, time.Since(t.firstSeen)}) {
		return
	}
	prefix, err := f.files.Prefix(ctx, item, earlier)
	if err != nil { // The file waits. If it cannot be read, the pass in which it has settled says so.
		t.restart(item.Size)
		return
	}
	t.prefix, t.offered = prefix, earlier != nil
}

// noteSettled keeps a prefix from being offered after the whole file has been.
func (f *follower) noteSettled(item *storage.Info) {
	if t := f.lockTrack(item, false); t != nil {
		defer t.mu.Unlock()
		t.settled, t.offered = true, false
	}
}

// noteChanged starts anew with a file whose prefix has turned out to have changed.
func (f *follower) noteChanged(item *storage.Info) {
	t := f.lockTrack(item, false)
	if t == nil {
		return
	}
	defer t.mu.Unlock()
	if t.offered {
		t.restart(item.Size)
	}
}

// track is what is known of one file that has been seen unsettled.
type track struct {
	mu sync.Mutex
	// The file had firstSize at firstSeen, and has not been seen to shrink since.
	firstSize int64
	firstSeen time.Time
	// size and changed are those of the newest version that has been seen. settled says that this had settled.
	size    int64
	changed job.Time
	settled bool
	// lastSeen is when the file was last seen unsettled.
	lastSeen time.Time

	// prefix is the latest, or nil. offered says that it may be copied, and due is when the next may be taken.
	prefix  *storage.Info
	offered bool
	due     time.Time
}

// note takes a description of the file. That may be older than the last, since several jobs scan at once.
func (t *track) note(item *storage.Info) {
	t.lastSeen, t.settled = time.Now(), false
	if !t.firstSeen.IsZero() && !item.ChangeTime.Std().After(t.changed.Std()) {
		return
	}
	if t.firstSeen.IsZero() || item.Size < t.size {
		t.restart(item.Size)
	}
	t.size, t.changed = item.Size, item.ChangeTime
}

func (t *track) restart(size int64) {
	t.firstSize, t.firstSeen = size, time.Now()
	t.prefix, t.offered = nil, false
}

// tracks belongs to the process, because each pass and each Poll opens its source anew.
var tracks struct {
	sync.Mutex
	byFile map[trackKey]*track
	swept  time.Time
}

// trackKey has the name too, because that is a part of the evidence, and because an ID may be used again.
type trackKey struct {
	id    storage.FileID
	name  string
	every time.Duration
}

// lockTrack returns a file's track, locked, or nil if it has none. With create it adds one, if there is room.
func (f *follower) lockTrack(item *storage.Info, create bool) *track {
	if f == nil || item.Kind != job.File {
		return nil
	}
	_, name := job.Split(item.Path)
	t := findTrack(trackKey{item.ID, name, f.every}, create)
	if t != nil {
		t.mu.Lock()
	}
	return t
}

func findTrack(key trackKey, create bool) *track {
	tracks.Lock()
	defer tracks.Unlock()
	if tracks.byFile == nil {
		tracks.byFile = make(map[trackKey]*track)
	}
	if time.Since(tracks.swept) > settledLife {
		tracks.swept = time.Now()
		maps.DeleteFunc(tracks.byFile, func(_ trackKey, t *track) bool { return t.isStale() })
	}
	t := tracks.byFile[key]
	if t == nil && create && len(tracks.byFile) < maxTracks {
		t = &track{lastSeen: time.Now()}
		tracks.byFile[key] = t
	}
	return t
}

// isStale does not wait for a track that is in use.
func (t *track) isStale() bool {
	if !t.mu.TryLock() {
		return false
	}
	defer t.mu.Unlock()
	unseen := time.Since(t.lastSeen)
	return unseen > unseenLife || t.settled && unseen > settledLife
}
