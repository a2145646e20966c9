package wire

import (
	"errors"
	"slices"

	"github.com/fxamacker/cbor/v2"

	"haul/internal/job"
)

// Feature names an addition to version 1 of the protocol. An end uses one only
// if the other end has listed it.
type Feature string

// The features. Their text is part of the wire protocol.
const (
	// FeatureBackup is a receiver that honours a spec's Backup.
	FeatureBackup Feature = "backup"
	// FeatureOpenWriters is a source that honours a spec's MustSeeWriters.
	FeatureOpenWriters Feature = "open-writers"
	// FeatureDryRemoval is a source that answers a dry run of a request to remove sources.
	FeatureDryRemoval Feature = "dry-removal"
	// FeatureStorageMethod is a client that reads the Method of a measurement of storage.
	FeatureStorageMethod Feature = "storage-method"
	// FeatureSearch is a sender that answers a Search, and a server that takes a request's Mark and Search.
	FeatureSearch Feature = "search"
	// FeatureRecheck is a sender that says whether files are still the versions that it listed.
	FeatureRecheck Feature = "recheck"
	// FeatureStream is a sender or a receiver that can work opposite storage that streams.
	FeatureStream Feature = "stream"
	// FeatureUnsized is a receiver that honours a spec's FromStream.
	FeatureUnsized Feature = "unsized"
	// FeatureSparseSum is a sender that honours an answer's SparseSums.
	FeatureSparseSum Feature = "sparse-sum"
	// FeatureTrial is a server that follows Carriers, and whose heartbeats have what a trial needs.
	FeatureTrial Feature = "trial"
	// FeaturePairCredits is an RC sender that honours a channel's PostedByPair.
	FeaturePairCredits Feature = "rdma-pair-credits"
	// FeatureSecondChannel is an end that goes on to a second RDMA channel after the first.
	FeatureSecondChannel Feature = "rdma-second-channel"
	// FeatureRsyncOptions is an end that honours the options in rsyncOptions.
	FeatureRsyncOptions Feature = "rsync-options"
	// FeatureCheckAccess is an end that knows a spec's ChecksAccess and WasFull.
	FeatureCheckAccess Feature = "check-access"
	// FeatureManage is a server that has honoured a login's Manage. It is listed only in the answer to such a login.
	FeatureManage Feature = "manage"
)

// Features is what one end lists.
type Features []Feature

// OwnFeatures returns what this haul lists.
func OwnFeatures() Features {
	return Features{
		FeatureBackup, FeatureOpenWriters, FeatureDryRemoval, FeatureStorageMethod, FeatureSearch, FeatureRecheck, FeatureStream, FeatureSparseSum,
		FeatureFiles,
		FeatureUnsized,
		FeatureCheckAccess,
		FeatureTrial, FeaturePairCredits, FeatureSecondChannel, FeatureRsyncOptions,
	}
}

// Has reports whether a feature is listed.
func (f Features) Has(feature Feature) bool { return slices.Contains(f, feature) }

// Requirement is a feature without which a server would do something other than what it was asked to.
type Requirement struct {
	Feature Feature
	// Purpose completes the sentence "the server cannot ...".
	Purpose string
	// Alternative is what a user who cannot upgrade the server may do.
	Alternative string
}

// NeedStream is the requirement of a job between a haul server and storage that streams.
var NeedStream = Requirement{FeatureStream, "work opposite an FTP server", "copy by way of a local directory"}

// NeedSearch is the requirement of a request about markers, and of a message's GuardedRequest.
var NeedSearch = Requirement{FeatureSearch, "find out whether two locations overlap", "see to it yourself that they do not"}

// NeedManage is the requirement of a login for management requests.
var NeedManage = Requirement{FeatureManage, "keep jobs or give out tokens", "do without"}

// Unmet is the error for a server that has not listed the feature.
func (r Requirement) Unmet() error {
	code := job.ErrUsage
	if r.Feature == FeatureSearch {
		code = job.ErrUnchecked
	}
	return &job.Error{
		Code:   code,
		Topic:  job.TooOld,
		Cause:  "nothing was changed: the haul at this location is too old to " + r.Purpose,
		Remedy: "upgrade haul on that server, or " + r.Alternative,
	}
}

// Requirements returns what the server that gets this request must have listed.
func (r *Request) Requirements() []Requirement {
	var all []Requirement
	if r.Spec.FromStream { // This comes first, as a stream has options that its user has not given.
		all = append(all, Requirement{FeatureUnsized, "take a stream", "save the stream to a file and copy that"})
	}
	all = append(all, r.optionRequirements()...)
	switch backup := r.Spec.Backup; {
	case backup == nil || !r.Push:
	case backup.UnlessExtended:
		all = append(all, Requirement{FeatureBackup, "keep the files that --remove-source-files would replace", "add --overwrite if only the latest version of each is wanted"})
	default:
		all = append(all, Requirement{FeatureBackup, "keep the files that the job replaces or deletes", "leave out --backup-dir"})
	}
	if r.Spec.MustSeeWriters && !r.Push {
		all = append(all, Requirement{FeatureOpenWriters, "say whether it can see which files are open for writing", "give a --settle that is longer than the writer's pauses"})
	}
	if r.RemoveSources && r.Spec.DryRun {
		all = append(all, Requirement{FeatureDryRemoval, "say what --remove-source-files would remove", "try the copy without that option"})
	}
	if r.Spec.ChecksAccess || r.Spec.WasFull {
		all = append(all, Requirement{FeatureCheckAccess, "check a job before it starts", "run the job at once"})
	}
	if r.OnFiles != nil {
		all = append(all, needFiles)
	}
	if r.Streams {
		all = append(all, NeedStream)
	}
	if r.Mark || r.Search != nil {
		all = append(all, NeedSearch)
	}
	return all
}

// errUnknownRequest is a server's answer to a newer client that has not looked at its features.
var errUnknownRequest = &job.Error{
	Code:   job.ErrUsage,
	Cause:  "nothing was changed: the request has an operation or an option that this server does not know",
	Remedy: "upgrade haul on the server",
}

// checkRequest refuses a request with any field or value that this end does not know.
// Other messages may have unknown fields, since those do not change what a job means.
func checkRequest(frame []byte, r *Request) error {
	err := strictDecoding.Unmarshal(frame, new(Message))
	_, unknownField := errors.AsType[*cbor.UnknownFieldError](err)
	unknownMeasure := r.Measure != nil && r.Measure.Kind > MeasureHost
	if unknownField || unknownMeasure || r.OnSets > job.MoveSets || r.Spec.Mode > job.List || r.Spec.Delta > job.NeverDelta {
		return errUnknownRequest
	}
	if err := r.checkOnFiles(); err != nil {
		return err
	}
	if r.Push && (r.RemoveSources || r.Watch != nil || r.Search != nil) {
		return job.Violation("it asked a destination for what only a source does")
	}
	if r.Spec.FromStream && (!r.Push || r.Grant || r.Peer != nil) {
		return job.Violation("it offered a stream that does not come from itself")
	}
	plainSync := r.Spec.Mode == job.Sync && !r.Spec.Selected && r.OnSets == 0 && r.Measure == nil && !r.RemoveSources && r.Watch == nil
	if r.Mark && (!r.Push || !plainSync) || r.Search != nil && (!plainSync || len(r.Search.Markers) > job.MaxMarkers) {
		return job.Violation("its request about markers is inconsistent")
	}
	return nil
}
