package storagetest

import (
	"bytes"
	"context"
	"io"
	"io/fs"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/storage"
)

// memoryWriter is a file under a hidden name. It is a storage.Resumed too.
type memoryWriter struct {
	dest   *memoryDest
	entry  *job.Entry
	staged storage.Staged
	node   *node
	// isLink says that the node belongs to an earlier copy too, and must not change.
	isLink bool
	// The Memory's lock guards these. hasData says that the file is worth resuming.
	hasData, ended bool
}

// newWriter gives a file the size of its entry. The caller holds the lock.
func (d *memoryDest) newWriter(e *job.Entry, name hiddenName, n *node) *memoryWriter {
	w := &memoryWriter{dest: d, entry: e, staged: storage.Staged{Path: e.Path, Name: name.String()}, node: n, hasData: len(n.data) > 0}
	if size := e.Size; e.Kind == job.File {
		d.m.change(n, func(c *contents) { c.grow(size) })
	}
	return w
}

// do is Memory.do for a file that has not ended.
func (w *memoryWriter) do(name string, operation func()) error {
	return w.dest.m.do(name, w.staged.Path, func() error {
		if w.ended {
			return fs.ErrClosed
		}
		operation()
		return nil
	})
}

func (w *memoryWriter) WriteAt(p []byte, offset int64) (int, error) {
	if w.isLink {
		return 0, fs.ErrPermission
	}
	data := bytes.Clone(p)
	err := w.do("WriteAt", func() {
		w.hasData = true
		w.dest.m.change(w.node, func(c *contents) {
			c.grow(offset + int64(len(data)))
			copy(c.data[offset:], data)
		})
	})
	if err != nil {
		return 0, err
	}
	return len(p), nil
}

func (w *memoryWriter) Zero(within ranges.Range) error {
	_, err := w.WriteAt(make([]byte, within.Len()), within.Start)
	return err
}

func (w *memoryWriter) CopyFrom(_ storage.Reader, p []byte, offset int64) error {
	_, err := w.WriteAt(p, offset)
	return err
}

func (w *memoryWriter) Checkpoint() error { return w.sync("Checkpoint") }

// sync makes the data and the hidden name durable, and no other name in the directory.
func (w *memoryWriter) sync(op string) error {
	m := w.dest.m
	return m.do(op, w.staged.Path, func() error {
		hidden := w.dest.hiddenPath(w.staged)
		if dir, name := job.Split(hidden); m.find(hidden) == w.node {
			w.node.sync()
			m.find(dir).synced.names[name] = w.node.id
		}
		return nil
	})
}

func (w *memoryWriter) Open() (storage.Reader, error) {
	return &memoryReader{m: w.dest.m, node: w.node, path: w.staged.Path}, nil
}

func (w *memoryWriter) Contents(use func(fileset.Contents)) {
	w.dest.m.mu.Lock()
	data := bytes.Clone(w.node.data)
	w.dest.m.mu.Unlock()
	use(fileset.Bytes(data))
}

func (w *memoryWriter) ID() storage.FileID { return storage.FileID{Inode: uint64(w.node.id)} }

func (w *memoryWriter) Seal() error {
	if w.isLink {
		return nil
	}
	return w.do("Seal", func() { w.node.mode, w.node.modTime = w.entry.Mode, w.entry.ModTime })
}

func (w *memoryWriter) Discard() {
	w.end()
	w.dest.Discard(context.Background(), w.staged)
}

// KeepForResume need not rename the file, since it becomes a leftover when its job is closed.
func (w *memoryWriter) KeepForResume() {
	if hasData := w.end(); !hasData {
		w.Discard()
	}
}

func (w *memoryWriter) end() (hasData bool) {
	w.dest.m.mu.Lock()
	defer w.dest.m.mu.Unlock()
	w.ended = true
	return w.hasData
}

func (w *memoryWriter) OpenKept() (storage.Reader, error) { return w.Open() }

// Keep has nothing to do, since Resume has taken over the very file.
func (w *memoryWriter) Keep(storage.Reader, []byte, int64) error { return nil }

// Synced vouches for nothing, since no record is kept of the checkpoints.
func (w *memoryWriter) Synced(context.Context) ranges.Set { return nil }

// memoryReader reads one node.
type memoryReader struct {
	m    *Memory
	node *node
	path string
	// version is nil for a file that its job is writing.
	version *storage.Info
}

// open opens a version of the file at a path in the Memory.
func (m *Memory) open(file *storage.Info, full string) (storage.Reader, error) {
	r := &memoryReader{m: m, path: file.Path, version: file}
	err := m.do("Open", file.Path, func() error {
		r.node = m.find(full)
		return r.checkVersion()
	})
	if err != nil {
		return nil, err
	}
	return r, nil
}

func (r *memoryReader) checkVersion() error {
	if r.node == nil || r.version != nil && !r.version.SameVersion(r.node.describe(r.path)) {
		return storage.ErrChanged
	}
	return nil
}

func (r *memoryReader) ReadAt(p []byte, offset int64) (n int, err error) {
	err = r.m.do("ReadAt", r.path, func() error {
		if err := r.checkVersion(); err != nil {
			return err
		}
		if offset+int64(len(p)) > int64(len(r.node.data)) {
			return io.ErrUnexpectedEOF
		}
		n = copy(p, r.node.data[offset:])
		return nil
	})
	return n, err
}

func (r *memoryReader) DataIn(within ranges.Range) (ranges.Set, error) {
	return ranges.Set{within}, nil
}

func (r *memoryReader) Close() error { return nil }
