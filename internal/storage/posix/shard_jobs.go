package posix

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
)

// Shards is one shard's part in a job that several share. They meet in a directory
// of the job's own, on a hidden shelf in the destination's top. Only the methods
// that take an entry, Beat and Linger are safe for concurrent use.
type Shards struct {
	dest     *Dest
	spec     *job.Shard
	manifest job.Manifest

	shelf, fd      int
	key            jobKey
	name, presence string
	// alive is the lock on the presence, until the shard leaves.
	alive   lifeLock
	records []*storage.ShardRecord
	// predecessors are the processes on other hosts whose work this pass carries on. One may
	// be a server with further shards, so unless this pass inherits, only its own files' leftovers are touched.
	predecessors map[stagingOwner]bool
	inherits     bool
	// spent says that the last pass has taken all that it wants of the shards' files.
	spent atomic.Bool

	mu sync.Mutex
	// splitFiles are those that lay in the destination already, by their path without the random part.
	splitFiles map[string]string
}

// jobKey names a job's directory. Target stands for the operands.
type jobKey struct {
	target, id uint64
	count      int
	manifest   []byte
}

const jobKeyFormat = "%016x-%016x-%d-%x"

func parseJobKey(name string) (k jobKey, ok bool) {
	_, err := fmt.Sscanf(name, jobKeyFormat, &k.target, &k.id, &k.count, &k.manifest)
	return k, err == nil
}

// shelfName is this user's in a directory.
func shelfName(dir storage.FileID) string {
	return shardName(dir, &job.Entry{}, shelfKind, 0, uint32(os.Geteuid()))
}

// target is the same for jobs that write to the same names in the top.
func (d *Dest) target() uint64 {
	target := xxh3.New()
	for _, operand := range d.spec.Operands {
		_, _ = target.WriteString(d.localName(operand.Name) + "\x00")
	}
	if d.spec.Sets != nil {
		_, _ = target.WriteString(strings.Join(d.spec.Sets.Roots, "\x00"))
	}
	return target.Sum64()
}

// JoinShards enters the job's directory, after Begin. The result must be closed before the destination.
func (d *Dest) JoinShards(ctx context.Context, manifest job.Manifest) (storage.Shards, error) {
	spec := d.spec.Shard
	s := &Shards{
		dest: d, spec: spec, manifest: manifest, shelf: -1, fd: -1,
		key:          jobKey{d.target(), xxh3.HashString(spec.Job), spec.Count, manifest[:]},
		records:      make([]*storage.ShardRecord, spec.Count),
		predecessors: make(map[stagingOwner]bool),
		splitFiles:   make(map[string]string),
	}
	s.name = fmt.Sprintf(jobKeyFormat, s.key.target, s.key.id, s.key.count, s.key.manifest)
	d.changed.Store(true)
	var err error
	for range clearAttempts { // another job may be clearing the shelf away
		if err = d.change(".", func(top *directory, _ string) error { return s.enter(top) }); !isAny(err, unix.ENOENT, unix.ESTALE) {
			break
		}
	}
	if err != nil {
		s.Close()
		return nil, d.fail(".", "keep the shards' records", err)
	}
	d.shards = s
	return s, nil
}

func openSubdir(dir int, name string) (int, error) {
	return openAt(dir, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
}

func ensureSubdir(dir int, name string) (int, error) {
	if err := makeDir(dir, name, ownerRWX); err != nil && !isAny(err, unix.EEXIST) {
		return -1, err
	}
	return openSubdir(dir, name)
}

func (s *Shards) enter(top *directory) (err error) {
	s.Close()
	if s.shelf, err = ensureSubdir(top.fd, shelfName(top.id)); err != nil {
		return err
	}
	if s.fd, err = ensureSubdir(s.shelf, s.name); err != nil {
		return err
	}
	s.alive, err = holdLifeLock(s.fd, func(scope lockScope) string { return presenceName(s.spec.Index, scope) })
	if err != nil {
		return err
	}
	s.presence = s.alive.name
	// Storage may map this user to another, so the file just made tells who that is.
	own, err := lookAt(s.fd, s.presence)
	if err != nil {
		return err
	}
	if shelf, err := statOpen(s.shelf); err != nil {
		return err
	} else if shelf.UID != own.UID {
		return &job.Error{Code: job.ErrRefused, Path: shelfName(top.id), Cause: "the directory for the shards' records is another user's", Remedy: "have it removed"}
	}
	names, err := namesIn(s.fd)
	for _, name := range names {
		if shard, _, ok := parsePresence(name); ok && shard == s.spec.Index {
			s.succeed(name)
		}
	}
	return err
}

func (s *Shards) succeed(presence string) {
	if _, owner, ok := parsePresence(presence); ok && !owner.local() {
		s.predecessors[owner] = true
	}
}

// Leave ends this shard's presence. Its record stays.
func (s *Shards) Leave() {
	s.alive.release(func(name string) error { return unlinkAt(s.fd, name, 0) })
}

// Close leaves, and lets go of the job's directory.
func (s *Shards) Close() {
	if s.fd >= 0 {
		s.Leave()
		closeQuietly(s.fd)
	}
	if s.shelf >= 0 {
		closeQuietly(s.shelf)
	}
	s.shelf, s.fd = -1, -1
}

// Cleared reports whether the job's directory is gone.
func (s *Shards) Cleared() bool {
	names, _ := namesIn(s.shelf)
	return !slices.Contains(names, s.name)
}

// Dissent says how other shards with this job's id differ from this one, if any do.
func (s *Shards) Dissent() string {
	names, _ := namesIn(s.shelf)
	for _, name := range names {
		switch other, ok := parseJobKey(name); {
		case !ok || name == s.name || other.id != s.key.id || other.target != s.key.target:
		case other.count != s.key.count:
			return fmt.Sprintf("shards with this job id disagree: some count %d shards, and this one %d", other.count, s.key.count)
		default:
			return "shards with this job id disagree on the manifest: the source changed between their scans, or their options differ"
		}
	}
	return ""
}

// clearAttempts bounds the races between shards that come and one that clears up.
const clearAttempts = 20

// Clear removes the job's records, and those of abandoned attempts at the same operands.
func (s *Shards) Clear() error {
	// On NFS an open file keeps its directory from being removed. The presence must still go with the records, and not before.
	s.alive.unlock()
	err := removeJob(s.shelf, s.name)
	_ = s.dest.dirs.with(".", s.dest.sweepEarlierAttempts) // other jobs may be on the shelf
	return s.fail(err)
}

func namesIn(dir int) ([]string, error) {
	listing, err := openListing(dir)
	if err != nil {
		return nil, err
	}
	defer listing.Close()
	return listing.Readdirnames(0)
}

func removeJob(shelf int, name string) error {
	fd, err := openSubdir(shelf, name)
	if err != nil {
		return err
	}
	defer closeQuietly(fd)
	for attempt := range clearAttempts {
		time.Sleep(time.Duration(attempt) * time.Millisecond)
		names, _ := namesIn(fd)
		for _, name := range names {
			_ = unlinkAt(fd, name, 0) // what stays shows next
		}
		if err = unlinkAt(shelf, name, unix.AT_REMOVEDIR); !isAny(err, unix.ENOTEMPTY, unix.EEXIST) {
			break
		}
	}
	return err
}
