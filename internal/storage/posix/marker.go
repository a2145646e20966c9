package posix

import (
	"context"
	"strings"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

// Markers and locks are empty directories with staging names, so they are hidden, and swept away once
// their job is dead. They are directories because some mounts pass a new file on only after a delay.

// markers is a storage.Marker.
type markers struct{ tree *destTree }

func (m markers) Mark(_ context.Context, path string) (marker job.Marker, err error) {
	spec := m.tree.spec
	m.tree.dirty.Store(true)
	err = m.tree.dirs.with(path, func(dir *directory) error {
		if spec.Confirm {
			removeDeadMarkers(dir)
		}
		marker.Name = staging.NewMarker(dir.id)
		for _, name := range sampleOf(dir, func(string) bool { return true }) {
			marker.Sample = append(marker.Sample, xxh3.HashStringSeed(name, spec.ID))
		}
		return makeMarker(dir.fd, marker.Name)
	})
	return marker, err
}

func (m markers) Unmark(_ context.Context, dir, name string) { m.tree.discardIn(dir, name) }

func (m markers) HasNames(_ context.Context, path string, names []string) bool {
	err := m.tree.dirs.with(path, func(dir *directory) error {
		for _, name := range names {
			if _, err := dir.look(name); err != nil {
				return err
			}
		}
		return nil
	})
	return err == nil
}

func (m markers) LocalName(name string) string { return m.tree.localName(name) }

func makeMarker(dir int, name string) error {
	return preservingDir(dir, func() error {
		const anyoneMayEnter = 0o755 // An FTP server, which may run as another user, looks for a marker by entering it.
		err := makeDir(dir, name, anyoneMayEnter)
		if err == nil {
			_ = chmodAt(dir, name, anyoneMayEnter) // The umask may have taken bits away.
		}
		if isErrno(err, unix.ENOSPC, unix.EDQUOT, unix.EMLINK) {
			return touch(dir, name) // An empty file takes no block.
		}
		return err
	})
}

// removeDeadMarkers is for a source, and for the pass that confirms copies. Nothing
// sweeps there, so the marker of an attempt whose server has died would stay.
func removeDeadMarkers(dir *directory) {
	markerHash := staging.FileHashOf(&job.Entry{})
	_ = eachStagingName(dir, func(name string) { // What stays is swept by the next job.
		if staging.IsMarker(name) && staging.FileHash(name) == markerHash && staging.OwnerOf(name).Dead() {
			_ = removeHidden(dir.fd, name)
		}
	})
}

// sampleOf returns a few of the names in a directory that a peer may know of.
func sampleOf(dir *directory, mayTell func(name string) bool) (sample []string) {
	listing, err := openListing(dir.fd, ".")
	if err != nil {
		return nil
	}
	defer listing.Close()
	for _, name := range listing.first(4 * job.MaxSampleSize) {
		if len(sample) < job.MaxSampleSize && !strings.HasPrefix(name, staging.Prefix) && dir.checkUse(name) == nil && mayTell(name) {
			sample = append(sample, name)
		}
	}
	return sample
}

// DescribeMarker implements storage.Files.
func (e *Export) DescribeMarker(_ context.Context, path string) (marker *storage.Info) {
	parent, name := splitOperand(path)
	if !staging.IsMarker(name) || e.checkOperand(path) != nil {
		return nil
	}
	_ = e.withTarget(parent+"/.", func(dir *directory, _ string) error { // Without the directory there is no marker.
		info, err := dir.look(name)
		if err == nil && (info.Kind == job.Dir || info.Kind == job.File && info.Size == 0) {
			marker = info
		}
		return err
	})
	return marker
}

// locks is a storage.Locker.
type locks struct{ tree *destTree }

func (l locks) NewLockName(_ context.Context, path string, kind storage.LockKind) (name string, err error) {
	err = l.tree.dirs.with(path, func(dir *directory) error {
		name = staging.NewLock(dir.id, kind, staging.LinkSuffix)
		return nil
	})
	return name, err
}

func (l locks) MakeLock(_ context.Context, path, name string) (existed bool, err error) {
	err = l.tree.change(job.Join(path, name), func(dir *directory, name string) error { return makeDir(dir.fd, name, ownerRWX) })
	if isErrno(err, unix.EEXIST) {
		return true, nil
	}
	return false, err
}

func (l locks) RemoveLock(_ context.Context, dir, name string) { l.tree.discardIn(dir, name) }

func (l locks) Locks(_ context.Context, path string) (found []storage.Lock, err error) {
	err = l.tree.dirs.with(path, func(dir *directory) error {
		return eachName(dir.fd, func(name string) {
			if lock, ok := staging.ParseLock(name); ok {
				found = append(found, lock)
			}
		})
	})
	return found, err
}
