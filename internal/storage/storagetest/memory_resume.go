package storagetest

import (
	"context"
	"fmt"
	"maps"
	"path"
	"strings"

	"github.com/zeebo/xxh3"

	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

// hiddenName is what the name of one of haul's own files says. A real back end takes its names from package
// staging, where the owner is a process. Here it is a job, so that one test can have live jobs and dead ones.
type hiddenName struct {
	kind hiddenKind
	// owner is 0 in the names that the members of a group share.
	owner, serial uint64
	// file is a hash of the final name, and version one of the size and the time.
	file, version uint64
}

type hiddenKind rune

const (
	stagedData hiddenKind = 'd'
	stagedLink hiddenKind = 'k'
	withdrawn  hiddenKind = 'w'
	lockHeld   hiddenKind = 'l'
	lockTicket hiddenKind = 't'
	sharedFile hiddenKind = 's'
	sharedPart hiddenKind = 'p'
)

const hiddenFormat = staging.Prefix + "%c-%d-%d-%x-%x"

func (h hiddenName) String() string {
	return fmt.Sprintf(hiddenFormat, h.kind, h.owner, h.serial, h.file, h.version)
}

func isHidden(name string) bool { return strings.HasPrefix(name, staging.Prefix) }

func parseHidden(name string) (h hiddenName, ok bool) {
	if !isHidden(name) {
		return h, false
	}
	_, err := fmt.Sscanf(name, hiddenFormat, &h.kind, &h.owner, &h.serial, &h.file, &h.version)
	return h, err == nil
}

func fileHash(e *job.Entry) uint64    { return xxh3.HashString(path.Base(e.Path)) }
func versionHash(e *job.Entry) uint64 { return xxh3.HashString(fmt.Sprint(e.Size, e.ModTime)) }

// newName returns a name that no job has had. The caller holds the lock.
func (d *memoryDest) newName(kind hiddenKind, e *job.Entry) hiddenName {
	return hiddenName{kind, d.number, d.m.nextSerial(), fileHash(e), versionHash(e)}
}

// hiddenIn returns the hidden names in a directory below the top, by their paths in the Memory. The caller holds the lock.
func (d *memoryDest) hiddenIn(dir string) map[string]hiddenName {
	found := make(map[string]hiddenName)
	full := job.Join(d.top, dir)
	if n := d.m.find(full); n != nil {
		for name := range n.names {
			if h, ok := parseHidden(name); ok {
				found[job.Join(full, name)] = h
			}
		}
	}
	return found
}

// hiddenFor is hiddenIn for the names that stand for an entry's.
func (d *memoryDest) hiddenFor(e *job.Entry) map[string]hiddenName {
	found := d.hiddenIn(path.Dir(e.Path))
	maps.DeleteFunc(found, func(_ string, h hiddenName) bool { return h.file != fileHash(e) })
	return found
}

// memoryResumer is the storage.Resumer of a destination.
type memoryResumer struct{ *memoryDest }

// leftoversOf is hiddenFor for the abandoned names that FindLeftovers has noted.
func (d memoryResumer) leftoversOf(e *job.Entry) map[string]hiddenName {
	found := d.hiddenFor(e)
	maps.DeleteFunc(found, func(_ string, h hiddenName) bool {
		_, noted := d.leftovers[job.Join(path.Dir(e.Path), h.String())]
		return !noted || !d.isAbandoned(h)
	})
	return found
}

// isAbandoned reports whether no other job will use a name. The caller holds the lock.
func (d *memoryDest) isAbandoned(h hiddenName) bool {
	if h.owner != 0 {
		return !d.m.running[h.owner]
	}
	if d.group != nil {
		return d.group.restAbandoned
	}
	return !d.hasLiveGroup()
}

// sweep is at for the work on leftovers, whose failure only leaves them to the next job.
func (d *memoryDest) sweep(name, path string, operation func()) {
	_ = d.at(name, path, func(string) error {
		operation()
		return nil
	})
}

func (d memoryResumer) FindLeftovers(_ context.Context, dir string) {
	d.sweep("FindLeftovers", dir, func() {
		for full, h := range d.hiddenIn(dir) {
			hasData := h.owner == 0 || h.kind == stagedData && len(d.m.find(full).data) > 0
			if !hasData && d.isAbandoned(h) {
				must(d.m.unlink(full))
			} else if h.owner != d.number {
				d.leftovers[job.Join(dir, h.String())] = false
			}
		}
	})
}

func (d memoryResumer) Resume(_ context.Context, e *job.Entry) (w storage.Writer, kept ranges.Set) {
	d.sweep("Resume", e.Path, func() {
		for full, h := range d.leftoversOf(e) {
			// After a power cut, a file that was committed may have its hidden name as well.
			n := d.m.find(full)
			if h.kind == stagedData && h.version == versionHash(e) && n.links == 1 {
				own := d.newName(stagedData, e)
				must(d.m.rename(full, own.String()))
				kept = ranges.Whole(min(int64(len(n.data)), e.Size))
				w = d.newWriter(e, own, n)
				return
			}
		}
	})
	return w, kept
}

func (d memoryResumer) StagedByLiveJob(_ context.Context, e *job.Entry) (staged bool) {
	d.sweep("StagedByLiveJob", e.Path, func() {
		for _, h := range d.hiddenFor(e) {
			staged = staged || d.m.running[h.owner]
		}
	})
	return staged
}

// KeepForResume need not rename the file, since it becomes a leftover when its job is closed.
func (d memoryResumer) KeepForResume(ctx context.Context, file storage.Staged, size int64) {
	if size == 0 {
		d.Discard(ctx, file)
	}
}

func (d memoryResumer) DropLeftoversOf(_ context.Context, e *job.Entry) {
	d.sweep("DropLeftoversOf", e.Path, func() {
		for full := range d.leftoversOf(e) {
			must(d.m.unlink(full))
		}
	})
}

func (d memoryResumer) KeepLeftoversOf(e *job.Entry) {
	d.m.mu.Lock()
	defer d.m.mu.Unlock()
	for _, h := range d.leftoversOf(e) {
		d.leftovers[job.Join(path.Dir(e.Path), h.String())] = true
	}
}

func (d memoryResumer) DropLeftovers(_ context.Context, covers func(dir string) bool) {
	d.sweep("DropLeftovers", ".", func() {
		for leftover, keep := range d.leftovers {
			dir, name := job.Split(leftover)
			if h, _ := parseHidden(name); !keep && d.isAbandoned(h) && covers(dir) {
				must(d.m.unlink(job.Join(d.top, leftover)))
			}
		}
		if d.group == nil && d.spec.Writes() {
			d.removeDeadGroups()
		}
	})
}

func (d memoryResumer) EndStaging(context.Context) {}

func (d memoryResumer) ReportLeftovers(context.Context, func(dir string) bool) {
	count := 0
	d.sweep("ReportLeftovers", ".", func() {
		for leftover := range d.leftovers {
			if h, _ := parseHidden(path.Base(leftover)); d.isAbandoned(h) && d.m.find(job.Join(d.top, leftover)) != nil {
				count++
			}
		}
	})
	if count > 0 {
		d.notice("", fmt.Sprintf("the destination holds %d hidden files of jobs that have ended", count))
	}
}
