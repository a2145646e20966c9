package posix

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/storage"
)

// This file finds the top of a destination, and checks that it and the directories in it stay in place.

// chooseTop sets topPath. If the destination is the new name of the job's one file, the top is its directory.
func (t *destTree) chooseTop(origins []job.Origin) error {
	path := orDot(t.spec.Dest)
	t.topPath = path
	if err := t.export.checkOperand(path); err != nil {
		return err
	}
	parent, last := splitOperand(path)
	if len(origins) != 1 || origins[0].Dir || strings.HasSuffix(path, "/") || last == "." || last == ".." {
		return nil
	}
	old, err := t.export.stat(t.export.fd, path)
	switch {
	case errors.Is(err, errEscapes):
		return destError(path, "write", err)
	case err == nil && origins[0].Special && t.mayBeEarlierCopy(path):
		t.topPath, t.renamed = parent, last
	case err == nil && (old.Kind == job.Special || (old.Kind == job.File && linksToDescriptor(t.export.fd, path))):
		return &job.Error{Code: job.ErrUsage, Path: path, Cause: "the destination is a device, socket, pipe or open descriptor", Remedy: "name a file or a directory"}
	case err != nil || old.Kind != job.Dir:
		t.topPath, t.renamed = parent, last
	}
	return nil
}

// mayBeEarlierCopy reports whether path is itself a special file of a type that the job makes.
func (t *destTree) mayBeEarlierCopy(path string) bool {
	own, err := lookAt(t.export.fd, path)
	return err == nil && own.Kind == job.Special && t.spec.Takes(&own.Entry)
}

// linksToDescriptor reports whether path is a link such as /dev/stdout, which a rename would destroy.
func linksToDescriptor(dir int, path string) bool {
	target, _ := readLink(dir, path)
	return strings.HasPrefix(target, "/proc/") || strings.HasPrefix(target, "/dev/fd/")
}

// openTop opens topPath. A job that writes makes what is missing of it.
func (t *destTree) openTop(origins []job.Origin, syncer *syncer) error {
	missing, err := t.openNearest(t.topPath)
	if err != nil {
		return err
	}
	if isFile := t.renamed != ""; t.spec.NeedsParent && (len(missing) > 1 || isFile && len(missing) > 0) {
		return t.spec.NoParent(isFile)
	}
	if err := t.checkOverlap(origins, missing); err != nil {
		return err
	}
	t.topIsNew = len(missing) > 0
	class, caps := capsOf(t.top)
	t.class, t.request = class, caps.Request
	if !t.spec.Writes() || t.spec.NamesOnly {
		if t.spec.ChecksAccess && len(missing) > 0 {
			err = t.checkTopWritable()
		} else if t.spec.ChecksAccess {
			err = t.checkWritable(origins)
		}
		if len(missing) > 0 {
			closeQuietly(t.top)
			t.top = -1
		}
		return err
	}
	if err := syncer.syncTopName(); err != nil {
		return err
	}
	for _, name := range missing {
		if err := t.makeTop(name, syncer); err != nil {
			return err
		}
	}
	return t.checkWritable(origins)
}

// openNearest opens as much of path as exists as the top, and returns the names that do not exist.
func (t *destTree) openNearest(path string) (missing []string, err error) {
	for {
		fd, err := t.export.open(t.export.fd, path, searchOnly)
		if err == nil {
			t.top = fd
			slices.Reverse(missing)
			return missing, nil
		}
		if !isErrno(err, unix.ENOENT) || path == "." {
			return nil, err
		}
		var name string
		path, name = splitOperand(path)
		missing = append(missing, name)
	}
}

// operandFromTop turns a directory that is absolute, or relative to the top, into an operand. On a server, an absolute one begins at the export.
func (t *destTree) operandFromTop(dir string) (operand string, err error) {
	switch {
	case path.IsAbs(dir) && t.export.confined:
		operand = orDot(strings.TrimLeft(dir, "/"))
	case path.IsAbs(dir):
		operand = dir
	case t.export.confined || t.top < 0: // The kernel cannot go up from a top that a dry run has not made.
		operand = path.Join(t.topPath, dir)
	default:
		operand = t.topPath + "/" + dir
	}
	return operand, t.export.checkOperand(operand)
}

// makeTop makes a directory in the top, and moves the top down to it.
func (t *destTree) makeTop(name string, syncer *syncer) error {
	id, err := identify(t.top)
	if err != nil {
		return err
	}
	parent := t.export.directory(t.top, id, ".")
	if err := parent.checkUse(name); err != nil {
		return err
	}
	makeErr := makeDir(t.top, name, 0o777)
	if makeErr != nil && !isErrno(makeErr, unix.EEXIST) {
		return makeErr
	}
	t.dirty.Store(true)
	if err := syncer.syncSoon(parent, "."); err != nil {
		return err
	}
	fd, err := openAt(t.top, name, searchOnly|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	closeQuietly(t.top)
	t.top = fd
	t.madeNames = append(t.madeNames, name)
	if makeErr != nil {
		t.madeNames = nil
	}
	return nil
}

// RemoveUnusedTop implements storage.TopRemover.
func (t *destTree) RemoveUnusedTop(context.Context) {
	up := ".."
	for _, name := range slices.Backward(t.madeNames) {
		parent, err := openAt(t.top, up, searchOnly, 0)
		if err != nil {
			return
		}
		err = unix.Unlinkat(parent, name, unix.AT_REMOVEDIR)
		closeQuietly(parent)
		if err != nil {
			return
		}
		up += "/.."
	}
}

// checkOverlap refuses an operand that is, holds or lies in the place that it goes to.
func (t *destTree) checkOverlap(origins []job.Origin, missing []string) error {
	topID, err := identify(t.top)
	if err != nil {
		return err
	}
	culprit, err := t.readerOf(writtenDir{t.top, withoutLastNames(t.topPath, len(missing)), missing}, origins)
	if err != nil {
		return err
	}
	for i := 0; i < len(origins) && len(missing) == 0 && culprit < 0; i++ {
		name, _, _ := strings.Cut(t.localName(t.spec.TopName(i, origins[i].Dir)), "/")
		places := slices.Concat(origins[i].Lineage, origins[i].Self)
		target, err := lookAt(t.top, name)
		if err == nil && (slices.Contains(places, placeHash(t.spec.ID, target.ID, "")) || slices.Contains(places, placeHash(t.spec.ID, topID, name))) {
			culprit = i
		}
	}
	if culprit >= 0 {
		return storage.Overlapping(t.spec.Dest, orDot(t.spec.Operands[culprit].Path))
	}
	return nil
}

// checkWritable refuses the job at once if no operand can be put in its place.
func (t *destTree) checkWritable(origins []job.Origin) error {
	for i, origin := range origins {
		name, _, isDeep := strings.Cut(t.spec.TopName(i, true), "/")
		if !origin.Dir && !isDeep {
			continue
		}
		if old, err := lookAt(t.top, name); err == nil && old.Kind == job.Dir && (name != "." || isMine(old)) {
			return nil
		}
	}
	return t.checkTopWritable()
}

func (t *destTree) checkTopWritable() error {
	return ignoringEINTR(func() error { return unix.Faccessat(t.top, ".", unix.W_OK|unix.X_OK, 0) })
}

// CheckTop fails if the destination's path no longer leads to the directory that the job writes.
// A job holds its directories open, so it would not notice by itself that one is renamed, as by a
// script that rotates backups. Its files would then not be under the names that were asked for.
func (t *destTree) CheckTop(context.Context, bool) error {
	if t.top < 0 || !t.spec.Writes() && !t.spec.Confirm {
		return nil
	}
	held, err := identify(t.top)
	if err != nil && !isErrno(err, unix.ESTALE, unix.ENOENT) {
		return nil // Storage that fails shows that in the job's own work.
	}
	now, err := t.export.stat(t.export.fd, t.topPath)
	moved := isGone(err) || err == nil && now.ID != held
	if !moved && t.export.confined && len(t.export.paths) > 0 {
		now, err = statAt(unix.AT_FDCWD, t.export.paths[0], 0)
		moved = isGone(err) || err == nil && now.ID != t.export.id
	}
	if !moved {
		return nil
	}
	return &job.Error{
		Code:   job.ErrFailed,
		Path:   orDot(t.spec.Dest),
		Cause:  "the destination was renamed, replaced or removed during the job, so the files are not there",
		Remedy: "run the same command again, and keep other programs from moving it meanwhile",
	}
}

func isGone(err error) bool {
	return isErrno(err, unix.ENOENT, unix.ENOTDIR, unix.ELOOP, unix.ESTALE) || errors.Is(err, errEscapes)
}

// enteredDirs remembers which directory had each path when the job came to it.
type enteredDirs struct {
	mu  sync.Mutex
	ids spill.Table
}

func (e *enteredDirs) add(path string, id storage.FileID) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.ids.Put(path, spill.Value{id.Device, id.Inode})
}

// differs reports whether a path had another directory when the job entered it.
func (e *enteredDirs) differs(path string, id storage.FileID) (bool, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	was, known, err := e.ids.Get(path)
	return known && was != spill.Value{id.Device, id.Inode}, err
}

var errDirReplaced = &job.Error{
	Code:   job.ErrFailed,
	Cause:  "the directory was renamed or replaced at the destination during the job, so its files may not be there",
	Remedy: "run the same command again",
}

// checkEntered fails if the directory that has a path now, and lies in parent, is not the one that the job has filled.
func (t *destTree) checkEntered(path string, parent *directory, id storage.FileID) error {
	differs, err := t.entered.differs(path, id)
	if err != nil || !differs {
		return err
	}
	if !fileSystemOf(parent.fd).inventsInodes {
		return errDirReplaced
	}
	// Such storage keeps the number of a directory only while that is open.
	return t.dirs.with(path, func(held *directory) error {
		if held.id != id {
			return errDirReplaced
		}
		return nil
	})
}
