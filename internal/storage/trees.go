package storage

import (
	"context"
	"errors"
	"time"

	"haul/internal/job"
)

// Trees gives access to a back end by path, outside a job's Source and WriteFS. All that reads the
// roots of sets needs it: jobs of sets, the set commands, --settle and --remove-source-files.
type Trees interface {
	// OpenTree returns the tree of all that the back end reaches. The calls of that
	// tree, and of those that its In returns, take their context from this one.
	OpenTree(ctx context.Context, options TreeOptions) SetTree
	// NewSearcher searches around the files of a job of sets, which eachFile names as operands.
	NewSearcher(spec *job.Spec, eachFile func(visit func(operand string) error) error) Searcher
	// RestoreRemoved gives their names back to the files of a job's source that an interrupted
	// RemoveVersion had set aside. It leaves it to the job to report what is wrong with an operand.
	RestoreRemoved(ctx context.Context, spec *job.Spec) error
	// ClockLag returns how far the clock that sets the change times of a job's
	// source is behind this host's, or zero if that is not known.
	ClockLag(ctx context.Context, spec *job.Spec) time.Duration
	// WritersSetTimes reports whether those times come from the clock of each host that writes, which ClockLag cannot read.
	WritersSetTimes(ctx context.Context, spec *job.Spec) bool
}

// TreesOf returns a back end's Trees, or else the refusal of the request that needs them.
func TreesOf(backend Backend) (Trees, error) {
	trees := backend.Optional().Trees
	if trees == nil {
		return nil, Unsupported("sets, --settle or --remove-source-files")
	}
	return trees, nil
}

// TreeOptions say how a SetTree reads.
type TreeOptions struct {
	// Follow lets symlinks lead out of a tree, though not out of the back end.
	Follow bool
	// Offline, unless nil, makes each read of an offline file fail with fileset.ErrOffline, so that none is recalled from tape.
	Offline *OfflineRules
}

// OfflineRules are the details of not reading offline files. The functions may be nil, and are never called concurrently.
type OfflineRules struct {
	// Moved picks the files that may be read after all, because the job has moved them.
	Moved func(path string) bool
	// Unread is called with the first file that was not read.
	Unread func(path string)
}

// SetTree is one directory of a back end, through which sets are read, moved and removed. Its errors are
// those of a fileset.Tree, which Explain makes fit for a user. Its methods are safe for concurrent use.
//
// Only the tree that OpenTree has returned is closed. That ends all its relatives, though their files may stay open.
type SetTree interface {
	Tree
	TreePaths
	TreeReader
	TreeRemover
	// In returns the tree below a directory, which is given as an operand and need not exist.
	// An empty top stands for all that the back end reaches.
	In(top string) SetTree
}

// TreePaths relates the paths in a SetTree to operands, which are paths as a user names them.
type TreePaths interface {
	// Top is what was given to In.
	Top() string
	// CheckOperand refuses an operand that no client may name.
	CheckOperand(operand string) error
	// Operand returns the operand for a path in the tree.
	Operand(path string) string
	// Within returns the path in the tree of a clean operand, if it lies there.
	Within(operand string) (path string, ok bool)
	// Place returns a key that is equal for all the paths that lead to one name in one directory.
	Place(path string) (string, error)
	// OriginMark is the number for job.Origin.Self by which a receiver on the same host recognizes a directory.
	OriginMark(jobID uint64, dir *Info) uint64
	// Explain describes a failure to do something with a path in the tree.
	Explain(path, doing string, err error) *job.Error
}

// TreeReader reads the files of a SetTree in order to copy them.
type TreeReader interface {
	// Caps describes the storage at the top of the tree.
	Caps() Caps
	// Stat describes what a path leads to, with the metadata that a job preserves.
	Stat(path string, preserve job.Preserve) (*Info, error)
	// ListSome is List for the wanted names. The others cost no lookup.
	ListSome(dir string, wanted func(name string) bool, each func(name string, isDir bool) error) error
	// Read is Opener.Open for a file that Stat has described.
	Read(file *Info) (Reader, error)
	WriterDetector
	// LinkInto gives a file a further name in a destination of the same back end. It
	// replaces nothing, and fails with ErrNoHardLinks where the file must be copied instead.
	LinkInto(dest WriteFS, path, destPath string) error
}

// TreeRemover removes names from a SetTree. A removal is durable after SyncDir.
type TreeRemover interface {
	// Unlink removes a file, a symlink and not its target, or with isDir an empty directory.
	Unlink(path string, isDir bool) error
	// CheckUnlink returns an error if a name's directory is known not to let it be removed.
	CheckUnlink(path string) error
	// CheckWriters fails with ErrInUse if a process is known to have a file open for
	// writing. With mustSee, it fails with ErrWritersUnseen if that cannot be known.
	CheckWriters(path string, mustSee bool) error
	// RemoveVersion removes a name if it has that Info.Version, and else fails with ErrChanged or
	// as CheckWriters does. It describes the file as it is left under its other names, if it has any.
	RemoveVersion(path string, version uint64, mustSeeWriters bool) (left *Info, err error)
	// SyncDir makes the changes to a directory's names durable, where the storage has a way to.
	SyncDir(dir string) error
}

var (
	// ErrInUse means that a process may yet write to a file.
	ErrInUse = errors.New("a process has it open for writing")
	// ErrWritersUnseen means that the storage does not show whether a file is in use.
	ErrWritersUnseen = errors.New("it cannot be seen whether a process has it open for writing; give a --settle that is longer than the writer's pauses")
)
