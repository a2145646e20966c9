package fileops

import (
	"cmp"
	"context"
	"errors"
	"path"
	"strings"

	"haul/internal/job"
	"haul/internal/storage"
)

// operand is a path as the user has named it.
type operand struct {
	// dir is empty, or ends in a slash. It is not cleaned, since ".." may follow a symlink.
	dir, name string
	// namesDir says that the path ends in a slash.
	namesDir bool
	// info is what has the name, once that has been looked up. It is nil if nothing does.
	info *storage.Info
}

func parseOperand(text string) *operand {
	trimmed := strings.TrimRight(text, "/")
	op := &operand{namesDir: trimmed != text}
	op.dir, op.name = path.Split(trimmed)
	if trimmed == "" {
		op.dir = text
	}
	return op
}

func (op *operand) path() string { return op.dir + op.name }

// isDots reports whether the operand has no name of its own in a directory, as "/", "." and "a/.." have none.
func (op *operand) isDots() bool { return op.name == "" || op.name == "." || op.name == ".." }

func (op *operand) isDir() bool { return op.info != nil && op.info.Kind == job.Dir }

// dirs opens the directories that hold the operands. It keeps one open at a time, since there may be very many.
type dirs struct {
	backend          storage.Backend
	dryRun, expanded bool
	notice           func(path, text string)

	// current is the tree at the directory path, or nil.
	current storage.WriteFS
	path    string
	// unsynced says that current has changes which wait for its Sync.
	unsynced bool
	// volatile says that some storage has turned out to be unable to sync.
	volatile bool
}

// errNoDir means that a path leads to no directory.
var errNoDir = errors.New("there is no such directory")

// open returns the tree at a directory, which serves until the next call. It fails with errNoDir if there is none.
func (d *dirs) open(ctx context.Context, dir string) (storage.WriteFS, error) {
	if d.current != nil && d.path == dir {
		return d.current, nil
	}
	if err := d.flush(ctx); err != nil {
		return nil, err
	}
	d.close()
	tree, err := openTree(ctx, d.backend, &job.Spec{Dest: dir, DryRun: d.dryRun, NamesOnly: true}, d.notice)
	if err != nil {
		return nil, err
	}
	d.current, d.path = tree, dir
	return tree, nil
}

// openTree opens and begins the destination of a spec that has no operands yet. It fails with errNoDir if that is no directory.
func openTree(ctx context.Context, backend storage.Backend, spec *job.Spec, notice func(path, text string)) (storage.WriteFS, error) {
	spec.Dest = cmp.Or(spec.Dest, ".")
	spec.Operands = []job.Operand{{Name: job.Unnamed}}
	tree, err := backend.OpenDest(ctx, spec, false)
	if err != nil {
		return nil, err
	}
	var top *storage.Info
	err = tree.Begin(ctx, []job.Origin{{Dir: true}}, notice)
	if err == nil {
		top, err = tree.Stat(ctx, ".")
	}
	// Begin refuses a file as wrong usage.
	if errors.Is(err, job.ErrUsage) || err == nil && (top == nil || top.Kind != job.Dir) {
		err = errNoDir
	}
	if err != nil {
		tree.Close()
		return nil, err
	}
	return tree, nil
}

// lookUp sets an operand's info. It follows the symlinks in the directory's path, and not the name itself.
func (d *dirs) lookUp(ctx context.Context, op *operand) error {
	tree, err := d.open(ctx, op.dir)
	if errors.Is(err, errNoDir) {
		return nil
	} else if err != nil {
		return err
	}
	op.info, err = tree.Stat(ctx, op.name)
	return err
}

// find is lookUp for an operand that is to lose its name. The verb says how, as "removed" does.
func (d *dirs) find(ctx context.Context, op *operand, verb string) error {
	if op.isDots() {
		return &job.Error{
			Code: job.ErrRefused, Cause: `the top of a file system or of an export, "." and ".." are never ` + verb,
			Remedy: "name what is in it, or give the directory by its own name",
		}
	}
	switch err := d.lookUp(ctx, op); {
	case err != nil:
		return err
	case op.info == nil:
		return missing(op.path(), d.expanded)
	case op.info.LeadsToSecret:
		return errHoldsSecret
	case op.namesDir && !op.isDir():
		return job.Usage("it is a "+op.info.Kind.String()+", and the final slash asks for a directory", "leave the slash out")
	}
	return nil
}

var errHoldsSecret = &job.Error{Code: job.ErrRefused, Cause: "it holds the server's own files or leads to them, and stays", Remedy: "name the other things in it"}

// changed notes that names have come or gone in a directory of the open tree. That is durable after flush.
func (d *dirs) changed(ctx context.Context, dir string) error {
	if d.dryRun {
		return nil
	}
	d.unsynced = true
	return d.current.SyncDir(ctx, dir)
}

// flush completes the syncs of the open tree. Its failure concerns all changes, and so is fatal.
func (d *dirs) flush(ctx context.Context) error {
	if d.current == nil {
		return nil
	}
	var err error
	if d.unsynced {
		d.unsynced = false
		err = d.current.Sync(ctx)
	}
	d.volatile = d.volatile || !d.current.Caps().Durable
	if err != nil {
		return storage.Fatal(job.AsError(err))
	}
	return nil
}

func (d *dirs) durable() bool { return !d.dryRun && !d.volatile }

func (d *dirs) close() {
	if d.current != nil {
		d.current.Close()
		d.current = nil
	}
}
