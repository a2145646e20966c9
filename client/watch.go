package client

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"os"
	"time"

	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/remote"
	"haul/internal/session"
	"haul/internal/settle"
	"haul/internal/storage/posix"
	"haul/internal/wire"
)

// DefaultSettle is the Settle of a watch that names none.
const DefaultSettle = 5 * time.Second

const (
	// passGap is the least time from the start of one pass to that of the next.
	passGap = 500 * time.Millisecond
	// A pass that leaves something undone is repeated though the source looks the same: soon after
	// a failure and then ever later, and at the latest for what waits.
	firstRepeat, longestRepeat = 2 * time.Second, 5 * time.Minute
)

// passes is a job that takes several requests: it watches, or removes what it has copied.
type passes struct {
	mode    job.Mode
	sources []Location
	dest    Location
	// options are those of one plain pass.
	options         Options
	watch, removing bool
	onEvent         func(Event)
	// list keeps Options.FilesFrom, which can be read only once.
	list *os.File
	// told has the notices of the last pass, which the next need not repeat, and telling those of this one.
	told, telling pathSet
}

func runPasses(ctx context.Context, mode job.Mode, sources []Location, dest Location, o Options) (Summary, error) {
	if err := checkPasses(mode, sources, dest, &o); err != nil {
		return Summary{}, err
	}
	defer o.keepLogins()()
	p := &passes{mode: mode, sources: sources, dest: dest, watch: o.Watch, removing: o.RemoveSourceFiles, onEvent: o.OnEvent}
	if o.FilesFrom != nil {
		var err error
		if p.list, err = os.CreateTemp("", "haul-"); err != nil {
			return Summary{}, err
		}
		defer p.list.Close()
		_, err = io.Copy(p.list, o.FilesFrom)
		if err := cmp.Or(os.Remove(p.list.Name()), err); err != nil {
			return Summary{}, err
		}
	}
	if o.Watch {
		o.mustSeeWriters = o.RemoveSourceFiles && o.Settle == 0
		o.Settle = cmp.Or(o.Settle, DefaultSettle)
	}
	o.Draining = o.Draining || o.RemoveSourceFiles
	o.Watch, o.RemoveSourceFiles, o.OnEvent = false, false, p.hear
	if p.options = o; p.watch {
		return p.follow(ctx, p.pass)
	}
	return p.pass(ctx)
}

func checkSettling(source, dest Location, o *Options) error {
	switch settling := o.Settle > 0 || o.Watch; {
	case o.Settle < 0:
		return usage("--settle is negative", "give a time such as 30s")
	case o.Shard != nil && (settling || o.RemoveSourceFiles):
		return usage("shards must agree on one manifest, which --settle, --watch and --remove-source-files would change", "leave out --shard")
	case o.Draining:
		return checkRemoval(source, dest, o)
	case settling && source.isFTP():
		return usage("--settle and --watch need haul at the source's end, to see what has settled", "use a haul:// or ssh location")
	}
	return nil
}

func checkPasses(mode job.Mode, sources []Location, dest Location, o *Options) error {
	switch err := checkJob(mode, sources, dest, o); {
	case err != nil:
		return err
	case o.Watch && mode != job.Sync:
		return usage("only a sync watches", "use `haul sync`")
	case o.Watch && o.DryRun:
		return usage("--watch and --dry-run conflict", "try the first pass with --settle and --dry-run")
	case o.Watch && o.RemoveSourceFiles && o.FilesFrom != nil:
		return usage("--watch would miss the files of --files-from once they are removed", "choose them with --include and --exclude")
	case mode == job.Verify:
		return usage("a verification removes nothing", "use `haul sync`")
	case o.RemoveSourceFiles:
		return checkRemoval(sources[0], dest, o)
	}
	return nil
}

func (p *passes) hear(e Event) {
	if e.Type == Failed {
		p.options.failed.add(e.Path)
	}
	if notice := e.Path + "\x00" + e.Detail; e.Type == Notice && e.Path != "" {
		if p.telling.add(notice); p.told.has(notice) {
			return
		}
	}
	if p.onEvent != nil {
		p.onEvent(e)
	}
}

// next returns the options of a further request.
func (p *passes) next() Options {
	o := p.options
	if p.list != nil {
		o.FilesFrom = io.NewSectionReader(p.list, 0, math.MaxInt64)
	}
	return o
}

// pass copies, and then removes.
func (p *passes) pass(ctx context.Context) (Summary, error) {
	p.told, p.telling, p.options.failed = p.telling, pathSet{}, pathSet{}
	summary, err := runJob(ctx, p.mode, p.sources, p.dest, p.next())
	if !p.removing || err != nil && !isTally(err) || summary.Files+summary.Skipped == 0 {
		return summary, err
	}
	o := p.next()
	o.resuming = true
	removal, err := removeCopied(ctx, p.mode, p.sources, []Replica{{p.dest, o}}, o)
	summary.Removed, summary.Failed = removal.Removed, summary.Failed+removal.Failed
	return summary, cmp.Or(err, tally(summary))
}

// follow makes a pass whenever the source has changed. It ends with its context, or a failure of a whole pass.
func (p *passes) follow(ctx context.Context, pass func(context.Context) (Summary, error)) (total Summary, err error) {
	started := time.Now()
	defer func() { total.Elapsed = time.Since(started) }()
	var watch wire.Watch
	for repeat := firstRepeat; ; p.options.resuming = true {
		// The state is taken before the pass, so that no change falls between the two. If it
		// cannot be, the pass waits for the server to come back.
		if watch.Known, err = p.awaitChange(ctx, watch); err != nil && (!p.options.resuming || !isLoss(err)) {
			return total, err
		}
		gap := time.After(passGap)
		summary, err := pass(ctx)
		total = addPass(total, summary)
		if err != nil && !isTally(err) { // it has been retried already
			return total, err
		}
		p.hear(Event{Type: Passed, Summary: &summary})
		switch watch.Limit = 0; {
		case err != nil:
			watch.Limit, repeat = repeat, min(2*repeat, longestRepeat)
		case summary.Waiting > 0 || p.removing && summary.Removed < summary.Files+summary.Skipped:
			watch.Limit, repeat = longestRepeat, firstRepeat
		default:
			repeat = firstRepeat
		}
		select {
		case <-ctx.Done():
			return total, context.Cause(ctx)
		case <-gap:
		}
	}
}

func isLoss(err error) bool {
	failure, worded := errors.AsType[*Error](err)
	return worded && failure.Code == ErrConnection && !failure.Lasting
}

// addPass has what was done in all passes, and what the last left undone.
func addPass(earlier, next Summary) Summary {
	if next.Transport == "" {
		return earlier
	}
	if first := earlier.Transport == ""; !first && next.Verified {
		next.Verified, next.Durable = earlier.Verified, next.Durable && earlier.Durable
	}
	next.Removed += earlier.Removed
	return add(earlier, next)
}

// awaitChange returns the source's state, once that is another than the known one.
func (p *passes) awaitChange(ctx context.Context, w wire.Watch) (state uint64, err error) {
	o := p.next()
	t := &transfer{options: &o, far: p.sources[0], laneless: true}
	if t.spec, err = newSpec(p.mode, p.sources, Location{}, o.forSource()); err != nil {
		return 0, err
	}
	if o.FilesFrom != nil {
		if t.selection, err = filter.ReadSelection(o.FilesFrom, o.From0); err != nil {
			return 0, err
		}
		defer t.selection.Close()
	}
	if t.far.Host == "" {
		state, err = settle.Poll(ctx, posix.Local(), t.spec, t.selection, w.Known, w.Limit)
	} else {
		err = t.ask(ctx, func(s *session.Session) (err error) {
			state, err = remote.Watch(ctx, s, t.spec, t.selection, w)
			return err
		})
	}
	return state, blame(ctx, t.far, err)
}
