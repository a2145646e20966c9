package storage

import (
	"encoding/hex"
	"strings"
)

// IsMarker reports whether a name has the shape of a marker's. A peer may have no other name looked up.
func IsMarker(name string) bool {
	const digitCount = 52
	digits, hasPrefix := strings.CutPrefix(name, ".haul-")
	digits, hasSuffix := strings.CutSuffix(digits, ".link")
	_, err := hex.DecodeString(digits)
	return hasPrefix && hasSuffix && err == nil && len(digits) == digitCount
}
