package ftp

import (
	"context"
	"path"
	"strings"
	"sync"
	"time"

	"haul/internal/ftp/ftpwire"
	"haul/internal/job"
	"haul/internal/storage"
)

const (
	setgidBit = 0o2000
	// openDirBits let the group and all others list and enter a directory.
	openDirBits = 0o055
)

// setgidTrial is whether a server's SITE CHMOD can keep a directory's setgid bit. Some clear it whatever they are told.
type setgidTrial struct {
	once  sync.Once
	keeps bool
}

// shieldDir gives a private directory its mode before anything is put into it. It does the same for a top that the job has made,
// since a rerun could not tell that from an older one. It takes and returns the mode on the server, which may be ftpwire.Unknown.
func (d *Dest) shieldDir(ctx context.Context, e *job.Entry, before int32) (after int32, err error) {
	dir, want := d.locate(e.Path), e.Mode&0o777|ownerRWX
	isPrivate := want&openDirBits != openDirBits
	if !d.setsModeOf(e) || !isPrivate && e.Path != "." || d.client.checkName(dir) != nil {
		return before, nil
	}
	admitsGroup := want&storage.GroupBits != 0
	if before == ftpwire.Unknown && admitsGroup {
		before = d.client.modeOfDir(ctx, dir)
	}
	if before != ftpwire.Unknown && uint32(before)&0o777 == want {
		return before, nil
	}
	if admitsGroup && before != ftpwire.Unknown && before&setgidBit != 0 { // That bit gives the files their group.
		if !d.keepsSetgid(ctx, dir) {
			if isPrivate {
				d.client.noticeOnce("setgid", "private directories that pass their group on get their modes only at the job's end, since this server's SITE CHMOD ends that")
			}
			return before, nil
		}
		want |= setgidBit
	}
	r, err := d.client.ask(ctx, exactModeCommand(dir, want))
	if err != nil || !r.ok() { // The modes of the files bring a refusal to notice.
		return before, d.client.userError(dir, "set its mode", err)
	}
	return int32(want), nil
}

// keepsSetgid tries it once for the job, on a hidden directory in one that has the bit.
func (d *Dest) keepsSetgid(ctx context.Context, dir string) bool {
	trial := &d.metadata.setgid
	trial.once.Do(func() {
		hidden := path.Join(dir, newStagingName(&job.Entry{}))
		replies, err := d.client.exchange(d.client.cleanupCtx, "MKD "+hidden, exactModeCommand(hidden, setgidBit|ownerRWX))
		if err != nil || !replies[0].ok() {
			return
		}
		mode := d.client.modeOfDir(ctx, hidden)
		trial.keeps = replies[1].ok() && mode != ftpwire.Unknown && mode&setgidBit != 0
		_ = d.client.removeOwn("RMD", hidden) // The next job sweeps what stays.
	})
	return trial.keeps
}

// modeOfDir returns ftpwire.Unknown if the server does not tell.
func (c *Client) modeOfDir(ctx context.Context, dir string) int32 {
	if c.server.has("MLST") {
		n, _ := c.lstatByMLST(ctx, dir)
		if n == nil {
			return ftpwire.Unknown
		}
		return n.Mode
	}
	replies, err := c.exchange(ctx, "CWD "+dir, "STAT -a .") // STAT takes a path for a pattern.
	if err != nil || !replies[0].ok() {
		return ftpwire.Unknown
	}
	for _, line := range replies[1].lines {
		if facts, err := parseListLine(strings.TrimSpace(line), time.Now()); err == nil && facts.Name == "." {
			return facts.Mode
		}
	}
	return ftpwire.Unknown
}

// isBarred reports whether a directory above a path is known to give none of these rights on the server.
func (d *Dest) isBarred(at string, rights int32) bool {
	for dir, _ := job.Split(at); dir != "."; dir, _ = job.Split(dir) {
		n, _ := d.catalog.get(d.split(dir))
		if n != nil && n.Mode != ftpwire.Unknown && n.Mode&rights == 0 {
			return true
		}
	}
	return d.metadata.topWithholds.Load()&rights == rights
}
