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

// trials remembers the traits of the names that have been tried, so that a job needs only a few. It is safe for concurrent use.
type trials struct {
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

// recall returns the weakest verdict on a name's traits, and a trait that has it.
func (t *trials) recall(name string, kind job.Kind) (weakest verdict, trait string) {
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

func (t *trials) remember(name string, kind job.Kind, v verdict) {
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

// admit refuses a name under which nothing may be written, because the server would use another.
func (d *Dest) admit(ctx context.Context, at string, kind job.Kind) error {
	dir, name := d.split(at)
	if isStagingName(name) {
		return errStagingName
	}
	if err := d.checkName(d.locate(at)); err != nil {
		return err
	}
	d.catalog.foresee(dir, name)
	like, err := d.catalog.resemblance(dir, name)
	if err != nil || isPlain(name) && !like.any() {
		return err
	}
	n, err := d.catalog.get(dir, name)
	if err == nil && n == nil && like.byCase {
		err = d.checkUnlisted(ctx, at)
	}
	if err != nil {
		return err
	}
	err = d.checkByTrial(ctx, dir, name, kind, like.twin(name))
	if err == nil && like.byCase && d.trials.ignoresCase.Load() {
		return errShadowed
	}
	return err
}

// admitNow is admit for the moment at which the name is given. It also asks for the neighbours that no listing has shown.
func (d *Dest) admitNow(ctx context.Context, at string, kind job.Kind) error {
	if err := d.checkHidden(at); err != nil {
		return err
	}
	return d.admit(ctx, at, kind)
}

var errSpellingHidden = &job.Error{
	Code:   job.ErrFailed,
	Cause:  "the server ignores letter case and has something under this path, but does not show its spelling, so that may be another file",
	Remedy: "upload it under another name, or have the old one removed or the login allowed to list the directory",
}

// checkHidden refuses to replace what may have another spelling, be it that of a directory above it.
func (d *Dest) checkHidden(at string) error {
	old, err := d.catalog.get(d.split(at))
	if err == nil {
		err = d.findHidden(at)
	}
	for dir, _ := job.Split(at); dir != "." && old != nil && err == nil; dir, _ = job.Split(dir) {
		err = d.findHidden(dir)
	}
	return err
}

// findHidden stands in for a listing, and tells the catalog of a name's lookalikes. It fails if the
// server finds the name in every letter case and does not say that this one is right.
func (d *Dest) findHidden(at string) error {
	dir, name := d.split(at)
	if !d.mayHide(dir) {
		return nil
	}
	in := func(name string) string { return path.Join(d.locate(dir), name) }
	// A server that finds even this name says nothing by finding another.
	nonsense := in(rand.Text())
	files, variants := []string{nonsense, in(name)}, plainVariants(name)
	for _, variant := range variants {
		files = append(files, in(variant))
	}
	seen, err := d.sight(d.life, files...)
	if err != nil || seen[nonsense].exists {
		return err
	}
	harmless := func(variant string) bool { return !seen[in(variant)].exists || seen[in(variant)].name == name }
	if cases := caseVariants(name); seen[in(name)].exists && len(cases) > 0 && !slices.ContainsFunc(cases, harmless) {
		return errSpellingHidden
	}
	for _, variant := range slices.DeleteFunc(variants, harmless) {
		d.catalog.foresee(dir, variant)
	}
	return nil
}

// checkUnlisted refuses a name that the server finds but does not list. One that keeps letter case and ignores it passes any trial.
func (d *Dest) checkUnlisted(ctx context.Context, at string) error {
	file := d.locate(at)
	seen, err := d.sight(d.life, file)
	if err != nil || !seen[file].exists {
		return err
	}
	l, err := d.list(ctx, path.Dir(file), "") // Another job may have made it.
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
func (d *Dest) checkExisting(ctx context.Context, at string, kind job.Kind) error {
	dir, name := d.split(at)
	if err := d.checkName(d.locate(at)); err != nil || at == "." || strings.HasPrefix(name, ownPrefix) {
		return err
	}
	n, err := d.catalog.get(dir, name)
	if n != nil && n.Shadowed {
		return errShadowed
	} else if err != nil {
		return err
	}
	like, err := d.catalog.resemblance(dir, name)
	if err != nil || !like.twin(name) {
		return err
	}
	return d.checkByTrial(ctx, dir, name, kind, true)
}

var errUntried = &job.Error{
	Code:   job.ErrFailed,
	Cause:  "the server might take this name for a similar one in its directory, and refuses to let that be tried",
	Remedy: "rename one of them, or have the login allowed to make and list directories there",
}

// checkByTrial tries a name, unless others have answered for it. Only one with a twin needs proof: for the rest, CheckTop suffices.
func (d *Dest) checkByTrial(ctx context.Context, dir, name string, kind job.Kind, hasTwin bool) error {
	if kind != job.Dir {
		kind = job.File
	}
	for {
		known, trait := d.trials.recall(name, kind)
		if known == keptAsItIs || known == inconclusive && !hasTwin {
			return nil
		}
		var own bool
		var v verdict
		_, err, _ := d.trials.running.Do(trait, func() (_ any, err error) {
			own = true
			v, err = d.try(ctx, dir, name, kind)
			d.trials.remember(name, kind, v)
			return nil, err
		})
		if own && err == nil && v != keptAsItIs && hasTwin {
			return errUntried
		} else if own {
			return err
		}
	}
}
