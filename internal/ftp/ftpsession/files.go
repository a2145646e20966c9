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

// files is a session's view of the exports, with the commands that act on one path. The command that runs owns it.
type files struct {
	login *access.Login
	// dir is the current directory.
	dir string
	// renameFrom is what RNFR has named, and holds for the next command only. lastSize holds until the session changes a file.
	renameFrom string
	lastSize   sizeReply
}

// location is a path inside a mount that is open.
type location struct {
	storage.Files
	mount  *access.Mount
	inside string
}

// absolute resolves a path as text, without looking at storage. ".." never leaves the top.
func (f *files) absolute(arg string) string {
	if path.IsAbs(arg) {
		return path.Clean(arg)
	}
	return path.Join(f.dir, arg)
}

// at calls use with the location of an absolute path, if the login has the rights there.
func (f *files) at(ctx context.Context, where string, need access.Rights, use func(location) error) error {
	mount, inside, err := f.login.View.Find(where[1:], need)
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
	return use(location{files, mount, inside})
}

var errNoPath = &reply{501, "This command needs a path"}

// audited is at, with an audit record.
func (f *files) audited(ctx context.Context, action, arg string, need access.Rights, do func(location) error) error {
	if arg == "" {
		return errNoPath
	}
	where := f.absolute(arg)
	end := f.login.Begin(ctx, access.Activity{Action: action, Path: where})
	err := f.at(ctx, where, need, do)
	end(job.Summary{}, err)
	return err
}

// virtualDir describes a directory that exists only in the view, above the mounts.
var virtualDir = storage.Info{Entry: job.Entry{Kind: job.Dir, Mode: 0o555}}

func (f *files) describe(ctx context.Context, where string, need access.Rights) (item *storage.Info, rights access.Rights, err error) {
	if _, above := f.login.View.Above(where); above {
		return &virtualDir, access.Read, nil
	}
	err = f.at(ctx, where, need, func(p location) (err error) {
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

func (f *files) pwd(context.Context, string) *reply {
	return &reply{257, quoted(f.dir) + " is the current directory"}
}

func (f *files) cdup(ctx context.Context, _ string) *reply { return f.cwd(ctx, "..") }

func (f *files) cwd(ctx context.Context, arg string) *reply {
	where := f.absolute(arg)
	// A mount's top may be made only by the first upload.
	mount, inside, err := f.login.View.Find(where[1:], 0)
	if err != nil || inside != "" || mount.Rights&access.Write == 0 {
		if item, _, err := f.describe(ctx, where, 0); err != nil {
			return failure(550, where, err)
		} else if item.Kind != job.Dir {
			return replyf(550, "%s: it is not a directory", where)
		}
	}
	f.dir = where
	return &reply{250, "OK"}
}

// sizeReply is what SIZE has answered, from which a client may go on to append.
type sizeReply struct {
	path string
	size int64
}

func (f *files) size(ctx context.Context, arg string) *reply {
	where := f.absolute(arg)
	f.lastSize = sizeReply{}
	err := f.at(ctx, where, access.Read, func(p location) error {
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
		f.lastSize = sizeReply{where, item.Size}
		return nil
	})
	return outcome(where, err, replyf(213, "%d", f.lastSize.size))
}

func (f *files) mdtm(ctx context.Context, arg string) *reply {
	where := f.absolute(arg)
	item, _, err := f.describe(ctx, where, access.Read)
	if err != nil {
		return failure(550, where, err)
	}
	return &reply{213, ftpwire.FormatTime(item.ModTime.Std())}
}

func (f *files) mkd(ctx context.Context, arg string) *reply {
	// Clients make each directory of a path without looking first. So one that exists is refused, but is not logged as a
	// failure.
	var exists error
	err := f.audited(ctx, "mkdir", arg, access.Write, func(p location) error {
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
	return outcome(arg, cmp.Or(err, exists), &reply{257, quoted(f.absolute(arg)) + " has been made"})
}

func (f *files) rmd(ctx context.Context, arg string) *reply {
	err := f.audited(ctx, "rmdir", arg, access.Delete, func(p location) error { return p.RemoveDir(ctx, p.inside) })
	return outcome(arg, err, &reply{250, "Removed"})
}

func (f *files) dele(ctx context.Context, arg string) *reply {
	f.lastSize = sizeReply{}
	err := f.audited(ctx, "delete", arg, access.Delete, func(p location) error { return p.RemoveFile(ctx, p.inside) })
	return outcome(arg, err, &reply{250, "Deleted"})
}

func (f *files) rnfr(ctx context.Context, arg string) *reply {
	if arg == "" {
		return errNoPath
	}
	where := f.absolute(arg)
	err := f.at(ctx, where, access.Delete, func(p location) error { return p.Exists(ctx, p.inside) })
	if err == nil {
		f.renameFrom = where
	}
	return outcome(arg, err, &reply{350, "Go on with RNTO"})
}

func (f *files) rnto(ctx context.Context, arg string) *reply {
	from := f.renameFrom
	f.renameFrom = ""
	if from == "" {
		return &reply{503, "Use RNFR first"}
	} else if arg == "" {
		return errNoPath
	}
	to := f.absolute(arg)
	f.lastSize = sizeReply{}
	end := f.login.Begin(ctx, access.Activity{Action: "rename", Path: from + " -> " + to})
	err := f.at(ctx, from, access.Delete, func(p location) error {
		mount, inside, err := f.login.View.Find(to[1:], access.Write)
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

func (f *files) mfmt(ctx context.Context, arg string) *reply {
	stamp, name := keyword(arg)
	modified, err := ftpwire.ParseTime(stamp)
	if err != nil {
		return replyf(501, "%v", err)
	}
	err = f.audited(ctx, "set time", name, access.Write, func(p location) error {
		return p.SetModTime(ctx, p.inside, job.Time{Sec: modified.Unix(), Nsec: int64(modified.Nanosecond())})
	})
	return outcome(name, err, replyf(213, "Modify=%s; %s", ftpwire.FormatTime(modified), name))
}

func (f *files) chmod(ctx context.Context, arg string) *reply {
	digits, name := keyword(arg)
	mode, err := strconv.ParseUint(digits, 8, 12)
	if err != nil {
		return &reply{501, "Give the mode in octal, and then the path"}
	}
	var set uint32
	err = f.audited(ctx, "chmod", name, access.Write, func(p location) (err error) {
		set, err = p.Chmod(ctx, p.inside, uint32(mode), p.mount.Privileged)
		return err
	})
	return outcome(name, err, replyf(200, "The mode is now %04o", set))
}
