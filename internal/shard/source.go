package shard

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"math/bits"
	"slices"
	"sync"

	"github.com/zeebo/blake3"
	"github.com/zeebo/xxh3"

	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/storage"
	"haul/internal/wire"
)

// shardSource scans to the end before it lists anything, since the manifest and
// the shares depend on all of it. In a first pass it lists the directories and the
// shard's own files. In a last pass it lists everything.
type shardSource struct {
	storage.Source
	shard *job.Shard
	// scanned scans once, for whichever of Origins and Scan comes first.
	scanned func() error
	ctx     context.Context

	items spill.Log
	// firstNames has, for each file with several names, the least of their hashes.
	// That name carries the data, whichever the scan meets first.
	firstNames spill.Table
	partition  partition
	// sum adds up a hash of each entry.
	sum spill.Value
}

// NewSource returns what one pass lists of a source. It calls fail if the scan fails.
// Closing the result leaves the source open.
func NewSource(ctx context.Context, shard *job.Shard, source storage.Source, fail func(error)) storage.Source {
	s := &shardSource{Source: source, shard: shard, ctx: ctx}
	s.scanned = sync.OnceValue(func() error {
		err := s.scanAll()
		if err != nil {
			fail(err)
		}
		return err
	})
	return s
}

func (s *shardSource) Close() {
	s.items.Close()
	s.firstNames.Close()
	s.partition.close()
}

func hashOfName(path string) spill.Value {
	hash := xxh3.HashString128(path)
	return spill.Value{hash.Hi, hash.Lo}
}

func (s *shardSource) scanAll() error {
	var record []byte
	err := s.Source.Scan(s.ctx, func(item *storage.Info) error {
		record = append(item.AppendFacts(record[:0]), wire.MarshalEntry(&item.Entry)...)
		if _, err := s.items.Append(record); err != nil || !item.Linked {
			return cmp.Or(err, s.ctx.Err())
		}
		own := hashOfName(item.Path)
		least, found, err := s.firstNames.Add(item.Identity(), own)
		if found && slices.Compare(own[:], least[:]) < 0 {
			err = s.firstNames.Put(item.Identity(), own)
		}
		return cmp.Or(err, s.ctx.Err())
	})
	if err != nil || !s.shard.IsFirstPass() {
		return err
	}
	err = s.each(func(item *storage.Info, isLink bool) error {
		s.addToManifest(&item.Entry, isLink)
		if isLink || !isShared(&item.Entry) {
			return nil
		}
		return s.partition.add(&item.Entry)
	})
	if err != nil {
		return err
	}
	return s.partition.cut(s.ctx, s.shard.Index, s.shard.Count)
}

// isShared reports whether an entry is some shard's to copy.
func isShared(e *job.Entry) bool { return e.Kind == job.File || e.Kind == job.Symlink }

// addToManifest hashes what the shares and the files' contents depend on, and nothing that differs between hosts.
func (s *shardSource) addToManifest(e *job.Entry, isLink bool) {
	facts := fmt.Appendf(nil, "%s\x00%d", e.Path, e.Kind)
	if isShared(e) {
		facts = fmt.Appendf(facts, " %d %d %d %t %s", e.Size, e.ModTime.Sec, e.ModTime.Nsec, isLink, e.Target)
	}
	hash := blake3.Sum256(facts)
	low, carry := bits.Add64(s.sum[1], binary.BigEndian.Uint64(hash[8:]), 0)
	s.sum = spill.Value{s.sum[0] + binary.BigEndian.Uint64(hash[:]) + carry, low}
}

// each replays the scan. isLink is true for a name of a file whose data another name carries.
func (s *shardSource) each(visit func(item *storage.Info, isLink bool) error) error {
	return s.items.Each(s.ctx, func(record []byte) error {
		item := new(storage.Info)
		entry, err := item.ReadFacts(record)
		if err != nil {
			return err
		}
		e, err := wire.UnmarshalEntry(entry)
		if err != nil {
			return err
		}
		item.Entry = *e
		if !item.Linked {
			return visit(item, false)
		}
		first, _, err := s.firstNames.Get(item.Identity())
		if err != nil {
			return err
		}
		return visit(item, first != hashOfName(item.Path))
	})
}

func (s *shardSource) Origins() []job.Origin {
	origins := slices.Clone(s.Source.Origins())
	if s.shard.IsFirstPass() && s.scanned() == nil {
		hash := blake3.Sum256(fmt.Append(nil, s.sum, s.shard.Options))
		origins[0].Manifest = new(job.Manifest(hash[:]))
	}
	return origins
}

func (s *shardSource) Scan(ctx context.Context, emit func(*storage.Info) error) error {
	if err := s.scanned(); err != nil {
		return err
	}
	anyLinks := false
	err := s.each(func(item *storage.Info, isLink bool) error {
		listed := !isLink
		anyLinks = anyLinks || isLink
		if s.shard.IsFirstPass() && listed && item.Kind != job.Dir {
			listed = isShared(&item.Entry)
			if listed {
				item.Part, listed = s.partition.share(&item.Entry)
			}
		}
		if !listed {
			return nil
		}
		if item.Kind == job.File {
			item.ChangeStamp = uint64(item.ChangeTime.Std().UnixNano())
		}
		return emit(item)
	})
	if err != nil || !anyLinks || s.shard.IsFirstPass() {
		return err
	}
	return s.each(func(item *storage.Info, isLink bool) error {
		if !isLink {
			return nil
		}
		return emit(item)
	})
}
