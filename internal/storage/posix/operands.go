package posix

import (
	"sync"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
)

// errNamedDescriptor fails an operand such as /dev/stdin, which the job must not succeed without.
var errNamedDescriptor = &job.Error{
	Code:   job.ErrUsage,
	Cause:  "the source is an open descriptor or a file of the kernel's, which haul does not read",
	Remedy: "pipe its contents to `haul cp - DST`, or leave it out",
}

// descriptorDir describes the directory of this process's open descriptors, or returns nil if there is none.
var descriptorDir = sync.OnceValue(func() *storage.Info {
	for _, path := range []string{"/proc/self/fd", "/dev/fd"} {
		if info, err := statAt(unix.AT_FDCWD, path, 0); err == nil {
			return info
		}
	}
	return nil
})

// inProcessFiles reports whether a file lies on the file system that shows processes and their descriptors.
func inProcessFiles(id storage.FileID) bool {
	dir := descriptorDir()
	return dir != nil && id.Device == dir.ID.Device
}

// readsFiles is false for a listing that only describes names.
func (s *Source) readsFiles() bool { return s.spec.Mode != job.List || s.spec.Algorithm != "" }

// passesSpecial reports whether a special file that the user has named is left to the receiver, which makes it or skips it.
func (s *Source) passesSpecial(special *storage.Info) bool {
	return s.spec.Takes(&special.Entry) || s.spec.Omit.Forbidden
}

// checkReadable refuses an operand that is no directory and has no contents to copy. Own is
// what has the operand's name in dir, and target what that leads to, or nil if it leads nowhere.
//
// A symlink is refused as what it leads to. Whoever names /dev/stdin or /dev/mapper/home wants
// the data, and a copy of the link would replace the destination's file with nothing of use.
func (s *Source) checkReadable(dir *directory, own, target *storage.Info) *job.Error {
	switch {
	case !s.readsFiles(), own.Kind == job.Special && s.passesSpecial(own):
		return nil
	case target != nil && target.Kind == job.Special:
		return storage.ErrNamedSpecial
	case target != nil && inProcessFiles(target.ID): // Its size is given as 0, whatever it holds.
		return errNamedDescriptor
	case own.Kind == job.Symlink && !s.spec.Follow && s.export.passesDescriptor(dir.fd, own, maxSymlinks):
		return errNamedDescriptor
	}
	return nil
}

// passesDescriptor reports whether a symlink in dir is a descriptor's, or leads to one within so many links.
func (e *Export) passesDescriptor(dir int, link *storage.Info, links int) bool {
	if inProcessFiles(link.ID) {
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
