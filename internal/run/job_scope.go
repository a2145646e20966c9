package run

import (
	"context"
	"io/fs"
	"path"

	"haul/internal/access"
	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/wildcard"
)

// This file says what a job does at each of its ends, for its credentials. A new kind of request that a job makes
// must be allowed here and in access.Guard.

func (t task) drains() bool { return t.Draining || t.RemoveSourceFiles }

func (t task) sourceScope(ctx context.Context) (_ *access.SourceScope, err error) {
	scope := &access.SourceScope{Follow: t.Follow, Sets: t.Sets, Removes: t.drains(), Watches: t.Watch}
	scope.Recursive = !t.Sets && (t.Recursive || t.Mode == job.Sync || t.Selected || t.Dirs == job.ShallowDirs)
	for _, source := range t.Sources {
		scope.Operands.Add(source.Path, !t.literal && isPattern(source))
	}
	if t.Sets {
		spec := &job.Spec{Mode: t.Mode}
		if err := t.nameSets(spec); err != nil {
			return nil, err
		}
		scope.Base = spec.Sets.Base
	}
	if t.Selected && t.List != nil {
		t.selection, err = t.readSelection(ctx)
		if err != nil {
			return nil, err
		}
		defer t.selection.Close()
		// A retry is the copy of its sources once more, and its paths come from a scan, which follows no symlink.
		t.Selected = !t.isRetry()
	}
	if err := t.addList(scope); err != nil {
		return nil, err
	}
	return scope, t.addRules(ctx, scope)
}

// addRules ties a scope to the job's filter, if it has one.
func (t task) addRules(ctx context.Context, scope *access.SourceScope) error {
	scope.Rules = filter.AtSource(t.Rules)
	if len(scope.Rules) == 0 {
		return nil
	}
	t, err := t.expandWildcards(ctx)
	if err != nil {
		return err
	}
	scope.Operands.Literal = nil
	for _, source := range t.Sources {
		scope.Operands.Add(source.Path, false)
		scope.Names = append(scope.Names, t.nameOf(source))
	}
	return nil
}

// addList ties a scope to the job's list of files, if it has one.
func (t task) addList(scope *access.SourceScope) (err error) {
	if !t.Selected || t.selection == nil {
		return nil
	}
	scope.ListSum, err = t.selection.Sum()
	scope.OnlyList = t.IsHeldToList()
	if scope.OnlyList {
		scope.Recursive = t.Recursive || t.Mode == job.Sync
	}
	return err
}

// IsHeldToList reports whether the job's credential at its source admits only to its whole list of files.
// A job that drains must be able to retry a part of its list, as the rest is gone. rsync's lists are completed by listings.
func (j Job) IsHeldToList() bool {
	return j.Selected && j.Sources[0].IsHaulURL() && !j.Draining && !j.RemoveSourceFiles && !j.RsyncList
}

func (t task) destScope(ctx context.Context) *access.DestScope {
	scope := &access.DestScope{Path: t.Dest.Path, Deletes: t.deletes(), Confirms: t.drains(), LinkDest: t.LinkDest}
	t.Draining = t.drains()
	if backup := t.EffectiveBackup(); backup != nil {
		scope.BackupDir, scope.DatedBackups = backup.Dir, t.Backup == nil && t.BackupDir == ""
	}
	if scope.DatedBackups {
		scope.BackupDir = path.Dir(scope.BackupDir)
	}
	if t.Sets {
		scope.Names.Add(".", false)
		return scope
	}
	for _, source := range t.Sources {
		name := t.nameOf(source)
		scope.Names.Add(name, !t.literal && isPattern(source) && wildcard.In(name))
	}
	_, lastName := path.Split(t.Dest.Path)
	scope.MayRename = len(t.Sources) == 1 && t.nameOf(t.Sources[0]) != "." && lastName != "" && lastName != "."
	scope.IsLink = scope.MayRename && !t.Follow && t.copiesOneLink(ctx)
	return scope
}

// copiesOneLink reports whether the job's one source is a symlink that is copied as such. The job itself reports a source that cannot be listed.
func (t task) copiesOneLink(ctx context.Context) (isLink bool) {
	t.OnEvent = nil
	t, err := t.expandWildcards(ctx)
	if err != nil || len(t.Sources) > 1 {
		return false
	}
	side := t.sideTask(t.Sources[0], false)
	side.Rules, side.listsTop, side.literal = nil, true, true
	_ = side.list(ctx, func(*job.Spec) {}, func(first job.Entry) error {
		isLink = first.Kind == job.Symlink
		return fs.SkipAll
	})
	return isLink
}
