package ui

import (
	"fmt"
	"math"
	"unicode/utf8"

	"haul/internal/job"
)

// The objects of --json. Scripts depend on them: fields may be added, but never
// renamed or removed.

// jsonPath is a name. JSON strings cannot hold bytes that are not UTF-8, so such
// a name is also given exactly, in base64.
type jsonPath struct {
	Path  string `json:"path"`
	Exact []byte `json:"path_base64,omitempty"`
}

func newJSONPath(p string) jsonPath { return jsonPath{p, bytesUnlessUTF8(p)} }

func bytesUnlessUTF8(s string) []byte {
	if utf8.ValidString(s) {
		return nil
	}
	return []byte(s)
}

// changeObject is "copied", "updated", "deleted" or "removed".
type changeObject struct {
	Type string `json:"type"`
	jsonPath
	Kind   string `json:"kind"`
	Size   int64  `json:"size"`
	DryRun bool   `json:"dry_run,omitempty"`

	Changes     []string `json:"changes,omitempty"`
	HardLink    bool     `json:"hard_link,omitempty"`
	Target      string   `json:"target,omitempty"`
	ExactTarget []byte   `json:"target_base64,omitempty"`
	LinkDest    string   `json:"link_dest,omitempty"`
}

func newChangeObject(of string, e job.Event, dryRun bool) changeObject {
	return changeObject{
		Type: of, jsonPath: newJSONPath(e.Path), Kind: e.Kind.String(), Size: e.Size, DryRun: dryRun,
		Changes: e.Changes.Names(), HardLink: e.Linked, Target: e.Target, ExactTarget: bytesUnlessUTF8(e.Target), LinkDest: e.Earlier,
	}
}

// causeObject is "error" or "differs". Only the error that ends a job has a code.
type causeObject struct {
	Type string `json:"type"`
	jsonPath
	Cause string   `json:"cause"`
	Code  job.Code `json:"code,omitempty"`

	Vanished bool `json:"vanished,omitempty"`
}

func newFailureObject(err error) causeObject {
	e := job.AsError(err)
	return causeObject{Type: "error", jsonPath: newJSONPath(e.Path), Cause: e.Detail(), Code: e.Code}
}

// messageObject is "notice" or "tuned".
type messageObject struct {
	Type string `json:"type"`
	jsonPath
	Message string `json:"message"`
}

type progressObject struct {
	Type           string `json:"type"`
	Files          int64  `json:"files"`
	FilesTotal     int64  `json:"files_total"`
	Bytes          int64  `json:"bytes"`
	BytesTotal     int64  `json:"bytes_total"`
	Scanning       bool   `json:"scanning"`
	BytesPerSecond int64  `json:"bytes_per_second"`
	SecondsLeft    int64  `json:"seconds_left,omitempty"`
}

func newProgressObject(s status) progressObject {
	left, _ := s.left()
	return progressObject{
		Type: "progress", Files: s.Files, FilesTotal: s.FilesTotal, Bytes: s.Bytes, BytesTotal: s.BytesTotal,
		Scanning: s.Scanning, BytesPerSecond: int64(s.byteRate), SecondsLeft: int64(left.Seconds()),
	}
}

type summaryObject struct {
	Type      string    `json:"type"`
	Files     int64     `json:"files"`
	Skipped   int64     `json:"files_skipped"`
	Failed    int64     `json:"files_failed"`
	Deleted   int64     `json:"files_deleted"`
	Differing int64     `json:"files_differing"`
	Waiting   int64     `json:"files_waiting,omitempty"`
	Growing   int64     `json:"files_growing,omitempty"`
	Removed   int64     `json:"files_removed,omitempty"`
	Linked    int64     `json:"files_linked,omitempty"`
	Updated   int64     `json:"files_updated,omitempty"`
	Vanished  int64     `json:"files_vanished,omitempty"`
	Bytes     int64     `json:"bytes"`
	BytesSent int64     `json:"bytes_sent"`
	Seconds   float64   `json:"seconds"`
	Transport string    `json:"transport"`
	Lanes     int       `json:"lanes"`
	LimitedBy job.Limit `json:"limited_by"`
	Verified  bool      `json:"verified"`
	Durable   bool      `json:"durable"`
	DryRun    bool      `json:"dry_run,omitempty"`
	Partial   bool      `json:"partial,omitempty"`

	Paths []pathObject `json:"paths,omitempty"`
}

type pathObject struct {
	Name      string  `json:"address"`
	Transport string  `json:"transport"`
	Bytes     int64   `json:"bytes"`
	Share     float64 `json:"share"`
}

func newPathObjects(paths []job.PathShare) (objects []pathObject) {
	var total int64
	for _, p := range paths {
		total += p.Bytes
	}
	for _, p := range paths {
		objects = append(objects, pathObject{p.Name, p.Transport, p.Bytes, math.Round(1000*float64(p.Bytes)/float64(max(total, 1))) / 1000})
	}
	return objects
}

func newSummaryObject(s job.Summary, dryRun bool) summaryObject {
	return summaryObject{
		Type: "summary", Files: s.Files, Skipped: s.Skipped, Failed: s.Failed, Deleted: s.Deleted,
		Differing: s.Differing, Waiting: s.Waiting, Growing: s.Growing, Removed: s.Removed, Linked: s.Linked, Updated: s.Updated, Vanished: s.Vanished,
		Bytes: s.Bytes, BytesSent: s.BytesSent,
		Seconds: float64(s.Elapsed.Microseconds()) / 1e6, Transport: s.Transport, Lanes: s.Lanes,
		LimitedBy: s.LimitedBy, Verified: s.Verified, Durable: s.Durable, DryRun: dryRun, Partial: s.Partial, Paths: newPathObjects(s.Paths),
	}
}

// entryObject gives the time twice, since RFC 3339 ends with the year 9999 and
// many JSON readers would round one count of nanoseconds.
type entryObject struct {
	Type string `json:"type"`
	jsonPath
	Kind        string  `json:"kind"`
	Size        int64   `json:"size"`
	Mode        string  `json:"mode"`
	ModTime     string  `json:"mtime"`
	ModSec      int64   `json:"mtime_sec"`
	ModNsec     int64   `json:"mtime_nsec"`
	Target      string  `json:"target,omitempty"`
	ExactTarget []byte  `json:"target_base64,omitempty"`
	UID         *uint32 `json:"uid,omitempty"`
	Owner       string  `json:"owner,omitempty"`
	GID         *uint32 `json:"gid,omitempty"`
	Group       string  `json:"group,omitempty"`

	Set *setInfoObject `json:"set,omitempty"`
}

type sumObject struct {
	Type string `json:"type"`
	jsonPath
	Size      int64  `json:"size"`
	Algorithm string `json:"algorithm"`
	Digest    string `json:"digest"`
}

func newEntryObject(e job.Entry) entryObject {
	o := entryObject{
		Type: "entry", jsonPath: newJSONPath(e.Path), Kind: e.Kind.String(), Size: e.Size,
		Mode:    fmt.Sprintf("%04o", e.Mode),
		ModTime: e.ModTime.Std().UTC().Format("2006-01-02T15:04:05.000000000Z"),
		ModSec:  e.ModTime.Sec, ModNsec: e.ModTime.Nsec,
		Target: e.Target, ExactTarget: bytesUnlessUTF8(e.Target), Set: (*setInfoObject)(e.Set),
	}
	owner, group := principals(e)
	if owner != nil {
		o.UID, o.Owner = &owner.ID, owner.Name
	}
	if group != nil {
		o.GID, o.Group = &group.ID, group.Name
	}
	return o
}
