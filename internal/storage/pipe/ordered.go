package pipe

import (
	"bytes"
	"context"
	"io"
	"sync"
	"sync/atomic"

	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/storage"
)

// Ordered lets a source that streams, such as an FTP server, feed an Output. The engine needs random access at
// one end. But an Output asks for a file from its start to its end, so one long download can answer all the reads.
type Ordered struct {
	storage.Source
	// unproved says that a file has been read without a digest of the storage's to compare it with.
	unproved atomic.Bool
}

// Caps has one read in flight, which keeps the reads in order.
func (o *Ordered) Caps() storage.Caps { return storage.Caps{IO: 1, Metadata: 1, SlowOpen: true} }

// Proved reports whether digests have vouched for all that was read.
func (o *Ordered) Proved() bool { return !o.unproved.Load() }

// Open begins the download, which lasts until the Reader is closed.
func (o *Ordered) Open(ctx context.Context, file *storage.Info) (storage.Reader, error) {
	from, err := o.Source.Open(ctx, file)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	downloaded, to := io.Pipe()
	r := &orderedReader{Reader: from, size: file.Size, downloaded: downloaded, cancel: cancel}
	r.running.Go(func() { to.CloseWithError(o.download(ctx, from, file.Size, to)) })
	return r, nil
}

// download writes a whole file, and then checks that it is of one version, and has the storage's own digest.
func (o *Ordered) download(ctx context.Context, from storage.Reader, size int64, to io.Writer) error {
	algorithm, whole := o.Source.Caps().Streaming.Digest, ranges.Range{End: size}
	own := storage.NewDigest(algorithm)
	if own != nil {
		to = io.MultiWriter(to, own)
	}
	err := storage.Stream(ctx, from, whole, func(part []byte, _ int64) error {
		_, err := to.Write(part)
		return err
	})
	var theirs []byte
	if err == nil && own != nil {
		theirs, err = storage.Digest(ctx, from, algorithm, whole)
	}
	switch {
	case err != nil:
	case theirs == nil:
		o.unproved.Store(true)
	case !bytes.Equal(theirs, own.Sum(nil)):
		err = storage.Fatal(&job.Error{Code: job.ErrFailed, Cause: "the server's checksum differs from that of the data which has arrived", Remedy: "run the command again"})
	}
	return err
}

// orderedReader takes its bytes from one download.
type orderedReader struct {
	storage.Reader
	size       int64
	downloaded *io.PipeReader
	cancel     context.CancelFunc
	running    sync.WaitGroup

	mu sync.Mutex
	// next is the offset that the download has reached.
	next int64
}

// ReadAt holds the last part back until the download has been checked. A block that is repeated takes a request of its own.
func (r *orderedReader) ReadAt(p []byte, offset int64) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if offset < r.next {
		return r.Reader.ReadAt(p, offset)
	}
	if _, err := io.CopyN(io.Discard, r.downloaded, offset-r.next); err != nil { // An earlier attempt has written that.
		return 0, err
	}
	n, err := io.ReadFull(r.downloaded, p)
	r.next = offset + int64(n)
	if err == nil && r.next == r.size {
		_, err = io.Copy(io.Discard, r.downloaded)
	}
	return n, err
}

func (r *orderedReader) Close() error {
	r.cancel()
	r.downloaded.Close()
	r.running.Wait()
	return r.Reader.Close()
}
