package posix

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

// This file implements storage.SharedFiles.

// maxSplitFiles bounds those of earlier groups that a member remembers.
const maxSplitFiles = 16384

// versionOf includes whether files are synced, so that a job which syncs trusts no file that was not.
func (g *group) versionOf(e *job.Entry) xxh3.Uint128 {
	_, name := job.Split(g.tree.sharedEntry(e).Path)
	return xxh3.HashString128(fmt.Sprint(e.Size, e.ModTime, e.ChangeStamp, g.tree.spec.NoFsync, "/", name))
}

func (g *group) heldName(dir *directory, e *job.Entry) string {
	version := g.versionOf(e)
	return staging.GroupName(dir.id, g.tree.sharedEntry(e), staging.HeldFile, version.Hi, uint32(version.Lo))
}

func (g *group) Key(e *job.Entry) string {
	return fmt.Sprintf("%x", xxh3.HashString128Seed(e.Path, g.versionOf(e).Lo).Bytes())
}

// Hold may change the file's owner, since the finisher sets all metadata again.
func (g *group) Hold(_ context.Context, file storage.Staged, e *job.Entry) error {
	return g.tree.fail(e.Path, "set it aside", g.tree.change(e.Path, func(dir *directory, _ string) error {
		if g.dest.metadata.privileged && g.dest.metadata.preserve.Owner { // A job adopts only the files of its own user.
			_ = chownAt(dir.fd, file.Name, os.Geteuid(), keepID)
		}
		return renameAt(dir.fd, file.Name, g.heldName(dir, e))
	}))
}

func (g *group) Holds(_ context.Context, e *job.Entry) (held bool) {
	_ = g.tree.at(e.Path, func(dir *directory, _ string) error {
		info, err := lookAt(dir.fd, g.heldName(dir, e))
		held = err == nil && isAdoptable(info) && info.Size == e.Size && g.dest.metadata.timeIsRight(dir, e, info)
		return nil
	})
	return held
}

func (g *group) AbandonRest() { g.abandoned.Store(true) }

func (g *group) Take(ctx context.Context, e *job.Entry, name string) storage.Writer {
	if name == "" && !g.Holds(ctx, e) || name != "" && !staging.IsSplitFile(name) {
		return nil
	}
	f := g.dest.stager.adopt(e, func(dir *directory) string { return cmp.Or(name, g.heldName(dir, e)) })
	if f == nil {
		return nil
	}
	f.written.Store(e.Size)
	err := f.inDir(func(dir *directory) error {
		if info, err := lookAt(dir.fd, f.name); err != nil || !isAdoptable(info) || info.Size != e.Size {
			return errDiscarded
		}
		return chmodAt(dir.fd, f.name, 0o600)
	})
	if err != nil && !isRefusal(err) {
		f.Discard()
		return nil
	}
	return f
}

// splitFile is the Writer of a storage.Part.
type splitFile struct{ *stagedFile }

func (g *group) OpenPart(_ context.Context, e *job.Entry) (storage.Part, error) {
	f := g.dest.stager.newFile(e)
	var kept ranges.Set
	err := g.tree.change(e.Path, func(dir *directory, name string) (err error) {
		if err := refuseStagingName(dir, name); err != nil {
			return err
		}
		f.setVolume(g.dest.syncer.volumeOf(dir))
		if sharesFolio(e) {
			f.direct.chooser = nil
		}
		f.name, err = g.agreeOnFile(dir, e, "split-"+g.Key(e))
		if err != nil {
			return err
		}
		if err := f.reopen(); err != nil {
			return err
		}
		if info, err := statOpen(f.fd); err != nil || !isAdoptable(&info) || info.Size != e.Size {
			return cmp.Or(err, errDiscarded)
		}
		kept = reportedData(f.fd, *e.Part, keptGap)
		if len(kept) == 0 {
			return nil
		}
		return f.syncAndDropCache()
	})
	if err != nil {
		_ = f.close()
		return storage.Part{}, g.tree.fail(e.Path, "share it with the other shards", err)
	}
	f.resumed = len(kept) > 0 || !f.volume.reportsHoles
	return storage.Part{Writer: splitFile{f}, Name: f.name, Kept: kept}, nil
}

// sharesFolio reports whether the page cache may hold bytes of an entry's part and of its neighbour in one unit, a folio.
// Another shard on this host could then dirty that during a direct write, and no writeLock reaches its process.
func sharesFolio(e *job.Entry) bool {
	page := int64(os.Getpagesize())
	largest := page * (page / 8) // A folio is at most what one page table maps, and an entry there has 8 bytes.
	return e.Part.Start%largest != 0 || e.Part.End%largest != 0 && e.Part.End != e.Size
}

// agreeOnFile returns the name that the first member to come has chosen, and has stored in a symlink
// named pointer. Each name has a random part, so a file that is made anew never gets an earlier name.
func (g *group) agreeOnFile(dir *directory, e *job.Entry, pointer string) (string, error) {
	fresh := staging.GroupName(dir.id, g.tree.sharedEntry(e), staging.SplitFile, g.versionOf(e).Hi, rand.Uint32())
	name, err := readLink(g.fd, pointer)
	if isErrno(err, unix.ENOENT) {
		name, err = cmp.Or(g.earlierSplitFile(dir, fresh), fresh), nil
		if name == fresh {
			err = createSized(dir, name, e.Size)
		}
		if err == nil {
			err = ignoringEINTR(func() error { return unix.Symlinkat(name, g.fd, pointer) })
		}
		if isErrno(err, unix.EEXIST) {
			name, err = readLink(g.fd, pointer)
		}
		if err != nil || name != fresh {
			_ = unlinkAt(dir.fd, fresh, 0)
		}
	}
	if err == nil && (!staging.IsSplitFile(name) || staging.WithoutSerial(name) != staging.WithoutSerial(fresh)) {
		err = errDiscarded
	}
	return name, err
}

// earlierSplitFile returns the name of an earlier group's file for the same version as fresh, or "".
// A job with a staging key gets none, since the name does not tell whose data the file holds.
func (g *group) earlierSplitFile(dir *directory, fresh string) string {
	if len(g.tree.export.stagingKey) > 0 {
		return ""
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.splitFiles[job.Join(dir.path, staging.WithoutSerial(fresh))]
}

func createSized(dir *directory, name string, size int64) error {
	fd, err := createFile(dir.fd, name, unix.O_WRONLY, 0o600, size)
	if err != nil {
		return err
	}
	return cmp.Or(truncate(fd, size), unix.Close(fd))
}

// Seal syncs the part, and leaves the metadata to the finisher.
func (f splitFile) Seal() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	err := f.reopen()
	if err == nil && f.volume.needsSync {
		err = f.sync()
	}
	return f.tree.fail(f.entry.Path, "flush", cmp.Or(f.progress.err(), f.endJournal(false), err, f.close()))
}

func (f splitFile) Discard() {
	f.stopWrites()
}

func (f splitFile) KeepForResume()                { f.Discard() }
func (splitFile) Checkpoint() error               { return nil }
func (splitFile) Contents(func(fileset.Contents)) {}
