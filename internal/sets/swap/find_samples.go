package swap

import (
	"context"
	"errors"
	"io/fs"
	"strings"
	"sync/atomic"
	"unicode"

	"haul/fileset"
	"haul/internal/async"
	"haul/internal/job"
	"haul/internal/storage"
)

// This file finds the existing roots that are not named like roots, or that lie far from their members.
// To open every file of the destination would cost more than most jobs, so both searches take samples.

// nameSampler chooses the files of a directory that are opened although they are not named like roots.
// Members come in numbered series, and a root stands apart, so it takes the first few of each series.
type nameSampler struct {
	// room is how many more may be taken.
	room  int
	taken map[string]int
}

const (
	samplesPerDir    = 64
	samplesPerSeries = 2
)

// seriesOf is the same for names that differ only in their numbers.
func seriesOf(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsDigit(r) {
			return -1
		}
		return r
	}, name)
}

func (s *nameSampler) takes(name string) bool {
	if s.room == 0 {
		return false
	}
	series := seriesOf(name)
	if s.taken[series] == samplesPerSeries {
		return false
	}
	s.taken[series]++
	s.room--
	return true
}

// newNameSampler takes nothing where opening a file is slow, as on an FTP server.
func newNameSampler(caps storage.Caps) *nameSampler {
	if caps.SlowOpen {
		return &nameSampler{}
	}
	return &nameSampler{room: samplesPerDir, taken: make(map[string]int)}
}

// A job notes the first few root-like names of each series, up to samplesPerDir in each directory.
const (
	farRootsPerSeries = 4
	// maxSlowFarRoots is the limit for a whole job, where opening a file is slow.
	maxSlowFarRoots = 16
)

// searchFarRoots reads the roots of the listed directories in which one reaches files
// elsewhere, through ".." or a symlink. They may have no changed file beside or below them.
func (f *rootFinder) searchFarRoots(ctx context.Context) error {
	for {
		samples, err := f.listed.takeSamples(searchBatch)
		if len(samples) == 0 || err != nil {
			return err
		}
		if err := f.searchSamples(ctx, samples); err != nil {
			return err
		}
	}
}

func (f *rootFinder) searchSamples(ctx context.Context, samples []string) error {
	var paths []string
	for _, path := range samples {
		dir, _ := job.Split(path)
		_, searched, err := f.searched.Get(dir)
		if err != nil {
			return err
		}
		if !searched {
			paths = append(paths, path)
		}
	}
	reaches := make([]bool, len(paths))
	async.Each(len(paths), f.env.Dest.Caps().Metadata, func(i int) { reaches[i] = f.reachesOut(ctx, paths[i]) })
	if len(paths) > 0 && ctx.Err() != nil { // A read that was cut short finds nothing, and no sample is taken twice.
		f.interrupted = ctx.Err()
		return f.interrupted
	}
	for i, path := range paths {
		if !reaches[i] {
			continue
		}
		if err := f.searchAbove(ctx, path); err != nil {
			return err
		}
	}
	return nil
}

var errSeenEnough = errors.New("enough members have been seen")

// reachesOut reports whether one of the first names in an existing root leads out of its directory. It opens no member.
func (f *rootFinder) reachesOut(ctx context.Context, path string) bool {
	const enough = 256
	if item, err := f.tree.Lstat(path); err != nil || item.Offline {
		return false
	}
	probe, seen := &reachProbe{finder: f, root: path}, 0
	// The file may be no root, or a damaged one. Then only the names that can be read count.
	_, _ = fileset.Walker{Tree: probe}.Walk(ctx, path, func(fileset.Member) error {
		seen++
		if seen == enough || probe.reached.Load() {
			return errSeenEnough
		}
		return nil
	})
	return probe.reached.Load()
}

// reachProbe is a tree that has one root and nothing else, and notes where that looks for its members.
type reachProbe struct {
	finder  *rootFinder
	root    string
	reached atomic.Bool
}

func (p *reachProbe) Locate(string) (string, error) {
	p.reached.Store(true)
	return "", fileset.ErrOutside
}

func (p *reachProbe) Open(path string) (fileset.File, error) {
	if path == p.root {
		return p.finder.tree.Open(path)
	}
	if hops, _ := p.finder.listed.resolve(path); len(hops) > 1 {
		p.reached.Store(true)
	}
	return nil, fs.ErrNotExist
}

func (p *reachProbe) List(string, func(string, bool) error) error { return fs.ErrNotExist }
