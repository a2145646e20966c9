package posix

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

// group is this package's storage.Group. Each user has one hidden directory in the destination's top, the
// groups directory, and each group has a directory in that. docs/dev/formats.md describes the names.
type group struct {
	dest *Dest
	tree *destTree
	role storage.Role
	// groupsFD is the groups directory, and fd is this group's, which has the name dirName there.
	groupsFD, fd int
	dirName      string
	// self is this member's name. lock is held on that file until the member leaves.
	self string
	lock livenessLock
	// predecessors are the processes on other hosts whose work this member carries on. One may be a server that runs
	// other members too. So only the leftovers of this member's own files are touched, unless inherits is set.
	predecessors map[staging.Owner]bool
	inherits     bool
	// abandoned is set by AbandonRest.
	abandoned atomic.Bool

	mu sync.Mutex
	// splitFiles are those that lay in the destination already, by their path without the random part.
	splitFiles map[string]string
}

const (
	memberPrefix = "here-"
	// removeAttempts bounds the races between members that join and one that removes their directory.
	removeAttempts = 20
)

// groupsDirName is the name of this user's groups directory in a directory.
func groupsDirName(dir storage.FileID) string {
	return staging.GroupName(dir, &job.Entry{}, staging.GroupsDir, 0, uint32(os.Geteuid()))
}

// groupPrefix begins the directory name of each group with this job's target.
func groupPrefix(t *destTree) string { return fmt.Sprintf("%016x-", t.target()) }

// Join implements storage.Grouper.
func (d *Dest) Join(_ context.Context, name string, number int, role storage.Role) (storage.Group, error) {
	g := &group{
		dest: d, tree: d.tree, role: role, groupsFD: -1, fd: -1, dirName: groupPrefix(d.tree) + name,
		predecessors: make(map[staging.Owner]bool),
		splitFiles:   make(map[string]string),
	}
	var err error
	for range removeAttempts { // Another job may be removing the groups directory.
		err = d.tree.change(".", func(top *directory, _ string) error { return g.enter(top, number) })
		if !isRemoved(err) {
			break
		}
	}
	if err != nil {
		g.Close()
		return nil, d.tree.fail(".", "keep the shards' records", err)
	}
	d.leftovers.group = g
	d.syncer.isContributor = g.isContributor()
	return g, nil
}

func isRemoved(err error) bool { return isErrno(err, unix.ENOENT, unix.ESTALE) }

func ensureSubdir(dir int, name string) (int, error) {
	if err := makeDir(dir, name, ownerRWX); err != nil && !isErrno(err, unix.EEXIST) {
		return -1, err
	}
	return openSubdir(dir, name)
}

// enter makes one attempt to open both directories, and to add this member's name.
func (g *group) enter(top *directory, number int) (err error) {
	g.Close()
	g.groupsFD, err = ensureSubdir(top.fd, groupsDirName(top.id))
	if err != nil {
		return err
	}
	g.fd, err = ensureSubdir(g.groupsFD, g.dirName)
	if err != nil {
		return err
	}
	g.lock, err = holdLivenessLock(g.fd, func(scope lockScope) string { return memberName(number, scope) })
	if err != nil {
		return err
	}
	g.self = g.lock.name
	// Storage may map this user to another, so the file just made tells who that is.
	own, err := lookAt(g.fd, g.self)
	if err != nil {
		return err
	}
	groupsDir, err := statOpen(g.groupsFD)
	if err != nil {
		return err
	}
	if groupsDir.UID != own.UID {
		return &job.Error{Code: job.ErrRefused, Path: groupsDirName(top.id), Cause: "the directory for the shards' records is another user's", Remedy: "have it removed"}
	}
	names, err := namesIn(g.fd)
	for _, name := range names {
		if other, ok := g.Member(name); ok && other.Number == number {
			g.addPredecessor(name)
		}
	}
	return err
}

// memberName names a livenessLock, whose scope comes last.
func memberName(number int, scope lockScope) string {
	owner := staging.Self()
	return fmt.Sprintf("%s%d-%x-%s.%x", memberPrefix, number, owner[:], rand.Text(), scope)
}

func parseMemberName(name string) (number int, owner staging.Owner, ok bool) {
	var process []byte
	_, err := fmt.Sscanf(name, memberPrefix+"%d-%x-", &number, &process)
	if err != nil || len(process) != len(owner) {
		return 0, owner, false
	}
	return number, staging.Owner(process), true
}

// memberLiveness tells whether the process of a member runs.
func memberLiveness(dir int, name string) liveness {
	_, owner, _ := parseMemberName(name)
	switch {
	case owner.Dead():
		return dead
	case owner.Local():
		return alive
	}
	info, err := lookAt(dir, name)
	if err != nil {
		return silent
	}
	_, digits, _ := strings.Cut(name, ".")
	scope, _ := strconv.ParseUint(digits, 16, 32) // A name without a scope gives noScope.
	return orByIdleness(testLivenessLock(dir, name, lockScope(scope)), info)
}

func (g *group) Self() string { return g.self }

func (g *group) Member(name string) (storage.Member, bool) {
	number, owner, ok := parseMemberName(name)
	return storage.Member{Number: number, Dead: ok && owner.Dead()}, ok
}

func (g *group) HasDied(_ context.Context, name string) bool {
	return memberLiveness(g.fd, name) == dead
}

func (g *group) KeepAlive(context.Context) {
	_ = setModTime(g.fd, g.self, job.Time{Sec: time.Now().Unix()}) // If this fails, the lock still shows that the member runs.
}

func (g *group) Inherit(names []string) {
	for _, name := range names {
		g.addPredecessor(name)
	}
	g.inherits = true
}

func (g *group) addPredecessor(member string) {
	if _, owner, ok := parseMemberName(member); ok && !owner.Local() {
		g.predecessors[owner] = true
	}
}

func (g *group) Leave() {
	g.lock.release(func(name string) error { return unlinkAt(g.fd, name, 0) })
}

func (g *group) Close() {
	if g.fd >= 0 {
		g.Leave()
		closeQuietly(g.fd)
	}
	if g.groupsFD >= 0 {
		closeQuietly(g.groupsFD)
	}
	g.groupsFD, g.fd = -1, -1
}

func (g *group) Groups(context.Context) []string {
	names, _ := namesIn(g.groupsFD) // A directory that has been removed holds none.
	prefix := groupPrefix(g.tree)
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, prefix) })
	for i, name := range names {
		names[i] = name[len(prefix):]
	}
	return names
}

func (g *group) Remove(context.Context) error {
	// On NFS an open file keeps its directory from being removed. This member's name must still go with the records, and not before.
	g.lock.unlock()
	err := removeGroupDir(g.groupsFD, g.dirName)
	_ = g.tree.dirs.with(".", func(top *directory) error { // This fails if other jobs have groups there.
		return removeDeadGroups(top, groupPrefix(g.tree))
	})
	return g.fail(err)
}

func removeGroupDir(groupsFD int, name string) error {
	fd, err := openSubdir(groupsFD, name)
	if err != nil {
		return err
	}
	defer closeQuietly(fd)
	for attempt := range removeAttempts {
		time.Sleep(time.Duration(attempt) * time.Millisecond)
		names, _ := namesIn(fd)
		for _, name := range names {
			_ = unlinkAt(fd, name, 0) // A name that stays makes the next call fail.
		}
		err = unlinkAt(groupsFD, name, unix.AT_REMOVEDIR)
		if !isErrno(err, unix.ENOTEMPTY, unix.EEXIST) {
			break
		}
	}
	return err
}
