package fileops

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"path"
	"strings"

	"haul/fileset"
	"haul/internal/async"
	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/storage"
)

// batchSize is how many entries are looked up, or removed, together.
const batchSize = 1024

// entry is a name that is to be removed.
type entry struct {
	// operand is the index of the operand that it is, or lies in. Its path begins with that one's name.
	operand int
	path    string
	kind    job.Kind
	size    int64
	// height is that of a root, and otherwise 0.
	height int
	// level is the same for neighbours in a log that may be removed at the same time.
	level int
}

// entryLog holds any number of entries.
type entryLog struct{ spill.Log }

func (l *entryLog) add(e *entry) error {
	var record []byte
	for _, number := range [...]int64{int64(e.operand), int64(e.kind), e.size, int64(e.height), int64(e.level)} {
		record = binary.AppendVarint(record, number)
	}
	_, err := l.Append(append(record, e.path...))
	return err
}

func decodeEntry(record []byte) *entry {
	next := func() int64 {
		number, width := binary.Varint(record)
		record = record[width:]
		return number
	}
	e := &entry{operand: int(next()), kind: job.Kind(next()), size: next(), height: int(next()), level: int(next())}
	e.path = string(record)
	return e
}

// eachBatchBackward visits the entries from the last to the first, in batches of one level.
func (l *entryLog) eachBatchBackward(ctx context.Context, visit func([]*entry) error) error {
	var batch []*entry
	err := l.EachBackward(ctx, func(record []byte) error {
		e := decodeEntry(record)
		if len(batch) == batchSize || len(batch) > 0 && batch[0].level != e.level {
			if err := visit(batch); err != nil {
				return err
			}
			batch = nil
		}
		batch = append(batch, e)
		return nil
	})
	if err != nil {
		return err
	}
	return visit(batch)
}

// scan fills the remover's logs, one directory of operands at a time.
func (r *remover) scan(ctx context.Context) error {
	s := &scanner{remover: r}
	for first := 0; first < len(r.operands); first += len(s.byName) {
		s.byName = make(map[string]int)
		dir := r.operands[first].dir
		for i := first; i < len(r.operands) && r.operands[i].dir == dir; i++ {
			s.byName[r.operands[i].name] = i
		}
		if err := s.scanDir(ctx, dir, r.operands[first:first+len(s.byName)]); err != nil {
			return err
		}
	}
	return nil
}

// scanner goes through the operands of one directory breadth first, so that neither a deep tree nor a wide one costs memory.
type scanner struct {
	*remover
	tree storage.WriteFS
	// byName has the index of each operand in the directory.
	byName map[string]int
	// level grows with each step down, and with each directory of operands.
	level int
}

// finding is what the scan has learnt of a path.
type finding struct {
	entry
	info *storage.Info
	// err is the failure to look it up or, if there is an info, to list it.
	err error
}

func (s *scanner) scanDir(ctx context.Context, dir string, operands []*operand) (err error) {
	s.tree, err = s.dirs.open(ctx, dir)
	if err != nil {
		return err
	}
	paths := new(spill.Queue)
	defer func() { paths.Close() }()
	for _, op := range operands {
		if err := paths.Add(op.name); err != nil {
			return err
		}
	}
	for more := true; more && err == nil; s.level++ {
		children := new(spill.Queue)
		more = false
		err = paths.Drain(batchSize, func(batch []string) error {
			more = true
			return s.scanBatch(ctx, batch, children)
		})
		paths.Close()
		paths = children
	}
	return err
}

func (s *scanner) scanBatch(ctx context.Context, paths []string, children *spill.Queue) error {
	findings, caps := make([]finding, len(paths)), s.tree.Caps()
	async.Each(len(paths), max(caps.Metadata, caps.Lookups), func(i int) { findings[i] = s.examine(ctx, paths[i], children) })
	for i := range findings {
		if err := cmp.Or(context.Cause(ctx), s.note(ctx, &findings[i])); err != nil {
			return err
		}
	}
	return nil
}

// examine looks a path up. It reads a file that may be a root, and adds what a directory holds to children. It is called concurrently.
func (s *scanner) examine(ctx context.Context, at string, children *spill.Queue) finding {
	name, _, _ := strings.Cut(at, "/")
	f := finding{entry: entry{operand: s.byName[name], path: at, level: s.level}, err: ctx.Err()}
	if f.err == nil {
		f.info, f.err = s.tree.Stat(ctx, at)
	}
	if f.info == nil {
		return f
	}
	f.kind, f.size = f.info.Kind, max(f.info.Size, 0)
	switch {
	case f.kind == job.Dir && !s.spec.Recursive: // It has taken the place of a file, and goes only if it is empty.
	case f.kind == job.Dir:
		f.err = s.tree.List(ctx, at, func(name string) error { return cmp.Or(ctx.Err(), children.Add(at+"/"+name)) })
	case s.view != nil && s.view.mayBeRoot(s.viewPath(&f.entry), f.info):
		f.height = s.heightOf(ctx, &f.entry)
	}
	return f
}

// unknownHeight is above that of any root which can be read.
const unknownHeight = 1 << 10

// heightOf returns 0 for a file that is no root. One that may be a root and cannot be read goes before all others.
func (s *scanner) heightOf(ctx context.Context, e *entry) int {
	root, err := fileset.Walker{Tree: s.view, Parallelism: s.view.workers()}.Walk(ctx, s.viewPath(e), func(fileset.Member) error { return nil })
	if err != nil && !errors.Is(err, fileset.ErrNotRoot) && (root.Format != "" || fileset.NamedLikeRoot(path.Base(e.path))) {
		return unknownHeight
	}
	return root.Height
}

// note logs a finding, or reports its failure.
func (s *scanner) note(ctx context.Context, f *finding) error {
	parent, _ := job.Split(f.path)
	switch {
	case s.refused[s.operands[f.operand]] != "": // It is scanned only because its roots may name other operands.
		if f.height > 0 {
			return s.keepMembers(ctx, &f.entry)
		}
		return nil
	case errors.Is(f.err, storage.ErrReserved): // The name itself is not for the client to see.
		return cmp.Or(s.keepDir(f.operand, parent), s.fail(ctx, s.operands[f.operand].dir+parent, errHoldsSecret))
	case f.info == nil && f.err == nil: // Another program has removed it.
		return nil
	case f.info == nil:
		return s.conclude(ctx, &f.entry, f.err)
	case f.err != nil:
		return cmp.Or(s.keepDir(f.operand, f.path), s.fail(ctx, s.shown(&f.entry), f.err), s.entries.add(&f.entry))
	case f.height > 0:
		s.heights[f.height] = true
		return s.roots.add(&f.entry)
	}
	return s.entries.add(&f.entry)
}
