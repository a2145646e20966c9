package run

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"haul/internal/filter"
	"haul/internal/job"
)

// deletes reports whether the job removes what the source lacks.
func (j *Job) deletes() bool { return j.Delete || j.DeleteExcluded }

// checkSelection refuses settings for the choice of entries that cannot be right.
func (j *Job) checkSelection() error {
	switch {
	case j.deletes() && (j.Mode > job.Sync || j.Sets):
		return Usage("only a sync deletes", "use {Sync}")
	case j.Sets && (j.OneFileSystem || j.Relative):
		return Usage("{Sets} takes exactly the members that a root names, so {OneFileSystem} and {Relative} do not apply", "leave them out")
	case j.OneFileSystem && (j.Sources[0].IsForeign() || j.deletes() && j.Dest.IsForeign()):
		return Usage("{OneFileSystem} does not work with an FTP server, which does not show its mounts", "leave it out, and exclude the mount points")
	}
	return nil
}

// nameOperands gives a spec its operands, and the settings that say how they are taken.
// It leaves out each setting that changes nothing for these operands, so that an older haul can still do the job.
func (j *Job) nameOperands(spec *job.Spec) error {
	for _, source := range j.Sources {
		name := j.nameOf(source)
		if slices.Contains(strings.Split(name, "/"), "..") {
			return Usage(`{0} has ".." in the part of its path that is to be kept`, `put "/./" before the part to keep`, source.String())
		}
		spec.Operands = append(spec.Operands, job.Operand{Path: source.Path, Name: name})
	}
	spec.NeedsParent = j.NeedsParent
	if j.Mode != job.Copy || j.Selected {
		return nil
	}
	if !j.Recursive {
		spec.Dirs = j.Dirs
	}
	for i := range spec.Operands {
		op := &spec.Operands[i]
		inside := strings.HasSuffix(op.Path, "/") || strings.HasSuffix(op.Path, "/.")
		op.Contents = inside && op.Name != "." && (j.KeepNamedLinks || spec.Dirs == job.ShallowDirs)
		spec.KeepNamedLinks = spec.KeepNamedLinks || j.KeepNamedLinks && !j.Follow && !inside && op.Name != "."
	}
	spec.MissingFailsAlone = j.MissingFailsAlone
	spec.FirstWins = (j.FirstWins || j.Relative) && spec.NeedsUnion()
	if spec.NestsOperands() && !strings.HasSuffix(spec.Dest, "/") && spec.Dest != "" {
		spec.Dest += "/" // It is not the new name of a file.
	}
	if spec.Delete && j.Recursive && len(spec.Operands) == 1 && spec.Operands[0].Name == "." {
		spec.Mode = job.Sync
	}
	return spec.CheckOperands()
}

// nameOf returns the path that a source has below the destination. It is "." for one that stands for its contents.
func (j *Job) nameOf(source Location) string {
	switch {
	case j.Mode == job.Sync || j.Selected:
		return "."
	case j.Mode != job.Copy || !j.Relative:
		return baseName(source)
	}
	kept := source.Path
	if _, after, isMarked := strings.Cut(kept, "/./"); isMarked {
		kept = after
	} else if source.IsForeign() {
		kept = strings.TrimPrefix(kept, "~/")
	}
	names := slices.DeleteFunc(strings.Split(kept, "/"), func(name string) bool { return name == "" || name == "." })
	return cmp.Or(strings.Join(names, "/"), ".")
}

// baseName is the last name in a source's path. It is "." for a path that ends in "." or "..", and
// for the top of a file system or of a server. As in cp and rsync, those stand for their contents.
func baseName(source Location) string {
	name := path.Base(source.Path)
	if name == ".." || name == "/" {
		return "."
	}
	return name
}

// ListingRules returns the rules for a listing of all that the job may touch at one of its ends, in a form that any haul understands.
func (j *Job) ListingRules(atDest bool) []job.Rule {
	if atDest && (j.DeleteExcluded || slices.ContainsFunc(j.Rules, func(r job.Rule) bool { return r.Side != job.BothSides })) {
		return nil
	}
	return filter.AtSource(j.Rules)
}
