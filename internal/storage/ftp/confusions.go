package ftp

import (
	"context"
	"crypto/rand"
	"path"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/singleflight"

	"haul/internal/ftp/ftpwire"
	"haul/internal/job"
	"haul/internal/storage"
)

// errShadowed is for a name that would make a command read, replace or delete a neighbour.
var errShadowed = &job.Error{Code: job.ErrFailed, Cause: "the server takes this name for another in its directory", Remedy: "rename one of them, or exclude it"}

// confusions finds the existing names that the server takes for one another, so that no neighbour is read in a file's place.
// It is safe for concurrent use.
type confusions struct {
	client *Client

	// uncut is the greatest length of a name that is known not to be cut short.
	uncut atomic.Int64
	// loose says that the server has accepted a name which it should not have.
	loose atomic.Bool
	// listed has the directories that checkPath has read, by their paths on the server.
	listed     catalog
	listing    singleflight.Group
	readChecks readChecks
}

// probeResult is what a server says of a path.
type probeResult struct {
	exists bool
	// name is what MLST calls it, if anything.
	name string
}

// probe asks whether paths exist, in batches. A path that no command can carry does not exist.
func (c *Client) probe(ctx context.Context, files ...string) (map[string]probeResult, error) {
	verbs := []string{"SIZE ", "CWD "}
	if c.server.has("MLST") {
		verbs = []string{"MLST "}
	}
	seen := make(map[string]probeResult)
	files = slices.DeleteFunc(slices.Clone(files), func(file string) bool { return c.checkName(file) != nil })
	for flight := range slices.Chunk(files, batchSize) {
		var commands []string
		for _, file := range flight {
			for _, verb := range verbs {
				commands = append(commands, verb+file)
			}
		}
		replies, err := c.exchange(ctx, commands...)
		if err != nil {
			return nil, err
		}
		for i, r := range replies {
			// The first release's server refuses a marker with these words, and only in the directory that it was made for.
			if r.ok() || r.endsWith("haul keeps this name for its own unfinished files at the destination; rename it") {
				facts, _ := factsIn(r) // Without them it has no name.
				seen[flight[i/len(verbs)]] = probeResult{exists: true, name: path.Base(facts.Name)}
			}
		}
	}
	return seen, nil
}

// suspect is a listed name that resembles another, with the names that are asked for to test it.
type suspect struct {
	*node
	// variants are not listed, so the server confuses names if it finds one.
	variants []string
	// longer and shorter differ from the name by a byte at the end. They may be empty.
	longer, shorter string
}

// markShadowed finds the nodes of a listing for whose names the server would give a neighbour. It changes nothing there.
func (x *confusions) markShadowed(ctx context.Context, dir string, l *listing, batch []*node) error {
	var suspects []suspect
	// A server that finds even this name says nothing by finding another.
	nonsense := path.Join(dir, rand.Text())
	files := []string{nonsense}
	for _, n := range batch {
		s, err := x.suspectIn(dir, l, n)
		if err != nil {
			return err
		} else if s == nil {
			continue
		}
		suspects = append(suspects, *s)
		for _, name := range append([]string{n.name(), s.longer, s.shorter}, s.variants...) {
			if name != "" {
				files = append(files, dir+separatorAfter(dir)+name)
			}
		}
	}
	if len(suspects) == 0 {
		return nil
	}
	seen, err := x.client.probe(ctx, files...)
	if err != nil || seen[nonsense].exists {
		return x.client.userError(dir, "list the directory", err)
	}
	of := func(name string) probeResult { return seen[dir+separatorAfter(dir)+name] }
	for _, s := range suspects {
		name := s.name()
		leadsElsewhere := func(variant string) bool { return of(variant).exists && of(variant).name != name }
		// Some servers give a symlink's target for its name.
		renamed := s.Kind != job.Symlink && of(name).name != name && l.has(of(name).name)
		cut := s.longer != "" && leadsElsewhere(s.longer) && of(s.shorter).exists
		s.Shadowed = renamed || cut || slices.ContainsFunc(s.variants, leadsElsewhere)
		if s.longer != "" && of(name).exists && !of(s.longer).exists {
			x.uncut.Store(max(x.uncut.Load(), int64(len(name))))
		}
	}
	return nil
}

// separatorAfter joins without path.Join, which would take a variant such as ".." for a step.
func separatorAfter(dir string) string {
	if dir == "/" {
		return ""
	}
	return "/"
}

// suspectIn returns nil for a name that needs no test now. It notes those that checkRead is to test.
func (x *confusions) suspectIn(dir string, l *listing, n *node) (*suspect, error) {
	name := n.name()
	like, err := l.lookalikes.of("", name)
	if err != nil || strings.HasPrefix(name, ownPrefix) {
		return nil, err
	}
	s := &suspect{node: n}
	if like.byCase {
		s.variants = caseVariants(name)
	}
	if like.byLetters {
		s.variants = append(s.variants, oddVariants(name)...)
	}
	s.variants = append(s.variants, syntaxVariants(name, l.has)...)
	s.variants = slices.DeleteFunc(s.variants, l.has)
	doubted := &node{Name: n.Name, Kind: n.Kind}
	for _, variant := range s.variants {
		doubted.Variants = append(doubted.Variants, []byte(variant))
	}
	if like.byStart {
		doubted.Variants = append(doubted.Variants, []byte(name+overhang))
	}
	if len(doubted.Variants) > 0 {
		x.readChecks.names.put(dir, doubted)
	}
	if like.byStart && int64(len(name)) > x.uncut.Load() && !l.has(name+"~") {
		s.longer, s.shorter = name+"~", name[:len(name)-1]
	}
	if s.longer == "" && len(s.variants) == 0 && !like.twin(name) {
		return nil, nil
	}
	return s, nil
}

// checkOperand is checkNamed for each name in a path that the user has given.
func (x *confusions) checkOperand(ctx context.Context, file string) error {
	var steps []string
	for at := file; at != "/"; at = path.Dir(at) {
		steps = append(steps, at)
	}
	return x.checkNamed(ctx, file, steps...)
}

// checkNamed calls checkPath, after it has tested whether the server also finds the last name
// of each step in another letter case, or with a further character. If so, every name counts as in doubt.
func (x *confusions) checkNamed(ctx context.Context, file string, steps ...string) error {
	var variants []string
	for _, at := range steps {
		name := path.Base(at)
		for _, other := range plainVariants(name) {
			variants = append(variants, path.Join(path.Dir(at), other))
		}
		if len(name) >= shortestLimit {
			variants = append(variants, at+"~")
		}
	}
	seen, err := x.client.probe(ctx, variants...)
	if err != nil {
		return err
	}
	if len(seen) > 0 {
		x.loose.Store(true)
	}
	return x.checkPath(ctx, file)
}

// checkPath refuses a path that exists for the server only because it takes one of its names for another.
// It is for paths that come from no listing, and reads the directories of the names that are in doubt.
func (x *confusions) checkPath(ctx context.Context, file string) error {
	for ; file != "/"; file = path.Dir(file) {
		if isPlain(path.Base(file)) && !x.loose.Load() {
			continue
		}
		if err := x.checkListed(ctx, path.Dir(file), path.Base(file)); err != nil {
			return err
		}
	}
	return nil
}

// checkListed refuses a name that its directory's listing marks as shadowed, or that is unlisted and
// resembles a listed one. Any other unlisted name passes, since servers hide some.
func (x *confusions) checkListed(ctx context.Context, dir, name string) error {
	listed := &x.listed
	_, err, _ := x.listing.Do(dir, func() (any, error) {
		if listed.isComplete(dir) {
			return nil, nil
		}
		defer listed.markComplete(dir)
		l, err := x.client.list(ctx, dir, "")
		if err != nil {
			return nil, err
		}
		defer l.close()
		if l.flaw != nil { // It may lack the name.
			return nil, nil
		}
		return nil, l.batches(func(batch []*node) error {
			err := x.markShadowed(ctx, dir, l, batch)
			for _, n := range batch {
				listed.put(dir, n)
			}
			return err
		})
	})
	if storage.IsFatal(err) {
		return err
	}
	n, err := listed.get(dir, name)
	if err != nil {
		return err
	}
	like, err := listed.resemblance(dir, name)
	isListed := func(other string) bool {
		found, _ := listed.get(dir, other) // The lookups above have reported a failed table.
		return found != nil
	}
	hasLookalike := like.any() || len(syntaxVariants(name, isListed)) > 0
	if n != nil && n.Shadowed || n == nil && hasLookalike {
		refusal := *errShadowed
		refusal.Path, refusal.Remedy = x.client.URL+path.Join(dir, name), "write it as `haul ls` shows it, or rename one of them"
		return &refusal
	}
	return err
}

// factsIn reads a reply to MLST. It returns zero facts for one that has none.
func factsIn(r reply) (ftpwire.Facts, error) {
	if len(r.lines) < 3 {
		return ftpwire.Facts{}, nil
	}
	return ftpwire.ParseFacts(strings.TrimPrefix(r.lines[1], " "))
}
