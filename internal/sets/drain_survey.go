package sets

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"haul/fileset"
	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/storage"
)

// doubt is a file that may be a root, and so name anything in its directory and below.
type doubt struct{ name, cause string }

// surveyTrees reads every root in a plain job's operands, also those that the job leaves out, and the roots beside them.
func (d *drain) surveyTrees(ctx context.Context, export storage.Backend, proofs Proofs) error {
	rules, err := filter.Compile(d.spec.Rules)
	if err != nil {
		return err
	}
	all := &job.Spec{Mode: d.spec.Mode, Operands: d.spec.Operands, Recursive: true}
	source, err := export.OpenSource(ctx, all, nil)
	if err != nil {
		return err
	}
	defer source.Close()
	l, err := newLayout(d.tree, all, source.Origins())
	if err != nil {
		return err
	}
	if err := d.admitAll(ctx, proofs, l.inTree); err != nil {
		return err
	}
	err = l.census(ctx, source, func(item *storage.Info, suspect bool) error {
		if !suspect {
			return nil
		}
		return d.tryRoot(ctx, l.inTree(item.Path), !rules.ExcludesMember(item.Path))
	})
	beside := make(map[string]bool)
	for i, origin := range source.Origins() {
		top := l.tops[all.TopName(i, origin.Dir)]
		if !origin.Dir {
			beside[path.Dir(top)] = true
		} else if above, err := d.tree.Locate(top + "/.."); err == nil && !beside[above] {
			beside[above] = false
		}
	}
	return cmp.Or(err, d.surveyBeside(ctx, beside))
}

// surveySets reads the roots of a job of sets, and those beside them.
func (d *drain) surveySets(ctx context.Context, export storage.Backend, proofs Proofs) error {
	source, err := OpenSource(ctx, export, d.spec)
	if err != nil {
		return err
	}
	defer source.Close()
	var lookErr error
	err = d.admitAll(ctx, proofs, func(entry string) string {
		tree, _, err := source.lookUp(entry)
		lookErr = cmp.Or(lookErr, err)
		return tree.Operand(entry)
	})
	beside := make(map[string]bool)
	for _, base := range source.bases {
		beside[cmp.Or(base.Top(), ".")] = true
	}
	return cmp.Or(err, lookErr, source.roots.each(func(root, _ string) error {
		tree, _, err := source.lookUp(root)
		beside[path.Dir(tree.Operand(root))] = true
		return err
	}), d.surveyBeside(ctx, beside))
}

// admitAll also tries each candidate as a root, so that none goes as a plain file.
func (d *drain) admitAll(ctx context.Context, proofs Proofs, inTree func(entry string) string) error {
	err := proofs(func(entry string, version uint64) error {
		if !job.ValidPath(entry) {
			return job.Violation("it vouches for %q, which is no name in the job", entry)
		}
		return cmp.Or(context.Cause(ctx), d.admit(inTree(entry), version))
	})
	if err != nil {
		return err
	}
	return d.candidates.each(func(name, _ string) error { return d.tryFile(ctx, name, true) })
}

// surveyBeside reads the roots in directories. Of one that holds none of the job's files,
// which the map marks as false, it opens only what is named like a root.
func (d *drain) surveyBeside(ctx context.Context, dirs map[string]bool) error {
	for dir, own := range dirs {
		var tryErr error
		err := d.tree.List(dir, func(name string, isDir bool) error {
			if !isDir && (own || fileset.NamedLikeRoot(name)) {
				tryErr = d.tryFile(ctx, path.Join(dir, name), own)
			}
			return tryErr
		})
		if tryErr != nil {
			return tryErr
		} else if err != nil && own {
			return d.tree.Explain(dir, "look for other roots", err)
		}
	}
	return nil
}

// tryFile is tryRoot for what may be no file. A symlink is a root only to a job of sets, which copies it as one.
func (d *drain) tryFile(ctx context.Context, name string, counts bool) error {
	items := namesOf(d.tree, name)
	if len(items) == 2 && d.spec.Sets != nil {
		if _, proven, err := d.proven.Get(d.placeOf(name)); !proven || err != nil {
			return err
		}
		items = items[1:]
	}
	if len(items) == 0 || items[0].Kind != job.File || !(set{tree: d.tree, root: name}).mayBeRoot(items[0]) {
		return context.Cause(ctx)
	}
	return d.tryRoot(ctx, name, counts)
}

// tryRoot reads a root once. One that cannot be read is a doubt, if it counts.
func (d *drain) tryRoot(ctx context.Context, name string, counts bool) error {
	if _, known, err := d.read.Add(d.placeOf(name), spill.Value{}); known || err != nil {
		return err
	}
	root, goes, err := d.check(ctx, name)
	if unread, is := errors.AsType[unreadRoot](err); is {
		if counts && (!errors.Is(unread.error, job.ErrRefused) || fileset.NamedLikeRoot(path.Base(name))) {
			d.doubts = append(d.doubts, doubt{name, job.AsError(unread.error).Cause})
		}
		return nil
	}
	if goes && root.Format != "" {
		d.going = append(d.going, file{path: name, height: root.Height})
	}
	return err
}

// weighDoubts drops those that are members of a set, which they hold back in any case. The rest then apply.
func (d *drain) weighDoubts() error {
	for _, one := range d.doubts {
		if _, isMember, err := d.named.Get(d.placeOf(one.name)); err != nil {
			return err
		} else if !isMember && !d.inDoubt(one.name) {
			d.doubted = append(d.doubted, path.Dir(one.name))
			d.tell(job.SetNotice, one.name, "nothing in its directory or below is removed, as it may name any of that, and "+one.cause+
				"; wait for its writer to finish, move it away, or exclude it", 0)
		}
	}
	return nil
}

func (d *drain) inDoubt(name string) bool {
	return slices.ContainsFunc(d.doubted, func(dir string) bool {
		return dir == "." || strings.HasPrefix(name, strings.TrimSuffix(dir, "/")+"/")
	})
}
