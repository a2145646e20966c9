package config

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"haul/internal/job"
)

// ratePattern splits a rate into number, prefix, the "i" of a binary prefix, and unit.
var ratePattern = regexp.MustCompile(`^(\d+(?:\.\d+)?|\.\d+) ?(?:([kKmMgGtT])([iI])?)?([A-Za-z/]*)$`)

// ParseRate returns the bytes a second that a rate means. Zero is no cap.
// Mistaking bits for bytes is an error of eight times, so it never guesses.
func ParseRate(s string) (int64, error) {
	refuse := func(why string) (int64, error) {
		return 0, job.Usage(fmt.Sprintf("%q %s", s, why),
			"write bytes as in 50MB/s or bits as in 400Mbit/s, or 0 for no cap")
	}
	m := ratePattern.FindStringSubmatch(s)
	if m == nil {
		return refuse("is not a rate")
	}
	prefix, binary, unit := m[2], m[3] != "", m[4]
	rate, err := strconv.ParseFloat(m[1], 64)
	if err != nil {
		return refuse("is too large")
	}

	var bits, ambiguous bool
	switch strings.ToLower(unit) {
	case "":
		if rate != 0 {
			return refuse("has no unit")
		}
	case "byte/s", "bytes/s":
	case "bit/s", "bits/s":
		bits = true
	case "b/s":
		// A small b means bits only from someone who used a capital elsewhere.
		// Without one, a binary prefix still means bytes.
		capital := prefix != strings.ToLower(prefix)
		bits = unit[0] == 'b' && capital
		ambiguous = unit[0] == 'b' && !capital && !binary
	case "bps":
		bits, ambiguous = unit[0] == 'b', unit[0] == 'B' && unit != "Bps"
	default:
		return refuse("has an unknown unit")
	}
	if rate == 0 {
		return 0, nil
	}
	if ambiguous {
		return refuse("could mean bits or bytes")
	}

	if prefix != "" {
		base := 1000.0
		if binary {
			base = 1024
		}
		rate *= math.Pow(base, float64(1+strings.Index("kmgt", strings.ToLower(prefix))))
	}
	if bits {
		rate /= 8
	}
	switch {
	case rate < 1:
		return refuse("is less than a byte a second")
	case rate >= math.MaxInt64:
		return refuse("is too large")
	}
	return int64(math.Round(rate)), nil
}
