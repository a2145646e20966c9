package auth

import (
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
	data, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if len(data) > maxFileSize {
		return nil, fmt.Errorf("it is larger than %d bytes", maxFileSize)
	}
	return data, err
}

// decodeText honours a byte-order mark. What cannot be decoded is left to fail where it is parsed.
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

// createOnce gives file these contents, whole and durably, unless it exists. It
// links where most would rename, because a link never replaces what another
// process has just made.
func createOnce(file string, data []byte) (created bool, err error) {
	dir := filepath.Dir(file)
	if err := makeDir(dir); err != nil {
		return false, err
	}
	temp, err := os.CreateTemp(dir, ".haul-new-")
	if err != nil {
		return false, err
	}
	err = fill(temp, data)
	if err == nil {
		err = os.Link(temp.Name(), file)
	}
	_ = os.Remove(temp.Name())
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return false, err
	}
	return err == nil, syncDir(dir)
}

func fill(f *os.File, data []byte) error {
	_, err := f.Write(data)
	if err == nil {
		err = f.Sync()
	}
	if closeErr := f.Close(); err == nil {
		err = closeErr
	}
	return err
}

// makeDir is os.MkdirAll for private directories that must survive a crash.
func makeDir(dir string) error {
	parent := filepath.Dir(dir)
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) || parent == dir {
		return err
	}
	if err := makeDir(parent); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncDir(parent)
}

// syncDir does nothing where a directory cannot be opened or flushed at all.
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
