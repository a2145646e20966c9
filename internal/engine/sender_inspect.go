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
	source  storage.Source
	offers  *offers
	cutter  *cutter
	// sendsData is false in a dry run or a verification. The receiver may then not choose
	// the ranges that are hashed, since the hashes of short ones would give the data away.
	sendsData bool

	// files wait to be hashed whole, and sums to be sent.
	files *async.Queue[*outFile]
	sums  *async.Queue[wire.Sum]
	parts *async.Queue[inspection]
	// checking is the bytes in parts that wait to be hashed.
	checking atomic.Int64
	// digests counts the requests for digests in parts.
	digests atomic.Int64
	// busy counts the goroutines that wait for storage.
	busy pipeline.Gauge
}

// inspection is a part whose chunks are to be hashed, or whose digest is wanted, or else one that is to be sent without its holes.
type inspection struct {
	part
	hash   bool
	digest *wire.DigestRequest
}

func (n *inspector) hashFiles(ctx context.Context) error {
	return n.files.ServeEach(ctx, func(f *outFile) error {
		n.busy.Begin()
		defer n.busy.End()
		sum, err := storage.SumFile(ctx, n.source, f.item)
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
	if !n.sendsData || !within.Within(f.item.Size) || c.Range.Len() > wire.MaxCheck || checking > 2*checkWindow {
		return job.Violation("it asked for hashes that %q does not offer", f.item.Path)
	}
	n.parts.Add(inspection{part: part{f, within}, hash: true})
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
	known := request.Algorithm == "" || slices.Contains(storage.DigestAlgorithms, request.Algorithm)
	if !known || !n.offersDigest(f.item.Size, request.Range) || waiting > maxDigests {
		return job.Violation("it asked for a digest that %q does not offer", f.item.Path)
	}
	n.parts.Add(inspection{part: part{file: f}, digest: &request})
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
	if f.cancelled.Load() {
		return nil
	}
	answer := &wire.Digest{Request: request}
	reader, err := f.open(ctx, n.source)
	if err == nil {
		answer.Sum, err = storage.Digest(ctx, reader, request.Algorithm, request.Range)
	}
	if err != nil {
		n.offers.abandon(f, err)
		return nil
	}
	return n.session.Send(&wire.Message{Digest: answer})
}

func (n *inspector) inspectParts(ctx context.Context) error {
	return n.parts.ServeEach(ctx, func(next inspection) error {
		n.busy.Begin()
		defer n.busy.End()
		next.file.retain()
		defer next.file.release()
		if next.digest != nil {
			return n.sendDigest(ctx, next.file, *next.digest)
		}
		if next.hash {
			return n.session.Send(&wire.Message{Chunks: n.hashChunks(ctx, next.part)})
		}
		return n.session.Send(&wire.Message{Holes: n.findHoles(ctx, next.part)})
	})
}

// hashChunks answers without hashes for an attempt that is over.
func (n *inspector) hashChunks(ctx context.Context, p part) *wire.Chunks {
	answer := &wire.Chunks{File: p.file.id, Range: p.ranges[0]}
	defer n.checking.Add(-max(answer.Range.Len(), wire.ChunkSize))
	if p.file.cancelled.Load() {
		return answer
	}
	reader, err := p.file.open(ctx, n.source)
	if err == nil {
		err = storage.Stream(ctx, reader, answer.Range, func(chunk []byte, _ int64) error {
			answer.Hashes = wire.AppendChunkHash(answer.Hashes, chunk)
			return nil
		})
	}
	if err != nil {
		n.offers.abandon(p.file, err)
		answer.Hashes = nil
	}
	return answer
}

// findHoles returns the holes in a part, and gives the rest to the cutter. It returns nil if the attempt fails.
func (n *inspector) findHoles(ctx context.Context, p part) *wire.Want {
	holes := &wire.Want{File: p.file.id}
	var data ranges.Set
	reader, err := p.file.open(ctx, n.source)
	for i := 0; i < len(p.ranges) && err == nil; i++ {
		found := p.ranges[i : i+1]
		if len(holes.Ranges) < maxGaps/4 { // Further holes are sent as data, so that the receiver's table stays small.
			found, err = reader.DataIn(p.ranges[i])
		}
		rest := ranges.Set{p.ranges[i]}
		for _, extent := range found {
			rest.Remove(extent)
		}
		data, holes.Ranges = append(data, found...), append(holes.Ranges, rest...)
	}
	switch {
	case err != nil:
		n.offers.abandon(p.file, err)
		return nil
	case len(data) > 0:
		n.cutter.add(part{p.file, data})
	case p.file.answered.Load():
		n.offers.remove(p.file)
	}
	return holes
}
