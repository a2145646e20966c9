package ftp

import (
	"cmp"
	"context"
	"slices"

	"haul/fileset"
	"haul/internal/async"
	"haul/internal/ftp/ftpwire"
	"haul/internal/job"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

// NewLockName returns a name for a directory that no other job has.
func (d *Dest) NewLockName(ctx context.Context, _ string, kind storage.LockKind) (string, error) {
	return staging.NewLock(noInode, kind, staging.DataSuffix), nil
}

// MakeLock gives a directory a name, and reports whether it had that already.
func (d *Dest) MakeLock(ctx context.Context, dir string, name string) (existed bool, err error) {
	file := d.locate(dir) + "/" + name
	if err := d.checkName(file); err != nil {
		return false, err
	}
	// Some servers let MKD succeed for a directory that exists.
	replies, err := d.ask(d.life, "CWD "+file, "CWD "+d.top, "MKD "+file)
	if err != nil || replies[0].ok() {
		return err == nil, err
	}
	return false, replies[2].err()
}

// RemoveLock removes a name from a directory, or else leaves that to the next job.
func (d *Dest) RemoveLock(ctx context.Context, dir string, name string) {
	file := d.locate(dir) + "/" + name
	if d.checkName(file) != nil {
		return
	}
	if err := d.removeOwn("RMD", file); err != nil {
		staging.Release(name)
	}
}

// Locks returns all the lock names that a directory has now. The roots that
// another job has put there since it was first listed join the catalog.
func (d *Dest) Locks(ctx context.Context, dir string) (locks []storage.Lock, err error) {
	l, err := d.list(ctx, d.locate(dir), "")
	if err != nil {
		return nil, err
	}
	defer l.close()
	err = l.batches(func(batch []*node) error {
		var unknown []string
		for _, n := range batch {
			if lock, ok := staging.ParseLock(n.name()); ok {
				locks = append(locks, lock)
			} else if known, _ := d.catalog.get(dir, n.name()); known == nil && fileset.NamedLikeRoot(n.name()) {
				unknown = append(unknown, job.Join(dir, n.name()))
			}
		}
		return d.Refresh(ctx, unknown)
	})
	return locks, err
}

// Refresh asks the server about files again, so that Stat shows what other jobs have done to them.
func (d *Dest) Refresh(ctx context.Context, paths []string) error {
	files := make([]string, len(paths))
	for i, at := range paths {
		files[i] = d.locate(at)
	}
	replies, err := d.askVersions(files)
	for i := 0; i < len(paths) && err == nil; i++ {
		if replies[i] != nil {
			err = d.refreshNode(ctx, paths[i], replies[i])
		}
	}
	return d.explain(d.top, "look its files up", err)
}

// refreshNode takes the replies to a file's versionCommands.
func (d *Dest) refreshNode(ctx context.Context, at string, replies []reply) error {
	dir, name := d.split(at)
	known, err := d.catalog.get(dir, name)
	if err != nil || known != nil && known.Kind != job.File {
		return err
	}
	now := nodeOfVersion(name, replies)
	switch {
	case now.Size == ftpwire.Unknown && known != nil && replies[0].code == 550:
		// Some servers refuse SIZE for a file that they have.
		if _, err := d.look(ctx, d.locate(at)); absent(err) && d.server.has("SIZE") {
			d.catalog.remove(dir, name)
		}
	case now.Size == ftpwire.Unknown:
	case known == nil:
		d.catalog.put(dir, now)
	case known.Size != now.Size:
		now.Mode = known.Mode
		d.catalog.put(dir, now)
	case !now.Rough && (known.Rough || known.Time.Sec != now.Time.Sec):
		known.Time, known.Rough = now.Time, false
		d.catalog.put(dir, known)
	}
	return nil
}

func nodeOfVersion(name string, replies []reply) *node {
	n := &node{Name: []byte(name), Kind: job.File, Size: ftpwire.Unknown, Mode: ftpwire.Unknown, Rough: true}
	n.takeSize(replies[0])
	n.takeTime(replies[1])
	return n
}

// askVersions sends the versionCommands of many files, a flight on each session.
// A file whose name cannot be sent has no replies.
func (c *Client) askVersions(files []string) ([][]reply, error) {
	var sendable []int
	for i, file := range files {
		if c.checkName(file) == nil {
			sendable = append(sendable, i)
		}
	}
	flights := slices.Collect(slices.Chunk(sendable, flightSize/2))
	replies, errs := make([][]reply, len(files)), make([]error, len(flights))
	async.Each(len(flights), c.Sessions, func(f int) {
		var commands []string
		for _, i := range flights[f] {
			commands = append(commands, versionCommands(files[i])...)
		}
		var all []reply
		all, errs[f] = c.ask(c.life, commands...)
		for n := 0; n < len(flights[f]) && errs[f] == nil; n++ {
			replies[flights[f][n]] = all[2*n : 2*n+2]
		}
	})
	return replies, cmp.Or(errs...)
}

// StatAll returns each file's size and time, or nil where the server does not tell. Unlike Stat it takes no round trip for each.
func (s *Source) StatAll(ctx context.Context, paths []string) []*storage.Info {
	files := make([]string, len(paths))
	for i, at := range paths {
		files[i] = s.locate(at)
	}
	replies, _ := s.askVersions(files) // the caller turns to Stat, which reports the failure
	items := make([]*storage.Info, len(paths))
	for i, at := range paths {
		if replies[i] == nil {
			continue
		}
		if n := nodeOfVersion("", replies[i]); n.Size != ftpwire.Unknown && !n.Rough {
			items[i] = n.item(at)
		}
	}
	return items
}
