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

const (
	// slowestHash, in bytes a second, sets how long a checksum may take.
	slowestHash = 2 << 20
	// The checksums of up to hashesTogether ranges share a batch, if none is longer than shortHash.
	hashesTogether, shortHash = 16, 256 << 10
)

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
	fields, at := strings.Fields(r.value()), 2
	if sum.ranged {
		at = 0
	}
	if len(fields) <= at {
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
	if within.Len() <= shortHash && c.Err() == nil {
		replies = c.exchangeTogether(ctx, commands)
	}
	if replies == nil { // On its own, a file that makes the server fail takes no other with it.
		err = c.withTransferToken(ctx, func() error {
			return c.retryWithSession(ctx, func(s *session) (err error) {
				replies, err = s.exchangeWithin(idleTimeout+time.Duration(within.Len()/slowestHash)*time.Second, commands)
				return err
			})
		})
	}
	if err != nil {
		return nil, nil, err
	}
	return c.server.sum.digestIn(replies[0]), replies[1:], nil
}

// hashRequest is the commands of one call of digest. It gets their replies, or nil if their batch has failed.
type hashRequest struct {
	commands []string
	replies  chan []reply
}

// exchangeTogether waits for a transfer token, unless another caller gets one first and sends these commands along with its own.
// It makes one attempt, and returns nil if that fails.
func (c *Client) exchangeTogether(ctx context.Context, commands []string) []reply {
	own := hashRequest{commands, make(chan []reply, 1)}
	select {
	case c.waitingHashes <- own:
	case <-c.transferTokens:
		c.sendWithWaiting(ctx, own)
		c.transferTokens <- struct{}{}
	case <-ctx.Done():
	}
	select {
	case replies := <-own.replies:
		return replies
	case <-ctx.Done():
		return nil
	}
}

// sendWithWaiting sends a request in one batch with those that are waiting, and hands each its replies.
func (c *Client) sendWithWaiting(ctx context.Context, own hashRequest) {
	batch, commands := []hashRequest{own}, slices.Clone(own.commands)
	for range hashesTogether - 1 {
		select {
		case other := <-c.waitingHashes:
			batch, commands = append(batch, other), append(commands, other.commands...)
		default:
		}
	}
	replies, err := c.exchangeOnce(ctx, commands)
	for _, request := range batch {
		if err == nil {
			request.replies <- replies[:len(request.commands)]
			replies = replies[len(request.commands):]
		}
		close(request.replies)
	}
}
