package ftp

import (
	"cmp"
	"context"
	"io"
	"io/fs"
	"path"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/storage"
)

// setTree is the storage.Tree of a Dest, by which a job keeps roots behind their members.
type setTree struct {
	dest *Dest
	ctx  context.Context
}

// Tree reads the destination, after Begin.
func (d *Dest) Tree(ctx context.Context) storage.Tree { return setTree{d, ctx} }

func (setTree) Close() {}

func (setTree) Locate(name string) (string, error) {
	name = path.Clean(name)
	if !job.ValidPath(name) {
		return "", fileset.ErrOutside
	}
	return name, nil
}

func (t setTree) find(at string) (*node, error) {
	n, err := t.dest.dirs.find(t.ctx, at)
	if n == nil {
		return nil, cmp.Or(err, fs.ErrNotExist)
	}
	return n, err
}

func (t setTree) Lstat(at string) (*storage.Info, error) {
	n, err := t.find(at)
	if err != nil {
		return nil, err
	}
	return n.info(at), nil
}

func (t setTree) Open(at string) (fileset.File, error) {
	n, err := t.find(at)
	if err != nil {
		return nil, err
	} else if n.Kind != job.File || n.Size < 0 {
		return nil, fileset.ErrOutside
	}
	return t.dest.contents(t.ctx, t.dest.locate(at), &job.Entry{Path: string(n.Origin), Size: n.Size, ModTime: n.Time}), nil
}

func (t setTree) List(dir string, each func(name string, isDir bool) error) error {
	if _, err := t.find(dir); err != nil {
		return err
	}
	return t.dest.List(t.ctx, dir, func(name string) error {
		n, err := t.dest.catalog.get(dir, name)
		if n == nil || n.Kind == job.Special {
			return err
		}
		return each(name, n.Kind == job.Dir)
	})
}

// contents reads a file on the server that has the size of an entry. If that has a path, the file is known to be its copy.
func (d *Dest) contents(ctx context.Context, onServer string, e *job.Entry) fileset.File {
	var file storage.Reader
	if e.Path != "" && d.originals != nil {
		file = d.originals(ctx, e)
	}
	if file == nil {
		file = &reader{client: d.client, ctx: ctx, file: onServer, size: e.Size}
	}
	return struct {
		*io.SectionReader
		io.Closer
	}{io.NewSectionReader(file, 0, e.Size), file}
}
