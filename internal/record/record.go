// Package record keeps the files in which a job says what has happened: the list of its failures, the manifest
// of its checksums, and its log. They lie on the host that runs the client, and are made from the job's events.
//
// Nothing here is safe for concurrent use, and memory does not grow with the number of files.
package record

import (
	"bufio"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"haul/internal/job"
)

// Files names a job's records. An empty name is no such record.
type Files struct{ FailedList, Manifest, Log string }

// failure explains an error in writing a record. The setting is the one that names the file, as in a job.SettingError.
func failure(code job.Code, setting, name string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return &job.SettingError{
		Code: code, Cause: "cannot write the file {0} of {" + setting + "}: {1}",
		Remedy: "name a file in a directory that exists, has room and may be written to", Args: []string{name, err.Error()},
	}
}

// Resolve returns the absolute path of a file that need not exist, without symlinks as far as it does.
func Resolve(name string) string {
	if !filepath.IsAbs(name) {
		dir, _ := os.Getwd()
		name = dir + "/" + name // Join would take ".." by its spelling.
	}
	if resolved, err := filepath.EvalSymlinks(name); err == nil {
		return resolved
	}
	dir, base := filepath.Split(name)
	if len(dir) <= 1 {
		return name
	}
	return filepath.Join(Resolve(dir[:len(dir)-1]), base)
}

var errNotRegular = errors.New("it is not a regular file")

// createBeside makes the file that is to take the place of another, with the other's permissions.
func createBeside(path string) (*os.File, error) {
	old, err := os.Stat(path)
	switch {
	case err == nil && !old.Mode().IsRegular(): // A rename would destroy a device, such as /dev/null.
		return nil, errNotRegular
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(filepath.Dir(path), ".haul-record-"+rand.Text()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err == nil && old != nil {
		_ = file.Chmod(old.Mode().Perm()) // Storage that refuses has no permissions to keep.
	}
	return file, err
}

// checkWritable fails if replace would, and changes nothing.
func checkWritable(path string) error {
	file, err := createBeside(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Close(), os.Remove(file.Name()))
}

// CheckWritable refuses records that a job could not write, and changes nothing. Those directly in newDir, which the job makes if it is missing, pass.
func (f Files) CheckWritable(newDir string) error {
	for setting, name := range map[string]string{"FailedList": f.FailedList, "Manifest": f.Manifest, "LogFile": f.Log} {
		if name == "" || setting == "LogFile" && unix.Access(name, unix.W_OK) == nil { // A log is appended to, and may be a device.
			continue
		}
		err := checkWritable(Resolve(name))
		if err != nil && (!errors.Is(err, fs.ErrNotExist) || newDir == "" || filepath.Dir(Resolve(name)) != Resolve(newDir)) {
			return failure(job.ErrUsage, setting, name, err)
		}
	}
	return nil
}

// Write gives a file what fill writes, in one step and durably. If fill fails, it leaves the file as it was, and returns that error.
func Write(name string, fill func(io.Writer) error) error {
	var fillErr error
	err := replace(Resolve(name), func(w *bufio.Writer) error {
		fillErr = fill(w)
		return fillErr
	})
	if err == nil || fillErr != nil {
		return fillErr
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return &job.Error{Code: job.ErrFailed, Path: name, Cause: "cannot write it: " + err.Error(), Remedy: "name a file in a directory that exists, has room and may be written to"}
}

// replace gives a file new contents, in one step and durably.
func replace(path string, write func(*bufio.Writer) error) error {
	file, err := createBeside(path)
	if err != nil {
		return err
	}
	buffer := bufio.NewWriter(file)
	err = errors.Join(write(buffer), buffer.Flush(), file.Sync(), file.Close())
	if err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		_ = os.Remove(file.Name())
		return err
	}
	if dir, err := os.Open(filepath.Dir(path)); err == nil { // Not every directory can be read or synced.
		_ = dir.Sync()
		dir.Close()
	}
	return nil
}
