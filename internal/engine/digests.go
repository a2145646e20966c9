package engine

import (
	"context"
	"crypto/sha256"
	"errors"

	"golang.org/x/sync/errgroup"

	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/storage"
	"haul/internal/wire"
)

// This file has the sender's part in a job with Spec.Digests. The digest is made from the source, and from the very
// version that is then sent. So a copy that the destination's storage damages does not get a checksum that fits it.

// digestingSource is a source whose Scan gives each file its Digest.
type digestingSource struct{ storage.Source }

// Scan hashes several files at once, and keeps the order of the entries.
func (s digestingSource) Scan(ctx context.Context, emit func(*storage.Info) error) error {
	ordered := make(chan chan *storage.Info, wire.MaxListEntries)
	var hashing errgroup.Group
	hashing.SetLimit(s.Caps().IO)
	both, ctx := errgroup.WithContext(ctx)
	both.Go(func() error {
		defer close(ordered)
		return s.Source.Scan(ctx, func(item *storage.Info) error {
			hashed := make(chan *storage.Info, 1)
			select {
			case ordered <- hashed:
			case <-ctx.Done():
				return ctx.Err()
			}
			hashing.Go(func() error {
				item, err := withDigest(ctx, s.Source, item)
				hashed <- item
				return err
			})
			return nil
		})
	})
	both.Go(func() error {
		for hashed := range ordered {
			item := <-hashed
			if item == nil {
				return errNotHashed
			}
			if err := emit(item); err != nil {
				return err
			}
		}
		return nil
	})
	scanErr := both.Wait()
	hashErr := hashing.Wait()
	if errors.Is(scanErr, errNotHashed) {
		return hashErr
	}
	return scanErr
}

// errNotHashed stops a scan, whose hashing has the cause.
var errNotHashed = errors.New("a file was not hashed")

// withDigest returns a file with its Digest, or an Unreadable entry. An error ends the job.
// A file that has changed gets no Digest. Reading it for the receiver fails too, and has it listed again.
func withDigest(ctx context.Context, source storage.Source, item *storage.Info) (*storage.Info, error) {
	if item.Kind != job.File {
		return item, nil
	}
	digest, err := sha256.Sum256(nil), error(nil)
	if item.HasData() {
		digest, err = storage.SumFile(ctx, sha256Sum, source, item)
	}
	switch {
	case err == nil:
		item.Digest = digest[:]
	case storage.IsFatal(err) || ctx.Err() != nil:
		return nil, err
	case !errors.Is(err, storage.ErrChanged):
		return storage.Unreadable(item.Path, err), nil
	}
	return item, nil
}

// sha256Sum is the storage.SumFunc for an entry's Digest.
func sha256Sum(ctx context.Context, r storage.Reader, file *storage.Info) (sum [32]byte, err error) {
	hash := sha256.New()
	err = storage.Stream(ctx, r, ranges.Range{End: file.Size}, func(part []byte, _ int64) error {
		_, err := hash.Write(part)
		return err
	})
	hash.Sum(sum[:0])
	return sum, err
}
