package posix

import (
	"path"

	"haul/internal/job"
)

// RestrictLinks has the export pass a symlink in an operand only if follows allows that symlink's path. Nor does it
// give a destination's own name to a symlink that it would then pass. It comes before the first job.
func (e *Export) RestrictLinks(follows func(path string) bool) { e.follows = follows }

// checkFollows fails if the symlink with this path may not be passed.
func (e *Export) checkFollows(link string) error {
	if e.follows == nil || e.follows(link) {
		return nil
	}
	return &job.Error{
		Code: job.ErrRefused, Topic: job.OutsideJob, Path: path.Clean(link),
		Cause: "it is a symlink, which the credential of this job does not follow", Remedy: "name the place that it leads to",
	}
}

// checkNewLink refuses a symlink that would take the destination's own name, and so lead the job's next attempt elsewhere.
func (t *destTree) checkNewLink(e *job.Entry) error {
	follows := t.export.follows
	if follows == nil || e.Kind != job.Symlink || t.renamed == "" || !follows(t.spec.Dest) {
		return nil
	}
	return &job.Error{
		Code: job.ErrRefused, Topic: job.OutsideJob,
		Cause: "the source has become a symlink since the job was submitted", Remedy: "submit the job again",
	}
}
