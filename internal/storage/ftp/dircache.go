package ftp

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync"

	"golang.org/x/sync/singleflight"

	"haul/internal/ftp/ftpwire"
	"haul/internal/job"
	"haul/internal/storage"
)

// dirCache answers a Dest's lookups from listings, each of which it fetches once. It is the
// Dest's storage.Refresher, and is safe for concurrent use.
type dirCache struct {
	dest   *Dest
	client *Client

	loading singleflight.Group
	// unlisted maps a directory that could not be listed to the error, and flaws one whose listing may lack names.
	unlisted, flaws sync.Map
	// blank has the directories that were listed as empty, as some drop boxes are whatever they hold.
	blank sync.Map
}

// load puts a directory into the catalog, once. It never lists through a symlink.
func (c *dirCache) load(ctx context.Context, dir string) (exists bool, err error) {
	if c.dest.catalog.isComplete(dir) {
		return true, nil
	}
	if n, err := c.find(ctx, dir); err != nil || n == nil || n.Kind != job.Dir {
		return false, err
	}
	_, err, _ = c.loading.Do(dir, func() (any, error) {
		if trouble, known := c.unlisted.Load(dir); known {
			return nil, trouble.(error)
		}
		err := c.read(ctx, dir)
		if err != nil && !errors.Is(err, errInterrupted) {
			c.unlisted.Store(dir, err)
		}
		return nil, err
	})
	return true, err
}

func (c *dirCache) read(ctx context.Context, dir string) error {
	if c.dest.catalog.isComplete(dir) {
		return nil
	}
	l, err := c.client.list(ctx, c.dest.locate(dir), "")
	if err != nil {
		return err
	}
	defer l.close()
	if flaw := l.flawError(); flaw != nil {
		c.flaws.Store(dir, flaw)
	}
	if l.nodes.End() == 0 && !c.dest.madeTop {
		c.blank.Store(dir, true)
	}
	err = l.batches(func(batch []*node) error {
		if err := c.client.confusions.markShadowed(ctx, c.dest.locate(dir), l, batch); err != nil {
			return err
		}
		if dir != "." || c.dest.wholeTop {
			if err := c.client.completeFacts(ctx, c.dest.locate(dir), batch); err != nil {
				return err
			}
		}
		for _, n := range batch {
			if n.Followed && (c.dest.spec.Writes() || c.dest.spec.NamesOnly) { // Nothing is written or deleted through it.
				n.Kind, n.Size = job.Symlink, 0
			}
			c.dest.catalog.put(dir, n)
			if c.dest.spec.Writes() && n.Kind != job.Symlink && isStagingName(n.name()) {
				c.dest.resumer.note(dir, n)
			}
		}
		return nil
	})
	if err == nil {
		c.dest.catalog.markComplete(dir)
	}
	return err
}

// find returns nil if nothing has this path.
func (c *dirCache) find(ctx context.Context, at string) (*node, error) {
	if at == "." && c.dest.topExists {
		return &node{Name: []byte("."), Kind: job.Dir, Mode: -1}, nil
	} else if at == "." {
		return nil, nil
	}
	dir, name := c.dest.split(at)
	exists, listErr := c.load(ctx, dir)
	if !exists || storage.IsFatal(listErr) {
		return nil, listErr
	}
	n, err := c.dest.catalog.get(dir, name)
	if flaw, _ := c.flaws.Load(dir); flaw == errTruncated && !strings.HasPrefix(name, ownPrefix) {
		listErr = errTruncated
	}
	switch {
	case n != nil && n.Shadowed:
	case n != nil && (n.InexactTime || n.Size < 0):
		err = cmp.Or(err, c.client.completeFacts(ctx, c.dest.locate(dir), []*node{n}))
	case n == nil && err == nil && listErr != nil: // A drop box cannot be listed, nor all of a very large directory.
		n, err = c.client.lstat(ctx, c.dest.locate(at))
		if n != nil {
			c.dest.catalog.put(dir, n)
		} else if isNotExist(err) {
			err = nil
		}
	}
	if n != nil && n.Shadowed {
		return nil, errShadowed
	}
	return n, c.client.userError(c.dest.locate(at), "look it up", err)
}

// mayHide reports whether a directory may hold names that no listing has shown.
func (c *dirCache) mayHide(dir string) bool {
	_, unlisted := c.unlisted.Load(dir)
	_, blank := c.blank.Load(dir)
	flaw, _ := c.flaws.Load(dir)
	return unlisted || blank || flaw == errTruncated
}

// Refresh asks the server about files again, so that Stat shows what other jobs have done to them.
func (c *dirCache) Refresh(ctx context.Context, paths []string) error {
	files := make([]string, len(paths))
	for i, at := range paths {
		files[i] = c.dest.locate(at)
	}
	replies, err := c.client.askAbout(c.client.cleanupCtx, files, versionCommands)
	for i := 0; i < len(paths) && err == nil; i++ {
		if replies[files[i]] != nil {
			err = c.refreshNode(ctx, paths[i], replies[files[i]])
		}
	}
	return c.client.userError(c.dest.top, "look its files up", err)
}

// refreshNode takes the replies to a file's versionCommands.
func (c *dirCache) refreshNode(ctx context.Context, at string, replies []reply) error {
	dir, name := c.dest.split(at)
	known, err := c.dest.catalog.get(dir, name)
	if err != nil || known != nil && known.Kind != job.File {
		return err
	}
	now := nodeOfVersion(name, replies)
	switch {
	case now.Size == ftpwire.Unknown && known != nil && replies[0].code == 550:
		// Some servers refuse SIZE for a file that they have.
		if _, err := c.client.lstat(ctx, c.dest.locate(at)); isNotExist(err) && c.client.server.has("SIZE") {
			c.dest.catalog.remove(dir, name)
		}
	case now.Size == ftpwire.Unknown:
	case known == nil:
		c.dest.catalog.put(dir, now)
	case known.Size != now.Size:
		now.Mode = known.Mode
		c.dest.catalog.put(dir, now)
	case !now.InexactTime && (known.InexactTime || known.Time.Sec != now.Time.Sec):
		known.Time, known.InexactTime = now.Time, false
		c.dest.catalog.put(dir, known)
	}
	return nil
}
