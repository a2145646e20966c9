package job

import (
	"slices"
	"strings"
)

// MaxLinkDest is the most earlier copies that a job may name.
const MaxLinkDest = 20

// IsLinkDest reports whether a text may stand in Spec.LinkDest.
func IsLinkDest(dir string) bool {
	return dir != "" && len(dir) <= MaxPath && strings.IndexByte(dir, 0) < 0
}

func (s *Spec) checkLinkDest() error {
	malformed := slices.ContainsFunc(s.LinkDest, func(dir string) bool { return !IsLinkDest(dir) })
	if malformed || len(s.LinkDest) > MaxLinkDest || len(s.LinkDest) > 0 && (s.Mode > Sync || s.Confirm) {
		return Violation("its earlier copies are malformed")
	}
	return nil
}
