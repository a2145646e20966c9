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

// setTree lets the engine keep roots behind their members. What is known to
// equal the source is read there, so only old versions are read from the server.
type setTree struct{ dest *Dest }

// Tree reads the destination, after Begin.
func (d *Dest) Tree(ctx context.Context) storage.Tree { return setTree{d} }

func (setTree) Close() {}

func (setTree) Locate(name string) (string, error) {
	if name = path.Clean(name); !job.ValidPath(name) {
		return "", fileset.ErrOutside
	}
	return name, nil
}

func (t setTree) find(at string) (*node, error) {
	n, err := t.dest.find(at)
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
	return n.item(at), nil
}

func (t setTree) Open(at string) (fileset.File, error) {
	n, err := t.find(at)
	if err != nil {
		return nil, err
	} else if n.Kind != job.File || n.Size < 0 {
		return nil, fileset.ErrOutside
	}
	if len(n.Origin) > 0 {
		if file := t.dest.openOrigin(string(n.Origin), n.Size, n.Time); file != nil {
			return file, nil
		}
	}
	reader, err := t.dest.Open(context.TODO(), n.item(at))
	return contents{reader, n.Size}, err
}

func (t setTree) List(dir string, each func(name string, isDir bool) error) error {
	if _, err := t.find(dir); err != nil {
		return err
	}
	return t.dest.List(context.TODO(), dir, func(name string) error {
		n, err := t.dest.catalog.get(dir, name)
		if n == nil || n.Kind == job.Special {
			return err
		}
		return each(name, n.Kind == job.Dir)
	})
}

// openOrigin returns nil unless the source still has this version of a file.
func (d *Dest) openOrigin(at string, size int64, modified job.Time) fileset.File {
	if item := d.source.Stat(context.TODO(), at); item.Kind == job.File && item.Size == size && item.ModTime.Sec == modified.Sec && !item.Offline {
		if reader, err := d.source.Open(context.TODO(), item); err == nil {
			return contents{reader, size}
		}
	}
	return nil
}

// contents is a fileset.File.
type contents struct {
	reader storage.Reader
	size   int64
}

func (c contents) Size() int64 { return c.size }

func (c contents) Close() error {
	c.reader.Close()
	return nil
}

func (c contents) ReadAt(p []byte, offset int64) (int, error) {
	if offset < 0 {
		return 0, fs.ErrInvalid
	}
	n := int(min(int64(len(p)), max(c.size-offset, 0)))
	if n > 0 {
		if _, err := c.reader.ReadAt(p[:n], offset); err != nil {
			return 0, err
		}
	}
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}
