package posix

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
)

// The names in a job's directory, which docs/shards.md describes.
const (
	recordVersion = 1
	maxRecord     = 64 << 10

	presencePrefix, recordPrefix, claimPrefix, outcomePrefix = "here-", "done-", "claim-", "end-"
	pulseName                                                = "pulse"

	// A full disk still takes an empty file. So a name of one of these formats stands in for a record, with
	// its Shard, Added and Durable, or for the outcome of a claim that has failed.
	bareRecordFormat, bareFailureFormat = "full-%d-%d-%t", "failed-%d"
)

func (s *Shards) header(shard int) storage.RecordHeader {
	return storage.RecordHeader{recordVersion, s.spec.Job, s.spec.Count, hex.EncodeToString(s.manifest[:]), shard}
}

// read returns nothing of a file that cannot be read. Opening it anew gets past the caches of NFS.
func (s *Shards) read(name string) []byte {
	fd, err := openAt(s.fd, name, forReading|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil
	}
	file := os.NewFile(uintptr(fd), name)
	defer file.Close()
	contents, _ := io.ReadAll(io.LimitReader(file, maxRecord))
	return contents
}

func (s *Shards) write(name string, flags int, contents []byte, flush bool) error {
	fd, err := openAt(s.fd, name, unix.O_WRONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|flags, 0o600)
	if err != nil {
		return err
	}
	if err = writeFull(fd, contents, 0); err == nil && flush {
		if err = flushFile(fd); cannotFlush(err) {
			err = nil
		}
	}
	return cmp.Or(err, unix.Close(fd))
}

// post makes a file appear whole.
func (s *Shards) post(name string, contents []byte) error {
	draft := "draft-" + rand.Text()
	err := s.write(draft, unix.O_CREAT|unix.O_EXCL, contents, !s.dest.spec.NoFsync)
	if err == nil {
		err = renameAt(s.fd, draft, name)
	}
	if err != nil {
		_ = unlinkAt(s.fd, draft, 0) // Otherwise it goes with the job's directory.
	}
	return s.fail(err)
}

// postBare makes an empty file, whose name says all.
func (s *Shards) postBare(name string) error { return s.fail(s.write(name, unix.O_CREAT, nil, false)) }

// fail takes a directory that has been cleared away for no error, as the next Roll tells of that.
func (s *Shards) fail(err error) error {
	if isAny(err, unix.ENOENT, unix.ESTALE) {
		return nil
	}
	return s.dest.fail(".", "keep the shards' records", err)
}

// Record notes this shard's success. All that it has written must have been flushed.
func (s *Shards) Record(r storage.ShardRecord) error {
	r.RecordHeader = s.header(s.spec.Index)
	contents, _ := json.Marshal(r) // it has nothing that could fail
	err := s.post(recordPrefix+strconv.Itoa(s.spec.Index), contents)
	if isFull(err) {
		err = s.postBare(fmt.Sprintf(bareRecordFormat, s.spec.Index, r.Added, r.Durable))
	}
	if err != nil || s.dest.spec.NoFsync {
		return err
	}
	for _, fd := range []int{s.fd, s.shelf} {
		if err := flushFile(fd); err != nil && !refused(err) {
			return s.fail(err)
		}
	}
	return nil
}

// decodeRecord returns nil for a record that is damaged, or of another version, job, count, manifest or shard.
func decodeRecord(contents []byte, want storage.RecordHeader) *storage.ShardRecord {
	r := new(storage.ShardRecord)
	if json.Unmarshal(contents, r) != nil || r.RecordHeader != want || r.Added < 0 || r.Open < 0 {
		return nil
	}
	for _, piece := range r.Pieces {
		if !isSplitName(piece.Staged) || piece.Start < 0 || piece.End <= piece.Start {
			return nil
		}
	}
	return r
}

// noteBareRecord takes in a name if it is a bare record. That vouches for no file and no piece, so the last pass checks them all.
func (s *Shards) noteBareRecord(name string) {
	r := &storage.ShardRecord{Open: 1}
	_, err := fmt.Sscanf(name, bareRecordFormat, &r.Shard, &r.Added, &r.Durable)
	if err == nil && r.Added >= 0 && r.Shard >= 0 && r.Shard < len(s.records) && s.records[r.Shard] == nil {
		s.records[r.Shard] = r
	}
}

// Records has each shard's as of the last Roll, or nil.
func (s *Shards) Records() []*storage.ShardRecord { return s.records }

func numberAfter(prefix, name string) (n int, ok bool) {
	digits, found := strings.CutPrefix(name, prefix)
	n, err := strconv.Atoi(digits)
	return n, found && err == nil && n >= 0
}

// Roll reads the job's directory.
func (s *Shards) Roll() (storage.Roll, error) {
	names, err := namesIn(s.fd)
	if err := s.fail(err); err != nil {
		return storage.Roll{}, err
	}
	roll := storage.Roll{Gone: true, Pulse: string(s.read(pulseName))}
	for _, name := range names {
		if name == s.presence {
			roll.Gone = false
		} else if _, owner, ok := parsePresence(name); ok && !owner.dead() {
			roll.Present++
		} else if claim, ok := numberAfter(claimPrefix, name); ok {
			roll.Claim = max(roll.Claim, claim)
		} else if shard, ok := numberAfter(recordPrefix, name); ok && shard < len(s.records) && s.records[shard] == nil {
			s.records[shard] = decodeRecord(s.read(name), s.header(shard))
		} else {
			s.noteBareRecord(name)
		}
	}
	for shard, record := range s.records {
		if record == nil {
			roll.Missing = append(roll.Missing, shard)
		}
	}
	if roll.Claim > 0 {
		// Its holder is looked at first, as that may post the outcome and then end.
		holder := s.holderOf(roll.Claim)
		shard, owner, takenUp := parsePresence(holder)
		died := takenUp && (owner.dead() || slices.Contains(names, holder) && presenceFate(s.fd, holder) == ended)
		roll.Orphaned = holder == strconv.Itoa(s.spec.Index) || takenUp && shard == s.spec.Index || died
		if outcome := new(storage.Outcome); json.Unmarshal(s.read(outcomePrefix+strconv.Itoa(roll.Claim)), outcome) == nil {
			roll.Outcome = outcome
		} else if slices.Contains(names, fmt.Sprintf(bareFailureFormat, roll.Claim)) {
			roll.Outcome = &storage.Outcome{Code: job.ErrPartial, Cause: "the destination is full; free some space there and run the job again"}
		}
	}
	return roll, nil
}

func (s *Shards) holderOf(claim int) string { return string(s.read(claimPrefix + strconv.Itoa(claim))) }

// Claim reports whether this shard is the one that got a number. It names no
// process, since this one may end with the first pass, as it does behind ssh.
func (s *Shards) Claim(number int) (won bool, err error) {
	s.Beat()
	name := claimPrefix + strconv.Itoa(number)
	err = s.write(name, unix.O_CREAT|unix.O_EXCL, nil, false)
	if isAny(err, unix.EEXIST) {
		return false, nil
	}
	if err == nil {
		err = unlessFull(s.write(name, 0, []byte(strconv.Itoa(s.spec.Index)), false))
	}
	return err == nil, s.fail(err)
}

// TakeUp puts a claim in the name of the last pass's process, so that its death shows.
func (s *Shards) TakeUp(claim int) error {
	return unlessFull(s.post(claimPrefix+strconv.Itoa(claim), []byte(s.presence)))
}

// unlessFull lets a claim do without its holder's name. The others then judge that shard's life by the pulse alone.
func unlessFull(err error) error {
	if isFull(err) {
		return nil
	}
	return err
}

// Inherit lets a last pass that has all records clear up after the finishers before it, on whatever host.
func (s *Shards) Inherit() {
	names, _ := namesIn(s.fd) // what is missed is swept once it is old
	for _, name := range names {
		if claim, ok := numberAfter(claimPrefix, name); ok {
			if holder := s.holderOf(claim); slices.Contains(names, holder) {
				s.succeed(holder)
			}
		}
	}
	s.inherits = true
}

// End tells the other shards how a claim has ended.
func (s *Shards) End(claim int, outcome storage.Outcome) error {
	contents, _ := json.Marshal(outcome) // it has nothing that could fail
	err := s.post(outcomePrefix+strconv.Itoa(claim), contents)
	switch {
	case isFull(err) && outcome.Published: // The others find the records cleared away, and look at the destination themselves.
		return nil
	case isFull(err) && outcome.Code != "":
		return s.postBare(fmt.Sprintf(bareFailureFormat, claim))
	}
	return err
}

// Beat shows that a shard is at work. If it fails, the others only give up sooner.
func (s *Shards) Beat() { _ = s.write(pulseName, unix.O_CREAT, []byte(rand.Text()), false) }

// Linger shows other hosts that this shard still runs.
func (s *Shards) Linger() { _ = setModTime(s.fd, s.presence, job.Time{Sec: time.Now().Unix()}) }

// presenceName names a lifeLock, whose scope comes last.
func presenceName(shard int, scope lockScope) string {
	owner := thisProcess()
	return fmt.Sprintf("%s%d-%x-%s.%x", presencePrefix, shard, owner[:], rand.Text(), scope)
}

// presenceFate tells whether the shard that made a presence runs.
func presenceFate(dir int, name string) fate {
	_, owner, _ := parsePresence(name)
	if owner.local() && owner.dead() {
		return ended
	} else if owner.local() {
		return running
	}
	item, err := lookAt(dir, name)
	if err != nil {
		return silent
	}
	_, digits, _ := strings.Cut(name, ".")
	scope, _ := strconv.ParseUint(digits, 16, 32) // without one it is noScope
	return orByIdleness(testLifeLock(dir, name, lockScope(scope)), item)
}

func parsePresence(name string) (shard int, owner stagingOwner, ok bool) {
	var process []byte
	if _, err := fmt.Sscanf(name, presencePrefix+"%d-%x-", &shard, &process); err != nil || len(process) != len(owner) {
		return 0, owner, false
	}
	return shard, stagingOwner(process), true
}
