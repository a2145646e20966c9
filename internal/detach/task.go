// Package detach carries out the jobs of a queue, which run without their user. A Task says what a job does,
// its Secrets let it log in, and the Executor makes each attempt at it, on a server or on the user's own host.
package detach

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/fxamacker/cbor/v2"

	"haul/internal/auth"
	"haul/internal/job"
	"haul/internal/record"
	"haul/internal/replicate"
	"haul/internal/run"
	"haul/internal/sshlaunch"
	"haul/internal/wording"
)

// version is that of stored tasks and secrets. A new field needs no new version, since a haul that does not know it refuses the task.
const version = 1

// Task is what a detached job does. It holds no secret. Its local paths are absolute, and its sources have no wildcards.
type Task struct {
	// Exactly one of Job and Plan is set.
	Job  *run.Job
	Plan *Plan
	// KeepsManifest has the queue keep the job's manifest.
	KeepsManifest bool
	// Exactly one of OnServer and OnHost is set.
	OnServer *OnServer
	OnHost   *OnHost
	// CommandSum is the SHA-256 hash of the job as its user gave it, by which a repeated submission is known. ListSum is that of its list of files.
	CommandSum, ListSum []byte
}

// Plan is a run of a replication plan. A field without a comment is as in replicate.Options.
type Plan struct {
	// File has the plan's lock and state beside it.
	File              string             `cbor:"1,keyasint"`
	Captured          replicate.Captured `cbor:"2,keyasint"`
	Watch             bool               `cbor:"3,keyasint,omitempty"`
	RemoveSourceFiles bool               `cbor:"4,keyasint,omitempty"`
	Overwrite         bool               `cbor:"5,keyasint,omitempty"`
	BackupDir         string             `cbor:"6,keyasint,omitempty"`
	Settle            time.Duration      `cbor:"7,keyasint,omitempty"`
}

// OnServer is for a job that one of its two servers runs.
type OnServer struct {
	// IsDest says which end that is.
	IsDest bool `cbor:"1,keyasint,omitempty"`
	// PeerAddresses, each as HOST:PORT, lead to the other end. The likeliest is first.
	PeerAddresses []string `cbor:"2,keyasint"`
	// Seal lets the job's user tell, on any host, that the server has not changed the task. The server itself ignores it.
	Seal []byte `cbor:"3,keyasint,omitempty"`
}

// OnHost is for a job that runs on its user's own host, where it may name files and programs.
type OnHost struct {
	Umask uint32 `cbor:"1,keyasint,omitempty"`
	// Logins is for the ends at which the job has no credential of its own.
	Logins LoginFiles `cbor:"2,keyasint,omitzero"`
	// These are as in sshlaunch.Options.
	Shell      string `cbor:"3,keyasint,omitempty"`
	RemoteHaul string `cbor:"4,keyasint,omitempty"`
	Ports      string `cbor:"5,keyasint,omitempty"`
	// These are as in record.Files.
	FailedList string `cbor:"6,keyasint,omitempty"`
	Manifest   string `cbor:"7,keyasint,omitempty"`
	Log        string `cbor:"8,keyasint,omitempty"`
	// ShellDir, unless empty, is where Shell is started, since its arguments may be relative paths.
	ShellDir string `cbor:"9,keyasint,omitempty"`
}

// LoginFiles is the part of an auth.Credentials that only names files.
type LoginFiles struct {
	TokenFiles   []string `cbor:"1,keyasint,omitempty"`
	PasswordFile string   `cbor:"2,keyasint,omitempty"`
	CertFile     string   `cbor:"3,keyasint,omitempty"`
	KeyFile      string   `cbor:"4,keyasint,omitempty"`
	CAFile       string   `cbor:"5,keyasint,omitempty"`
}

// Credentials returns the credentials that are in the files.
func (f LoginFiles) Credentials() auth.Credentials {
	return auth.Credentials{TokenFiles: f.TokenFiles, PasswordFile: f.PasswordFile, CertFile: f.CertFile, KeyFile: f.KeyFile, CAFile: f.CAFile}
}

// Caller returns what the task's job takes from its user's host. On a server, that is nothing.
func (t *Task) Caller() run.Caller {
	h := cmp.Or(t.OnHost, new(OnHost))
	return run.Caller{
		Credentials: h.Logins.Credentials(),
		SSH:         sshlaunch.Options{Shell: h.Shell, RemoteHaul: h.RemoteHaul, Ports: h.Ports},
		Records:     record.Files{FailedList: h.FailedList, Manifest: h.Manifest, Log: h.Log},
	}
}

// PlanOptions returns the options of a task that has a Plan, without its back ends and logins.
func (t *Task) PlanOptions() replicate.Options {
	p, c := t.Plan, t.Caller()
	return replicate.Options{
		Credentials: c.Credentials, SSH: c.SSH, LogFile: c.Records.Log, Captured: &p.Captured, Umask: &t.OnHost.Umask,
		Watch: p.Watch, RemoveSourceFiles: p.RemoveSourceFiles, Overwrite: p.Overwrite, BackupDir: p.BackupDir, Settle: p.Settle,
	}
}

// Describe returns the Command, Source and Dest of the job's queue.Record.
func (t *Task) Describe() (command, source, dest string) {
	if t.Plan != nil {
		return "replicate", t.Plan.File, ""
	}
	command, source = "cp", t.Job.Sources[0].String()
	if t.Job.Mode == job.Sync {
		command = "sync"
	}
	if more := int64(len(t.Job.Sources) - 1); more > 0 {
		source += " and " + wording.Plural(more, "other source")
	}
	return command, source, t.Job.Dest.String()
}

// storedTask is the encoding of a Task. docs/dev/formats.md describes it.
type storedTask struct {
	Version       int        `cbor:"0,keyasint"`
	Job           *storedJob `cbor:"1,keyasint,omitempty"`
	Plan          *Plan      `cbor:"2,keyasint,omitempty"`
	KeepsManifest bool       `cbor:"3,keyasint,omitempty"`
	OnServer      *OnServer  `cbor:"4,keyasint,omitempty"`
	OnHost        *OnHost    `cbor:"5,keyasint,omitempty"`
	CommandSum    []byte     `cbor:"6,keyasint,omitempty"`
	ListSum       []byte     `cbor:"7,keyasint,omitempty"`
}

// storedJob is encoded under the Go names of its fields.
type storedJob run.Job

// MarshalCBOR leaves out the fields that are zero. An older haul can then run each job that uses no newer option.
func (j *storedJob) MarshalCBOR() ([]byte, error) {
	used := make(map[string]any)
	for field, value := range reflect.ValueOf(*j).Fields() {
		if !value.IsZero() {
			used[field.Name] = value.Interface()
		}
	}
	return encoding.Marshal(used)
}

// Paths may hold any bytes, so every string is a byte string. These fixed options cannot fail.
var (
	encoding, _ = cbor.EncOptions{String: cbor.StringToByteString, Sort: cbor.SortBytewiseLexical}.EncMode()
	decoding, _ = cbor.DecOptions{
		ExtraReturnErrors: cbor.ExtraDecErrorUnknownField, FieldNameMatching: cbor.FieldNameMatchingCaseSensitive, DupMapKey: cbor.DupMapKeyEnforcedAPF,
		ByteStringToString: cbor.ByteStringToStringAllowed, FieldNameByteString: cbor.FieldNameByteStringAllowed,
		IndefLength: cbor.IndefLengthForbidden, TagsMd: cbor.TagsForbidden,
	}.DecMode()
)

// Encode returns the task as a queue keeps it.
func (t *Task) Encode() ([]byte, error) {
	return encoding.Marshal(storedTask{version, (*storedJob)(t.Job), t.Plan, t.KeepsManifest, t.OnServer, t.OnHost, t.CommandSum, t.ListSum})
}

// DecodeTask is the inverse of Encode. It refuses a task that has anything which this haul does not know.
func DecodeTask(data []byte) (*Task, error) {
	var s storedTask
	if err := decode(data, &s, &s.Version); err != nil {
		return nil, err
	}
	t := &Task{(*run.Job)(s.Job), s.Plan, s.KeepsManifest, s.OnServer, s.OnHost, s.CommandSum, s.ListSum}
	if (t.Job == nil) == (t.Plan == nil) || (t.OnServer == nil) == (t.OnHost == nil) || t.Plan != nil && t.OnServer != nil {
		return nil, malformed("it is not one job in one place")
	}
	if j := t.Job; j != nil && (len(j.Sources) == 0 || j.DryRun || j.Shard != nil) {
		return nil, malformed("it has no source, or is a dry run or a shard")
	} else if j != nil && (j.Mode > job.Sync || j.Delta > job.NeverDelta || j.Dirs > job.ShallowDirs) {
		return nil, errTooNew
	}
	return t, nil
}

var errTooNew = &job.Error{
	Code: job.ErrUsage, Topic: job.TooOld,
	Cause: "the job has an option that the haul which is to run it does not know", Remedy: "upgrade haul there",
}

func malformed(why string) error {
	return &job.Error{Code: job.ErrUsage, Cause: "the job is malformed: " + why}
}

// decode fills in a stored value, of which decodedVersion is a field.
func decode[T any](data []byte, into *T, decodedVersion *int) error {
	err := decoding.Unmarshal(data, into)
	_, isUnknown := errors.AsType[*cbor.UnknownFieldError](err)
	switch {
	case isUnknown || *decodedVersion > version:
		return errTooNew
	case err != nil:
		return malformed(err.Error())
	case *decodedVersion != version:
		return malformed(fmt.Sprintf("its version is %d", *decodedVersion))
	}
	return nil
}
