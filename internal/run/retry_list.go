package run

import (
	"path"
	"slices"
	"strings"

	"haul/internal/job"
)

// A list of files is relative to one source, whose contents then land in the destination itself. A copy without a list puts
// each source under its own name. So that the same command can retry its failures, their list says where they belong.

// maxRetried is the most failures that become sources of their own. With more, going through the whole sources is as quick.
const maxRetried = 10_000

// isRetry reports whether the job's list is that of the failures of such a copy.
func (t task) isRetry() bool {
	return t.Mode == job.Copy && t.selection != nil && t.selection.Within != ""
}

// failuresWithin returns the filter.Selection.Within for the list of this job's failures.
func (t task) failuresWithin() string {
	switch {
	case t.isRetry():
		return t.selection.Within
	case t.Mode != job.Copy || t.Selected:
		return ""
	case len(t.Sources) > 1 || t.Sets || t.hasWildcards():
		return "."
	}
	if name := t.nameOf(t.Sources[0]); name != "." {
		return name
	}
	return ""
}

// asRetry takes a task that isRetry and is no longer Selected, and returns one that needs no list.
// Each failure becomes a source that keeps its path. Where that cannot be, the sources that hold a failure are taken whole.
func (t task) asRetry() (task, error) {
	list := t.selection
	t.selection, t.literal = nil, true
	byName := make(map[string]Location)
	for _, source := range t.Sources {
		name := t.nameOf(source)
		if _, taken := byName[name]; taken || name == "." || t.Sets || t.Relative { // A path does not show its source.
			return t, nil
		}
		byName[name] = source
	}
	var failures []Location
	holdsFailure, exact := make(map[Location]bool), true
	err := list.Each(func(listed string) error {
		name, below, _ := strings.Cut(job.Join(list.Within, listed), "/")
		source, known := byName[name]
		if !known && name != "." {
			return Usage("{FilesFrom} lists the failures of a copy of {0}, which is none of the sources", "give the sources of that copy", name)
		}
		holdsFailure[source] = true
		exact = exact && below != "" && len(failures) < maxRetried
		if exact {
			parent, _ := path.Split(strings.TrimRight(source.Path, "/"))
			failures = append(failures, source.At(keptPath(parent, name+"/"+below)))
		}
		return nil
	})
	switch {
	case err != nil || len(holdsFailure) == 0 || holdsFailure[Location{}]: // The last is for a list that names all of the job.
		return t, err
	case len(t.Sources) > 1 && t.Dest.Path != "": // It must not become the new name of the one file that is left.
		t.Dest.Path = strings.TrimSuffix(t.Dest.Path, "/") + "/"
	}
	if exact {
		t.Sources, t.Relative, t.KeepNamedLinks, t.MissingFailsAlone = failures, true, true, true
	} else {
		t.Sources = slices.DeleteFunc(slices.Clone(t.Sources), func(source Location) bool { return !holdsFailure[source] })
	}
	return t, nil
}

// keptPath returns the path of a source of which a job that is Relative keeps the second part. The parent is empty, or ends in a slash.
func keptPath(parent, kept string) string {
	for strings.Contains(parent, "/./") {
		parent = strings.ReplaceAll(parent, "/./", "/")
	}
	if parent == "" {
		parent = "./"
	}
	return parent + "./" + kept
}
