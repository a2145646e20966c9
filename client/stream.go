package client

import (
	"context"
	"io"

	"haul/internal/job"
)

// Upload reads a stream to its end, and stores it as the file that dest names. The file gets its name only when it is
// complete, verified and flushed. If the stream or the transfer fails, or ctx ends first, an old file of that name stays as it is.
// The file gets the present time. It keeps the mode of the one that it replaces, or else has the usual mode for a new file.
//
// Only io.EOF ends the stream well, so a producer that fails should call io.PipeWriter.CloseWithError. An Upload that fails
// does not wait for a Read that is blocked: close the reader to release the goroutine that has called it.
//
// The Options for logging in, for the link and for events apply, and so do DryRun, LogFile, NoFsync, BackupDir, Chmod, Chown and AllowPrivileged.
// Any other is refused. A lost lane costs nothing, but a lost server ends the upload, since a stream cannot be read twice.
func Upload(ctx context.Context, from io.Reader, dest Location, o Options) (Summary, error) {
	return once.Upload(ctx, from, dest, o)
}

// Download writes the contents of files to a stream, one after the other. It follows symlinks, and refuses directories.
// One of several files that cannot be opened is reported as Failed and left out, and Download then returns ErrPartial.
// A file that changes, or cannot be read to its end, ends the download with an error. After a lost
// connection, it carries on with the same version of the file from the same byte.
//
// The Options for logging in, for the link and for events apply, and so do DryRun and LogFile. Any other is refused.
// The writer may be as slow as it likes. Download returns only when no Write is under way.
func Download(ctx context.Context, sources []Location, to io.Writer, o Options) (Summary, error) {
	return once.Download(ctx, sources, to, o)
}

// Upload is the function of that name, on the Client's logins.
func (c *Client) Upload(ctx context.Context, from io.Reader, dest Location, o Options) (Summary, error) {
	return result(c.runner().Upload(ctx, o.job(job.Copy, dest), o.caller(), from))
}

// Download is the function of that name, on the Client's logins.
func (c *Client) Download(ctx context.Context, sources []Location, to io.Writer, o Options) (Summary, error) {
	return result(c.runner().Download(ctx, o.job(job.Copy, Location{}, sources...), o.caller(), to))
}
