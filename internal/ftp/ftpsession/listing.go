package ftpsession

import (
	"bufio"
	"context"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"haul/internal/access"
	"haul/internal/ftp/ftpwire"
	"haul/internal/job"
	"haul/internal/storage"
)

const listingBuffer = 64 << 10

// listings answers the commands that describe directories and their entries.
type listings struct {
	files     *files
	transfers *transfers
	// facts are those that the client wants from MLST and MLSD.
	facts []string
}

// lineFormat appends an entry's line, without the line ending.
type lineFormat func(line []byte, name string, item *storage.Info, rights access.Rights) []byte

func (l *listings) factsLine(line []byte, name string, item *storage.Info, rights access.Rights) []byte {
	f := ftpwire.Facts{
		Name: name, Type: ftpwire.TypeFile, Size: item.Size, Mode: int32(item.Mode),
		Modify: item.ModTime.Std(), Unique: fmt.Sprintf("%x-%x", item.ID.Device, item.ID.Inode), Target: oneLine(item.Target),
		Followed: item.Kind != job.Symlink && item.Target != "",
	}
	perms := [...]string{"r", "aw", "df"}
	switch item.Kind {
	case job.Dir:
		f.Type, f.Size, perms = ftpwire.TypeDir, ftpwire.Unknown, [...]string{"el", "cm", "dfp"}
	case job.Symlink:
		f.Type, f.Size, perms = ftpwire.TypeSymlink, ftpwire.Unknown, [...]string{"", "", "df"}
	}
	for i, right := range [...]access.Rights{access.Read, access.Write, access.Delete} {
		if rights&right != 0 {
			f.Perm += perms[i]
		}
	}
	if item == &virtualDir {
		f.Unique, f.Modify = "", time.Time{}
	}
	return f.Append(line, l.facts)
}

// longLine formats an entry as ls -l does, in UTC.
func longLine(line []byte, name string, item *storage.Info, _ access.Rights) []byte {
	const halfYear = 182 * 24 * time.Hour
	kind, layout := '-', "Jan _2  2006"
	switch item.Kind {
	case job.Dir:
		kind = 'd'
	case job.Symlink:
		kind, name = 'l', name+" -> "+oneLine(item.Target)
	}
	modified := item.ModTime.Std().UTC()
	if age := time.Since(modified); age > -time.Hour && age < halfYear {
		layout = "Jan _2 15:04"
	}
	return fmt.Appendf(line, "%c%s 1 haul haul %12d %s %s", kind, fs.FileMode(item.Mode).Perm().String()[1:], item.Size, modified.Format(layout), name)
}

func (l *listings) mlst(ctx context.Context, arg string) *reply {
	where := l.files.absolute(arg)
	item, rights, err := l.files.describe(ctx, where, access.Read)
	if err != nil {
		return failure(550, where, err)
	} else if item.Kind == job.Special {
		return replyf(550, "%s: it is a device, socket or pipe", where)
	}
	return multiline(250, "The facts are", string(l.factsLine(nil, where, item, rights)), "End")
}

func (l *listings) mlsd(ctx context.Context, arg string) *reply {
	where := l.files.absolute(arg)
	if item, _, err := l.files.describe(ctx, where, access.Read); err == nil && item.Kind != job.Dir {
		return replyf(501, "%s: it is not a directory; use MLST", where)
	}
	return l.listDir(ctx, where, "", l.factsLine)
}

// lsOptions are the options of ls that clients put before a path. They are ignored. A file of such a name is reached as
// ./-a.
var lsOptions = regexp.MustCompile(`^(-[1aAFlL]+( +|$))+`)

func (l *listings) list(ctx context.Context, arg string) *reply {
	return l.listMatches(ctx, lsOptions.ReplaceAllString(arg, ""), func(string) lineFormat { return longLine })
}

func (l *listings) nlst(ctx context.Context, arg string) *reply {
	return l.listMatches(ctx, lsOptions.ReplaceAllString(arg, ""), func(dir string) lineFormat {
		dir = oneLine(dir)
		return func(line []byte, name string, _ *storage.Info, _ access.Rights) []byte {
			return append(line, path.Join(dir, name)...)
		}
	})
}

// listMatches lists a directory, a file, or else the names that a pattern in the last element matches.
func (l *listings) listMatches(ctx context.Context, arg string, formatIn func(dir string) lineFormat) *reply {
	where := l.files.absolute(arg)
	dir, last := path.Split(arg)
	switch item, rights, err := l.files.describe(ctx, where, access.Read); {
	case err == nil && item.Kind == job.Dir:
		return l.listDir(ctx, where, "", formatIn(arg))
	case err == nil:
		return outcome(where, l.sendListing(ctx, formatIn(dir), func(emit emitter) error { return emit(path.Base(where), item, rights) }), listed)
	case strings.ContainsAny(last, "*?"):
		return l.listDir(ctx, l.files.absolute(dir), last, formatIn(dir))
	default:
		return failure(550, where, err)
	}
}

var listed = &reply{226, "Listing complete"}

type emitter func(name string, item *storage.Info, rights access.Rights) error

func (l *listings) listDir(ctx context.Context, where, pattern string, format lineFormat) *reply {
	unwanted := func(name string) bool {
		matches, _ := path.Match(pattern, name) // A malformed pattern matches nothing.
		return pattern != "" && !matches
	}
	if names, above := l.files.login.View.Above(where); above {
		return outcome(where, l.sendListing(ctx, format, func(emit emitter) error {
			for _, name := range slices.DeleteFunc(names, unwanted) {
				item, rights, err := l.files.describe(ctx, path.Join(where, name), 0)
				if err != nil { // The client learns the cause if it enters the directory.
					item = &virtualDir
				}
				if err := emit(name, item, rights); err != nil {
					return err
				}
			}
			return nil
		}), listed)
	}
	return outcome(where, l.files.at(ctx, where, access.Read, func(p location) error {
		listing, err := p.List(ctx, p.inside)
		if err != nil {
			return err
		}
		defer listing.Close()
		return transientFailure(where, l.sendListing(ctx, format, func(emit emitter) error {
			return listing.Each(func(item *storage.Info) error {
				if unwanted(item.Path) {
					return context.Cause(ctx)
				}
				return emit(item.Path, item, p.mount.Rights)
			})
		}))
	}), listed)
}

// sendListing streams its lines over one link, in any mode and type.
func (l *listings) sendListing(ctx context.Context, format lineFormat, entries func(emitter) error) error {
	if err := l.transfers.data.checkReady(true); err != nil {
		return err
	}
	return l.transfers.run(ctx, &reply{150, "Sending the listing"}, func(ctx context.Context, _ func(error)) error {
		links, err := l.transfers.data.connect(ctx)
		if err != nil {
			return err
		}
		out := bufio.NewWriterSize(listingWriter{l.transfers, links[0]}, listingBuffer)
		err = entries(func(name string, item *storage.Info, rights access.Rights) error {
			_, err := out.Write(append(format(out.AvailableBuffer(), oneLine(name), item, rights), "\r\n"...))
			return err
		})
		if err == nil {
			err = out.Flush()
		}
		if err != nil {
			return err
		}
		return l.transfers.endSending(links)
	})
}

// listingWriter writes a listing to a data connection. In MODE E, a block's offset is the count of the bytes before it.
type listingWriter struct {
	transfers *transfers
	to        *link
}

func (w listingWriter) Write(p []byte) (int, error) {
	data := p
	if w.transfers.data.blockMode {
		data = append(make([]byte, ftpwire.HeaderLen, ftpwire.HeaderLen+len(p)), p...)
		ftpwire.Header{Count: int64(len(p)), Offset: w.transfers.moved.Load()}.Put(data)
	}
	if _, err := w.to.Write(data); err != nil {
		return 0, connFailed(err)
	}
	w.transfers.moved.Add(int64(len(p)))
	return len(p), nil
}
