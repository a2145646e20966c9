package posix

import (
	"context"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"strings"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"haul/internal/job"
)

// A source that is being removed is first renamed to .haul-removing-1-HEX-NAME, where 1 is the version
// of this format and NAME is its own. HEX is 8 random digits, and then 8 of a hash of those and NAME.
// If that would be too long, NAME is left out and names a directory, in which the file keeps its name.
//
// This is no staging name, so what a crash leaves is never swept away: RestoreRemoved renames it back.
const (
	asidePrefix = ".haul-removing-1-"
	asideDigits = 16
)

func asideName(random, name string) string {
	return fmt.Sprintf("%s%s%08x-%s", asidePrefix, random, uint32(xxh3.HashString(random+name)), name)
}

func newAsideName(name string) string { return asideName(fmt.Sprintf("%08x", rand.Uint32()), name) }

// parseAsideName returns the name that a file had, which is empty for a directory that holds one.
func parseAsideName(aside string) (name string, ok bool) {
	rest, ok := strings.CutPrefix(aside, asidePrefix)
	if !ok || len(rest) <= asideDigits {
		return "", false
	}
	name = rest[asideDigits+1:]
	return name, aside == asideName(rest[:asideDigits/2], name)
}

// moveAside returns the path, relative to dir, under which a file now lies.
func moveAside(dir int, name string) (aside string, err error) {
	aside = newAsideName(name)
	err = renameAt(dir, name, aside)
	if !isErrno(err, unix.ENAMETOOLONG) {
		return aside, err
	}
	holder := newAsideName("")
	if err := makeDir(dir, holder, ownerRWX); err != nil {
		return "", err
	}
	aside = holder + "/" + name
	err = renameAt(dir, name, aside)
	if err != nil {
		removeHolder(dir, aside)
	}
	return aside, err
}

// removeHolder removes the directory that a file was set aside in, if there is one and it is empty.
func removeHolder(dir int, aside string) {
	if holder, _, held := strings.Cut(aside, "/"); held {
		_ = unlinkAt(dir, holder, unix.AT_REMOVEDIR)
	}
}

// putBack undoes moveAside. If a writer has used the name again, the file gets that name with a suffix.
func putBack(dir int, aside, name string) error {
	err := renameUnlessTaken(dir, aside, name)
	if isErrno(err, unix.EEXIST) {
		err = renameAt(dir, aside, withTimeSuffix(name))
	}
	removeHolder(dir, aside)
	return err
}

func renameUnlessTaken(dir int, from, to string) error {
	err := linkAt(dir, from, dir, to)
	if err == nil {
		return unlinkAt(dir, from, 0)
	}
	taken, lookErr := lookAt(dir, to)
	if isErrno(lookErr, unix.ENOENT) { // The storage has no hard links.
		return renameAt(dir, from, to)
	}
	// A crash may have come between the two steps above.
	if own, err := lookAt(dir, from); err == nil && lookErr == nil && own.ID == taken.ID {
		return unlinkAt(dir, from, 0)
	}
	return unix.EEXIST
}

// restoreEntry renames back an entry that has been set aside. If that fails, the job copies it as an ordinary file.
func restoreEntry(dir *directory, entry fs.DirEntry) {
	name, isAside := parseAsideName(entry.Name())
	if isAside && name != "" && !entry.IsDir() && dir.checkChange(name) == nil {
		_ = putBack(dir.fd, entry.Name(), name)
	} else if isAside && name == "" && entry.IsDir() {
		restoreHeld(dir, entry.Name())
	}
}

func restoreHeld(dir *directory, holder string) {
	fd, err := openAt(dir.fd, holder, searchOnly|unix.O_NOFOLLOW, 0)
	if err != nil {
		return
	}
	defer closeQuietly(fd)
	for entry := range entriesIn(fd) {
		if dir.checkChange(entry.Name()) == nil {
			_ = putBack(dir.fd, holder+"/"+entry.Name(), entry.Name())
		}
	}
	removeHolder(dir.fd, holder+"/")
}

// RestoreRemoved implements storage.Trees.
func (e *Export) RestoreRemoved(ctx context.Context, spec *job.Spec) error {
	restored := make(map[string]bool)
	for _, operand := range sourcePaths(spec) {
		if e.checkOperand(operand) != nil {
			continue
		}
		info, err := e.stat(e.fd, operand)
		dir, recursive := operand, true
		if err != nil || info.Kind != job.Dir {
			// A root goes before its members, so only a set without one can have a member set aside.
			dir, _ = splitOperand(operand)
			recursive = spec.Sets != nil && err != nil
		}
		if deep, done := restored[dir]; done && (deep || !recursive) {
			continue
		}
		restored[dir] = recursive
		if err := e.restoreIn(ctx, dir, recursive); err != nil {
			return err
		}
	}
	return nil
}

// sourcePaths returns a job's operands, or the roots of its sets.
func sourcePaths(spec *job.Spec) (paths []string) {
	if spec.Sets != nil {
		return spec.Sets.Roots
	}
	for _, op := range spec.Operands {
		paths = append(paths, orDot(op.Path))
	}
	return paths
}

func (e *Export) restoreIn(ctx context.Context, operand string, recursive bool) error {
	spec := &job.Spec{Mode: job.Sync, Operands: []job.Operand{{Path: operand, Name: "."}}, Recursive: true}
	if !recursive {
		spec.Rules = []job.Rule{{Pattern: "*/"}}
	}
	source, err := e.newSource(spec, nil)
	if err != nil {
		return nil
	}
	defer source.Close()
	walk := &dirWalk{source: source, visit: func(dir *directory) (func(fs.DirEntry) error, error) {
		return func(entry fs.DirEntry) error {
			restoreEntry(dir, entry)
			return nil
		}, nil
	}}
	return walk.run(ctx)
}
