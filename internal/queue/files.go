package queue

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"syscall"
)

// Only the queue's own account may look into its directory, which holds credentials.
const (
	dirMode  = 0o700
	fileMode = 0o600
)

// isGone reports whether an error says that a name does not exist. NFS says ESTALE if another node has removed it.
func isGone(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ESTALE) }

// writeFlushed makes a new file. It leaves none behind if it fails.
func writeFlushed(path string, content io.Reader) (size int64, err error) {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, fileMode)
	if err != nil {
		return 0, err
	}
	size, err = io.Copy(f, content)
	if err == nil {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err != nil {
		_ = os.Remove(path)
	}
	return size, err
}

func touch(path string) error { return os.WriteFile(path, nil, fileMode) }

func flushDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := dir.Sync(); !errors.Is(err, syscall.EINVAL) { // Some network file systems have no such call, and need none.
		return err
	}
	return nil
}

func readNames(path string) ([]string, error) {
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.Readdirnames(-1)
}

// exists reports whether a directory has a name. It opens the directory, which makes an NFS client check what it has cached of it.
func exists(dir, name string) (bool, error) {
	root, err := os.OpenRoot(dir)
	if err == nil {
		defer root.Close()
		_, err = root.Lstat(name)
	}
	if isGone(err) {
		return false, nil
	}
	return err == nil, err
}

// renameDir gives a directory a name that is free, or that only an empty directory has. Otherwise it fails with fs.ErrExist.
func renameDir(from, to string) error {
	// os.Rename refuses an empty directory too.
	if err := syscall.Rename(from, to); err != nil {
		return &os.LinkError{Op: "rename", Old: from, New: to, Err: err}
	}
	return nil
}
