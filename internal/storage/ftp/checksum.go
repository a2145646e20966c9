package ftp

import (
	"bytes"
	"cmp"
	"context"
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"haul/internal/ftp/ftpwire"
	"haul/internal/ranges"
	"haul/internal/storage"
)

const (
	// A file is checked in about auditPieces pieces, side by side. A wrong byte costs one of them.
	auditPieces           = 32
	leastAudit, mostAudit = 4 << 20, 256 << 20
	// slowestHash, in bytes a second, sets how long a checksum may take.
	slowestHash = 2 << 20
)

// checksum is an algorithm as a server names it. GridFTP's CKSM takes a range, and HASH a whole file.
type checksum struct {
	name   string
	new    func() hash.Hash
	ranged bool
}

// algorithms are in order of preference. None is a mere CRC, as they also decide that data need not be sent.
var algorithms = []checksum{{name: "SHA256", new: sha256.New}, {name: "SHA512", new: sha512.New}, {name: "SHA1", new: sha1.New}, {name: "MD5", new: md5.New}}

func chooseChecksum(offered map[string]string) *checksum {
	for _, feature := range []string{"CKSM", "HASH"} {
		names := strings.FieldsFunc(offered[feature], func(r rune) bool { return strings.ContainsRune(" ;:,*", r) })
		for _, known := range algorithms {
			if i := slices.IndexFunc(names, func(name string) bool { return strings.EqualFold(strings.ReplaceAll(name, "-", ""), known.name) }); i >= 0 {
				return &checksum{names[i], known.new, feature == "CKSM"}
			}
		}
	}
	return nil
}

func (sum *checksum) command(file string, piece ranges.Range) string {
	if sum.ranged {
		return fmt.Sprintf("CKSM %s %d %d %s", sum.name, piece.Start, piece.Len(), file)
	}
	return "HASH " + file
}

// digestIn returns nil for a reply that has none. The reply to HASH has the algorithm and a range first, and the name last.
func (sum *checksum) digestIn(r reply) []byte {
	fields, at := strings.Fields(r.last()), 2
	if sum.ranged {
		at = 0
	}
	if !r.ok() || len(fields) <= at {
		return nil
	}
	if digest, err := hex.DecodeString(fields[at]); err == nil && len(digest) == sum.new().Size() {
		return digest
	}
	return nil
}

// findings are those of an audit.
type findings struct {
	// checked says that the server gave all its checksums, and wrong is where they differ.
	checked bool
	wrong   ranges.Set
	// replies are those to the commands that followed.
	replies []reply
}

// audit compares the first size bytes of a file on the server with a local one, each hashed where it lies.
// Then it sends further commands, for a small file in the same flight.
func (c *Client) audit(ctx context.Context, file string, local storage.Reader, size int64, then ...string) (f findings, err error) {
	sum := c.server.sum
	var pieces ranges.Set
	if f.checked = sum != nil; f.checked {
		if pieces = ranges.Whole(size); sum.ranged {
			pieces = split(pieces, min(max(size/auditPieces, leastAudit), mostAudit))
		}
	}
	var along []string
	if len(pieces) == 1 {
		along, then = then, nil
	}
	var mu sync.Mutex
	err = c.eachPiece(ctx, pieces, cap(c.bulk), func(ctx context.Context, piece ranges.Range) error {
		own, replies, err := c.hashBoth(ctx, file, local, piece, along)
		if err != nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		f.replies = replies[1:]
		if theirs := sum.digestIn(replies[0]); theirs == nil {
			f.checked = false
		} else if !bytes.Equal(own, theirs) {
			f.wrong = ftpwire.Union(f.wrong, piece)
		}
		return nil
	})
	if err == nil && len(then) > 0 {
		f.replies, err = c.ask(ctx, then...)
	}
	return f, err
}

func (c *Client) hashBoth(ctx context.Context, file string, local storage.Reader, piece ranges.Range, along []string) (own []byte, replies []reply, err error) {
	var hashing errgroup.Group
	hashing.Go(func() error {
		h := c.server.sum.new()
		err := storage.Stream(ctx, local, piece, func(part []byte, _ int64) error {
			_, err := h.Write(part)
			return err
		})
		own = h.Sum(nil)
		return err
	})
	commands := append([]string{c.server.sum.command(file, piece)}, along...)
	err = c.do(ctx, func(s *session) (err error) {
		if err = s.send(commands...); err == nil {
			replies, err = s.gather(len(commands), patience+time.Duration(piece.Len()/slowestHash)*time.Second)
		}
		return err
	})
	err = cmp.Or(err, hashing.Wait())
	return own, replies, err
}

// noteUnchecked is for a file that has been moved on the server's word alone.
func (c *Client) noteUnchecked(f findings) {
	if f.checked {
		return
	}
	c.unverified.Store(true)
	lack := "has no checksums"
	if c.server.sum != nil {
		lack = "does not give every checksum"
	}
	c.noticeOnce("checksums", "the server "+lack+", so only sizes are checked; `haul verify` reads the files back and compares them")
}

var errMismatch = errors.New("the server's checksum or size differs from this host's, also at the second attempt")

// split cuts ranges into pieces of at most a size.
func split(set ranges.Set, size int64) (pieces ranges.Set) {
	for _, r := range set {
		for ; r.Len() > size; r.Start += size {
			pieces = append(pieces, ranges.Range{Start: r.Start, End: r.Start + size})
		}
		pieces = append(pieces, r)
	}
	return pieces
}

// eachPiece works on up to so many pieces at once, each when a session is free for bulk work.
func (c *Client) eachPiece(ctx context.Context, pieces ranges.Set, limit int, work func(context.Context, ranges.Range) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(limit)
	for _, piece := range pieces {
		group.Go(func() error { return c.inBulk(ctx, func() error { return work(ctx, piece) }) })
	}
	return group.Wait()
}

var errUnequal = errors.New("the contents differ")

// same compares a local file with one on the server: by checksums, or else by reading it.
func (c *Client) same(ctx context.Context, file string, remote *storage.Info, local storage.Reader) (bool, error) {
	f, err := c.audit(ctx, file, local, remote.Size, versionCommands(file)...)
	if err == nil && (len(f.wrong) > 0 || c.changed(remote, f.replies)) {
		return false, nil
	}
	if err == nil && !f.checked {
		own := buffers.Get().(*buffer)
		defer buffers.Put(own)
		err = c.inBulk(ctx, func() error {
			return c.fetch(ctx, file, remote.Size, ranges.Range{End: remote.Size}, blockSize, func(part []byte, offset int64) error {
				if _, err := local.ReadAt(own[:len(part)], offset); err != nil || bytes.Equal(part, own[:len(part)]) {
					return err
				}
				return errUnequal
			})
		})
	}
	if errors.Is(err, errUnequal) {
		return false, nil
	}
	if err == nil && remote.Size > 0 {
		err = c.checkRead(ctx, file)
	}
	return err == nil, c.explain(file, "compare it", err)
}
