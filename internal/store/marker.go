package store

import (
	"encoding/hex"
	"strings"

	"haul/internal/job"
)

// IsMarker reports whether a name has the shape of a marker's. A peer may have no other name looked up.
func IsMarker(name string) bool {
	digits, hasPrefix := strings.CutPrefix(name, stagingPrefix)
	digits, hasSuffix := strings.CutSuffix(digits, linkSuffix)
	_, err := hex.DecodeString(digits)
	return hasPrefix && hasSuffix && err == nil && len(name) == stagingNameLen
}

// Overlapping is the refusal of a job whose ends overlap. The source may be left unnamed.
func Overlapping(dest, source string) error {
	cause := "the source and the destination are the same, or one lies inside the other"
	if source != "" {
		cause += " (the source is " + source + ")"
	}
	return &job.Error{Code: job.ErrUsage, Path: orDot(dest), Cause: cause, Remedy: "choose a destination outside the source"}
}
