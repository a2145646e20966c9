package run

import (
	"cmp"
	"syscall"

	"haul/internal/job"
)

// umask is the one that the program was started with. It can be read only by setting it, which is safe only before the program has begun to make files.
var umask = func() uint32 {
	mask := syscall.Umask(0o077)
	syscall.Umask(mask)
	return uint32(mask)
}()

// Umask returns the umask that the program was started with.
func Umask() uint32 { return umask }

// completeMetadata adds what the options for metadata need of this host to a spec, and checks them.
func (j *Job) completeMetadata(spec *job.Spec) error {
	if j.Omit.Times && j.Watch {
		return Usage("{Omit.Times} and {Watch} conflict, as each pass would read every file at both ends", "keep the times")
	}
	if j.Chmod != "" {
		spec.Umask = *cmp.Or(j.Umask, &umask)
	}
	return spec.CheckMetadata()
}
