package posix

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/storage"
)

// liveFile is a file with an open writer, and a source that has it.
type liveFile struct {
	*os.File
	t      *testing.T
	source *Source
}

func newLiveFile(t *testing.T, size int) liveFile {
	dir := t.TempDir()
	writer, err := os.Create(filepath.Join(dir, "live"))
	check.Must(t, err)
	t.Cleanup(func() { writer.Close() })
	source, err := Local().newSource(&job.Spec{Mode: job.Sync, Recursive: true, Operands: []job.Operand{{Path: dir, Name: "."}}}, nil)
	check.Must(t, err)
	t.Cleanup(source.Close)
	f := liveFile{writer, t, source}
	f.grow(size)
	return f
}

func (f liveFile) grow(by int) {
	data := make([]byte, by)
	_, _ = rand.NewChaCha8([32]byte{byte(by), byte(by >> 8)}).Read(data)
	_, err := f.Write(data)
	check.Must(f.t, err)
}

func (f liveFile) overwrite(offset int64) {
	_, err := f.WriteAt([]byte("changed"), offset)
	check.Must(f.t, err)
}

func (f liveFile) stat() *storage.Info { return f.source.Stat(f.t.Context(), "live") }

// copy reads a prefix as a job does, without its holes.
func (f liveFile) copy(prefix *storage.Info) ([]byte, error) {
	reader, err := f.source.Open(f.t.Context(), prefix)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	copied := make([]byte, prefix.Size)
	data, err := storage.DataOf(reader, &prefix.Entry)
	for _, extent := range data {
		_, readErr := reader.ReadAt(copied[extent.Start:extent.End], extent.Start)
		err = errors.Join(err, readErr)
	}
	return copied, err
}

func TestAPrefixOutlastsAppending(t *testing.T) {
	f := newLiveFile(t, 0)
	var prefix *storage.Info
	for _, step := range []int{1, snapshotChunk - 1, 1, 3*snapshotChunk + 7, 100} {
		listed := f.stat()
		f.grow(step)
		want, err := os.ReadFile(f.Name())
		check.Must(t, err)
		version := f.stat().Version()
		prefix, err = f.source.Prefix(t.Context(), listed, prefix)
		check.Must(t, err)
		if !prefix.Growing || prefix.Version() != version {
			t.Fatalf("the prefix is %+v, and not the file as it was during the call", prefix)
		}
		f.grow(snapshotChunk)
		if got, err := f.copy(prefix); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("%d bytes were read wrongly: %v", len(want), err)
		}
	}
}

func TestAPrefixShowsAnyOtherChange(t *testing.T) {
	const size = 4*snapshotChunk + 100
	for name, change := range map[string]func(liveFile) error{
		"header":    func(f liveFile) error { f.overwrite(0); return nil },
		"middle":    func(f liveFile) error { f.overwrite(2 * snapshotChunk); return nil },
		"last byte": func(f liveFile) error { f.overwrite(size - 1); return nil },
		// The writer goes on at its old offset, which leaves a hole.
		"truncated": func(f liveFile) error { return f.Truncate(0) },
		"rotated with the same contents": func(f liveFile) error {
			data, err := os.ReadFile(f.Name())
			return errors.Join(err, os.Remove(f.Name()), os.WriteFile(f.Name(), append(data, "more"...), 0o644))
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newLiveFile(t, size)
			first, err := f.source.Prefix(t.Context(), f.stat(), nil)
			check.Must(t, err)
			check.Must(t, change(f))
			f.grow(1000)
			if _, err := f.copy(first); !errors.Is(err, storage.ErrChanged) {
				t.Errorf("reading the prefix gave %v", err)
			}
			if name == "rotated with the same contents" {
				return
			}
			next, err := f.source.Prefix(t.Context(), f.stat(), first)
			if err == nil {
				_, err = f.copy(next)
			}
			if !errors.Is(err, storage.ErrChanged) {
				t.Errorf("a prefix that builds on it gave %v", err)
			}
		})
	}
}

func TestAPrefixOfASparseFileShowsANewHole(t *testing.T) {
	f := newLiveFile(t, 1000)
	f.overwrite(20 * snapshotChunk)
	prefix, err := f.source.Prefix(t.Context(), f.stat(), nil)
	check.Must(t, err)
	want, err := os.ReadFile(f.Name())
	check.Must(t, err)
	if got, err := f.copy(prefix); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("it was read wrongly: %v", err)
	}
	check.Must(t, f.Truncate(0))
	f.overwrite(20 * snapshotChunk)
	if _, err := f.copy(prefix); !errors.Is(err, storage.ErrChanged) {
		t.Errorf("with a hole in place of its beginning, it gave %v", err)
	}
}

func TestOnlyAWriterThatAppendsIsAnAppender(t *testing.T) {
	f := newLiveFile(t, 10)
	if f.source.HasAppender(f.stat()) {
		t.Error("an ordinary writer counts")
	}
	f = newLiveFile(t, 10)
	appender, err := os.OpenFile(f.Name(), os.O_WRONLY|os.O_APPEND, 0)
	check.Must(t, err)
	defer appender.Close()
	if !f.source.HasAppender(f.stat()) {
		t.Error("O_APPEND was not seen")
	}
}
