package engine

import (
	"context"
	"slices"
	"sync/atomic"

	"haul/internal/async"
	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/session"
	"haul/internal/storage"
	"haul/internal/wire"
	"haul/pipeline"
)

// inspector reads the source so that less of it has to be sent. It hashes the files and
// the chunks that the receiver may have already, and finds the holes of sparse files.
type inspector struct {
	session *session.Session
	offers  *offers
	cutter  *cutter
	// sendsData is false in a dry run or a verification. The receiver may then not choose
	// the ranges that are hashed, since the hashes of short ones would give the data away.
	sendsData bool

	// files hash whole files, and parts do the work on ranges.
	files, parts pipeline.Tasks
	// sums wait to be sent.
	sums *async.Queue[wire.Sum]
	// checking is the bytes in parts that wait to be hashed.
	checking atomic.Int64
	// digests counts the requests for digests in parts.
	digests atomic.Int64
	// busy counts the goroutines that wait for storage.
	busy pipeline.Gauge
}

// hashFile queues a file that the receiver wants hashed whole.
func (n *inspector) hashFile(f *outFile, sparse bool) {
	n.files.Add(func(ctx context.Context) error {
		sum, err := storage.SumFile(ctx, sumFunc(sparse), n.offers.source, f.item)
		if err != nil {
			n.offers.abandon(f, err)
			return nil
		}
		n.sums.Add(wire.Sum{File: f.id, Hash: sum})
		return nil
	})
}

func (n *inspector) sendSums(ctx context.Context) error {
	return n.sums.Serve(ctx, wire.MaxListEntries, func(sums []wire.Sum) error {
		return n.session.Send(&wire.Message{Sums: sums})
	})
}

// receiveCheck queues a range whose chunks the receiver wants hashed.
func (n *inspector) receiveCheck(c wire.Check) error {
	f := n.offers.find(c.File)
	if f == nil { // The attempt is over, but only an answer frees the receiver's window.
		f = &outFile{id: c.File, item: &storage.Info{Entry: job.Entry{Size: c.Range.End}}}
		f.cancelled.Store(true)
	}
	within := ranges.Set{c.Range}
	checking := n.checking.Add(max(c.Range.Len(), wire.ChunkSize))
	if !n.sendsData || !within.Within(f.item.Size) || c.Range.Len() > wire.MaxCheck || checking > 2*wire.CheckWindow {
		return job.Violation("it asked for hashes that %q does not offer", f.item.Path)
	}
	n.parts.Add(func(ctx context.Context) error {
		return n.session.Send(&wire.Message{Chunks: n.hashChunks(ctx, f, c.Range)})
	})
	return nil
}

// maxDigests bounds the requests that wait, and is more than a receiver's tasks can have out.
const maxDigests = 4 * farTasks * maxStreams

// receiveDigestRequest queues a range whose digest the receiver wants.
func (n *inspector) receiveDigestRequest(request wire.DigestRequest) error {
	f := n.offers.find(request.File)
	if f == nil { // The receiver stops waiting when it gets the attempt's replacement.
		return nil
	}
	waiting := n.digests.Add(1)
	known := request.Algorithm == "" || storage.NewDigest(request.Algorithm) != nil
	if !known || !n.offersDigest(f.item.Size, request.Range) || waiting > maxDigests {
		return job.Violation("it asked for a digest that %q does not offer", f.item.Path)
	}
	n.parts.Add(func(ctx context.Context) error { return n.sendDigest(ctx, f, request) })
	return nil
}

func (n *inspector) offersDigest(size int64, within ranges.Range) bool {
	if n.sendsData {
		return ranges.Set{within}.Within(size)
	}
	return within == ranges.Range{End: size} || slices.Contains(storage.DigestPieces(job.Streaming{RangeDigests: true}, size), within)
}

// sendDigest sends nothing for an attempt that is over, or that fails.
func (n *inspector) sendDigest(ctx context.Context, f *outFile, request wire.DigestRequest) error {
	n.digests.Add(-1)
	answer := &wire.Digest{Request: request}
	isRead := n.offers.read(ctx, f, func(from storage.Reader) (err error) {
		answer.Sum, err = storage.Digest(ctx, from, request.Algorithm, request.Range)
		return err
	})
	if !isRead {
		return nil
	}
	return n.session.Send(&wire.Message{Digest: answer})
}

// hashChunks answers without hashes for an attempt that is over.
func (n *inspector) hashChunks(ctx context.Context, f *outFile, within ranges.Range) *wire.Chunks {
	answer := wire.ZeroChunks(f.id, within)
	defer n.checking.Add(-max(within.Len(), wire.ChunkSize))
	isRead := n.offers.read(ctx, f, func(from storage.Reader) error {
		return hashData(ctx, f, from, answer)
	})
	if !isRead {
		answer.Hashes = nil
	}
	return answer
}

// hashData sets the hashes of the chunks that are not known to be whole and to lie in a hole.
func hashData(ctx context.Context, f *outFile, from storage.Reader, chunks *wire.Chunks) error {
	data, err := f.findData(from)
	if err != nil {
		return err
	}
	within := chunks.Range
	toRead := data.Cover(within, wire.ChunkSize)
	toRead.Add(ranges.Range{Start: within.End - within.Len()%wire.ChunkSize, End: within.End})
	for _, extent := range toRead {
		err := storage.Stream(ctx, from, extent, func(chunk []byte, offset int64) error {
			chunks.Set(chunk, offset)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// sendWithoutHoles queues a part of a sparse file. The receiver is told of its holes, and the cutter gets the rest.
func (n *inspector) sendWithoutHoles(p part) {
	n.parts.Add(func(ctx context.Context) error {
		p.file.retain() // The file stays open for the cutter.
		defer p.file.release()
		var data, holes ranges.Set
		isRead := n.offers.read(ctx, p.file, func(from storage.Reader) (err error) {
			data, holes, err = findHoles(from, p.ranges)
			return err
		})
		switch {
		case !isRead:
			return nil
		case len(data) > 0:
			n.cutter.add(part{p.file, data})
		case p.file.answered.Load():
			n.offers.remove(p.file)
		}
		return n.session.Send(&wire.Message{Holes: &wire.Want{File: p.file.id, Ranges: holes}})
	})
}

func findHoles(from storage.Reader, wanted ranges.Set) (data, holes ranges.Set, err error) {
	for i := 0; i < len(wanted) && err == nil; i++ {
		found := wanted[i : i+1]
		if len(holes) < wire.MaxGaps/4 { // Further holes are sent as data, so that the receiver's table stays small.
			found, err = from.DataIn(wanted[i])
		}
		rest := ranges.Set{wanted[i]}
		for _, extent := range found {
			rest.Remove(extent)
		}
		data, holes = append(data, found...), append(holes, rest...)
	}
	return data, holes, err
}
