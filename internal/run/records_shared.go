package run

import (
	"cmp"
	"context"
	"path"
	"path/filepath"

	"haul/internal/overlap"
	"haul/internal/record"
)

// pathBelow returns the path that a file of this host has below one of the job's locations, if it lies there.
// A server or an ssh host may share this host's storage, under any path. Only a marker that both hosts see proves that.
func (t task) pathBelow(ctx context.Context, top Location, isDest bool, file string) (below string, isBelow bool) {
	if top.IsLocal() {
		return record.Below(top.Path, file)
	}
	if top.IsForeign() || t.DryRun { // A dry run makes no marker.
		return "", false
	}
	file = record.Resolve(file)
	here := t.treeAt(Location{Path: filepath.Dir(file)}, false)
	for _, dir := range possibleTops(top, file) {
		below, _ = record.Below(dir, file)
		there := t.treeAt(top.At(path.Join(cmp.Or(top.Path, "."), path.Dir(below))), isDest)
		if same, _ := overlap.IsSameDir(ctx, here, there); same { // The job itself reports a host that cannot be reached.
			return below, true
		}
	}
	return "", false
}

// possibleTops returns the directories above a file that a remote location may be, judging by its last name.
// For most jobs there is none, and so they make no further request.
func possibleTops(top Location, file string) (dirs []string) {
	name := baseName(top)
	resolved := record.Resolve(top.Path) // The other host may have the same symlinks as this one.
	for dir := filepath.Dir(file); dir != "/"; dir = filepath.Dir(dir) {
		if name == "." || name == "~" || name == filepath.Base(dir) || dir == resolved {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}
