package auth

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"haul/internal/job"
)

// maxFileSize bounds a token or key file. It is room for 10,000 tokens.
const maxFileSize = 1 << 20

// readSmall reads a file of bounded size, which may be a pipe.
func readSmall(file string) ([]byte, error) {
	f, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	return readBounded(f)
}

func readBounded(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxFileSize+1))
	if len(data) > maxFileSize {
		return nil, fmt.Errorf("it is larger than %d bytes", maxFileSize)
	}
	return data, err
}

// decodeText decodes a text by its byte-order mark, if it has one. It returns undecodable bytes unchanged, for the
// parser to refuse.
func decodeText(raw []byte) []byte {
	if decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), raw); err == nil {
		return decoded
	}
	return raw
}

func readText(file string) ([]byte, error) {
	raw, err := readSmall(file)
	return decodeText(raw), err
}

// createOnce creates file with these contents, atomically and durably, unless it exists. It links the file
// into place, because unlike a rename a link never replaces what another process has just made.
func createOnce(file string, data []byte) (created bool, err error) {
	err = writeDurably(file, data, os.Link)
	if errors.Is(err, fs.ErrExist) {
		return false, syncDir(filepath.Dir(file))
	}
	return err == nil, err
}

// writeDurably writes and syncs a temporary file, and has commit, which is os.Link or os.Rename, give it the name file.
func writeDurably(file string, data []byte, commit func(temp, file string) error) error {
	dir := filepath.Dir(file)
	if err := MakeDir(dir); err != nil {
		return err
	}
	temp, err := os.CreateTemp(dir, ".haul-new-")
	if err != nil {
		return err
	}
	_, err = temp.Write(data)
	if err == nil {
		err = temp.Sync()
	}
	err = cmp.Or(err, temp.Close())
	if err == nil {
		err = commit(temp.Name(), file)
	}
	_ = os.Remove(temp.Name()) // After a rename it is gone already.
	if err != nil {
		return err
	}
	return syncDir(dir)
}

// MakeDir is os.MkdirAll for private directories that must survive a crash.
func MakeDir(dir string) error {
	parent := filepath.Dir(dir)
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) || parent == dir {
		return err
	}
	if err := MakeDir(parent); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncDir(parent)
}

// syncDir syncs a directory. It succeeds where permissions or the file system rule that out.
func syncDir(dir string) error {
	f, err := os.Open(dir)
	if err == nil {
		err = f.Sync()
		_ = f.Close()
	}
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EINVAL) || errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}

func fileError(file, what string, err error, remedy string) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = errno
	}
	return &job.Error{Code: job.ErrUsage, Path: file, Cause: what + ": " + err.Error(), Remedy: remedy}
}
