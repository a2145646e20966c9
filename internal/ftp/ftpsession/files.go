package ftpsession

import (
	"cmp"
	"context"
	"path"
	"strconv"
	"strings"

	"haul/internal/access"
	"haul/internal/ftp/ftpwire"
	"haul/internal/job"
	"haul/internal/storage"
)

// place is a path inside a mount that is open.
type place struct {
	storage.Files
	mount  *access.Mount
	inside string
}

// absolute reads a path as text: ".." never leaves the top.
func (c *conversation) absolute(arg string) string {
	if path.IsAbs(arg) {
		return path.Clean(arg)
	}
	return path.Join(c.dir, arg)
}

// at calls use with the place of an absolute path, if the login has the rights there.
func (c *conversation) at(ctx context.Context, where string, need access.Rights, use func(place) error) error {
	mount, inside, err := c.View.Find(where[1:], need)
	if err != nil {
		return err
	}
	export, err := mount.Open(ctx, need&access.Write != 0)
	if err != nil {
		return err
	}
	defer export.Close()
	files := export.Optional().Files
	if files == nil {
		return storage.Unsupported("FTP")
	}
	return use(place{files, mount, inside})
}

var errNoPath = &reply{501, "This command needs a path"}

// audited is at, with an audit record.
func (c *conversation) audited(ctx context.Context, action, arg string, need access.Rights, do func(place) error) error {
	if arg == "" {
		return errNoPath
	}
	where := c.absolute(arg)
	end := c.Begin(ctx, access.Activity{Action: action, Path: where})
	err := c.at(ctx, where, need, do)
	end(job.Summary{}, err)
	return err
}

// leadsToMounts stands for a directory that is only in the view.
var leadsToMounts = storage.Info{Entry: job.Entry{Kind: job.Dir, Mode: 0o555}}

func (c *conversation) describe(ctx context.Context, where string, need access.Rights) (item *storage.Info, rights access.Rights, err error) {
	if _, above := c.View.Above(where); above {
		return &leadsToMounts, access.Read, nil
	}
	err = c.at(ctx, where, need, func(p place) (err error) {
		rights = p.mount.Rights
		item = p.DescribeMarker(ctx, p.inside)
		if item == nil {
			item, err = p.Describe(ctx, p.inside)
		}
		return err
	})
	return item, rights, err
}

func quoted(where string) string { return `"` + strings.ReplaceAll(oneLine(where), `"`, `""`) + `"` }

func (c *conversation) pwd(context.Context, string) *reply {
	return &reply{257, quoted(c.dir) + " is the current directory"}
}

func (c *conversation) cdup(ctx context.Context, _ string) *reply { return c.cwd(ctx, "..") }

func (c *conversation) cwd(ctx context.Context, arg string) *reply {
	where := c.absolute(arg)
	// A mount's top may be made only by the first upload.
	mount, inside, err := c.View.Find(where[1:], 0)
	if err != nil || inside != "" || mount.Rights&access.Write == 0 {
		if item, _, err := c.describe(ctx, where, 0); err != nil {
			return failure(550, where, err)
		} else if item.Kind != job.Dir {
			return replyf(550, "%s: it is not a directory", where)
		}
	}
	c.dir = where
	return &reply{250, "OK"}
}

// toldSize is the answer to SIZE, from which a client may go on to append.
type toldSize struct {
	path string
	size int64
}

func (c *conversation) size(ctx context.Context, arg string) *reply {
	where := c.absolute(arg)
	c.told = toldSize{}
	err := c.at(ctx, where, access.Read, func(p place) error {
		item, err := p.Describe(ctx, p.inside)
		switch {
		case err != nil:
			return err
		case item.Kind != job.File:
			return replyf(550, "%s: it is not a file", where)
		case p.mount.Rights&access.Write != 0 && p.BeingReplaced(ctx, p.inside, item):
			// Clients take 550 to mean that there is no file to download.
			return replyf(551, "%s: an upload to replace it is unfinished, and must not resume at the old size; send the whole file, or use MLST", where)
		}
		c.told = toldSize{where, item.Size}
		return nil
	})
	return outcome(where, err, replyf(213, "%d", c.told.size))
}

func (c *conversation) mdtm(ctx context.Context, arg string) *reply {
	where := c.absolute(arg)
	item, _, err := c.describe(ctx, where, access.Read)
	if err != nil {
		return failure(550, where, err)
	}
	return &reply{213, ftpwire.FormatTime(item.ModTime.Std())}
}

func (c *conversation) mkd(ctx context.Context, arg string) *reply {
	// Clients make each directory of a path without looking, so one that exists is refused but is no failure to log.
	var exists error
	err := c.audited(ctx, "mkdir", arg, access.Write, func(p place) error {
		err := p.MakeDir(ctx, p.inside)
		if err == nil {
			return nil
		}
		if item, lookErr := p.Describe(ctx, p.inside); lookErr == nil && item.Kind == job.Dir {
			exists = err
			return nil
		}
		return err
	})
	return outcome(arg, cmp.Or(err, exists), &reply{257, quoted(c.absolute(arg)) + " has been made"})
}

func (c *conversation) rmd(ctx context.Context, arg string) *reply {
	err := c.audited(ctx, "rmdir", arg, access.Delete, func(p place) error { return p.RemoveDir(ctx, p.inside) })
	return outcome(arg, err, &reply{250, "Removed"})
}

func (c *conversation) dele(ctx context.Context, arg string) *reply {
	c.told = toldSize{}
	err := c.audited(ctx, "delete", arg, access.Delete, func(p place) error { return p.RemoveFile(ctx, p.inside) })
	return outcome(arg, err, &reply{250, "Deleted"})
}

func (c *conversation) rnfr(ctx context.Context, arg string) *reply {
	if arg == "" {
		return errNoPath
	}
	where := c.absolute(arg)
	err := c.at(ctx, where, access.Delete, func(p place) error { return p.Exists(ctx, p.inside) })
	if err == nil {
		c.renameFrom = where
	}
	return outcome(arg, err, &reply{350, "Go on with RNTO"})
}

func (c *conversation) rnto(ctx context.Context, arg string) *reply {
	from := c.renameFrom
	if c.renameFrom = ""; from == "" {
		return &reply{503, "Use RNFR first"}
	} else if arg == "" {
		return errNoPath
	}
	to := c.absolute(arg)
	c.told = toldSize{}
	end := c.Begin(ctx, access.Activity{Action: "rename", Path: from + " -> " + to})
	err := c.at(ctx, from, access.Delete, func(p place) error {
		mount, inside, err := c.View.Find(to[1:], access.Write)
		if err != nil {
			return err
		} else if mount != p.mount {
			return replyf(553, "%s: it lies in another export; copy the file and delete it instead", to)
		}
		return p.Rename(ctx, p.inside, inside)
	})
	end(job.Summary{}, err)
	return outcome(from, err, &reply{250, "Renamed"})
}

func (c *conversation) mfmt(ctx context.Context, arg string) *reply {
	stamp, name := keyword(arg)
	t, err := ftpwire.ParseTime(stamp)
	if err != nil {
		return replyf(501, "%v", err)
	}
	err = c.audited(ctx, "set time", name, access.Write, func(p place) error {
		return p.SetModTime(ctx, p.inside, job.Time{Sec: t.Unix(), Nsec: int64(t.Nanosecond())})
	})
	return outcome(name, err, replyf(213, "Modify=%s; %s", ftpwire.FormatTime(t), name))
}

func (c *conversation) chmod(ctx context.Context, arg string) *reply {
	digits, name := keyword(arg)
	mode, err := strconv.ParseUint(digits, 8, 12)
	if err != nil {
		return &reply{501, "Give the mode in octal, and then the path"}
	}
	var set uint32
	err = c.audited(ctx, "chmod", name, access.Write, func(p place) (err error) {
		set, err = p.Chmod(ctx, p.inside, uint32(mode), p.mount.Privileged)
		return err
	})
	return outcome(name, err, replyf(200, "The mode is now %04o", set))
}
