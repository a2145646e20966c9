package swap

import "haul/internal/job"

// isOmitted reports whether a path is, or lies behind, a symlink that the job skips. Like an excluded member, it makes its set partial.
// A table that fails here fails for the evaluation's next lookup too.
func (e *evaluator) isOmitted(path string) bool {
	for e.env.Spec.Omit.Symlinks && path != "." {
		if name, _ := e.env.Listing.Name(path); name.IsListed() {
			_, accepted, _ := e.listed.get(path)
			return !name.IsDir() && !accepted
		}
		path, _ = job.Split(path)
	}
	return false
}
