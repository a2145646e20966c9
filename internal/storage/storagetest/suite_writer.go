package storagetest

import (
	"bytes"
	"errors"
	"slices"

	"haul/fileset"
	"haul/internal/async"
	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/ranges"
	"haul/internal/storage"
)

const part = storage.StreamPart

// writerCases are the rules of every Writer.
var writerCases = []testCase{
	{name: "a file may get its size after its data", run: func(f *fixture, d *dest) {
		data, e := Random(7, 2*part+1), fileEntry("file", 0)
		e.Unsized = true
		w := d.create(e)
		if uploader, isUploader := w.(storage.Uploader); isUploader {
			from := newFeed(d, data)
			from.Want(ranges.Whole(int64(len(data))))
			_, err := uploader.Upload(f.Context(), from)
			check.Must(f, err)
		} else {
			f.writeAt(w, data[part:], part)
			f.writeAt(w, data[:part], 0)
		}
		e.Size = int64(len(data))
		d.publish(w)
		f.wantFile("file", string(data))
	}},
	{name: "Seal sets the metadata", run: func(f *fixture, d *dest) {
		e := &job.Entry{Path: "file", Size: 1, Mode: 0o451, ModTime: job.Time{Sec: later.Sec + 1, Nsec: 123_456_789}}
		d.commit(d.stage(d.sealed(e, []byte("x"))))
		f.wantMeta(e)
	}},
	{name: "ID is that of the committed file", run: func(f *fixture, d *dest) {
		d.put("other", "x")
		w := d.create(fileEntry("file", 1))
		d.fill(w, []byte("x"))
		id := w.ID()
		d.publish(w)
		if id != (storage.FileID{}) && (id != d.stat("file").ID || id == d.stat("other").ID) {
			f.Errorf("the id was %v, and the file is %+v", id, d.stat("file"))
		}
	}},
	{name: "KeepForResume keeps no file without data", run: func(f *fixture, d *dest) {
		d.create(fileEntry("file", part)).KeepForResume()
		f.look().wantNames(".")
	}},
}

// randomAccessCases are the further rules of a Writer whose back end does not stream.
var randomAccessCases = []testCase{
	{name: "WriteAt takes the parts in any order", run: func(f *fixture, d *dest) {
		data := Random(2, 5*part+3)
		w := d.create(fileEntry("file", len(data)))
		parts := slices.Collect(slices.Chunk(data, part))
		errs := make([]error, len(parts))
		async.Each(len(parts), 3, func(turn int) {
			i := len(parts) - 1 - turn
			_, errs[i] = w.WriteAt(parts[i], int64(i)*part)
		})
		check.Must(f, errors.Join(errs...))
		d.publish(w)
		f.wantFile("file", string(data))
	}},
	{name: "Zero writes zeros, also at the end", run: func(f *fixture, d *dest) {
		middle := Random(3, part)
		w := d.create(fileEntry("file", 3*part))
		check.Must(f, w.Zero(ranges.Range{End: part}))
		f.writeAt(w, middle, part)
		check.Must(f, w.Zero(ranges.Range{Start: 2 * part, End: 3 * part}))
		d.publish(w)
		f.wantFile("file", string(slices.Concat(make([]byte, part), middle, make([]byte, part))))
	}},
	{name: "CopyFrom takes a part of the old version", run: func(f *fixture, d *dest) {
		old, head := Random(4, 2*part), Random(5, part)
		d.put("file", string(old))
		reader, err := d.Open(f.Context(), d.stat("file"))
		check.Must(f, err)
		defer reader.Close()
		w := d.create(fileEntry("file", 2*part))
		f.writeAt(w, head, 0)
		check.Must(f, w.CopyFrom(reader, old[part:], part))
		f.wantFile("file", string(old))
		d.publish(w)
		f.wantFile("file", string(slices.Concat(head, old[part:])))
	}},
	{name: "What has been written can be read back", run: func(f *fixture, d *dest) {
		data := Random(6, 1000)
		w := d.create(fileEntry("file", len(data)))
		defer w.Discard()
		f.writeAt(w, data, 0)
		check.Must(f, w.Checkpoint())
		w.Contents(func(contents fileset.Contents) {
			got := make([]byte, contents.Size())
			if _, err := contents.ReadAt(got, 0); err != nil || !bytes.Equal(got, data) {
				f.Errorf("Contents lends other bytes: %v", err)
			}
		})
		reader, err := w.Open()
		check.Must(f, err)
		defer reader.Close()
		got := make([]byte, len(data))
		if _, err := reader.ReadAt(got, 0); err != nil || !bytes.Equal(got, data) {
			f.Errorf("Open reads other bytes: %v", err)
		}
	}},
	{name: "A write after Discard fails", run: func(f *fixture, d *dest) {
		w := d.create(fileEntry("file", 2))
		f.writeAt(w, []byte("x"), 0)
		w.Discard()
		if _, err := w.WriteAt([]byte("y"), 1); err == nil {
			f.Error("the write has succeeded")
		}
		f.look().wantNames(".")
	}},
}
