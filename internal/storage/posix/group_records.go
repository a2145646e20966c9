package posix

import (
	"cmp"
	"context"
	"crypto/rand"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// This file implements storage.Records. Each record is a file in the group's directory.

const maxRecordSize = 64 << 10

// fail formats an error for the user. It is no error that the group has been removed.
func (g *Shards) fail(err error) error {
	if isRemoved(err) {
		return nil
	}
	return g.dest.fail(".", "keep the shards' records", err)
}

func (g *Shards) List(ctx context.Context) ([]string, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	names, err := namesIn(g.fd)
	return names, g.fail(err)
}

// Read opens the file each time, which gets past the caches of NFS.
func (g *Shards) Read(_ context.Context, name string) []byte {
	fd, err := openAt(g.fd, name, forReading|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil
	}
	file := os.NewFile(uintptr(fd), name)
	defer file.Close()
	contents, _ := io.ReadAll(io.LimitReader(file, maxRecordSize))
	return contents
}

func (g *Shards) write(name string, flags int, contents []byte, sync bool) error {
	fd, err := openAt(g.fd, name, unix.O_WRONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|flags, 0o600)
	if err != nil {
		return err
	}
	err = writeFull(fd, contents, 0)
	if err == nil && sync {
		err = flushFile(fd)
		if cannotFlush(err) {
			err = nil
		}
	}
	return cmp.Or(err, unix.Close(fd))
}

// Create makes the name first, since a full disk still takes an empty file.
func (g *Shards) Create(_ context.Context, name string, contents []byte) (made bool, err error) {
	err = g.write(name, unix.O_CREAT|unix.O_EXCL, nil, false)
	if isAny(err, unix.EEXIST) {
		return false, nil
	}
	if err == nil && len(contents) > 0 {
		err = g.write(name, 0, contents, false)
		if isFull(err) {
			err = nil
		}
	}
	return err == nil, g.fail(err)
}

func (g *Shards) Replace(_ context.Context, name string, contents []byte) error {
	draft := "draft-" + rand.Text()
	err := g.write(draft, unix.O_CREAT|unix.O_EXCL, contents, !g.dest.spec.NoFsync)
	if err == nil {
		err = renameAt(g.fd, draft, name)
	}
	if err != nil {
		_ = unlinkAt(g.fd, draft, 0) // If it stays, it goes with the group's directory.
	}
	return g.fail(err)
}

func (g *Shards) Overwrite(_ context.Context, name string, contents []byte) error {
	return g.fail(g.write(name, unix.O_CREAT, contents, false))
}

func (g *Shards) Sync(context.Context) error {
	if g.dest.spec.NoFsync {
		return nil
	}
	for _, fd := range []int{g.fd, g.groupsFD} {
		if err := flushFile(fd); err != nil && !refused(err) {
			return g.fail(err)
		}
	}
	return nil
}
