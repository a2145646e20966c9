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

// lineFormat appends an entry's line, without its end.
type lineFormat func(line []byte, name string, item *storage.Info, rights access.Rights) []byte

func (c *conversation) factsLine(line []byte, name string, item *storage.Info, rights access.Rights) []byte {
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
	if item == &leadsToMounts {
		f.Unique, f.Modify = "", time.Time{}
	}
	return f.Append(line, c.facts)
}

// longLine is that of ls -l, in UTC.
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

func (c *conversation) mlst(ctx context.Context, arg string) *reply {
	where := c.absolute(arg)
	item, rights, err := c.describe(ctx, where, access.Read)
	if err != nil {
		return failure(550, where, err)
	} else if item.Kind == job.Special {
		return replyf(550, "%s: it is a device, socket or pipe", where)
	}
	return multiline(250, "The facts are", string(c.factsLine(nil, where, item, rights)), "End")
}

func (c *conversation) mlsd(ctx context.Context, arg string) *reply {
	where := c.absolute(arg)
	if item, _, err := c.describe(ctx, where, access.Read); err == nil && item.Kind != job.Dir {
		return replyf(501, "%s: it is not a directory; use MLST", where)
	}
	return c.listDir(ctx, where, "", c.factsLine)
}

// lsOptions are what clients put before a path. They change nothing, and ./-a names a file.
var lsOptions = regexp.MustCompile(`^(-[1aAFlL]+( +|$))+`)

func (c *conversation) list(ctx context.Context, arg string) *reply {
	return c.listMatches(ctx, lsOptions.ReplaceAllString(arg, ""), func(string) lineFormat { return longLine })
}

func (c *conversation) nlst(ctx context.Context, arg string) *reply {
	return c.listMatches(ctx, lsOptions.ReplaceAllString(arg, ""), func(dir string) lineFormat {
		dir = oneLine(dir)
		return func(line []byte, name string, _ *storage.Info, _ access.Rights) []byte {
			return append(line, path.Join(dir, name)...)
		}
	})
}

// listMatches lists a directory, a file, or else the names that a pattern in the last element matches.
func (c *conversation) listMatches(ctx context.Context, arg string, formatIn func(dir string) lineFormat) *reply {
	where := c.absolute(arg)
	dir, last := path.Split(arg)
	switch item, rights, err := c.describe(ctx, where, access.Read); {
	case err == nil && item.Kind == job.Dir:
		return c.listDir(ctx, where, "", formatIn(arg))
	case err == nil:
		return outcome(where, c.sendListing(ctx, formatIn(dir), func(emit emitter) error { return emit(path.Base(where), item, rights) }), listed)
	case strings.ContainsAny(last, "*?"):
		return c.listDir(ctx, c.absolute(dir), last, formatIn(dir))
	default:
		return failure(550, where, err)
	}
}

var listed = &reply{226, "Listing complete"}

type emitter func(name string, item *storage.Info, rights access.Rights) error

func (c *conversation) listDir(ctx context.Context, where, pattern string, format lineFormat) *reply {
	unwanted := func(name string) bool {
		matches, _ := path.Match(pattern, name) // a malformed one matches nothing
		return pattern != "" && !matches
	}
	if names, above := c.View.Above(where); above {
		return outcome(where, c.sendListing(ctx, format, func(emit emitter) error {
			for _, name := range slices.DeleteFunc(names, unwanted) {
				item, rights, err := c.describe(ctx, path.Join(where, name), 0)
				if err != nil { // entering it gives the cause
					item = &leadsToMounts
				}
				if err := emit(name, item, rights); err != nil {
					return err
				}
			}
			return nil
		}), listed)
	}
	return outcome(where, c.at(ctx, where, access.Read, func(p place) error {
		listing, err := p.List(ctx, p.inside)
		if err != nil {
			return err
		}
		defer listing.Close()
		return during(where, c.sendListing(ctx, format, func(emit emitter) error {
			return listing.Each(func(item *storage.Info) error {
				if unwanted(item.Path) {
					return context.Cause(ctx)
				}
				return emit(item.Path, item, p.mount.Rights)
			})
		}))
	}), listed)
}

// sendListing streams its lines over one link, whatever the type.
func (c *conversation) sendListing(ctx context.Context, format lineFormat, entries func(emitter) error) error {
	if err := c.checkChannels(true); err != nil {
		return err
	}
	return c.flowing(ctx, &reply{150, "Sending the listing"}, func(ctx context.Context, _ func(error)) error {
		links, err := c.connect(ctx)
		if err != nil {
			return err
		}
		out := bufio.NewWriterSize(listingWriter{c, links[0]}, listingBuffer)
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
		return c.endSending(links)
	})
}

// listingWriter takes the meter's count for its offset.
type listingWriter struct {
	*conversation
	to *link
}

func (w listingWriter) Write(p []byte) (int, error) {
	data := p
	if w.blockMode {
		data = append(make([]byte, ftpwire.HeaderLen, ftpwire.HeaderLen+len(p)), p...)
		ftpwire.Header{Count: int64(len(p)), Offset: w.meter.moved.Load()}.Put(data)
	}
	if _, err := w.to.Write(data); err != nil {
		return 0, lost(err)
	}
	w.meter.moved.Add(int64(len(p)))
	return len(p), nil
}
