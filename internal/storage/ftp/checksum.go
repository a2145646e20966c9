package ftp

import (
	"context"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"

	"haul/internal/ranges"
	"haul/internal/storage"
)

// slowestHash, in bytes a second, sets how long a checksum may take.
const slowestHash = 2 << 20

// checksum is a hash that a server computes. GridFTP's CKSM takes a range, and HASH a whole file.
type checksum struct {
	// algorithm is one of storage.DigestAlgorithms, and name is the server's spelling of it.
	algorithm, name string
	ranged          bool
}

// chooseChecksum returns nil if the server offers none that haul takes.
func chooseChecksum(offered map[string]string) *checksum {
	for _, feature := range []string{"CKSM", "HASH"} {
		names := strings.FieldsFunc(offered[feature], func(r rune) bool { return strings.ContainsRune(" ;:,*", r) })
		for _, algorithm := range storage.DigestAlgorithms {
			i := slices.IndexFunc(names, func(name string) bool { return strings.EqualFold(strings.ReplaceAll(name, "-", ""), algorithm) })
			if i >= 0 {
				return &checksum{algorithm, names[i], feature == "CKSM"}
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
	if digest, err := hex.DecodeString(fields[at]); err == nil && len(digest) == storage.NewDigest(sum.algorithm).Size() {
		return digest
	}
	return nil
}

// digest has the server hash a range of a file, and sends further commands in the same batch.
// The digest is nil if the server refuses to give it.
func (c *Client) digest(ctx context.Context, file string, within ranges.Range, then ...string) (digest []byte, replies []reply, err error) {
	commands := append([]string{c.server.sum.command(file, within)}, then...)
	err = c.withTransferToken(ctx, func() error {
		return c.retryWithSession(ctx, func(s *session) error {
			if err := s.send(commands...); err != nil {
				return err
			}
			replies, err = s.finalReplies(len(commands), idleTimeout+time.Duration(within.Len()/slowestHash)*time.Second)
			return err
		})
	})
	if err != nil {
		return nil, nil, err
	}
	return c.server.sum.digestIn(replies[0]), replies[1:], nil
}
