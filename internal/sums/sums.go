// Package sums hashes files where they lie, and reads and writes lists in the format of sha256sum.
package sums

import (
	"context"
	"crypto/md5"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"hash/adler32"
	"sync"

	"github.com/zeebo/blake3"
	"golang.org/x/sync/errgroup"

	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/storage"
)

// The algorithms.
const (
	SHA256  = "sha256"
	MD5     = "md5"
	Adler32 = "adler32"
	BLAKE3  = "blake3"
)

// New returns the constructor of the named hash.
func New(algorithm string) (func() hash.Hash, error) {
	switch algorithm {
	case SHA256:
		return sha256.New, nil
	case MD5:
		return md5.New, nil
	case Adler32:
		return func() hash.Hash { return adler32.New() }, nil
	case BLAKE3:
		return func() hash.Hash { return blake3.New() }, nil
	}
	return nil, &job.Error{Code: job.ErrUsage, Cause: fmt.Sprintf("there is no algorithm %q", algorithm), Remedy: "use sha256, md5, adler32 or blake3"}
}

// Scan scans a source and gives each file its Digest. Files are hashed side by side, so the entries come in any order.
func Scan(ctx context.Context, algorithm string, source storage.Source, emit func(*storage.Info) error) error {
	newHash, err := New(algorithm)
	if err != nil {
		return err
	}
	hashing, ctx := errgroup.WithContext(ctx)
	hashing.SetLimit(source.Caps().IO)
	var emitting sync.Mutex
	emitOne := func(info *storage.Info) error {
		emitting.Lock()
		defer emitting.Unlock()
		return emit(info)
	}
	err = source.Scan(ctx, func(info *storage.Info) error {
		if info.Kind != job.File {
			return emitOne(info)
		}
		hashing.Go(func() error {
			info = withDigest(ctx, source, info, newHash())
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			return emitOne(info)
		})
		return context.Cause(ctx)
	})
	if hashErr := hashing.Wait(); hashErr != nil {
		return hashErr
	}
	return err
}

func withDigest(ctx context.Context, source storage.Source, info *storage.Info, h hash.Hash) *storage.Info {
	reader, err := source.Open(ctx, info)
	if err == nil {
		err = storage.Stream(ctx, reader, ranges.Range{End: info.Size}, func(part []byte, _ int64) error {
			_, err := h.Write(part)
			return err
		})
		reader.Close()
	}
	if errors.Is(err, storage.ErrChanged) {
		err = &job.Error{Cause: err.Error(), Remedy: "run the same command again once nothing is writing to it"}
	}
	if err != nil {
		return storage.Unreadable(info.Path, err)
	}
	info.Digest = h.Sum(nil)
	return info
}
