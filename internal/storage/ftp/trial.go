package ftp

import (
	"context"
	"crypto/rand"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"unicode"
	"unicode/utf8"

	"golang.org/x/sync/singleflight"

	"haul/internal/job"
)

// verdict is what trying a name on the server has shown.
type verdict int

const (
	untried verdict = iota
	// inconclusive is for a server that refuses the name, or the trial.
	inconclusive
	keptAsItIs
)

// trials finds out whether the server keeps a name as it is, before a job writes or removes it. It remembers the traits of the
// names that have been tried, so that a job needs only a few trials. It is the Dest's storage.Prober, and is safe for concurrent use.
type trials struct {
	dest   *Dest
	client *Client

	running singleflight.Group
	// ignoresCase says that a trial which could not be listed was found under another letter case or Unicode form.
	ignoresCase atomic.Bool

	mu       sync.Mutex
	verdicts map[string]verdict
	// longest is the length of the longest name that has had each verdict, for files and for directories.
	longest map[lengthKey]int
}

type lengthKey struct {
	kind    job.Kind
	verdict verdict
}

// traitsOf lists what a server might change in a name: each character, by whether it stands first, last or inside.
// Lower case, upper case and digits of ASCII count as three characters.
func traitsOf(name string, kind job.Kind) (traits []string) {
	var previous string
	for at := 0; at < len(name); {
		r, width := utf8.DecodeRuneInString(name[at:])
		character := name[at : at+width]
		trait := fmt.Sprint(kind, at == 0, at+width == len(name), " ", character)
		switch {
		case isAlphanumeric(r):
			trait = fmt.Sprint(kind, unicode.IsUpper(r), unicode.IsLower(r))
		case unicode.IsMark(r): // Normalising may join it to the one before.
			trait += previous
		}
		traits, previous, at = append(traits, trait), character, at+width
	}
	return traits
}

// lookUp returns the weakest verdict on a name's traits, and a trait that has it.
func (t *trials) lookUp(name string, kind job.Kind) (weakest verdict, trait string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	weakest, trait = keptAsItIs, fmt.Sprint(kind, "length")
	for weakest > untried && len(name) > t.longest[lengthKey{kind, weakest}] {
		weakest--
	}
	for _, one := range traitsOf(name, kind) {
		if t.verdicts[one] < weakest {
			weakest, trait = t.verdicts[one], one
		}
	}
	return weakest, trait
}

func (t *trials) record(name string, kind job.Kind, v verdict) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.verdicts == nil {
		t.verdicts, t.longest = make(map[string]verdict), make(map[lengthKey]int)
	}
	t.longest[lengthKey{kind, v}] = max(t.longest[lengthKey{kind, v}], len(name))
	for _, trait := range traitsOf(name, kind) {
		t.verdicts[trait] = max(t.verdicts[trait], v)
	}
}

// checkNewName refuses a name under which nothing may be written, because the server would use another.
func (t *trials) checkNewName(ctx context.Context, at string, kind job.Kind) error {
	dir, name := t.dest.split(at)
	if isStagingName(name) {
		return errStagingName
	}
	if err := t.client.checkName(t.dest.locate(at)); err != nil {
		return err
	}
	t.dest.catalog.addPlanned(dir, name)
	like, err := t.dest.catalog.resemblance(dir, name)
	if err != nil || isPlain(name) && !like.any() {
		return err
	}
	n, err := t.dest.catalog.get(dir, name)
	if err == nil && n == nil && like.byCase {
		err = t.checkUnlisted(ctx, at)
	}
	if err != nil {
		return err
	}
	err = t.checkByTrial(ctx, dir, name, kind, like.twin(name))
	if err == nil && like.byCase && t.ignoresCase.Load() {
		return errShadowed
	}
	return err
}

// checkNewNameNow is checkNewName for the moment at which the name is given. It also asks for the neighbours that no listing has shown.
func (t *trials) checkNewNameNow(ctx context.Context, at string, kind job.Kind) error {
	if err := t.checkHidden(at); err != nil {
		return err
	}
	return t.checkNewName(ctx, at, kind)
}

var errSpellingHidden = &job.Error{
	Code:   job.ErrFailed,
	Cause:  "the server ignores letter case and has something under this path, but does not show its spelling, so that may be another file",
	Remedy: "upload it under another name, or have the old one removed or the login allowed to list the directory",
}

// checkHidden refuses to replace a file if it, or a directory above it, may be stored under another spelling.
func (t *trials) checkHidden(at string) error {
	old, err := t.dest.catalog.get(t.dest.split(at))
	if err == nil {
		err = t.findHidden(at)
	}
	for dir, _ := job.Split(at); dir != "." && old != nil && err == nil; dir, _ = job.Split(dir) {
		err = t.findHidden(dir)
	}
	return err
}

// findHidden stands in for a listing, and tells the catalog of a name's lookalikes. It fails if the
// server finds the name in every letter case and does not say that this one is right.
func (t *trials) findHidden(at string) error {
	dir, name := t.dest.split(at)
	if !t.dest.dirs.mayHide(dir) {
		return nil
	}
	in := func(name string) string { return path.Join(t.dest.locate(dir), name) }
	// A server that finds even this name says nothing by finding another.
	nonsense := in(rand.Text())
	files, variants := []string{nonsense, in(name)}, plainVariants(name)
	for _, variant := range variants {
		files = append(files, in(variant))
	}
	seen, err := t.client.probe(t.client.cleanupCtx, files...)
	if err != nil || seen[nonsense].exists {
		return err
	}
	harmless := func(variant string) bool { return !seen[in(variant)].exists || seen[in(variant)].name == name }
	if cases := caseVariants(name); seen[in(name)].exists && len(cases) > 0 && !slices.ContainsFunc(cases, harmless) {
		return errSpellingHidden
	}
	for _, variant := range slices.DeleteFunc(variants, harmless) {
		t.dest.catalog.addPlanned(dir, variant)
	}
	return nil
}

// checkUnlisted refuses a name that the server finds but does not list. One that keeps letter case and ignores it passes any trial.
func (t *trials) checkUnlisted(ctx context.Context, at string) error {
	file := t.dest.locate(at)
	seen, err := t.client.probe(t.client.cleanupCtx, file)
	if err != nil || !seen[file].exists {
		return err
	}
	l, err := t.client.list(ctx, path.Dir(file), "") // Another job may have made it.
	if err != nil {
		return err
	}
	defer l.close()
	if !l.has(path.Base(file)) {
		return errShadowed
	}
	return nil
}

// checkExisting refuses a listed name by which a command might reach a neighbour.
func (t *trials) checkExisting(ctx context.Context, at string, kind job.Kind) error {
	dir, name := t.dest.split(at)
	if err := t.client.checkName(t.dest.locate(at)); err != nil || at == "." || strings.HasPrefix(name, ownPrefix) {
		return err
	}
	n, err := t.dest.catalog.get(dir, name)
	if n != nil && n.Shadowed {
		return errShadowed
	} else if err != nil {
		return err
	}
	like, err := t.dest.catalog.resemblance(dir, name)
	if err != nil || !like.twin(name) {
		return err
	}
	return t.checkByTrial(ctx, dir, name, kind, true)
}

var errUntried = &job.Error{
	Code:   job.ErrFailed,
	Cause:  "the server might take this name for a similar one in its directory, and refuses to let that be tried",
	Remedy: "rename one of them, or have the login allowed to make and list directories there",
}

// checkByTrial tries a name, unless others have answered for it. Only one with a twin needs proof: for the rest, CheckTop suffices.
func (t *trials) checkByTrial(ctx context.Context, dir, name string, kind job.Kind, hasTwin bool) error {
	if kind != job.Dir {
		kind = job.File
	}
	for {
		known, trait := t.lookUp(name, kind)
		if known == keptAsItIs || known == inconclusive && !hasTwin {
			return nil
		}
		var own bool
		var v verdict
		_, err, _ := t.running.Do(trait, func() (_ any, err error) {
			own = true
			v, err = t.try(ctx, dir, name, kind)
			t.record(name, kind, v)
			return nil, err
		})
		if own && err == nil && v != keptAsItIs && hasTwin {
			return errUntried
		} else if own {
			return err
		}
	}
}
