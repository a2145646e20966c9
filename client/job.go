package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"

	"haul/internal/config"
	"haul/internal/filter"
	"haul/internal/job"
)

// Copy puts each source into the directory dest under its own name, or gives one
// file the name dest. A dest that ends in a slash is always a directory, and
// missing directories are made. Files whose size and time match are skipped.
//
// The Summary says how far the job got, also when there is an error.
func Copy(ctx context.Context, sources []Location, dest Location, o Options) (Summary, error) {
	return runJob(ctx, job.Copy, sources, dest, o)
}

// Sync makes the directory dest hold what the directory source holds.
func Sync(ctx context.Context, source, dest Location, o Options) (Summary, error) {
	return runJob(ctx, job.Sync, []Location{source}, dest, o)
}

// Verify compares two trees or files by hashes that each end computes. It moves
// no file data, and changes nothing.
func Verify(ctx context.Context, source, dest Location, o Options) (Summary, error) {
	return runJob(ctx, job.Verify, []Location{source}, dest, o)
}

func runJob(ctx context.Context, mode job.Mode, sources []Location, dest Location, o Options) (Summary, error) {
	if o.Watch || o.RemoveSourceFiles {
		return runPasses(ctx, mode, sources, dest, o)
	}
	spec, err := newSpec(mode, sources, dest, &o)
	if err != nil {
		return Summary{}, err
	}
	t := &transfer{spec: spec, options: &o, far: sources[0], push: dest.Host != ""}
	if t.push {
		t.far, t.origin = dest, sources[0]
	}
	if spec.Shard, err = shardOf(spec, t.far, &o); err != nil {
		return Summary{}, err
	}
	if o.FilesFrom != nil {
		if t.selection, err = filter.ReadSelection(o.FilesFrom, o.From0); err != nil {
			return Summary{}, err
		}
		defer t.selection.Close()
	}
	summary, err := t.runUntilSetsHold(ctx)
	return summary, cmp.Or(err, tally(summary))
}

// tally is the outcome of a job that ran to its end.
func tally(s Summary) error {
	switch {
	case s.Differing > 0:
		return differing(s.Differing)
	case s.Incomplete:
		return &Error{Code: ErrDiffers, Cause: "a set is incomplete, and was left out"}
	case s.Failed > 0:
		return &Error{
			Code:   ErrPartial,
			Cause:  english.Plural(int(s.Failed), "entry", "entries") + " failed and the rest is done",
			Remedy: "see to the causes and run the same command again",
		}
	}
	return nil
}

func usage(cause, remedy string) error { return &Error{Code: ErrUsage, Cause: cause, Remedy: remedy} }

func checkJob(mode job.Mode, sources []Location, dest Location, o *Options) error {
	switch {
	case len(sources) == 0:
		return usage("there is no source", "name at least one")
	case len(sources) > job.MaxOperands:
		return usage(fmt.Sprintf("there are more than %d sources", job.MaxOperands), "use --files-from")
	case o.Delete && mode != job.Sync:
		return usage("only a sync deletes", "use `haul sync`")
	case o.MaxDelete != nil && *o.MaxDelete < 0:
		return usage("--max-delete is negative", "give the most files that may be removed")
	case o.FilesFrom != nil && len(sources) > 1:
		return usage("--files-from is relative to one source, and there are several", "name only the directory that the list starts from")
	case !o.Sets && (o.Base != "" || o.Members != "" || o.AllowIncomplete):
		return usage("--base, --members and --allow-incomplete are for sets", "add --set")
	case len(o.Via)+len(o.Bind) > 0 && sources[0].Host+dest.Host == "":
		return usage("--via and --bind are for a job with a server", "leave them out")
	case len(o.Via)+len(o.Bind) > 0 && cmp.Or(o.Transport, "tcp") != "tcp":
		return usage("further paths carry TCP, and another transport is named", "leave out --transport")
	case o.Overwrite && o.BackupDir != "":
		return usage("--overwrite and --backup-dir conflict", "give only one of them")
	case o.BackupDir != "" && dest.isFTP():
		return usage("--backup-dir needs haul at the destination", "leave it out, or use a haul:// or ssh location")
	case path.Clean(o.BackupDir) == "." && o.BackupDir != "", strings.Contains(o.BackupDir, "\x00"), len(o.BackupDir) > job.MaxPath:
		return usage("--backup-dir names no directory of its own", "give one such as old, or ../old")
	case o.BytesPerSecond < 0:
		return usage("--bwlimit is negative", "give a rate such as 50MB/s")
	case o.AllowPrivileged && dest.Host != "" && dest.Scheme != SSH:
		return usage("--allow-privileged is the receiving side's to give, and that is the server", "start `haul serve DIR` with it instead")
	}
	for _, source := range sources {
		if source.at("") != sources[0].at("") {
			return usage("the sources are on different hosts", "run one command for each host")
		}
	}
	_, err := filter.Compile(o.Rules)
	return cmp.Or(checkBetween(sources[0], dest, o), checkLink(sources[0], dest, o), checkSettling(sources[0], dest, o), err)
}

func newSpec(mode job.Mode, sources []Location, dest Location, o *Options) (*job.Spec, error) {
	if err := checkJob(mode, sources, dest, o); err != nil {
		return nil, err
	}
	var id [8]byte
	_, _ = rand.Read(id[:])
	spec := &job.Spec{
		ID:              binary.BigEndian.Uint64(id[:]),
		Mode:            mode,
		Dest:            dest.Path,
		Recursive:       o.Recursive || mode == job.Sync || mode == job.Verify,
		Follow:          o.Follow,
		Rules:           o.Rules,
		Preserve:        o.Preserve,
		Delete:          o.Delete,
		MaxDelete:       o.MaxDelete,
		DryRun:          o.DryRun,
		Checksum:        o.Checksum,
		Update:          o.Update,
		NoFsync:         o.NoFsync,
		Itemize:         o.Itemize || o.DryRun,
		BytesPerSecond:  o.BytesPerSecond,
		Selected:        o.FilesFrom != nil,
		Delta:           o.Delta,
		Ahead:           o.ahead,
		AllowIncomplete: o.asItIs,
		Compress:        o.Compress && sources[0].Host+dest.Host != "",
	}
	if mode <= job.Sync {
		spec.Settle, spec.Confirm, spec.DryRun = o.Settle, o.confirming, o.DryRun || o.confirming
		spec.AllowMovedMembers = o.Draining && spec.AwaitsSets() && !o.Sets
		spec.Checksum = o.Checksum || o.Draining // what only looks the same could never be removed
		spec.RemovesSources, spec.MustSeeWriters = o.Draining, o.mustSeeWriters
		if !o.confirming {
			spec.Backup = o.backup()
		}
	}
	if o.Sets {
		return spec, nameSets(spec, sources, o)
	}
	for _, source := range sources {
		name := baseName(source)
		if mode == job.Sync || spec.Selected {
			name = "."
		} else if name == "." && len(sources) > 1 {
			return nil, usage(source.String()+" has no name to be copied under", "copy it with a command of its own")
		}
		spec.Operands = append(spec.Operands, job.Operand{Path: source.Path, Name: name})
	}
	return spec, nil
}

// backup returns where a job keeps the versions that it replaces, or nil. What
// was drained earlier has no other copy, so a job that drains keeps it unasked.
func (o *Options) backup() *job.Backup {
	switch {
	case o.relayBackup != nil:
		return o.relayBackup
	case o.Draining && !o.Overwrite:
		// The milliseconds give each pass a directory of its own, so that the old versions of a set stay together.
		dated := "haul-backup/" + time.Now().UTC().Format("2006-01-02T15-04-05.000Z")
		return &job.Backup{Dir: cmp.Or(o.BackupDir, dated), UnlessExtended: true}
	case o.BackupDir != "":
		return &job.Backup{Dir: o.BackupDir}
	}
	return nil
}

// baseName is what a source is called at the destination. The top of a file
// system or of a server has no name, and stands for its contents.
func baseName(source Location) string {
	full := path.Join("/", source.Path)
	if last := path.Base(source.Path); source.Host == "" && (last == "." || last == "..") {
		full = config.Absolute(source.Path)
	}
	return cmp.Or(strings.TrimPrefix(path.Base(full), "/"), ".")
}
