package posix

import (
	"context"
	"strings"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
)

// Mark makes a marker in a directory. It is a directory itself, since some mounts pass a new file on only after a delay.
func (d *Dest) Mark(ctx context.Context, path string) (marker job.Marker, err error) {
	err = d.dirs.with(path, func(dir *directory) error {
		if d.spec.Confirm {
			removeDeadMarkers(dir)
		}
		marker.Name = stagingName(dir.id, &job.Entry{}, linkSuffix)
		for _, name := range sampleOf(dir, func(string) bool { return true }) {
			marker.Sample = append(marker.Sample, xxh3.HashStringSeed(name, d.spec.ID))
		}
		return makeMarker(dir.fd, marker.Name)
	})
	d.changed.Store(true)
	return marker, err
}

// removeDeadMarkers is for a source, and for the pass that confirms copies. Nothing
// sweeps there, so the marker of an attempt whose server has died would stay.
func removeDeadMarkers(dir *directory) {
	markerHash := nameHashIn(stagingName(dir.id, &job.Entry{}, linkSuffix))
	_ = eachName(dir.fd, func(name string) { // What stays is swept by the next job.
		owner, staged := parseStagingName(dir.id, name)
		if staged && storage.IsMarker(name) && nameHashIn(name) == markerHash && owner.dead() {
			_ = removeMarker(dir.fd, name)
		}
	})
}

// Unmark removes what Mark has made.
func (d *Dest) Unmark(ctx context.Context, path, name string) {
	noteForsaken(name, d.dirs.with(path, func(dir *directory) error { return removeMarker(dir.fd, name) }))
}

// HasNames reports whether a directory has all of some names.
func (d *Dest) HasNames(ctx context.Context, path string, names []string) bool {
	return d.dirs.with(path, func(dir *directory) error {
		for _, name := range names {
			if _, err := dir.look(name); err != nil {
				return err
			}
		}
		return nil
	}) == nil
}

// LocalName is the name that an entry at the top takes in the destination's directory.
func (d *Dest) LocalName(name string) string { return d.localName(name) }

// makeMarker leaves the directory's time as it is.
func makeMarker(dir int, name string) error {
	return unnoticed(dir, func() error {
		const anyoneMayEnter = 0o755 // An FTP server, which may run as another user, looks for it so.
		err := makeDir(dir, name, anyoneMayEnter)
		if err == nil {
			_ = chmodAt(dir, name, anyoneMayEnter) // The umask may have taken bits away.
		}
		if isAny(err, unix.ENOSPC, unix.EDQUOT, unix.EMLINK) {
			return touch(dir, name) // An empty file takes no block.
		}
		return err
	})
}

func removeMarker(dir int, name string) error {
	return unnoticed(dir, func() error {
		err := unlinkAt(dir, name, unix.AT_REMOVEDIR)
		if isAny(err, unix.ENOTDIR) {
			return unlinkAt(dir, name, 0)
		}
		return err
	})
}

// sampleOf returns a few of the names in a directory that a peer may know of.
func sampleOf(dir *directory, mayTell func(name string) bool) (sample []string) {
	listing, err := openListing(dir.fd)
	if err != nil {
		return nil
	}
	defer listing.Close()
	names, _ := listing.Readdirnames(4 * job.MaxSampleSize) // What could be read is a sample too.
	for _, name := range names {
		if len(sample) < job.MaxSampleSize && !strings.HasPrefix(name, stagingPrefix) && dir.checkUse(name) == nil && mayTell(name) {
			sample = append(sample, name)
		}
	}
	return sample
}
