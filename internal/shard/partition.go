package shard

import (
	"cmp"
	"context"
	"encoding/binary"
	"math"
	"math/bits"

	"github.com/zeebo/xxh3"

	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/spill"
)

const (
	// Files from largeFile on are shared out apart from the others, so that each shard gets both kinds.
	largeFile = 1 << 20
	// A file is split at a multiple of the grain: a power of two that is about one
	// grainsPerShare of a share, and at least the largest page, so that no two hosts write to one.
	// A report vouches for a share without naming it, so any change to the cuts needs a new reportVersion.
	grainsPerShare, minGrain = 64, 64 << 10

	digitBits = 16
)

// partition lays files end to end in the order of their keys, the large and the
// small ones on a line each, and cuts both lines into equal parts.
type partition struct{ small, large line }

type line struct {
	// files has each one's key and weight.
	files spill.Log
	total uint64
	// from and to bound the shard's part.
	from, to point
}

// point is a position on a line: an offset in the file with a key.
type point struct {
	key    uint64
	offset int64
}

// endOfFile is the offset that lies after all of any file.
const endOfFile = math.MaxInt64

func (p point) compare(q point) int {
	return cmp.Or(cmp.Compare(p.key, q.key), cmp.Compare(p.offset, q.offset))
}

// keyOf is the same for names that some storage takes for one, so that one shard sees them collide.
func keyOf(path string) uint64 { return xxh3.HashString(job.Fold(path)) }

func (p *partition) lineOf(e *job.Entry) *line {
	if e.Size >= largeFile {
		return &p.large
	}
	return &p.small
}

func (p *partition) close() {
	p.small.files.Close()
	p.large.files.Close()
}

// add puts a file on its line. An empty file gets some weight too.
func (p *partition) add(e *job.Entry) error {
	l, weight := p.lineOf(e), uint64(max(e.Size, 1))
	l.total += weight
	_, err := l.files.Append(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, keyOf(e.Path)), weight))
	return err
}

// cut finds one shard's part, once all files have been added.
func (p *partition) cut(ctx context.Context, index, count int) (err error) {
	grain := uint64(1) << (bits.Len64(max((p.small.total+p.large.total)/uint64(count)/grainsPerShare, minGrain)) - 1)
	for _, l := range []*line{&p.small, &p.large} {
		l.from, err = l.boundary(ctx, index, count, grain)
		if err != nil {
			return err
		}
		l.to, err = l.boundary(ctx, index+1, count, grain)
		if err != nil {
			return err
		}
	}
	return nil
}

// boundary finds where a shard's part begins. It narrows the key down a digit
// at a time, so it needs neither the files in order nor memory for them.
func (l *line) boundary(ctx context.Context, index, count int, grain uint64) (point, error) {
	if index == 0 {
		return point{}, nil
	} else if index == count || l.total == 0 {
		return point{math.MaxUint64, endOfFile}, nil
	}
	high, low := bits.Mul64(l.total, uint64(index))
	offset, _ := bits.Div64(high, low, uint64(count))
	type bucket struct{ weight, files, key uint64 }
	var found bucket
	buckets := make([]bucket, 1<<digitBits)
	for shift := 64 - digitBits; shift >= 0 && found.files != 1; shift -= digitBits {
		clear(buckets)
		err := l.files.Each(ctx, func(record []byte) error {
			if key := binary.BigEndian.Uint64(record); (key^found.key)>>(shift+digitBits) == 0 {
				b := &buckets[uint16(key>>shift)]
				*b = bucket{b.weight + binary.BigEndian.Uint64(record[8:]), b.files + 1, key}
			}
			return nil
		})
		if err != nil {
			return point{}, err
		}
		for _, found = range buckets {
			if offset < found.weight {
				break
			}
			offset -= found.weight
		}
	}
	split := (offset + grain/2) / grain * grain
	if found.files > 1 { // Names that collide stay together.
		split = 0
	}
	if split >= found.weight || split == 0 && offset > found.weight/2 {
		return point{found.key, endOfFile}, nil
	}
	return point{found.key, int64(split)}, nil
}

// share reports whether the shard has any of a file, and returns the part unless it has the whole file.
func (p *partition) share(e *job.Entry) (part *ranges.Range, own bool) {
	l, key, weight := p.lineOf(e), keyOf(e.Path), max(e.Size, 1)
	from, to := point{key, 0}, point{key, weight}
	if l.from.compare(from) > 0 {
		from = l.from
	}
	if l.to.compare(to) < 0 {
		to = l.to
	}
	own = from.compare(to) < 0
	if own && to.offset-from.offset < weight {
		part = &ranges.Range{Start: from.offset, End: to.offset}
	}
	return part, own
}
