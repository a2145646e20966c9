package storagetest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"path"
	"slices"
	"sync"
	"time"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/ranges"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

// streamingCases are the rules of Uploader and Downloader. They take the place of randomAccessCases.
var streamingCases = []testCase{
	{name: "Upload sends each byte once, and proves it if there are digests", run: func(f *fixture, d *dest) {
		w := d.create(fileEntry("file", len(resumable)))
		from := newFeed(d, resumable)
		proved, err := w.(storage.Uploader).Upload(f.Context(), from)
		if err != nil || proved != (from.algorithm != "") || from.lent != len(resumable) {
			f.Errorf("it took %d bytes, and says %v, %v", from.lent, proved, err)
		}
		w.Contents(func(contents fileset.Contents) {
			got := make([]byte, 1000)
			if _, err := contents.ReadAt(got, part); err != nil || !bytes.Equal(got, resumable[part:part+1000]) {
				f.Errorf("Contents lends other bytes: %v", err)
			}
		})
		d.publish(w)
		f.wantFile("file", string(resumable))
	}},
	{name: "Upload fails if the digests keep differing", run: func(f *fixture, d *dest) {
		w := d.create(fileEntry("file", 4))
		defer w.Discard()
		from := newFeed(d, []byte("text"))
		from.hashed = []byte("else")
		proved, err := w.(storage.Uploader).Upload(f.Context(), from)
		if proved || (err == nil) != (from.algorithm == "") || storage.IsFatal(err) {
			f.Errorf("got %v, %v", proved, err)
		}
	}},
	{name: "Download reads a range, and Digest vouches for it", run: func(f *fixture, d *dest) {
		d.put("file", string(resumable))
		reader, err := d.Open(f.Context(), d.stat("file"))
		check.Must(f, err)
		defer reader.Close()
		streaming, within := d.Caps().Streaming, ranges.Range{Start: 5, End: 3*part + 7}
		var got []byte
		check.Must(f, storage.Stream(f.Context(), reader, within, func(part []byte, _ int64) error {
			got = append(got, part...)
			return nil
		}))
		if !bytes.Equal(got, resumable[within.Start:within.End]) {
			f.Error("it has read other bytes")
		}
		if !streaming.RangeDigests {
			within = ranges.Range{End: int64(len(resumable))}
		}
		want, _ := newFeed(d, resumable).Digest(f.Context(), within)
		digest, err := reader.(storage.Downloader).Digest(f.Context(), streaming.Digest, within)
		if err != nil || !bytes.Equal(digest, want) {
			f.Errorf("the digest is %x, want %x: %v", digest, want, err)
		}
		f.begin(nil).put("file", "other")
		if _, err := reader.(storage.Downloader).Digest(f.Context(), "", within); !errors.Is(err, storage.ErrChanged) {
			f.Errorf("a file that was replaced gives %v", err)
		}
	}},
}

// feed is a storage.Feed for bytes in memory.
type feed struct {
	algorithm string
	// data is what Next lends, and hashed what Digest hashes.
	data, hashed []byte
	// atHalf, unless nil, is called in place of lending the second half.
	atHalf func() error

	mu     sync.Mutex
	unread ranges.Set
	lent   int
}

func newFeed(to storage.FS, data []byte) *feed {
	return &feed{algorithm: to.Caps().Streaming.Digest, data: data, hashed: data}
}

func (f *feed) Want(wanted ranges.Set) { f.unread = wanted.Split(part) }

func (f *feed) Next(_ context.Context, use func(part []byte, offset int64) error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.unread) == 0 {
		return io.EOF
	}
	next := f.unread[0]
	if f.atHalf != nil && next.Start >= int64(len(f.data)/2) {
		return f.atHalf()
	}
	f.unread = f.unread[1:]
	f.lent += int(next.Len())
	return use(f.data[next.Start:next.End], next.Start)
}

func (f *feed) Digest(_ context.Context, within ranges.Range) ([]byte, error) {
	digest := storage.NewDigest(f.algorithm)
	if digest == nil {
		return nil, nil
	}
	_, err := digest.Write(f.hashed[within.Start:within.End])
	return digest.Sum(nil), err
}

// fill writes a whole file in the way that its back end takes, and returns how many bytes that needed.
func fill(ctx context.Context, to storage.FS, w storage.Writer, data []byte) (int, error) {
	uploader, streams := w.(storage.Uploader)
	switch {
	case len(data) == 0:
		return 0, nil
	case !streams:
		return w.WriteAt(data, 0)
	}
	from := newFeed(to, data)
	_, err := uploader.Upload(ctx, from)
	return from.lent, err
}

// uploadHalf interrupts an upload at the top of the place, once the storage has the first half of the file.
func (d *dest) uploadHalf(w storage.Uploader, data []byte) {
	f := d.f
	ctx, interrupt := context.WithCancel(f.Context())
	defer interrupt()
	earlier := f.Paths()
	hasHalf := func(name string) bool {
		if slices.Contains(earlier, name) || !staging.IsData(path.Base(name)) {
			return false
		}
		looking := f.look()
		defer looking.end()
		return looking.mustStat(name, job.File).Size >= int64(len(data)/2)
	}
	from, halfSent := newFeed(d, data), make(chan struct{})
	from.atHalf = sync.OnceValue(func() error {
		close(halfSent)
		<-ctx.Done()
		return ctx.Err()
	})
	var uploading sync.WaitGroup
	uploading.Go(func() {
		if _, err := w.Upload(ctx, from); ctx.Err() == nil {
			f.Errorf("the upload has ended early: %v", err)
			interrupt()
		}
	})
	select {
	case <-halfSent:
	case <-ctx.Done():
	}
	for ctx.Err() == nil && !slices.ContainsFunc(f.Paths(), hasHalf) {
		time.Sleep(time.Millisecond)
	}
	interrupt()
	uploading.Wait()
}
