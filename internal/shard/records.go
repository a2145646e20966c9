package shard

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/zeebo/xxh3"

	"haul/internal/job"
	"haul/internal/storage"
)

// The names of the records, which docs/dev/formats.md describes.
const (
	reportPrefix, claimPrefix, outcomePrefix = "done-", "claim-", "end-"
	heartbeatName                            = "pulse"

	// Full storage still takes an empty record. So a name of the first format stands in for a
	// report, with its Shard, Added and Durable, and one of the second for the outcome of a failed claim.
	emptyReportFormat, emptyFailureFormat = "full-%d-%d-%t", "failed-%d"

	// A group is named by a hash of the job's id, the number of shards and the manifest.
	groupFormat = "%016x-%d-%x"

	reportVersion = 1
)

// report says that a shard has been through its share, and that what it wrote is durable.
type report struct {
	reportHeader
	// Added counts the files that it gave their final names, and Open those for which it cannot vouch.
	Added   int64   `json:"added"`
	Open    int64   `json:"open"`
	Durable bool    `json:"durable"`
	Pieces  []piece `json:"pieces"`
}

// reportHeader says whose report it is.
type reportHeader struct {
	Version  int    `json:"version"`
	Job      string `json:"job"`
	Shards   int    `json:"shards"`
	Manifest string `json:"manifest"`
	Shard    int    `json:"shard"`
}

// piece is a range of a split file that a shard has written and synced.
type piece struct {
	// File is the file's storage.SharedFiles.Key, and Staged is its storage.Part.Name.
	File   string `json:"file"`
	Staged string `json:"staged"`
	Start  int64  `json:"start"`
	End    int64  `json:"end"`
}

// outcome is how a claim has ended. The zero value gives the turn back.
type outcome struct {
	Published bool `json:"published"`
	Durable   bool `json:"durable"`
	// Code and Cause are set if the job ran to its end and failed.
	Code  job.Code `json:"code,omitempty"`
	Cause string   `json:"cause,omitempty"`
}

// snapshot is the state of all shards at one moment.
type snapshot struct {
	// removed says that the job's records have been removed, and this shard's name with them.
	removed bool
	// missing are the shards without a report. running counts the other shards that may be running.
	missing []int
	running int
	// claim is the number of the newest claim, or 0. outcome is nil until that has ended, and orphaned says that it never will.
	claim    int
	outcome  *outcome
	orphaned bool
	// heartbeat changes while any shard is at work.
	heartbeat string
}

// records reads and writes what the shards of a job tell each other. Only beat may overlap other calls.
//
// Each shard writes a report after its first pass. A shard gets its turn to finish the job by creating
// the claim with the next number, and ends the turn by writing that claim's outcome.
type records struct {
	group    storage.Group
	spec     *job.Shard
	manifest job.Manifest
	// reports has each shard's report as of the last snapshot, or nil.
	reports []*report
}

func groupName(spec *job.Shard, manifest job.Manifest) string {
	return fmt.Sprintf(groupFormat, xxh3.HashString(spec.Job), spec.Count, manifest[:])
}

func (r *records) header(shard int) reportHeader {
	return reportHeader{reportVersion, r.spec.Job, r.spec.Count, hex.EncodeToString(r.manifest[:]), shard}
}

func isFull(err error) bool {
	noRoom, _ := errors.AsType[storage.NoRoomError](err)
	return noRoom.Full
}

// writeReport records this shard's success. All that the shard has written must be durable.
func (r *records) writeReport(ctx context.Context, own report) error {
	own.reportHeader = r.header(r.spec.Index)
	contents, _ := json.Marshal(own) // A report holds nothing that could fail.
	err := r.group.Replace(ctx, reportPrefix+strconv.Itoa(r.spec.Index), contents)
	if isFull(err) {
		_, err = r.group.Create(ctx, fmt.Sprintf(emptyReportFormat, r.spec.Index, own.Added, own.Durable), nil)
	}
	if err != nil {
		return err
	}
	return r.group.Sync(ctx)
}

// decodeReport returns nil for a report that is damaged, or of another version, job, count, manifest or shard.
func decodeReport(contents []byte, want reportHeader) *report {
	r := new(report)
	err := json.Unmarshal(contents, r)
	if err != nil || r.reportHeader != want || r.Added < 0 || r.Open < 0 {
		return nil
	}
	for _, piece := range r.Pieces {
		if piece.Start < 0 || piece.End <= piece.Start {
			return nil
		}
	}
	return r
}

// readReport takes in a record if it is the report of a shard that has none yet.
// An empty report vouches for no file and no piece, so that the last pass checks them all.
func (r *records) readReport(ctx context.Context, name string) {
	lacks := func(shard int) bool { return shard >= 0 && shard < len(r.reports) && r.reports[shard] == nil }
	if shard, ok := numberAfter(reportPrefix, name); ok && lacks(shard) {
		r.reports[shard] = decodeReport(r.group.Read(ctx, name), r.header(shard))
		return
	}
	empty := &report{Open: 1}
	_, err := fmt.Sscanf(name, emptyReportFormat, &empty.Shard, &empty.Added, &empty.Durable)
	if err == nil && empty.Added >= 0 && lacks(empty.Shard) {
		r.reports[empty.Shard] = empty
	}
}

func numberAfter(prefix, name string) (n int, ok bool) {
	digits, found := strings.CutPrefix(name, prefix)
	n, err := strconv.Atoi(digits)
	return n, found && err == nil && n >= 0
}

// snapshot reads the state of all shards, and brings reports up to date.
func (r *records) snapshot(ctx context.Context) (snapshot, error) {
	names, err := r.group.List(ctx)
	if err != nil {
		return snapshot{}, err
	}
	now := snapshot{removed: true, heartbeat: string(r.group.Read(ctx, heartbeatName))}
	for _, name := range names {
		member, isMember := r.group.Member(name)
		claim, isClaim := numberAfter(claimPrefix, name)
		switch {
		case name == r.group.Self():
			now.removed = false
		case isMember && !member.Dead:
			now.running++
		case isClaim:
			now.claim = max(now.claim, claim)
		default:
			r.readReport(ctx, name)
		}
	}
	for shard, report := range r.reports {
		if report == nil {
			now.missing = append(now.missing, shard)
		}
	}
	if now.claim > 0 {
		// The holder is looked at first, since it may write the outcome and then end.
		now.orphaned = r.isOrphaned(ctx, now.claim, names)
		now.outcome = r.readOutcome(ctx, now.claim, names)
	}
	return now, nil
}

// holderOf returns the number of the shard that has a claim or, once its last pass has begun, the name of that member.
func (r *records) holderOf(ctx context.Context, claim int) string {
	return string(r.group.Read(ctx, claimPrefix+strconv.Itoa(claim)))
}

// isOrphaned reports whether the holder of a claim has died, or is an earlier run of this very shard.
func (r *records) isOrphaned(ctx context.Context, claim int, names []string) bool {
	holder := r.holderOf(ctx, claim)
	member, isMember := r.group.Member(holder)
	if !isMember {
		return holder == strconv.Itoa(r.spec.Index)
	}
	return member.Number == r.spec.Index || member.Dead || slices.Contains(names, holder) && r.group.HasDied(ctx, holder)
}

func (r *records) readOutcome(ctx context.Context, claim int, names []string) *outcome {
	result := new(outcome)
	err := json.Unmarshal(r.group.Read(ctx, outcomePrefix+strconv.Itoa(claim)), result)
	switch {
	case err == nil:
		return result
	case slices.Contains(names, fmt.Sprintf(emptyFailureFormat, claim)):
		return &outcome{Code: job.ErrPartial, Cause: "the destination is full; free some space there and run the job again"}
	}
	return nil
}

// claim reports whether this shard is the one that has got a number, and with it the turn to finish the job.
// The claim names no process, since this one may end with the first pass, as it does behind ssh.
func (r *records) claim(ctx context.Context, number int) (won bool, err error) {
	r.beat(ctx)
	return r.group.Create(ctx, claimPrefix+strconv.Itoa(number), []byte(strconv.Itoa(r.spec.Index)))
}

// signClaim puts a claim in the name of the last pass's process, so that its death shows.
func (r *records) signClaim(ctx context.Context, claim int) error {
	err := r.group.Replace(ctx, claimPrefix+strconv.Itoa(claim), []byte(r.group.Self()))
	if isFull(err) {
		return nil // The others then judge this shard's life by the heartbeat alone.
	}
	return err
}

// inheritClaims lets a last pass clear up after those that held a claim before it, on whatever host.
func (r *records) inheritClaims(ctx context.Context) {
	names, _ := r.group.List(ctx) // Leftovers that are missed here are removed once they are old.
	var holders []string
	for _, name := range names {
		if claim, ok := numberAfter(claimPrefix, name); ok {
			holders = append(holders, r.holderOf(ctx, claim))
		}
	}
	r.group.Inherit(slices.DeleteFunc(holders, func(holder string) bool { return !slices.Contains(names, holder) }))
}

// writeOutcome tells the other shards how a claim has ended.
func (r *records) writeOutcome(ctx context.Context, claim int, result outcome) error {
	contents, _ := json.Marshal(result) // An outcome holds nothing that could fail.
	err := r.group.Replace(ctx, outcomePrefix+strconv.Itoa(claim), contents)
	switch {
	case isFull(err) && result.Published: // The others find the records removed, and look at the destination themselves.
		return nil
	case isFull(err) && result.Code != "":
		_, err = r.group.Create(ctx, fmt.Sprintf(emptyFailureFormat, claim), nil)
	}
	return err
}

// beat shows that this shard is at work.
func (r *records) beat(ctx context.Context) {
	_ = r.group.Overwrite(ctx, heartbeatName, []byte(rand.Text())) // If this fails, the others only give up sooner.
}

// areRemoved reports whether the job's records are gone.
func (r *records) areRemoved(ctx context.Context) bool {
	return !slices.Contains(r.group.Groups(ctx), groupName(r.spec, r.manifest))
}

// mismatch says how other shards with this job's id differ from this one, if any do.
func (r *records) mismatch(ctx context.Context) string {
	for _, name := range r.group.Groups(ctx) {
		var id uint64
		var count int
		var manifest []byte
		_, err := fmt.Sscanf(name, groupFormat, &id, &count, &manifest)
		switch {
		case err != nil || id != xxh3.HashString(r.spec.Job) || name == groupName(r.spec, r.manifest):
		case count != r.spec.Count:
			return fmt.Sprintf("shards with this job id disagree: some count %d shards, and this one %d", count, r.spec.Count)
		default:
			return "shards with this job id disagree on the manifest: the source changed between their scans, or their options differ"
		}
	}
	return ""
}
