// Package client copies, mirrors, lists and verifies file trees, on this host or on a server. Start with ParseLocation and Sync.
//
// Each function logs in, does its work and logs out. A Client has the same functions as methods, and stays logged in between them.
package client

import (
	"context"
	"io"

	"haul/internal/backends"
	"haul/internal/job"
	"haul/internal/run"
)

// Client keeps its logins from one call to the next, which saves round trips, starts of ssh and questions for a password.
// Calls share a login if they name the same server and user with the same Credentials and SSH options. A lost
// connection is made again, but files of credentials are read only once. A Client is safe for concurrent use.
type Client struct {
	logins *run.Logins
}

// New returns a Client that has not logged in anywhere yet. The caller must close it.
func New() *Client { return &Client{logins: run.NewLogins()} }

// Close logs out everywhere. Call it when all other calls have returned.
func (c *Client) Close() {
	if c.logins != nil {
		c.logins.Close()
	}
}

func (c *Client) runner() *run.Runner { return &run.Runner{Backends: backends.All(), Logins: c.logins} }

// once serves the package's functions. It has no logins, so each call makes and closes its own.
var once = new(Client)

// Copy puts each source into the directory dest under its own name, or gives one
// file the name dest. A dest that ends in a slash is always a directory, and
// missing directories are made. Files whose size and time match are skipped.
//
// The Summary says how far the job got, also when there is an error.
func Copy(ctx context.Context, sources []Location, dest Location, o Options) (Summary, error) {
	return once.Copy(ctx, sources, dest, o)
}

// Sync makes the directory dest hold what the directory source holds.
func Sync(ctx context.Context, source, dest Location, o Options) (Summary, error) {
	return once.Sync(ctx, source, dest, o)
}

// Verify compares two trees or files by hashes that each end computes. It moves no file data, and changes nothing.
func Verify(ctx context.Context, source, dest Location, o Options) (Summary, error) {
	return once.Verify(ctx, source, dest, o)
}

// Replica is a destination of Sync, with the options of that job.
type Replica struct {
	Dest    Location
	Options Options
}

// RemoveSynced removes from a source the files that every replica holds: the same by a hash
// that it has both ends compute anew, on stable storage, and unchanged since. A set goes
// only as a whole, a member stays while a root that stays names it, and directories stay.
// It copies nothing, and removes nothing unless every replica answers.
//
// The options are for reaching the source. Their Rules and Settle choose what may go, and their
// OnEvent gets Removed, Failed and Notice. The Summary has only Removed and Failed.
// With DryRun it says what would be removed once the replicas are current.
func RemoveSynced(ctx context.Context, source Location, replicas []Replica, o Options) (Summary, error) {
	return once.RemoveSynced(ctx, source, replicas, o)
}

// List calls each for what the directory at loc holds, unsorted and with paths
// relative to it, or for the one entry at loc if that is no directory. What
// cannot be read is an Unreadable entry, and makes List return ErrPartial.
// With Options.Sets, a set is one entry: its root, which then has a Set.
func List(ctx context.Context, loc Location, o Options, each func(Entry) error) error {
	return once.List(ctx, loc, o, each)
}

// Clean is List for the staged files below the directory at loc. It removes those
// that are Abandoned, unless Options.DryRun is set, and spares those that are InUse.
func Clean(ctx context.Context, loc Location, o Options, each func(Entry) error) error {
	return once.Clean(ctx, loc, o, each)
}

// Sum is List for the files of a whole tree, or with Options.Sets of a set, each
// with the Digest that the end where it lies has computed. The algorithm is
// "sha256", "md5", "adler32" or "blake3". Symlinks count only if they are followed.
func Sum(ctx context.Context, loc Location, algorithm string, o Options, each func(Entry) error) error {
	return once.Sum(ctx, loc, algorithm, o, each)
}

// CheckSums compares the files at loc with a list in sha256sum's format, whose names
// are relative as Sum's are. It reports each that is not as listed as a Differs
// event, and returns ErrDiffers. An empty algorithm is inferred from the list.
func CheckSums(ctx context.Context, loc Location, list io.Reader, algorithm string, o Options) (Summary, error) {
	return once.CheckSums(ctx, loc, list, algorithm, o)
}

// CheckSets reads each root where it lies, and reports it and its members. It returns ErrDiffers
// if a root cannot be read or a member is at fault. A member whose own members cannot be found out is at fault too.
func CheckSets(ctx context.Context, roots []Location, o Options, each func(SetEvent) error) error {
	return once.CheckSets(ctx, roots, o, each)
}

// RemoveSets removes each root and then its members. It spares those that another
// root in the same directory names, those that no root names, and those outside Options.Base
// or the root's directory. It reports what it cannot remove as SetFailed, and returns ErrPartial.
func RemoveSets(ctx context.Context, roots []Location, o Options, each func(SetEvent) error) error {
	return once.RemoveSets(ctx, roots, o, each)
}

// MoveSets moves whole sets into a directory on their own host, and replaces
// nothing. A dest that has the one root's extension renames it, unless that would break the set.
func MoveSets(ctx context.Context, roots []Location, dest Location, o Options, each func(SetEvent) error) error {
	return once.MoveSets(ctx, roots, dest, o, each)
}

// Copy is the function of that name, on the Client's logins. So are the other methods but Close.
func (c *Client) Copy(ctx context.Context, sources []Location, dest Location, o Options) (Summary, error) {
	if o.Delete || o.DeleteExcluded {
		return result(job.Summary{}, run.Usage("only a sync deletes", "use {Sync}"))
	}
	return result(c.runner().Run(ctx, o.job(job.Copy, dest, sources...), o.caller()))
}

func (c *Client) Sync(ctx context.Context, source, dest Location, o Options) (Summary, error) {
	return result(c.runner().Run(ctx, o.job(job.Sync, dest, source), o.caller()))
}

func (c *Client) Verify(ctx context.Context, source, dest Location, o Options) (Summary, error) {
	return result(c.runner().Run(ctx, o.job(job.Verify, dest, source), o.caller()))
}

func (c *Client) RemoveSynced(ctx context.Context, source Location, replicas []Replica, o Options) (Summary, error) {
	jobs := convertAll(replicas, func(r Replica) run.Replica {
		return run.Replica{Job: r.Options.job(job.Sync, r.Dest, source), Caller: r.Options.caller()}
	})
	return result(c.runner().RemoveSynced(ctx, o.job(job.Sync, Location{}, source), o.caller(), jobs, nil))
}

func (c *Client) List(ctx context.Context, loc Location, o Options, each func(Entry) error) error {
	return newError(c.runner().List(ctx, o.job(job.List, Location{}, loc), o.caller(), entriesTo(each)))
}

func (c *Client) Clean(ctx context.Context, loc Location, o Options, each func(Entry) error) error {
	return newError(c.runner().Clean(ctx, o.job(job.List, Location{}, loc), o.caller(), entriesTo(each)))
}

func (c *Client) Sum(ctx context.Context, loc Location, algorithm string, o Options, each func(Entry) error) error {
	return newError(c.runner().Sum(ctx, o.job(job.List, Location{}, loc), o.caller(), algorithm, entriesTo(each)))
}

func (c *Client) CheckSums(ctx context.Context, loc Location, list io.Reader, algorithm string, o Options) (Summary, error) {
	return result(c.runner().CheckSums(ctx, o.job(job.List, Location{}, loc), o.caller(), list, algorithm))
}

func (c *Client) CheckSets(ctx context.Context, roots []Location, o Options, each func(SetEvent) error) error {
	return newError(c.runner().OperateOnSets(ctx, o.job(job.List, Location{}, roots...), o.caller(), job.InspectSets, setEventsTo(each)))
}

func (c *Client) RemoveSets(ctx context.Context, roots []Location, o Options, each func(SetEvent) error) error {
	return newError(c.runner().OperateOnSets(ctx, o.job(job.List, Location{}, roots...), o.caller(), job.RemoveSets, setEventsTo(each)))
}

func (c *Client) MoveSets(ctx context.Context, roots []Location, dest Location, o Options, each func(SetEvent) error) error {
	return newError(c.runner().OperateOnSets(ctx, o.job(job.List, dest, roots...), o.caller(), job.MoveSets, setEventsTo(each)))
}
