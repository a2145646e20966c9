package wire

import "haul/internal/job"

// FeatureFiles is a server that takes a request's OnFiles.
const FeatureFiles Feature = "files"

var needFiles = Requirement{FeatureFiles, "remove, move or count files, or make directories", "do it on that host"}

// FileEvents is a part of the answer to an operation on files. The last one has the Totals, and the failure if there was one.
type FileEvents struct {
	Events []job.FileEvent `cbor:"1,keyasint,omitempty"`
	Totals *job.FileTotals `cbor:"2,keyasint,omitempty"`
	Error  *job.Error      `cbor:"3,keyasint,omitempty"`
}

// checkOnFiles is the part of checkRequest for an operation on files.
func (r *Request) checkOnFiles() error {
	switch {
	case r.OnFiles == nil:
	case r.OnFiles.Operation < job.MatchFiles || r.OnFiles.Operation > job.CountFiles:
		return errUnknownRequest
	case r.Push || r.Measure != nil || r.Spec.Sets != nil:
		return job.Violation("its request about files is inconsistent")
	}
	return nil
}
