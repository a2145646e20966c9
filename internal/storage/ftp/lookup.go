package ftp

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"haul/internal/ftp/ftpwire"
	"haul/internal/job"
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
	err = c.eachListed(ctx, false, dir, "./"+name, func(n *node) {
		if n.name() == name {
			found = n
		}
	})
	return found, fatalOnly(err)
}

// stat describes what a path leads to. The node has no mode.
func (c *Client) stat(ctx context.Context, file string) (*node, error) {
	replies, err := c.exchange(ctx, append(versionCommands(file), "CWD "+file)...)
	if err != nil {
		return nil, err
	}
	n := nodeOfVersion(path.Base(file), replies)
	switch {
	case replies[2].ok():
		n.Kind, n.Size = job.Dir, 0
	case replies[0].code == 550:
		return nil, replies[0]
	case n.Size == ftpwire.Unknown:
		return nil, replies[2]
	}
	return n, nil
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

// nodeOfVersion describes a file by the replies to its versionCommands.
func nodeOfVersion(name string, replies []reply) *node {
	n := nodeOf(ftpwire.Facts{Name: name, Type: ftpwire.TypeFile, Size: ftpwire.Unknown, Mode: ftpwire.Unknown}, true)
	n.takeSize(replies[0])
	n.takeTime(replies[1])
	return n
}

// askAbout sends equally many commands for each of many files, a batch on each session, and returns
// the replies by file. A file whose name cannot be sent has none. After an error, others may lack theirs too.
func (c *Client) askAbout(ctx context.Context, files []string, commandsFor func(file string) []string) (map[string][]reply, error) {
	files = slices.DeleteFunc(slices.Clone(files), func(file string) bool { return c.checkName(file) != nil })
	var mu sync.Mutex
	byFile := make(map[string][]reply)
	var batches errgroup.Group
	batches.SetLimit(c.Sessions)
	for batch := range slices.Chunk(files, batchSize/2) {
		batches.Go(func() error {
			var commands []string
			for _, file := range batch {
				commands = append(commands, commandsFor(file)...)
			}
			replies, err := c.exchange(ctx, commands...)
			if err != nil {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			each := len(commands) / len(batch)
			for i, file := range batch {
				byFile[file] = replies[i*each : (i+1)*each]
			}
			return nil
		})
	}
	err := batches.Wait()
	return byFile, err
}

// versionCommands ask for a file's size and time, which together stand for its version.
func versionCommands(file string) []string { return []string{"SIZE " + file, "MDTM " + file} }
