package store

import (
	"sync"

	"golang.org/x/sys/unix"

	"haul/internal/job"
)

// A device, socket or pipe that a scan comes across is skipped with a notice. One that
// the user has named was asked for, so the job must not succeed without it.
var (
	// ErrNamedSpecial is the failure of a device, socket or pipe that is an operand, or in a list of files.
	ErrNamedSpecial = &job.Error{
		Code:   job.ErrUsage,
		Cause:  "the source is a device, socket or pipe, which haul does not read",
		Remedy: "save its contents to a file and name that, or leave it out",
	}
	errNamedDescriptor = &job.Error{
		Code:   job.ErrUsage,
		Cause:  "the source is an open descriptor or a file of the kernel's, which haul does not read",
		Remedy: "save its contents to a file and name that, or leave it out",
	}
)

// descriptorDir identifies the directory of this process's open descriptors. It is nil if there is none.
var descriptorDir = sync.OnceValue(func() *Item {
	for _, path := range []string{"/proc/self/fd", "/dev/fd"} {
		if item, err := statAt(unix.AT_FDCWD, path, 0); err == nil {
			return item
		}
	}
	return nil
})

// inProcessFiles reports whether a file lies on the file system that shows processes and their descriptors.
func inProcessFiles(id fileID) bool {
	dir := descriptorDir()
	return dir != nil && id.device == dir.id.device
}

// readsFiles is false for a listing that only describes names.
func (s *Source) readsFiles() bool { return s.spec.Mode != job.List || s.spec.Algorithm != "" }

// checkReadable refuses an operand that is no directory and has no contents to copy. Own is
// what has the operand's name in dir, and target what that leads to, or nil if it leads nowhere.
//
// A symlink is refused as what it leads to. Whoever names /dev/stdin or /dev/mapper/home wants
// the data, and a copy of the link would replace the destination's file with nothing of use.
func (s *Source) checkReadable(dir *directory, own, target *Item) *job.Error {
	switch {
	case !s.readsFiles():
		return nil
	case target != nil && target.Kind == job.Special:
		return ErrNamedSpecial
	case target != nil && inProcessFiles(target.id): // Its size is given as 0, whatever it holds.
		return errNamedDescriptor
	case own.Kind == job.Symlink && !s.spec.Follow && s.export.passesDescriptor(dir.fd, own, maxSymlinks):
		return errNamedDescriptor
	}
	return nil
}

// passesDescriptor reports whether a symlink in dir is a descriptor's, or leads to one within so many links.
func (e *Export) passesDescriptor(dir int, link *Item, links int) bool {
	if inProcessFiles(link.id) {
		return true
	}
	parent, name := splitOperand(link.Target)
	fd, err := e.open(dir, parent, searchOnly)
	if err != nil {
		return false
	}
	defer closeQuietly(fd)
	if id, err := identify(fd); err == nil && inProcessFiles(id) {
		return true
	}
	next, err := lookAt(fd, name)
	return err == nil && next.Kind == job.Symlink && links > 0 && e.passesDescriptor(fd, next, links-1)
}

// statNamed is Stat for a path that the user has named.
func (s *Source) statNamed(path string) *Item {
	if op := s.byName[path]; op != nil && op.refusal != nil {
		return unreadable(path, "read", op.refusal)
	}
	item := s.Stat(path)
	if item.Kind == job.Special && s.readsFiles() {
		return unreadable(path, "read", ErrNamedSpecial)
	}
	return item
}
