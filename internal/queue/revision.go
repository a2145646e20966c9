package queue

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// revision names one version of a job's file. The name says enough to count jobs and to find a user's without reading any file.
type revision struct {
	id string
	// owner and scope are the hashKey of the job's User and Scope.
	owner, scope string
	// serial is 0 for a new job, and grows by one with each change.
	serial int64
	// written is in seconds since 1970.
	written int64
	// random keeps apart the revisions of two writers.
	random string
	state  State
	// isHistory says that the job has ended, and needs no more work.
	isHistory bool
}

func newRevision(s *stored, serial int64) revision {
	r := s.Record
	return revision{r.ID, hashKey(r.User), hashKey(r.Scope), serial, time.Now().Unix(), NewID(), r.State, r.State.HasEnded() && len(s.Endings) == 0}
}

// dir is the directory in which the revision's head belongs.
func (r revision) dir() string {
	if r.isHistory {
		return historyDir
	}
	return activeDir
}

func (r revision) String() string {
	return fmt.Sprintf("%s.%s.%s.%d.%d.%s.%s.%s", r.id, r.owner, r.scope, r.serial, r.written, r.random, r.state, r.dir())
}

func parseRevision(name string) (_ revision, ok bool) {
	fields := strings.Split(name, ".")
	if len(fields) != 8 || !isID(fields[0]) || fields[7] != activeDir && fields[7] != historyDir {
		return revision{}, false
	}
	serial, serialErr := strconv.ParseInt(fields[3], 10, 64)
	written, writtenErr := strconv.ParseInt(fields[4], 10, 64)
	r := revision{fields[0], fields[1], fields[2], serial, written, fields[5], State(fields[6]), fields[7] == historyDir}
	return r, serialErr == nil && writtenErr == nil
}

func (r revision) age() time.Duration { return time.Since(time.Unix(r.written, 0)) }

// isID reports whether a text can be a job's id, and so is safe as a file's name.
func isID(text string) bool {
	const longest = 32
	isForeign := func(c rune) bool { return (c < 'a' || c > 'z') && (c < '0' || c > '9') }
	return text != "" && len(text) <= longest && !strings.ContainsFunc(text, isForeign)
}

// hashKey turns texts of any bytes into a part of a file's name.
func hashKey(texts ...string) string {
	hash := sha256.New()
	for _, text := range texts {
		fmt.Fprintf(hash, "%d:%s", len(text), text)
	}
	return hex.EncodeToString(hash.Sum(nil)[:16])
}
