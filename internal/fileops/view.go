package fileops

import (
	"context"
	"path"
	"slices"
	"strings"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/sets"
	"haul/internal/sets/search"
	"haul/internal/storage"
)

// view is the storage around the operands, as the readers of sets see it. It is safe for concurrent use, but for its searches.
type view interface {
	storage.Tree
	// pathOf returns the view's path for an operand, and operandOf is its inverse.
	pathOf(op *operand) string
	operandOf(path string) string
	// place is the same for all paths that lead to one name in one directory. It is empty if it cannot be found out.
	place(path string) string
	// mayBeRoot is false for an entry that is not worth reading as a root.
	mayBeRoot(path string, info *storage.Info) bool
	// searchAround calls found for the possible roots in and above the directory that holds a path. It looks in each directory once.
	searchAround(ctx context.Context, path string, isDir bool, found func(root string) error) error
	// searchWithin calls found for the files that are named as roots are, in a directory and all those below it.
	searchWithin(ctx context.Context, dir string, found func(root string) error) error
	// workers is how many files are best read at once.
	workers() int
}

// openView returns a view that takes in all the operands. It returns nil if the back end cannot read sets.
func openView(ctx context.Context, backend storage.Backend, operands []*operand, notice func(path, text string)) (view, error) {
	trees := backend.Optional().Trees
	if trees == nil {
		return openListedView(ctx, backend, operands)
	}
	tree := trees.OpenTree(ctx, storage.TreeOptions{Offline: &storage.OfflineRules{}}) // Nothing is recalled from tape.
	v := &wholeView{SetTree: tree, finder: search.NewTreeSearch(tree, nil, nil), notice: notice}
	v.finder.Workers = tree.In(path.Dir(v.pathOf(operands[0]))).Caps().IO
	return v, nil
}

// wholeView is the view of a back end that has Trees. It recognises roots by their contents.
type wholeView struct {
	storage.SetTree
	finder *search.TreeSearch
	notice func(path, text string)
	// toldOfTape says that the user has had the notice about offline roots.
	toldOfTape bool
}

func (v *wholeView) Close() {
	v.finder.Close()
	v.SetTree.Close()
}

func (v *wholeView) workers() int                 { return v.finder.Workers }
func (v *wholeView) operandOf(path string) string { return path }

func (v *wholeView) pathOf(op *operand) string {
	resolved, err := sets.Resolve(v.SetTree, op.path())
	if err != nil { // The operand has been found, so only a change since then leads here.
		return path.Clean(op.path())
	}
	return resolved
}

func (v *wholeView) place(path string) string {
	place, _ := v.Place(path)
	return place
}

func (v *wholeView) mayBeRoot(file string, info *storage.Info) bool {
	if info.Kind != job.File || info.Offline {
		return info.Kind != job.Dir && fileset.NamedLikeRoot(path.Base(file))
	}
	return info.Size > 0 && search.MayBeRoot(v.SetTree, file, info)
}

// visitor calls found for the files that may be roots.
func (v *wholeView) visitor(found func(string) error) search.Visitor {
	return search.Visitor{
		Matches: func(name string) bool { return search.IsWorthReading(v.SetTree, name) },
		Found: func(name string) error {
			if info, err := v.Lstat(name); err == nil && info.Offline && !v.toldOfTape {
				v.toldOfTape = true
				v.notice(name, "offline files, such as this one, are not recalled to see whether they are roots of sets that lose members")
			}
			return found(name)
		},
	}
}

func (v *wholeView) searchWithin(ctx context.Context, dir string, found func(string) error) error {
	return v.finder.Within(ctx, dir, v.visitor(found))
}

func (v *wholeView) searchAround(ctx context.Context, at string, isDir bool, found func(string) error) error {
	roots := v.visitor(found)
	// The directory that holds a file is the tree that the command names. The one that holds a directory is above that tree.
	dir := path.Dir(at)
	var err error
	if isDir {
		err = v.finder.Far(ctx, []string{dir}, roots)
	} else {
		err = v.finder.In(ctx, dir, roots)
	}
	if err != nil {
		return err
	}
	return v.finder.Above(ctx, dir, roots)
}

// listedView is the view of a back end that has only the Tree of a destination. Opening
// a file may cost a transfer there, so it reads only those that are named as roots are.
type listedView struct {
	storage.Tree
	dest storage.WriteFS
	// top is the directory of dest, without a slash at either end.
	top    string
	finder search.Search
}

// openListedView begins as high up as it can. Such a tree follows no symlink, so it begins below one that leads to the operands.
func openListedView(ctx context.Context, backend storage.Backend, operands []*operand) (view, error) {
	for top := ""; ; {
		dest, err := openTree(ctx, backend, &job.Spec{Dest: top, DryRun: true}, func(string, string) {})
		if storage.IsFatal(err) {
			return nil, err
		}
		lower, canDescend := commonChild(top, operands)
		if err == nil && dest.Optional().Swapper == nil {
			dest.Close()
			return nil, nil
		} else if err == nil {
			v := &listedView{Tree: dest.Optional().Swapper.Tree(ctx), dest: dest, top: top}
			v.finder = search.Search{List: v.list, Workers: dest.Caps().IO}
			if !canDescend || v.showsAll(operands) {
				return v, nil
			}
			v.Close()
		} else if !canDescend {
			return nil, err
		}
		top = lower
	}
}

// fromTop cleans a path on a server, where it cannot climb above the top.
func fromTop(operand string) string { return path.Clean("/" + operand)[1:] }

// below returns what follows a directory in a path.
func below(dir, path string) (rest string, ok bool) {
	if dir == "" {
		return path, true
	}
	return strings.CutPrefix(path, dir+"/")
}

// commonChild returns the directory in top below which all operands lie, if there is one.
func commonChild(top string, operands []*operand) (child string, ok bool) {
	rest, _ := below(top, fromTop(operands[0].path()))
	name, _, _ := strings.Cut(rest, "/")
	child = path.Join(top, name)
	for _, op := range operands {
		if _, ok := below(child, fromTop(op.path())); !ok {
			return "", false
		}
	}
	return child, true
}

func (v *listedView) showsAll(operands []*operand) bool {
	return !slices.ContainsFunc(operands, func(op *operand) bool {
		_, err := v.Lstat(v.pathOf(op))
		return err != nil
	})
}

func (v *listedView) Close() {
	v.finder.Close()
	v.Tree.Close()
	v.dest.Close()
}

func (v *listedView) workers() int                   { return v.finder.Workers }
func (v *listedView) place(path string) string       { return path }
func (v *listedView) operandOf(inside string) string { return path.Join(v.top, inside) }

func (v *listedView) pathOf(op *operand) string {
	inside, _ := below(v.top, fromTop(op.path()))
	return inside
}

func (v *listedView) mayBeRoot(file string, info *storage.Info) bool {
	return info.Kind == job.File && fileset.NamedLikeRoot(path.Base(file))
}

// list passes over a directory that cannot be listed, in which no reader finds a root either.
func (v *listedView) list(_ context.Context, dir string, wanted func(string) bool, each func(string) error) error {
	var eachErr error
	err := v.List(dir, func(name string, isDir bool) error {
		if !isDir && wanted(name) {
			eachErr = each(name)
		}
		return eachErr
	})
	if storage.IsFatal(err) {
		return err
	}
	return eachErr
}

func (v *listedView) searchAround(ctx context.Context, at string, _ bool, found func(string) error) error {
	var dirs []string
	for dir := at; dir != "."; {
		dir = path.Dir(dir)
		dirs = append(dirs, dir)
	}
	return v.finder.Far(ctx, dirs, search.Visitor{Matches: v.isRoot, Found: found})
}

func (v *listedView) searchWithin(ctx context.Context, dir string, found func(string) error) error {
	var inner []string
	err := v.List(dir, func(name string, isDir bool) error {
		if isDir {
			inner = append(inner, path.Join(dir, name))
		}
		return nil
	})
	if storage.IsFatal(err) {
		return err
	}
	err = v.finder.Far(ctx, []string{dir}, search.Visitor{Matches: v.isRoot, Found: found})
	for i := 0; i < len(inner) && err == nil; i++ {
		err = v.searchWithin(ctx, inner[i], found)
	}
	return err
}

func (v *listedView) isRoot(name string) bool {
	file, err := v.Open(name)
	if err != nil {
		return false
	}
	defer file.Close()
	return fileset.IsRoot(path.Base(name), file)
}
