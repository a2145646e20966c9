package posix

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

const ownerRWX = 0o700

// destTree leads from a job's paths to the open directories of its destination, for all parts of a Dest.
// Its plain fields are fixed once Begin has returned, and it is then safe for concurrent use.
type destTree struct {
	export *Export
	spec   *job.Spec
	notice func(path, text string)
	began  time.Time

	// top is the directory that the job's paths begin in. It is -1 if that does not exist and the job does not write.
	top int
	// topPath is the path by which top was reached.
	topPath string
	// topIsNew says that the top did not exist when the job began.
	topIsNew bool
	// madeNames are the last names of the top's path, as far as this job has made those directories.
	madeNames []string
	// renamed, if set, is the name that the job's one file takes.
	renamed string
	class   storageClass
	request int

	dirs    dirCache
	entered enteredDirs
	opened  openedDirs
	space   space
	// dirty says that this job, or a dead one just before it, may have left directories unsynced.
	dirty atomic.Bool
	// noticed has the topics that the user has been told of.
	noticed *sync.Map
}

func newDestTree(export *Export, spec *job.Spec) *destTree {
	t := &destTree{export: export, spec: spec, began: time.Now(), top: -1, noticed: new(sync.Map)}
	t.dirs.export = export
	t.dirs.open = func(path string) (int, error) {
		if path != "." {
			return t.dirs.openChild(job.Split(path))
		} else if t.top < 0 {
			return -1, unix.ENOENT
		}
		return openAt(t.top, ".", searchOnly, 0)
	}
	return t
}

func (t *destTree) close() {
	t.restoreOpened()
	t.entered.ids.Close()
	t.dirs.close()
	if t.top >= 0 {
		closeQuietly(t.top)
	}
}

// localName is the name that an entry takes at the destination.
func (t *destTree) localName(name string) string {
	if t.renamed != "" {
		return t.renamed
	}
	return name
}

// sharedEntry is an entry under its localName, with the fields that a group's staging names are made from.
// It ignores the staging key, as the members of a group may have different ones.
func (t *destTree) sharedEntry(e *job.Entry) *job.Entry {
	if t.renamed == "" {
		return e
	}
	return &job.Entry{Path: t.renamed, Size: e.Size, ModTime: e.ModTime}
}

// localEntry is like sharedEntry, for the name of a file that a later job may resume. With a staging key, a keyed hash
// stands for the time. So no choice of size and time gives the name of a file that was staged without that key.
func (t *destTree) localEntry(e *job.Entry) *job.Entry {
	local := t.sharedEntry(e)
	if len(t.export.stagingKey) == 0 && e.Growing {
		return staging.AnyState(local)
	}
	if len(t.export.stagingKey) == 0 {
		return local
	}
	mac := hmac.New(sha256.New, t.export.stagingKey)
	_, _ = fmt.Fprint(mac, e.Size, e.ModTime.Sec, e.ModTime.Nsec)
	return &job.Entry{Path: local.Path, Size: e.Size, ModTime: job.Time{Nsec: int64(binary.BigEndian.Uint64(mac.Sum(nil)))}}
}

// target is the same for jobs that write to the same names in the top.
func (t *destTree) target() uint64 {
	target := xxh3.New()
	for _, operand := range t.spec.Operands {
		_, _ = target.WriteString(t.localName(operand.Name) + "\x00")
	}
	if t.spec.Sets != nil {
		_, _ = target.WriteString(strings.Join(t.spec.Sets.Roots, "\x00"))
	}
	return target.Sum64()
}

// at calls use with an entry's name and the directory that holds it.
func (t *destTree) at(path string, use func(dir *directory, name string) error) error {
	parent, name := job.Split(path)
	return t.dirs.with(parent, func(dir *directory) error {
		name := t.localName(name)
		if err := dir.checkUse(name); err != nil {
			return err
		}
		return use(dir, name)
	})
}

// change is at for a change to a directory. It calls do again if it can make space, or make the directory
// writable. That may be read-only because the job has not entered it, or because another job has finished it.
func (t *destTree) change(path string, do func(dir *directory, name string) error) error {
	t.dirty.Store(true)
	return t.at(path, func(dir *directory, name string) error {
		if err := dir.checkChange(name); err != nil {
			return err
		}
		err := do(dir, name)
		if isErrno(err, unix.EACCES) && !t.spec.NamesOnly && (dir.path != "." || t.spec.FillsTop()) {
			t.makeWritable(dir.path)
			err = do(dir, name)
		}
		return t.space.retryIfFull(nil, err, func() error { return do(dir, name) })
	})
}

// makeWritable opens a read-only directory to its owner until its mode is set again.
// If that fails, so does each change inside it, with the cause.
func makeWritable(dir int, name string, info *storage.Info) {
	if info.Mode&ownerRWX != ownerRWX && isMine(info) {
		_ = chmodAt(dir, name, info.Mode|ownerRWX)
	}
}

func (t *destTree) makeWritable(path string) {
	_ = t.at(path, func(dir *directory, name string) error {
		info, err := lookAt(dir.fd, name)
		if err != nil {
			return err
		}
		return t.openUp(path, dir, name, info)
	})
}

// openUp is makeWritable for a directory of the job's, which has a name in parent.
func (t *destTree) openUp(path string, parent *directory, name string, info *storage.Info) error {
	if !isMine(info) {
		return nil
	}
	makeWritable(parent.fd, name, info)
	return t.noteOpened(path, info.Mode)
}

// discardIn removes a staging name from a directory, or else leaves that to the next job.
func (t *destTree) discardIn(path, name string) {
	err := t.dirs.with(path, func(dir *directory) error { return removeHidden(dir.fd, name) })
	staging.NoteRemoval(name, err)
}

func (t *destTree) discard(file storage.Staged) {
	dir, _ := job.Split(file.Path)
	t.discardIn(dir, file.Name)
}

// fail explains an error about an entry, under the path that the user knows the entry by.
func (t *destTree) fail(path, doing string, err error) error {
	if err == nil || storage.IsFatal(err) {
		return err
	}
	if t.renamed != "" {
		path = "."
	}
	return destError(job.Join(orDot(strings.TrimSuffix(t.spec.Dest, "/")), path), doing, err)
}

func (t *destTree) noticeOnce(topic, path, text string) {
	if _, told := t.noticed.LoadOrStore(topic, true); !told {
		t.notice(path, text)
	}
}
