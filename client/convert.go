package client

import (
	"errors"

	"haul/internal/auth"
	"haul/internal/job"
	"haul/internal/record"
	"haul/internal/run"
	"haul/internal/sshlaunch"
)

func (o *Options) job(mode job.Mode, dest Location, sources ...Location) run.Job {
	return run.Job{
		Mode: mode, Sources: convertAll(sources, func(l Location) run.Location { return run.Location(l) }), Dest: run.Location(dest),
		Recursive: o.Recursive, Follow: o.Follow, Rules: convertAll(o.Rules, Rule.internal),
		Selected: o.FilesFrom != nil, From0: o.From0, Preserve: job.Preserve(o.Preserve), AllowPrivileged: o.AllowPrivileged,
		OneFileSystem: o.OneFileSystem, DeleteExcluded: o.DeleteExcluded,
		Skip: job.Skip(o.Skip), SizeOnly: o.SizeOnly, IgnoreTimes: o.IgnoreTimes, LinkDest: o.LinkDest,
		Omit: job.Omit(o.Omit), Chmod: o.Chmod, Chown: o.Chown,
		Sets: o.Sets, Base: o.Base, Members: o.Members, AllowIncomplete: o.AllowIncomplete,
		Delete: o.Delete, MaxDelete: o.MaxDelete, DryRun: o.DryRun, Checksum: o.Checksum, Update: o.Update, NoFsync: o.NoFsync, Itemize: o.Itemize,
		Settle: o.Settle, Watch: o.Watch, RemoveSourceFiles: o.RemoveSourceFiles, Draining: o.Draining, BackupDir: o.BackupDir, Overwrite: o.Overwrite,
		Relay: o.Relay, Clear: o.Clear, Compress: o.Compress, Transport: o.Transport, RDMADevice: o.RDMADevice, Via: o.Via, Bind: o.Bind,
		RDMATrafficClass: o.RDMATrafficClass, RDMAServiceLevel: o.RDMAServiceLevel,
		RetryFor: o.RetryFor, Delta: job.Delta(o.Delta), Lanes: o.Lanes, BytesPerSecond: o.BytesPerSecond, Shard: (*run.Shard)(o.Shard),
	}
}

func (o *Options) caller() run.Caller {
	return run.Caller{
		Credentials: auth.Credentials(o.Credentials), SSH: sshlaunch.Options(o.SSH), List: o.FilesFrom, OnEvent: eventsTo(o.OnEvent),
		Records: record.Files{FailedList: o.FailedList, Manifest: o.Manifest, Log: o.LogFile},
	}
}

func convertAll[From, To any](from []From, convert func(From) To) (to []To) {
	for _, value := range from {
		to = append(to, convert(value))
	}
	return to
}

func result(s job.Summary, err error) (Summary, error) { return newSummary(s), newError(err) }

// newError leaves as it is an error that is not haul's, such as a context's cause.
func newError(err error) error {
	if e, ok := errors.AsType[*job.Error](err); ok {
		return &Error{Code: Code(e.Code), Path: e.Path, Cause: e.Cause, Remedy: e.Remedy, RetryAfter: e.RetryAfter}
	}
	return err
}

func newSummary(s job.Summary) Summary {
	return Summary{
		Files: s.Files, Skipped: s.Skipped, Failed: s.Failed, Deleted: s.Deleted, Differing: s.Differing, Waiting: s.Waiting, Growing: s.Growing, Removed: s.Removed,
		Linked: s.Linked, Updated: s.Updated, Vanished: s.Vanished,
		Bytes: s.Bytes, BytesSent: s.BytesSent, Verified: s.Verified, Durable: s.Durable, Partial: s.Partial, Incomplete: s.Incomplete,
		Elapsed: s.Elapsed, LimitedBy: Limit(s.LimitedBy), Transport: s.Transport, Lanes: s.Lanes,
		Paths: convertAll(s.Paths, func(p job.PathShare) PathShare { return PathShare(p) }),
	}
}

func newCopyReport(r job.CopyReport) CopyReport {
	return CopyReport{
		Source: r.Source, Site: r.Site, Location: r.Location, Via: r.Via, State: CopyState(r.State), Err: newError(r.Err), CurrentAt: r.CurrentAt,
		Files: r.Files, Bytes: r.Bytes, BytesSent: r.BytesSent, BytesRelayed: r.BytesRelayed, Deleted: r.Deleted, Removed: r.Removed,
		Failed: r.Failed, Waiting: r.Waiting, Unverified: r.Unverified, Unflushed: r.Unflushed,
		Growing: r.Growing, Verified: r.Verified, VerifiedBytes: r.VerifiedBytes, Differing: r.Differing,
	}
}

func eventsTo(onEvent func(Event)) func(job.Event) {
	if onEvent == nil {
		return nil
	}
	return func(e job.Event) {
		if e.Type == job.NoRoom { // It is for the job's records.
			return
		}
		event := Event{
			Type: EventType(e.Type), Path: e.Path, Kind: Kind(e.Kind), Size: e.Size, Detail: e.Detail, Progress: (*Progress)(e.Progress),
			Linked: e.Linked, Earlier: e.Earlier, Changes: Changes(e.Changes), Target: e.Target, Vanished: e.Vanished,
		}
		if e.Summary != nil && e.Type != job.Progressed {
			event.Summary = new(newSummary(*e.Summary))
		}
		onEvent(event)
	}
}

func entriesTo(each func(Entry) error) func(job.Entry) error {
	aclEntry := func(e job.ACLEntry) ACLEntry { return ACLEntry{Tag: e.Tag, Perm: e.Perm, Who: Principal(e.Who)} }
	return func(e job.Entry) error {
		entry := Entry{
			Path: e.Path, Kind: Kind(e.Kind), Size: e.Size, Mode: e.Mode, ModTime: Time{Sec: e.ModTime.Sec, Nsec: e.ModTime.Nsec},
			Target: e.Target, Cause: e.Cause, Digest: e.Digest, Set: (*SetInfo)(e.Set), Leftover: Leftover(e.Leftover),
		}
		if x := e.Extra; x != nil {
			entry.Extra = &Extra{
				Owner: (*Principal)(x.Owner), Group: (*Principal)(x.Group), Attrs: convertAll(x.Attrs, func(a job.Attr) Attr { return Attr(a) }),
				ACL: convertAll(x.ACL, aclEntry), DefaultACL: convertAll(x.DefaultACL, aclEntry),
			}
		}
		return each(entry)
	}
}

func setEventsTo(each func(SetEvent) error) func(job.SetEvent) error {
	return func(e job.SetEvent) error {
		return each(SetEvent{
			Type: SetEventType(e.Type), Path: e.Path, Detail: e.Detail, Size: e.Size,
			State: e.State, Fault: e.Fault, Piece: e.Piece, Again: e.Again, Set: (*SetInfo)(e.Set),
		})
	}
}

func (r Rule) internal() job.Rule {
	return job.Rule{Include: r.Include, Pattern: r.Pattern, Side: job.Side(r.Side)}
}
