package ftp

import (
	"cmp"
	"context"
	"crypto/rand"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"golang.org/x/text/unicode/norm"

	"haul/internal/job"
	"haul/internal/storage"
)

// try makes a name in an empty directory, by the same command that the job will use, and then lists that directory.
// It fails if the server has stored another name.
func (t *trials) try(ctx context.Context, dir, name string, kind job.Kind) (verdict, error) {
	scratch := path.Join(t.dest.locate(dir), newStagingName(&job.Entry{}))
	inside := scratch + "/"
	// A file gets its name by a rename, so the trial renames the seed.
	seed := "0"
	if name == seed {
		seed = "1"
	}
	commands := []string{"MKD " + scratch, "MKD " + inside + name}
	if kind != job.Dir {
		commands = []string{"MKD " + scratch, "MKD " + inside + seed, "RNFR " + inside + seed, "RNTO " + inside + name}
	}
	replies, err := t.client.exchange(t.client.cleanupCtx, commands...)
	if err != nil {
		return untried, t.client.userError(t.dest.locate(dir), "try a name", err)
	}
	named := replies[len(replies)-1].ok()
	if !replies[0].ok() && !named && kind != job.Dir {
		return t.tryAsFile(scratch, name)
	}

	var found []string
	err = t.client.eachListed(ctx, t.client.server.has("MLST"), scratch, "", func(n *node) { found = append(found, n.name()) })
	if len(found) == 0 && named && !storage.IsFatal(err) {
		found, err = t.guessName(inside, name)
	}
	made := found
	if len(found) == 0 { // The server may hide it.
		made = []string{name, seed}
	}
	var cleanUp []string
	for _, one := range made {
		if t.client.checkName(one) == nil {
			cleanUp = append(cleanUp, "RMD "+inside+one)
		}
	}
	_ = t.client.removeOwn("RMD", scratch, cleanUp...) // What stays is swept by the next job.
	if storage.IsFatal(err) {
		return untried, err
	}
	return judgeTrial(name, slices.DeleteFunc(found, func(one string) bool { return one == seed }))
}

// tryAsFile is try for a login that may make no directory. An empty file at
// scratch gets the name, behind a prefix that keeps it clear of any neighbour.
func (t *trials) tryAsFile(scratch, name string) (verdict, error) {
	if strings.TrimLeftFunc(name, unicode.IsSpace) != name { // The prefix would keep a server from trimming it.
		return inconclusive, nil
	}
	err := t.client.retryWithSession(t.client.cleanupCtx, func(s *session) error {
		return s.stream(t.client.cleanupCtx, nil, "STOR "+scratch, func(*dataConn) error { return nil })
	})
	if err != nil {
		return inconclusive, fatalOnly(err)
	}
	prefix := path.Join(path.Dir(scratch), ownPrefix+strings.ToLower(rand.Text()[:8])+"-")
	replies, err := t.client.exchange(t.client.cleanupCtx, "RNFR "+scratch, "RNTO "+prefix+name)
	if err != nil || !replies[1].ok() {
		_ = t.client.removeOwn("DELE", scratch) // What stays is swept by the next job.
		return inconclusive, fatalOnly(err)
	}
	found, err := t.guessName(prefix, name)
	storedAs := name
	if len(found) > 0 {
		storedAs = found[0]
	}
	removeErr := t.client.removeOwn("DELE", prefix+storedAs)
	if err := fatalOnly(cmp.Or(err, removeErr)); err != nil {
		return untried, err
	}
	return judgeTrial(name, found)
}

// fatalOnly drops an error that leaves the job able to go on.
func fatalOnly(err error) error {
	if storage.IsFatal(err) {
		return err
	}
	return nil
}

// judgeTrial takes the names under which a trial was found.
func judgeTrial(name string, found []string) (verdict, error) {
	switch {
	case len(found) == 0:
		return inconclusive, nil
	case found[0] == name:
		return keptAsItIs, nil
	}
	return untried, &job.Error{Code: job.ErrFailed, Cause: "the server would store this name as " + strconv.Quote(found[0]), Remedy: "rename it, or exclude it"}
}

// guessName stands in for the listing that a drop box does not give. It asks for what servers
// commonly make of a name, and for the name itself, each behind prefix.
// It returns the first that exists, as a listing of one name, or else none.
func (t *trials) guessName(prefix, name string) ([]string, error) {
	changed, respelled := likelySpellings(name)
	guesses := slices.Concat(changed, []string{name}, respelled)

	// A server that finds even this name says nothing by finding another.
	nonsense := prefix + rand.Text()
	files := []string{nonsense}
	for _, guess := range guesses {
		files = append(files, prefix+guess)
	}
	seen, err := t.client.probe(t.client.cleanupCtx, files...)
	exists := func(guess string) bool { return seen[prefix+guess].exists }
	first := slices.IndexFunc(guesses, exists)
	if first < 0 || seen[nonsense].exists {
		return nil, err
	}
	if slices.ContainsFunc(respelled, exists) {
		t.ignoresCase.Store(true)
	}
	return guesses[first : first+1], nil
}

// likelySpellings returns other names that lead to a file of this name on some servers.
// The respelled ones differ only in letter case or in Unicode's form.
func likelySpellings(name string) (changed, respelled []string) {
	stripped := strings.Join(strings.FieldsFunc(name, isOdd), "")
	underscored := strings.Map(func(r rune) rune {
		if isOdd(r) {
			return '_'
		}
		return r
	}, name)
	decoded, _ := url.PathUnescape(name) // It is empty for a name that is not well formed.
	beforeSemicolon, _, _ := strings.Cut(name, ";")
	changed = slices.Concat([]string{
		decoded, beforeSemicolon, underscored, stripped,
		strings.TrimRight(name, ". "), strings.TrimSpace(name),
	}, cuts(name, 1), oddVariants(name))
	respelled = append([]string{strings.ToLower(name), strings.ToUpper(name), norm.NFC.String(name), norm.NFD.String(name)}, caseVariants(name)...)
	unusable := func(guess string) bool {
		return guess == name || strings.Trim(guess, ".") == "" || strings.Contains(guess, "/")
	}
	return slices.DeleteFunc(changed, unusable), slices.DeleteFunc(respelled, unusable)
}

// SameName tries two names in an empty directory, unless the listing shows both.
func (t *trials) SameName(ctx context.Context, dir, a, b string) (bool, error) {
	first, errA := t.dest.dirs.find(ctx, job.Join(dir, a))
	second, errB := t.dest.dirs.find(ctx, job.Join(dir, b))
	bothListed := first != nil && second != nil && !t.dest.dirs.mayHide(dir)
	if err := cmp.Or(errA, errB); err != nil || bothListed || !t.dest.spec.Writes() || t.client.checkName(a) != nil || t.client.checkName(b) != nil {
		return false, err
	}
	probe := path.Join(t.dest.locate(dir), newStagingName(&job.Entry{}))
	replies, err := t.client.exchange(t.client.cleanupCtx, "MKD "+probe, "MKD "+probe+"/"+a, "CWD "+probe+"/"+b, "CWD "+t.dest.top, "RMD "+probe+"/"+a, "RMD "+probe)
	if err == nil {
		t.client.reportIfLeft(probe, replies[5])
		err = replies[1].err()
	}
	return err == nil && replies[2].ok(), t.client.userError(t.dest.locate(dir), "find out how names are compared", err)
}

// TimeResolution is what MFMT and MDTM carry.
func (t *trials) TimeResolution(context.Context, *storage.Info) time.Duration { return time.Second }
