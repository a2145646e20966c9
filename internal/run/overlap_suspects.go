package run

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path"

	"golang.org/x/sync/errgroup"

	"haul/internal/job"
	"haul/internal/overlap"
)

// requestsAtOnce is how many logins the search for suspects has at a time. FTP servers allow only a few.
const requestsAtOnce = 4

// checkSuspects fails if the job would write one file of its source over another, or if that cannot be ruled out.
// It lists only what the job copies, and nothing at the destination.
func (o *operation) checkSuspects(ctx context.Context, operandsApart bool) error {
	suspects := &overlap.Suspects{Dest: cmp.Or(o.Dest.Path, "."), Checksum: o.spec.Checksum, OperandsApart: operandsApart}
	defer suspects.Close()
	err := inParallel(ctx, o.sourceGroups(), func(ctx context.Context, sources []Location) error {
		return o.addSuspects(ctx, sources, suspects)
	})
	if err != nil {
		return err
	}
	all, err := suspects.All()
	if err != nil {
		return err
	}
	return inParallel(ctx, all, o.checkSuspect)
}

func inParallel[T any](ctx context.Context, items []T, do func(context.Context, T) error) error {
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(requestsAtOnce)
	for _, item := range items {
		if running.Err() == nil {
			group.Go(func() error { return do(running, item) })
		}
	}
	return cmp.Or(group.Wait(), ctx.Err())
}

// sourceGroups divides the sources into those that one listing can take. Only sets share one.
func (o *operation) sourceGroups() (groups [][]Location) {
	ofBase := make(map[string]int)
	for _, source := range o.Sources {
		base := cmp.Or(o.Base, dirOf(source.Path))
		i, known := ofBase[base]
		if !known || !o.Sets {
			i, ofBase[base] = len(groups), len(groups)
			groups = append(groups, nil)
		}
		groups[i] = append(groups[i], source)
	}
	return groups
}

// dirOf is path.Dir, except that it leaves each ".." for the storage to resolve.
func dirOf(file string) string {
	dir, _ := path.Split(file)
	return dir + "."
}

func (o *operation) addSuspects(ctx context.Context, sources []Location, suspects *overlap.Suspects) error {
	err := o.listCopied(ctx, sources, o.Follow, func(part overlap.Part, e job.Entry) error {
		if len(o.Sources) == 1 && part.Path == "." && e.Path == baseName(sources[0]) { // The destination may be a file's new name.
			suspects.AddLink(sources[0].Path, o.Dest.Path, e.Target)
		}
		return suspects.Add(part, e)
	})
	if RanToEnd(err) && o.Follow {
		err = o.listCopied(ctx, sources, false, func(part overlap.Part, e job.Entry) error {
			if e.Kind == job.Symlink {
				suspects.AddFollowed(part, e)
			}
			return nil
		})
	}
	if RanToEnd(err) || errors.Is(err, job.ErrNoSource) { // The job reports these itself.
		return nil
	}
	return err
}

// listCopied lists what the job takes from a group of sources.
func (o *operation) listCopied(ctx context.Context, sources []Location, follow bool, each func(overlap.Part, job.Entry) error) error {
	source := sources[0]
	t := o.sideTask(source, false)
	t.Follow, t.Recursive, t.selection = follow, o.spec.Recursive, o.selection
	part, listed := overlap.Part{Dir: cmp.Or(source.Path, "."), Path: "."}, false
	add := func(e job.Entry) error {
		listed = true
		return each(part, e)
	}
	asSelected := func(spec *job.Spec) { spec.Selected = o.Selected }
	switch {
	case o.Sets:
		t.Sources, t.Sets, t.Base, t.Members, t.AllowIncomplete = sources, true, o.Base, o.Members, o.AllowIncomplete
		part.Dir = cmp.Or(o.Base, dirOf(source.Path))
		return t.list(ctx, asSelected, add)
	case o.Selected, o.Mode == job.Sync:
		return t.list(ctx, asSelected, add)
	case o.Recursive, o.Dirs == job.ShallowDirs:
		t.Sources, part.Path = []Location{source.At(part.Dir + "/.")}, o.nameOf(source)
		err := t.list(ctx, asSelected, add)
		if listed || !errors.Is(err, job.ErrNoSource) {
			return err
		}
	}
	parent, _ := job.Split(o.nameOf(source))
	t.Sources, t.Recursive, part = sources, false, overlap.Part{Dir: dirOf(source.Path), Path: parent}
	return t.list(ctx, asSelected, add)
}

var errLookalike = errors.New("it holds a file just like one of the source under the name of another, and no marker can tell them apart")

// checkSuspect asks a marker. Without one, the two files are apart if they differ.
func (o *operation) checkSuspect(ctx context.Context, s overlap.Suspect) error {
	source, destDir := o.Sources[0].At(s.Source), o.Dest.At(dirOf(s.Dest))
	if s.Linked { // A symlink may lead anywhere, and no marker is made there without cause.
		alike, err := o.holds(ctx, destDir, source, s)
		if !alike {
			return err
		}
	}
	same, err := overlap.IsSameDir(ctx, o.treeAt(source.At(dirOf(s.Source)), false), o.treeAt(destDir, true))
	if same {
		return errOverlap
	}
	if err == nil {
		return nil
	}
	alike, err := o.holds(ctx, destDir, source, s)
	if alike {
		return errLookalike
	}
	return err
}

// holds reports whether a directory has a file of the source, by name and version. A dry run shows that even to a login that may not list.
func (o *operation) holds(ctx context.Context, dir, file Location, s overlap.Suspect) (bool, error) {
	t := o.sideTask(file, false)
	t.Caller, t.OnEvent = o.Caller, nil
	t.Mode, t.Dest, t.DryRun, t.Rules = job.Copy, dir, true, nil
	t.Follow, t.Checksum = o.Follow || s.Linked, s.SameVersion
	t.Relay, t.Clear, t.Via, t.Bind, t.Transport = o.Relay, o.Clear, o.Via, o.Bind, o.Transport
	summary, err := t.transfer(ctx)
	// A job's credential may not look where its job does not go, and that is no evidence of what lies there.
	if errors.Is(err, job.ErrConnection) || err != nil && job.AsError(err).Topic == job.OutsideJob {
		return false, err
	}
	// A destination refuses a file that it recognises by its inode. Other errors say that one of the two is missing or out of reach.
	alike := summary.Skipped > 0 || errors.Is(err, job.ErrUsage)
	return alike && (!s.Linked || o.isRegular(ctx, file)), nil
}

// isRegular reports whether a symlink's target is a regular file. It assumes so if the server is lost.
func (o *operation) isRegular(ctx context.Context, file Location) (regular bool) {
	t := o.sideTask(file, false)
	t.Follow, t.Rules = true, nil
	err := t.list(ctx, func(*job.Spec) {}, func(e job.Entry) error {
		regular = e.Kind == job.File && e.Path == path.Base(file.Path)
		return fs.SkipAll
	})
	return regular || errors.Is(err, job.ErrConnection)
}
