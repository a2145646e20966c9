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
)

// This file finds the standing roots that neither their names nor their places give away.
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

// newNameSampler takes nothing from an FTP server, where each look into a file is a transfer.
func (k *publisher) newNameSampler() *nameSampler {
	if k.Dest.Caps().SlowOpen {
		return &nameSampler{}
	}
	return &nameSampler{room: samplesPerDir, taken: make(map[string]int)}
}

// A job notes the first few root-like names of each series, up to samplesPerDir in each directory.
const (
	farRootsPerSeries = 4
	// maxRemoteFarRoots is the limit for a whole job to an FTP server.
	maxRemoteFarRoots = 16
)

// surveyFarRoots reads the roots of the listed directories in which one reaches files
// elsewhere, through ".." or a symlink. They may have no changed file beside or below them.
func (k *publisher) surveyFarRoots(ctx context.Context) error {
	for {
		samples, err := k.listedFiles.takeSamples(surveyBatch)
		if len(samples) == 0 || err != nil {
			return err
		}
		if err := k.surveySamples(ctx, samples); err != nil {
			return err
		}
	}
}

func (k *publisher) surveySamples(ctx context.Context, samples []string) error {
	var paths []string
	for _, path := range samples {
		dir, _ := job.Split(path)
		_, surveyed, err := k.surveyed.Get(dir)
		if err != nil {
			return err
		}
		if !surveyed {
			paths = append(paths, path)
		}
	}
	reaches := make([]bool, len(paths))
	async.Each(len(paths), k.Dest.Caps().Metadata, func(i int) { reaches[i] = k.reachesOut(ctx, paths[i]) })
	for i, path := range paths {
		if !reaches[i] {
			continue
		}
		if err := k.surveyAbove(ctx, path); err != nil {
			return err
		}
	}
	return nil
}

var errSeenEnough = errors.New("enough members have been seen")

// reachesOut reports whether one of the first names in a standing root leads out of its directory. It opens no member.
func (k *publisher) reachesOut(ctx context.Context, path string) bool {
	const enough = 256
	if item, err := k.tree.Lstat(path); err != nil || item.Offline {
		return false
	}
	probe, seen := &reachProbe{publisher: k, root: path}, 0
	// What is no root, or a damaged one, reaches no further than could be read.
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
	publisher *publisher
	root      string
	reached   atomic.Bool
}

func (p *reachProbe) Locate(string) (string, error) {
	p.reached.Store(true)
	return "", fileset.ErrOutside
}

func (p *reachProbe) Open(path string) (fileset.File, error) {
	if path == p.root {
		return p.publisher.tree.Open(path)
	}
	if hops, _ := p.publisher.listedFiles.resolve(path); len(hops) > 1 {
		p.reached.Store(true)
	}
	return nil, fs.ErrNotExist
}

func (p *reachProbe) List(string, func(string, bool) error) error { return fs.ErrNotExist }
