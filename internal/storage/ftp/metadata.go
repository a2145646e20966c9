package ftp

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"haul/internal/ftp/ftpwire"
	"haul/internal/job"
	"haul/internal/storage"
)

// metadata is what a Dest knows of setting modes and times, which many servers do not allow.
type metadata struct {
	noModes, noTimes atomic.Bool
	// noOverwrites says that the server has refused to store into an empty file which the job had made.
	noOverwrites atomic.Bool
	// topWithholds has the rights that the top is known not to give.
	topWithholds atomic.Int32
	setgid       setgidTrial

	mu sync.Mutex
	// pending are the commands for finished directories, which wait to fill a batch.
	pending []string
}

func modeCommand(file string, mode uint32) string { return exactModeCommand(file, mode&0o777) }

func exactModeCommand(file string, mode uint32) string {
	return fmt.Sprintf("SITE CHMOD %04o %s", mode, file)
}

// timeCommand returns the command that sets a file's time. Without MFMT it uses vsftpd's form of MDTM,
// which other servers take for a question about a file that they lack.
func (d *Dest) timeCommand(file string, t job.Time) string {
	verb := "MDTM"
	if d.client.server.has("MFMT") {
		verb = "MFMT"
	}
	return fmt.Sprintf("%s %s %s", verb, ftpwire.FormatTime(t.Std()), file)
}

func (d *Dest) noteTime(r reply) {
	if !r.ok() {
		d.metadata.noTimes.Store(true)
		d.client.noticeOnce("set times", "files do not get their times ("+r.Error()+"), so a rerun sends them again unless it has --update or --checksum")
	}
}

func (d *Dest) noteMode(r reply) {
	if !r.ok() {
		d.metadata.noModes.Store(true)
		d.client.noticeOnce("set modes", "files get the server's default mode instead of their own: "+r.Error())
	}
}

// SetMeta gives a file whose contents are right its mode and time, as far as the server allows.
func (d *Dest) SetMeta(ctx context.Context, e *job.Entry, _ *storage.Info, _ bool) error {
	dir, name := d.split(e.Path)
	n, err := d.catalog.get(dir, name)
	if n == nil || n.Kind != job.File || err != nil {
		return err
	}
	n.Origin = []byte(e.Path)
	d.catalog.put(dir, n)
	d.dropAside(e.Path)
	file := d.locate(e.Path)
	set := func(command string, note func(reply)) error {
		replies, err := d.client.exchange(ctx, command)
		if err == nil {
			note(replies[0])
		}
		return d.client.userError(file, "set its metadata", err)
	}
	if n.Time.Sec != e.ModTime.Sec {
		err = set(d.timeCommand(file, e.ModTime), d.noteTime)
	}
	if err == nil && n.Mode != ftpwire.Unknown && uint32(n.Mode)&0o777 != e.Mode&0o777 && !d.metadata.noModes.Load() {
		err = set(modeCommand(file, e.Mode), d.noteMode)
	}
	return err
}

// TopIsNew implements storage.Itemizer.
func (d *Dest) TopIsNew() bool { return d.madeTop || !d.topExists }

// MetaChanges implements storage.Itemizer. It passes over the top, whose metadata no listing shows.
func (d *Dest) MetaChanges(ctx context.Context, e *job.Entry, old *storage.Info) (changes job.Changes) {
	if e.Path == "." || e.Kind > job.Dir {
		return 0
	}
	n, _ := d.dirs.find(ctx, e.Path) // Stat has found it already.
	if n == nil {
		return 0
	}
	if n.Mode != ftpwire.Unknown && uint32(n.Mode)&0o777 != e.Mode&0o777 && !d.metadata.noModes.Load() && !d.spec.Omit.Modes {
		changes |= job.NewMode
	}
	if old.ModTime.Sec != e.ModTime.Sec && d.client.server.has("MFMT") && !d.metadata.noTimes.Load() && !d.spec.Omit.Time(e.Kind) {
		changes |= job.NewTime
	}
	return changes
}

// makeWritable opens a read-only directory to its owner until its mode is set again.
// If that fails, so does each change inside it, with the cause.
func (d *Dest) makeWritable(ctx context.Context, dir string, old *storage.Info) error {
	if old.Mode&ownerRWX == ownerRWX || d.client.checkName(d.locate(dir)) != nil {
		return nil
	}
	_, err := d.client.exchange(ctx, modeCommand(d.locate(dir), old.Mode|ownerRWX))
	d.dirs.unlisted.Delete(dir)
	return d.client.userError(d.locate(dir), "set its mode", err)
}

// setsModeOf is false for a top that the job has not made, which may be the login's home or be shared.
func (d *Dest) setsModeOf(dir *job.Entry) bool {
	return !d.metadata.noModes.Load() && (dir.Path != "." || d.madeTop && !dir.Partial)
}

// FinishDir gives a directory its mode and time by the next Sync, as far as the server allows.
func (d *Dest) FinishDir(ctx context.Context, e *job.Entry) error {
	file, s := d.locate(e.Path), &d.metadata
	if d.client.checkName(file) != nil {
		return nil
	}
	s.mu.Lock()
	if d.client.server.has("MFMT") && !d.spec.Omit.Time(job.Dir) {
		s.pending = append(s.pending, d.timeCommand(file, e.ModTime))
	}
	mode := e.Mode
	if e.Path == "." { // A later job cannot see the top's mode, and so could not make it writable again.
		mode |= ownerRWX
	}
	if d.setsModeOf(e) {
		s.pending = append(s.pending, modeCommand(file, mode))
	}
	full := len(s.pending) >= batchSize
	s.mu.Unlock()
	if !full {
		return nil
	}
	return d.Sync(ctx)
}

// SyncDir has nothing to do, since FTP has no command that syncs.
func (d *Dest) SyncDir(context.Context, string) error { return nil }

// Sync sends what FinishDir has left.
func (d *Dest) Sync(ctx context.Context) error {
	d.metadata.mu.Lock()
	defer d.metadata.mu.Unlock()
	_, err := d.client.exchange(d.client.cleanupCtx, d.metadata.pending...)
	d.metadata.pending = nil
	return d.client.userError(d.top, "set the directories' metadata", err)
}
