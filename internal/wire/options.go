package wire

import "haul/internal/job"

// side is a set of the ends of a job.
type side uint8

const (
	atSource side = 1 << iota
	atDest
)

// rsyncOptions are the options of a spec that need FeatureRsyncOptions. An older haul would ignore them,
// so the end that acts on one must have listed the feature. The other end need not.
var rsyncOptions = []struct {
	purpose string
	side    side
	used    func(*job.Spec) bool
}{
	{"stay on one file system", atSource | atDest, func(s *job.Spec) bool { return s.OneFileSystem }},
	{"delete excluded files", atDest, func(s *job.Spec) bool { return s.DeleteExcluded }},
	{"apply a rule at one end only", atSource | atDest, (*job.Spec).HasOneSidedRules},
	{"merge sources, or keep their paths", atSource | atDest, (*job.Spec).NestsOperands},
	{"merge sources of one name", atSource | atDest, func(s *job.Spec) bool { return s.FirstWins }},
	{"carry on without a missing source", atSource | atDest, func(s *job.Spec) bool { return s.MissingFailsAlone && len(s.Operands) > 1 }},
	{"copy a named symlink as a link", atSource, func(s *job.Spec) bool { return s.KeepNamedLinks }},
	{"delete in a copy of named directories", atSource | atDest, func(s *job.Spec) bool { return s.Delete && s.Mode == job.Copy }},
	{"refuse to make the directory above the destination", atDest, func(s *job.Spec) bool { return s.NeedsParent }},
	{"take a directory without its contents", atSource | atDest, func(s *job.Spec) bool { return s.Dirs != job.RefuseDirs }},

	{"skip files by size, or by whether it has them", atDest, func(s *job.Spec) bool { return s.Skip != job.Skip{} }},
	{"compare files without their times", atDest, func(s *job.Spec) bool { return s.SizeOnly }},
	{"replace a newer symlink in an update", atDest, func(s *job.Spec) bool { return s.UpdateFilesOnly }},
	{"link to the files of an earlier copy", atDest, func(s *job.Spec) bool { return len(s.LinkDest) > 0 }},

	{"leave out modes, times or links", atDest, func(s *job.Spec) bool { return s.Omit != job.Omit{} }},
	{"remove its files and keep its symlinks", atSource, func(s *job.Spec) bool { return s.Omit.Symlinks && s.RemovesSources }},
	{"change modes or owners", atDest, func(s *job.Spec) bool { return s.Chmod != "" || s.Chown != "" }},
	{"copy devices, pipes and sockets", atSource | atDest, func(s *job.Spec) bool { return s.Preserve.Specials || s.Preserve.Devices }},

	{"give the checksums for a manifest", atSource | atDest, func(s *job.Spec) bool { return s.Digests }},
}

// optionRequirements returns a requirement for each of the rsyncOptions that the server has to act on.
func (r *Request) optionRequirements() (all []Requirement) {
	server := atSource
	if r.Push {
		server = atDest
	}
	for _, option := range rsyncOptions {
		if option.side&server != 0 && option.used(&r.Spec) {
			all = append(all, Requirement{FeatureRsyncOptions, option.purpose, "leave out that option"})
		}
	}
	return all
}
