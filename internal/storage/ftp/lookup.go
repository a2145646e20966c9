package ftp

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"haul/internal/async"
	"haul/internal/ftp/ftpwire"
	"haul/internal/job"
	"haul/internal/storage"
)

// isNotExist reports whether a lookup has failed because nothing is there. FTP has one code for that and for most denials.
func isNotExist(err error) bool {
	r, refused := errors.AsType[reply](err)
	return refused && (r.code == 550 || r.code == 450 || r.endsWith("no such file or directory")) && !r.denied()
}

// lstat describes one name, without following it where the server lets that be seen. A refusal is returned as it is.
func (c *Client) lstat(ctx context.Context, file string) (*node, error) {
	if err := c.checkName(file); err != nil {
		return nil, err
	}
	look := c.lstatByLIST
	if c.server.has("MLST") {
		look = c.lstatByMLST
	}
	n, err := look(ctx, file)
	if n == nil && err == nil {
		return c.stat(ctx, file)
	} else if err != nil {
		return nil, err
	}
	n.Name = []byte(path.Base(file))
	return n, c.completeFacts(ctx, path.Dir(file), []*node{n})
}

func (c *Client) lstatByMLST(ctx context.Context, file string) (*node, error) {
	replies, err := c.exchange(ctx, append([]string{"MLST " + file}, versionCommands(file)...)...)
	if err != nil {
		return nil, err
	} else if !replies[0].ok() {
		return nil, replies[0]
	}
	facts, err := factsIn(replies[0])
	if err != nil || facts.Name == "" {
		return nil, err
	}
	n := nodeOf(facts, false)
	if n.Kind != job.Symlink && path.Base(facts.Name) != path.Base(file) {
		c.confusions.loose.Store(true)
		n.Shadowed = strings.EqualFold(path.Base(facts.Name), path.Base(file))
	}
	if n.Kind != job.File {
		return n, nil
	}
	// ProFTPD gives a symlink's own size, time and mode with the type of what it leads to.
	listedSize := n.Size
	n.takeSize(replies[1])
	n.takeTime(replies[2])
	if n.Size != listedSize && n.Mode == 0o777 {
		n.Mode = ftpwire.Unknown
	}
	return n, nil
}

// lstatByLIST returns nil for a name that its directory's listing does not show, or if there is none to be had.
func (c *Client) lstatByLIST(ctx context.Context, file string) (found *node, err error) {
	dir, name := path.Dir(file), path.Base(file)
	// LIST with the name as its pattern spares the rest of a large directory. That does not work for a directory, whose contents it would list.
	if replies, err := c.exchange(ctx, "CWD "+file); err != nil || replies[0].ok() || strings.ContainsAny(name, "*?[{") {
		return nil, err
	}
	l, err := c.list(ctx, dir, "./"+name)
	if storage.IsFatal(err) {
		return nil, err
	} else if err != nil {
		return nil, nil
	}
	defer l.close()
	err = l.batches(func(batch []*node) error {
		for _, n := range batch {
			if n.name() == name {
				found = n
			}
		}
		return nil
	})
	return found, err
}

// stat describes what a path leads to. The node has no mode.
func (c *Client) stat(ctx context.Context, file string) (*node, error) {
	replies, err := c.exchange(ctx, append(versionCommands(file), "CWD "+file)...)
	if err != nil {
		return nil, err
	}
	facts := ftpwire.Facts{Name: path.Base(file), Type: ftpwire.TypeFile, Size: ftpwire.Unknown, Mode: ftpwire.Unknown}
	if replies[2].ok() {
		facts.Type = ftpwire.TypeDir
	}
	n := nodeOf(facts, true)
	n.takeTime(replies[1])
	if n.Kind == job.Dir {
		return n, nil
	}
	n.takeSize(replies[0])
	if n.Size != ftpwire.Unknown {
		return n, nil
	} else if replies[0].code == 550 {
		return nil, replies[0]
	}
	return nil, replies[2]
}

// follow describes what a symlink leads to.
func (c *Client) follow(ctx context.Context, file string, link *node) (*node, error) {
	n, err := c.stat(ctx, file)
	if err != nil {
		return nil, err
	}
	n.Target, n.Resolved = link.Target, link.Resolved
	if link.Resolved { // The link was listed with its target's facts.
		n.Mode, n.Unique = link.Mode, link.Unique
	}
	return n, nil
}

func nodeOfVersion(name string, replies []reply) *node {
	n := &node{Name: []byte(name), Kind: job.File, Size: ftpwire.Unknown, Mode: ftpwire.Unknown, InexactTime: true}
	n.takeSize(replies[0])
	n.takeTime(replies[1])
	return n
}

// fetchVersions sends the versionCommands of many files, a batch on each session.
// A file whose name cannot be sent has no replies.
func (c *Client) fetchVersions(files []string) ([][]reply, error) {
	var sendable []int
	for i, file := range files {
		if c.checkName(file) == nil {
			sendable = append(sendable, i)
		}
	}
	flights := slices.Collect(slices.Chunk(sendable, batchSize/2))
	replies, errs := make([][]reply, len(files)), make([]error, len(flights))
	async.Each(len(flights), c.Sessions, func(f int) {
		var commands []string
		for _, i := range flights[f] {
			commands = append(commands, versionCommands(files[i])...)
		}
		var all []reply
		all, errs[f] = c.exchange(c.cleanupCtx, commands...)
		for n := 0; n < len(flights[f]) && errs[f] == nil; n++ {
			replies[flights[f][n]] = all[2*n : 2*n+2]
		}
	})
	return replies, cmp.Or(errs...)
}

// versionCommands ask for a file's size and time, which together stand for its version.
func versionCommands(file string) []string { return []string{"SIZE " + file, "MDTM " + file} }
