package posix

import (
	"cmp"
	"context"
	"crypto/rand"

	"golang.org/x/sys/unix"
)

// This file implements storage.Records. Each record is a file in the group's directory.

const maxRecordSize = 64 << 10

// fail formats an error for the user. It is no error that the group has been removed.
func (g *group) fail(err error) error {
	if isRemoved(err) {
		return nil
	}
	return g.tree.fail(".", "keep the shards' records", err)
}

func (g *group) List(ctx context.Context) ([]string, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	names, err := namesIn(g.fd)
	return names, g.fail(err)
}

// Read opens the file each time, which gets past the caches of NFS.
func (g *group) Read(_ context.Context, name string) []byte {
	fd, err := openAt(g.fd, name, forReading|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil
	}
	return readRecord(fd, maxRecordSize)
}

func (g *group) write(name string, flags int, contents []byte, sync bool) error {
	fd, err := openAt(g.fd, name, forWriting|flags, 0o600)
	if err != nil {
		return err
	}
	err = writeFull(fd, contents, 0)
	if err == nil && sync {
		_, err = syncData(fd)
	}
	return cmp.Or(err, unix.Close(fd))
}

// Create makes the name first, since a full disk still takes an empty file.
func (g *group) Create(_ context.Context, name string, contents []byte) (made bool, err error) {
	err = g.write(name, unix.O_CREAT|unix.O_EXCL, nil, false)
	if isErrno(err, unix.EEXIST) {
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

func (g *group) Replace(_ context.Context, name string, contents []byte) error {
	draft := "draft-" + rand.Text()
	err := g.write(draft, unix.O_CREAT|unix.O_EXCL, contents, !g.tree.spec.NoFsync)
	if err == nil {
		err = renameAt(g.fd, draft, name)
	}
	if err != nil {
		_ = unlinkAt(g.fd, draft, 0) // If it stays, it goes with the group's directory.
	}
	return g.fail(err)
}

func (g *group) Overwrite(_ context.Context, name string, contents []byte) error {
	return g.fail(g.write(name, unix.O_CREAT, contents, false))
}

func (g *group) Sync(context.Context) error {
	if g.tree.spec.NoFsync {
		return nil
	}
	for _, fd := range []int{g.fd, g.groupsFD} {
		if err := fsync(fd); err != nil && !isRefusal(err) {
			return g.fail(err)
		}
	}
	return nil
}
