package ftp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"haul/internal/engine"
	"haul/internal/ftp/ftpwire"
	"haul/internal/ranges"
	"haul/internal/storage"
	"haul/internal/storage/posix"
	"haul/pipeline"
)

const (
	blockSize = pipeline.Payload
	// leastShare is the least of a file that is worth a connection of its own.
	leastShare = 8 << 20
)

// buffer has room for a MODE E header.
type buffer [ftpwire.HeaderLen + blockSize]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

// shares is among how many connections, of so many for the whole job, a file's bytes are spread.
func (c *Client) shares(bytes int64, connections int) int {
	return max(int(min(bytes/leastShare, int64(connections/max(int(c.carrying.Load()), 1)))), 1)
}

// fetch hands a range of a file to use, in order and in parts of up to step bytes. After a cut it carries on where it was.
func (c *Client) fetch(ctx context.Context, file string, size int64, left ranges.Range, step int, use func(part []byte, offset int64) error) error {
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	return c.persist(ctx, func() (bool, error) {
		before := left.Start
		if left.Len() == 0 { // only the last reply was lost
			return false, nil
		}
		err := c.once(ctx, func(s *session) error {
			return s.retrieve(ctx, file, size, left, buf[:step], func(part []byte) error {
				left.Start += int64(len(part))
				return use(part, left.Start-int64(len(part)))
			})
		})
		switch {
		case err != nil || left.Len() == 0:
		case left.Start == before:
			err = storage.ErrChanged
		default: // the server cannot know whether all has arrived
			err = lost(io.EOF)
		}
		return left.Start > before, err
	})
}

// retrieve is one transfer, which may end early without an error.
func (s *session) retrieve(ctx context.Context, file string, size int64, r ranges.Range, buf []byte, use func([]byte) error) error {
	var prelude []string
	var skip int64
	command, bounded := "RETR "+file, r.End == size
	switch {
	case r.Len() == size:
	case !s.server.readsRanges():
		skip = r.Start
	case s.server.has("ERET"):
		command, bounded = fmt.Sprintf("ERET P %d %d %s", r.Start, r.Len(), file), true
	case r.Start > 0:
		prelude = []string{fmt.Sprintf("REST %d", r.Start)}
	}
	err := s.stream(ctx, prelude, command, func(data *channel) error {
		_, err := io.CopyN(io.Discard, data, skip)
		for left, n := r.Len(), 0; left > 0 && err == nil; left -= int64(n) {
			if n, err = io.ReadFull(data, buf[:min(left, int64(len(buf)))]); n > 0 {
				if err := use(buf[:n]); err != nil {
					return err
				}
			}
		}
		if err == nil && !bounded {
			return errEnough
		} else if err == nil {
			if _, err = io.ReadFull(data, buf[:1]); err == nil {
				return storage.ErrChanged
			}
		}
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return nil
		}
		return err
	})
	if _, refused := errors.AsType[preludeError](err); refused {
		s.server.noRanges.Store(true)
		return &cut{cause: err.Error(), harmless: true}
	} else if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

// versionCommands ask for what changed compares.
func versionCommands(file string) []string { return []string{"SIZE " + file, "MDTM " + file} }

// changed reports whether a file is known to be no longer what was listed.
func (c *Client) changed(item *storage.Info, replies []reply) bool {
	size, sizeErr := ftpwire.ParseCount(replies[0].last())
	modified, timeErr := ftpwire.ParseTime(replies[1].last())
	return replies[0].code == 550 && c.server.has("SIZE") ||
		replies[0].ok() && sizeErr == nil && size != item.Size ||
		replies[1].ok() && timeErr == nil && modified.Unix() != item.ModTime.Sec
}

// downloader carries a Source's files to this host.
type downloader struct {
	*Source
	dest storage.FS
}

// Carrier returns the job's carrier to a destination on this host.
func (s *Source) Carrier(dest *posix.Dest) engine.Carrier { return downloader{s, dest} }

func (d downloader) Parallelism() int { return d.Sessions }

func (d downloader) Same(ctx context.Context, item, have *storage.Info) (bool, error) {
	local, err := d.dest.Open(ctx, have)
	if err != nil {
		return false, err
	}
	defer local.Close()
	return d.same(ctx, d.locate(item.Path), item, local)
}

// Carry checks what has reached the staged file, so that covers what an earlier job left there too.
func (d downloader) Carry(ctx context.Context, load *engine.Load) error {
	d.carrying.Add(1)
	defer d.carrying.Add(-1)
	file, size := d.locate(load.Item.Path), load.Item.Size
	var kept ranges.Set
	if load.Resumed {
		if kept = posix.Journalled(load.Staged); !d.server.readsRanges() {
			kept = nil
		}
		load.Found(kept)
	}
	staged, err := load.Staged.Open()
	if err != nil {
		return err
	}
	defer staged.Close()
	lacking := kept.Complement(size)
	for range 2 {
		var f findings
		err = d.fetchAll(ctx, file, load, lacking)
		if err == nil || errors.Is(err, storage.ErrChanged) { // A neighbour of another size looks like a change.
			err = cmp.Or(d.checkRead(ctx, file), err)
		}
		if err == nil {
			f, err = d.audit(ctx, file, staged, size, versionCommands(file)...)
		}
		if err != nil {
			return d.explain(file, "read it", err)
		} else if d.changed(load.Item, f.replies) {
			return storage.ErrChanged
		} else if lacking = f.wrong; len(lacking) == 0 {
			d.noteUnchecked(f)
			return nil
		}
	}
	return d.explain(file, "copy it", errMismatch)
}

// fetchAll spreads a large file over the sessions that other files leave free. Each connects to the server, so NAT is no obstacle.
func (d downloader) fetchAll(ctx context.Context, file string, load *engine.Load, lacking ranges.Set) error {
	shares := int64(1)
	if d.server.readsRanges() {
		shares = int64(d.shares(lacking.Len(), cap(d.bulk)))
	}
	pieces := split(lacking, (lacking.Len()/shares/blockSize+1)*blockSize)
	return d.eachPiece(ctx, pieces, cap(d.bulk), func(ctx context.Context, piece ranges.Range) error {
		return d.fetch(ctx, file, load.Item.Size, piece, load.BlockSize, func(part []byte, offset int64) error {
			defer load.Moved(ctx, len(part))
			_, err := load.Staged.WriteAt(part, offset)
			return err
		})
	})
}

// firstWindow is what a remoteFile reads of a place. It doubles while the reads are in order.
const firstWindow, widestWindow = 64 << 10, 8 << 20

// remoteFile reads here and there in a file on the server.
type remoteFile struct {
	client *Client
	file   string
	size   int64

	mu     sync.Mutex
	start  int64
	window []byte
}

func (f *remoteFile) ReadAt(p []byte, offset int64) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if end := f.start + int64(len(f.window)); offset < f.start || offset+int64(len(p)) > end {
		width := firstWindow
		if offset >= f.start && offset <= end {
			width = min(max(2*len(f.window), firstWindow), widestWindow)
		}
		f.start, f.window = offset, f.window[:0]
		wanted := ranges.Range{Start: offset, End: min(offset+int64(max(width, len(p))), f.size)}
		err := f.client.fetch(f.client.job, f.file, f.size, wanted, blockSize, func(part []byte, _ int64) error {
			f.window = append(f.window, part...)
			return nil
		})
		if err != nil {
			return 0, f.client.explain(f.file, "read it", err)
		}
	}
	return copy(p, f.window[offset-f.start:]), nil
}

func (*remoteFile) DataIn(r ranges.Range) (ranges.Set, error) { return ranges.Set{r}, nil }
func (*remoteFile) Close() error                              { return nil }
