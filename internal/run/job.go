package run

import (
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"time"

	"haul/internal/job"
	"haul/negotiate"
	"haul/zerocopy"
)

const (
	// DefaultRetryFor is how long a job that has started waits for its server to come back.
	DefaultRetryFor = 10 * time.Minute
	// DefaultSettle is the Settle of a watch that names none.
	DefaultSettle = 5 * time.Second
	// MaxLanes is the most connections that carry one job's data.
	MaxLanes = negotiate.MaxLanes
)

// Job says what is to be done. It is plain data, and all of it is exported. Its paths may
// hold any bytes, so an encoding must not treat them as UTF-8.
//
// A field without a comment means what the field of the same name in client.Options does.
type Job struct {
	// Mode matters only to Run and RemoveSynced. The other requests have their own.
	Mode job.Mode
	// Sources are all on one host. A request that concerns one location takes the first.
	Sources []Location
	Dest    Location

	Recursive, Follow bool
	Rules             []job.Rule
	// Selected takes only the paths in Caller.List, which can be too long to keep in memory.
	Selected, From0 bool
	Preserve        job.Preserve
	AllowPrivileged bool

	OneFileSystem, DeleteExcluded bool

	Skip                  job.Skip
	SizeOnly, IgnoreTimes bool
	LinkDest              []string

	Omit         job.Omit
	Chmod, Chown string

	Sets, AllowIncomplete bool
	Base, Members         string

	Delete                                     bool
	MaxDelete                                  *int64
	DryRun, Checksum, Update, NoFsync, Itemize bool

	Settle                                        time.Duration
	Watch, RemoveSourceFiles, Draining, Overwrite bool
	BackupDir                                     string

	Relay, Clear, Compress             bool
	Transport, RDMADevice              string
	RDMATrafficClass, RDMAServiceLevel *int
	Via, Bind                          []string
	RetryFor                           time.Duration
	Delta                              job.Delta
	Lanes                              int
	BytesPerSecond                     int64
	Shard                              *Shard

	// These give the operands of a copy the meaning that they have in rsync.

	// Relative keeps each source's whole path below the destination, or the part of it that follows "/./".
	Relative bool
	Dirs     job.Dirs
	// MissingFailsAlone lets the other sources be copied if one does not exist.
	MissingFailsAlone bool
	// NeedsParent refuses the job if the directory above the destination does not exist.
	NeedsParent bool
	// RsyncList has Caller.List read as filter.ReadRsyncSelection does.
	RsyncList bool
	// FirstWins, KeepNamedLinks and UpdateFilesOnly are those of job.Spec. Relative implies FirstWins.
	FirstWins, KeepNamedLinks, UpdateFilesOnly bool

	// The rest is for a job that is one step of larger work, such as a plan.

	// Continues says that the work has started already. A server that cannot be reached is then
	// waited for, as one that was lost is, where a first step would fail at once.
	Continues bool
	// StageOnly and MustSeeWriters are those of job.Spec, and SettleOnlyChanges is its AllowIncomplete.
	StageOnly, MustSeeWriters, SettleOnlyChanges bool
	// FollowEvery is that of job.Spec. A watch sets it for its passes.
	FollowEvery time.Duration
	// Backup, unless nil, replaces what BackupDir, Overwrite and Draining would give.
	Backup *job.Backup
	// Umask, unless nil, takes the place of this process's in Chmod.
	Umask *uint32
}

// retryLimit is RetryFor with its default, and zero for no retries.
func (j *Job) retryLimit() time.Duration { return max(cmp.Or(j.RetryFor, DefaultRetryFor), 0) }

// newSpec checks the job, and returns it as its two ends are to know it.
func (t task) newSpec() (*job.Spec, error) {
	if err := t.checkSettings(); err != nil {
		return nil, err
	}
	var id [8]byte
	_, _ = rand.Read(id[:]) // It never fails.
	spec := &job.Spec{
		ID:              binary.BigEndian.Uint64(id[:]),
		Mode:            t.Mode,
		Dest:            t.Dest.Path,
		Recursive:       t.Recursive || t.Mode == job.Sync || t.Mode == job.Verify,
		Follow:          t.Follow,
		Rules:           t.Rules,
		Preserve:        t.Preserve,
		Delete:          t.deletes(),
		MaxDelete:       t.MaxDelete,
		DryRun:          t.DryRun,
		Checksum:        t.Checksum,
		Update:          t.Update,
		UpdateFilesOnly: t.Update && t.UpdateFilesOnly,
		NoFsync:         t.NoFsync,
		Itemize:         t.Itemize || t.DryRun,
		BytesPerSecond:  t.BytesPerSecond,
		Selected:        t.Selected,
		Delta:           t.Delta,
		StageOnly:       t.StageOnly,
		AllowIncomplete: t.SettleOnlyChanges,
		Compress:        t.Compress && t.servers() > 0,
		OneFileSystem:   t.OneFileSystem,
		DeleteExcluded:  t.DeleteExcluded,
		Omit:            t.Omit,
		Chmod:           t.Chmod,
		Chown:           t.Chown,
		ChecksAccess:    t.checksAccess,
	}
	if t.Mode <= job.Sync {
		spec.Settle, spec.Confirm, spec.DryRun = t.Settle, t.confirm, t.DryRun || t.confirm
		spec.AllowMovedMembers = t.Draining && spec.AwaitsSets() && !t.Sets
		// A file that had only the right size and time would be skipped, and could then never be removed.
		spec.Checksum = t.Checksum || t.Draining && !t.SizeOnly
		t.setSkips(spec)
		spec.RemovesSources, spec.MustSeeWriters = t.Draining, t.MustSeeWriters
		if !t.confirm {
			spec.Backup, spec.FollowEvery = t.EffectiveBackup(), t.FollowEvery
		}
	}
	if err := t.completeMetadata(spec); err != nil {
		return nil, err
	}
	if t.Sets {
		return spec, t.nameSets(spec)
	}
	return spec, t.nameOperands(spec)
}

// sourceSpec is newSpec for a request that concerns only the source. It leaves out the
// destination and the settings of the link, which may be right only for that.
func (t task) sourceSpec() (*job.Spec, error) {
	t.Dest, t.Via, t.Bind, t.Transport, t.Relay = Location{}, nil, nil, "", false
	return t.newSpec()
}

// servers counts the job's ends that are haul servers.
func (j *Job) servers() (n int) {
	for _, end := range []Location{j.Sources[0], j.Dest} {
		if end.isServer() {
			n++
		}
	}
	return n
}

// EffectiveBackup returns where the job keeps the versions that it replaces, or nil. A job that is Draining
// keeps them without being asked, because their sources have been removed and they have no other copy.
func (j *Job) EffectiveBackup() *job.Backup {
	switch {
	case j.Backup != nil:
		return j.Backup
	case j.Draining && !j.Overwrite:
		// The milliseconds give each pass a directory of its own, so that the old versions of a set stay together.
		dated := "haul-backup/" + time.Now().UTC().Format("2006-01-02T15-04-05.000Z")
		return &job.Backup{Dir: cmp.Or(j.BackupDir, dated), UnlessExtended: true}
	case j.BackupDir != "":
		return &job.Backup{Dir: j.BackupDir}
	}
	return nil
}

func (j *Job) rdmaMarking() zerocopy.Marking {
	return zerocopy.Marking{TrafficClass: j.RDMATrafficClass, ServiceLevel: j.RDMAServiceLevel}
}
