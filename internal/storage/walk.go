package storage

import (
	"bytes"
	"context"
	"slices"

	"github.com/fxamacker/cbor/v2"
	"github.com/zeebo/xxh3"

	"haul/internal/async"
	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/spill"
)

// Walk is Source.Scan for every back end. It knows a job's operands, filter and --files-from
// list, and asks a Lister about the storage. Once it has its operands, it is safe for concurrent use.
// Each operand must have a name of its own, of one element. Package union sees to that.
type Walk struct {
	Spec   *job.Spec
	Filter *filter.Filter
	// Selection is nil unless the job has a --files-from list.
	Selection *filter.Selection
	// Operands are those that AddOperand has been given, in order.
	Operands []*Operand
	// URL precedes the path of an operand in an error. It may be empty.
	URL string
	// Parallelism is how many directories are opened at once, and how many listed paths are described at once.
	Parallelism int

	byName map[string]*Operand
}

// Lister is what a Walk needs of a back end. Its paths are those of the job's entries,
// which Walk.OperandOf relates to the storage. What cannot be described is an Unreadable entry.
type Lister interface {
	// StatNamed describes an operand, or a path of the --files-from list.
	StatNamed(ctx context.Context, path string) Node
	// Enter describes a directory of which the --files-from list takes only a part. It follows a symlink
	// there, unless the list names that path itself. If there is no such directory it may return nil,
	// since each listed path below it is reported as it fails.
	Enter(ctx context.Context, path string, listed bool) *Info
	// OpenDir begins to read a directory, given the State of its Node. A back end that waits
	// for a server does so here, because only these calls and those of StatNamed overlap.
	OpenDir(ctx context.Context, path string, state []byte) DirReader
}

// DirReader reads one directory for a Walk.
type DirReader interface {
	// Read calls visit with the directory itself, and then with each name in it. It leaves out haul's hidden files,
	// and what Walk.Excludes rejects, which it should ask before it spends work on a name. A failure to
	// read is an Unreadable entry with the directory's path. An error, such as that of visit, ends the walk.
	Read(visit func(Node) error) error
	// Close is called once, also without Read.
	Close()
}

// Node is an entry that a Lister has found. Only that of a directory needs more than the Info.
type Node struct {
	*Info
	// Keys identify a directory that a symlink could lead back to. One that shares a key with a directory above it is a loop.
	Keys []string
	// State is whatever OpenDir will need. It may wait on disk until then.
	State []byte
}

// Unreadable returns the entry for a path that has failed.
func Unreadable(path string, err error) *Info {
	return &Info{Entry: job.Entry{Path: path, Kind: job.Unreadable, Cause: job.AsError(err).Detail()}}
}

// NewWalk returns a Walk that has no operands yet. The selection may be nil, and stays the caller's to close.
func NewWalk(spec *job.Spec, selection *filter.Selection) (*Walk, error) {
	rules, err := filter.Compile(spec.Rules)
	if err != nil {
		return nil, err
	}
	return &Walk{Spec: spec, Filter: rules, Selection: selection, Parallelism: 1, byName: make(map[string]*Operand)}, nil
}

// Excludes applies the job's filter. An Unreadable name may be of either
// kind, and must be reported if the job would take a file or a directory there.
func (w *Walk) Excludes(path string, kind job.Kind) bool {
	if len(w.Spec.Rules) == 0 {
		return false
	}
	path = w.JobPath(path)
	if kind == job.Unreadable {
		return w.Filter.Excludes(path, true) && w.Filter.Excludes(path, false)
	}
	return w.Filter.Excludes(path, kind == job.Dir)
}

// Run does what Source.Scan promises. It goes breadth first and queues the directories
// in a log that can move to disk, so neither a deep tree nor a wide one costs memory.
func (w *Walk) Run(ctx context.Context, lister Lister, emit func(*Info) error) error {
	r := &walkRun{Walk: w, lister: lister, emit: emit}
	defer r.queue.Close()
	defer r.entered.Close()
	var err error
	if w.Selection != nil {
		err = r.visitSelection(ctx)
	} else {
		err = r.visitOperands(ctx)
	}
	for err == nil && r.next < r.queue.End() {
		err = r.readNextDirs(ctx)
	}
	return err
}

// walkRun is the state of one Run. Only that goroutine uses it.
type walkRun struct {
	*Walk
	lister Lister
	emit   func(*Info) error
	// queue holds a queuedDir for each directory to read. The first that is unread begins at next.
	queue spill.Log
	next  int64
	// entered maps the directories that the --files-from list has led to, to their coverage.
	entered spill.Table
}

type queuedDir struct {
	_           struct{} `cbor:",toarray"`
	Path, State []byte
	// Ancestry has the hashes of the Keys of this directory and of those above it, end to end.
	Ancestry []byte
	Device   uint64
}

var errLoop = &job.Error{
	Cause:  "following symlinks leads back to a directory above this one",
	Remedy: "exclude it, or copy links as links by leaving out -L",
}

// visit takes an entry of a directory that is being read.
func (r *walkRun) visit(ctx context.Context, node Node, parent *queuedDir) error {
	switch {
	case node.Kind != job.Dir || node.Leftover != 0 || !r.Spec.Recursive:
		return r.emit(node.Info)
	case r.Spec.OneFileSystem && node.ID.Device != parent.Device:
		return r.emitWithoutContents(ctx, node)
	}
	return r.enqueue(node, parent.Ancestry)
}

// enqueue queues a directory, which is emitted once it is known to be readable.
func (r *walkRun) enqueue(node Node, ancestry []byte) error {
	dir := queuedDir{Path: []byte(node.Path), State: node.State, Ancestry: slices.Clip(ancestry), Device: node.ID.Device}
	for _, key := range node.Keys {
		hash := xxh3.HashString128(key).Bytes()
		for ancestor := range slices.Chunk(ancestry, len(hash)) {
			if bytes.Equal(ancestor, hash[:]) {
				return r.emit(Unreadable(node.Path, errLoop))
			}
		}
		dir.Ancestry = append(dir.Ancestry, hash[:]...)
	}
	record, err := cbor.Marshal(dir)
	if err != nil {
		return err
	}
	_, err = r.queue.Append(record)
	return err
}

// readNextDirs opens the next few directories of the queue side by side, and reads them in order.
func (r *walkRun) readNextDirs(ctx context.Context) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	var dirs []queuedDir
	for len(dirs) < r.Parallelism && r.next < r.queue.End() {
		record, next, err := r.queue.At(r.next)
		if err != nil {
			return err
		}
		var dir queuedDir
		if err := cbor.Unmarshal(record, &dir); err != nil {
			return err
		}
		dirs, r.next = append(dirs, dir), next
	}
	readers := make([]DirReader, len(dirs))
	async.Each(len(dirs), len(dirs), func(i int) { readers[i] = r.lister.OpenDir(ctx, string(dirs[i].Path), dirs[i].State) })
	var err error
	for i, dir := range dirs {
		if err == nil {
			err = readers[i].Read(func(node Node) error {
				if node.Path == string(dir.Path) {
					return r.emit(node.Info)
				}
				return r.visit(ctx, node, &dir)
			})
		}
		readers[i].Close()
	}
	return err
}
