package client

import (
	"context"

	"haul/internal/job"
)

// FileOptions are the options of Remove, Move, MakeDirs and DiskUsage. Of the Options, those
// for logging in apply, and Recursive, DryRun, Itemize and OnEvent, which gets only notices.
type FileOptions struct {
	Options
	// Force lets Remove and Move break a set. Remove then also passes over locations that do not exist.
	Force bool
	// Parents has MakeDirs make the directories above each location too, and accept those that exist.
	Parents bool
	// Depth is how many levels of directories below each location DiskUsage reports. If it is negative, all are reported.
	Depth int
	// OnFile, unless nil, is called for each event. Its failure ends the operation.
	OnFile func(FileEvent) error
}

// FileEventType says what a FileEvent reports.
type FileEventType uint8

const (
	// FileRemoved, FileMoved and DirMade report a change. They come only with Itemize or DryRun.
	FileRemoved = FileEventType(job.FileRemoved)
	FileMoved   = FileEventType(job.FileMoved)
	DirMade     = FileEventType(job.DirMade)
	// FileCounted has the Size and the number of Files of a location, or of a directory in one, with all that is below it.
	FileCounted = FileEventType(job.FileCounted)
	// FileNotice is something that the user should know and that fails nothing.
	FileNotice = FileEventType(job.FileNotice)
	// FileFailed names an entry that has failed alone. If that is all that happens, it is the returned error instead.
	FileFailed = FileEventType(job.FileFailed)
)

// FileEvent is one step of an operation on files. Its strings may come from a server, and may hold any bytes.
type FileEvent struct {
	Type FileEventType
	// Path begins as the Path of its location. To is the new path of what has been moved.
	Path, To    string
	Kind        Kind
	Size, Files int64
	// Detail is the text of a notice, or the cause and the remedy of a failure.
	Detail string
}

// FileTotals says how far an operation on files got.
type FileTotals struct {
	// Files counts the entries that are no directories, and Bytes is their size.
	Files, Dirs, Bytes, Failed int64
	// Durable says that there were changes, and that they are on stable storage.
	Durable bool
}

// Remove removes files, and with Recursive directories, where they lie. It never follows a symlink that it is to remove, takes
// the roots of sets away before their members, and refuses a member whose root stays. If some entries fail it returns ErrPartial.
func Remove(ctx context.Context, locs []Location, o FileOptions) (FileTotals, error) {
	return once.Remove(ctx, locs, o)
}

// Move renames each source into the directory dest, or gives one source the name dest. It replaces a file that has the
// new name. It refuses a move that would break a set, and one to another host or file system: use Copy with RemoveSourceFiles.
func Move(ctx context.Context, sources []Location, dest Location, o FileOptions) (FileTotals, error) {
	return once.Move(ctx, sources, dest, o)
}

// MakeDirs makes directories. Their paths are taken as they are, without wildcards.
func MakeDirs(ctx context.Context, locs []Location, o FileOptions) (FileTotals, error) {
	return once.MakeDirs(ctx, locs, o)
}

// DiskUsage adds up the lengths of the files at each location, and counts a file with several names once. It reports
// each directory after those in it.
func DiskUsage(ctx context.Context, locs []Location, o FileOptions) (FileTotals, error) {
	return once.DiskUsage(ctx, locs, o)
}

func (c *Client) Remove(ctx context.Context, locs []Location, o FileOptions) (FileTotals, error) {
	return c.operateOnFiles(ctx, job.RemoveFiles, locs, Location{}, o)
}

func (c *Client) Move(ctx context.Context, sources []Location, dest Location, o FileOptions) (FileTotals, error) {
	return c.operateOnFiles(ctx, job.MoveFiles, sources, dest, o)
}

func (c *Client) MakeDirs(ctx context.Context, locs []Location, o FileOptions) (FileTotals, error) {
	return c.operateOnFiles(ctx, job.MakeDirs, locs, Location{}, o)
}

func (c *Client) DiskUsage(ctx context.Context, locs []Location, o FileOptions) (FileTotals, error) {
	return c.operateOnFiles(ctx, job.CountFiles, locs, Location{}, o)
}

func (c *Client) operateOnFiles(ctx context.Context, op job.FileOperation, sources []Location, dest Location, o FileOptions) (FileTotals, error) {
	request := job.FileRequest{Operation: op, Force: o.Force, Parents: o.Parents, Depth: o.Depth}
	totals, err := c.runner().OperateOnFiles(ctx, o.job(job.List, dest, sources...), o.caller(), request, func(e job.FileEvent) error {
		if o.OnFile == nil {
			return nil
		}
		return o.OnFile(FileEvent{Type: FileEventType(e.Type), Path: e.Path, To: e.To, Kind: Kind(e.Kind), Size: e.Size, Files: e.Files, Detail: e.Detail})
	})
	return FileTotals(totals), newError(err)
}
