package ftp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"strings"
	"sync"

	"golang.org/x/sync/singleflight"

	"haul/internal/job"
	"haul/internal/spill"
)

var errReadLoosely = &job.Error{
	Code:   job.ErrFailed,
	Cause:  "the server changes names when it sends files, and may send a neighbour with a similar path in this one's place",
	Remedy: "have one of the similar names changed on the server, or exclude this one",
}

// readChecks is for servers that change a name in RETR although they list it and look it up as it is.
// It is safe for concurrent use.
type readChecks struct {
	// names has the listed names that resemble a neighbour, each with its Variants, by their paths on the server.
	names   catalog
	testing singleflight.Group

	mu sync.Mutex
	// cleared maps a variation that RETR has refused to the greatest length that it was tested for.
	cleared spill.Table
}

func (d *readChecks) close() {
	d.names.close()
	d.cleared.Close()
}

func (d *readChecks) isCleared(v variation) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	tested, found, _ := d.cleared.Get(v.key) // If the table has failed, the test is made again.
	return found && tested[0] >= v.length
}

func (d *readChecks) clear(v variation) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.cleared.Put(v.key, spill.Value{v.length})
}

// variation is the way in which a variant differs from its name. One test answers for all variants that have the same.
type variation struct {
	key string
	// length is that of the name if the variant tests for cutting, and otherwise zero.
	length uint64
}

// overhang lengthens a name, to test whether the server cuts it.
const overhang = "-haul"

var alphanumerics, beyondASCII = regexp.MustCompile(`[[:alnum:]]+`), regexp.MustCompile(`[[:^ascii:]]+`)

func variationOf(n *node, variant string) variation {
	if variant == n.name()+overhang {
		return variation{fmt.Sprint(n.Kind, overhang), uint64(len(n.Name))}
	}
	shapes := beyondASCII.ReplaceAllString(alphanumerics.ReplaceAllString(n.name()+"/"+variant, "a"), "é")
	return variation{key: fmt.Sprint(n.Kind, len(variant)-len(n.Name), "/", shapes)}
}

// checkRead refuses a file that may have been read from a neighbour. It must follow the reading,
// since a refused variant proves something only where the name itself was accepted.
func (x *confusions) checkRead(ctx context.Context, file string) error {
	for at := file; at != "/"; at = path.Dir(at) {
		dir := path.Dir(at)
		n, err := x.readChecks.names.get(dir, path.Base(at))
		if err != nil {
			return err
		} else if n == nil {
			continue
		}
		for _, variant := range n.Variants {
			misspelt := dir + separatorAfter(dir) + string(variant) + strings.TrimPrefix(file, at)
			if err := x.checkVariant(ctx, misspelt, variationOf(n, string(variant))); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkVariant fails if RETR finds a path that a lookup does not. Where both find it, markShadowed has judged the name.
func (x *confusions) checkVariant(ctx context.Context, misspelt string, v variation) error {
	d := &x.readChecks
	var sent, tested bool
	for !tested && !d.isCleared(v) && x.client.checkName(misspelt) == nil {
		_, err, _ := d.testing.Do(v.key, func() (_ any, err error) {
			tested = true
			sent, err = x.sends(ctx, misspelt)
			if err != nil || sent {
				return nil, err
			}
			return nil, d.clear(v)
		})
		if tested && err != nil {
			return err
		}
	}
	if !sent {
		return nil
	}
	seen, err := x.client.probe(ctx, misspelt)
	if err == nil && !seen[misspelt].exists {
		return errReadLoosely
	}
	return err
}

// sends reports whether RETR yields a byte for a path. Some servers begin a transfer before they look for its file.
func (x *confusions) sends(ctx context.Context, file string) (sent bool, err error) {
	err = x.client.retryWithSession(ctx, func(s *session) error {
		return s.stream(ctx, nil, "RETR "+file, func(data *dataConn) error {
			_, err := io.CopyN(io.Discard, data, 1)
			if errors.Is(err, io.EOF) {
				return nil
			}
			sent = err == nil
			return cmp.Or(err, errStopTransfer)
		})
	})
	if _, refused := errors.AsType[reply](err); refused || sent {
		return sent, nil
	}
	return false, err
}
