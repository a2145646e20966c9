package ftpwire

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"haul/internal/ranges"
)

// ParseCount reads a size or an offset: digits and nothing else.
func ParseCount(text string) (int64, error) {
	n, err := strconv.ParseUint(text, 10, 63)
	if err != nil {
		return 0, fmt.Errorf("%.40q is no number of bytes", text)
	}
	return int64(n), nil
}

// ParseRanges reads half-open ranges in any order, such as "0-100,200-300". A bare N means 0-N.
func ParseRanges(text string) (set ranges.Set, err error) {
	if n, err := ParseCount(strings.TrimSpace(text)); err == nil {
		return ranges.Whole(n), nil
	}
	for part := range strings.SplitSeq(text, ",") {
		from, to, _ := strings.Cut(strings.TrimSpace(part), "-")
		start, errStart := ParseCount(from)
		end, errEnd := ParseCount(to)
		if errStart != nil || errEnd != nil || end < start {
			return nil, fmt.Errorf("%.40q is no range of bytes", part)
		}
		set.Add(ranges.Range{Start: start, End: end})
	}
	return set, nil
}

// FormatRanges is the inverse of ParseRanges.
func FormatRanges(set ranges.Set) string {
	if len(set) == 0 {
		return "0-0"
	}
	parts := make([]string, len(set))
	for i, r := range set {
		parts[i] = fmt.Sprintf("%d-%d", r.Start, r.End)
	}
	return strings.Join(parts, ",")
}

// The reply codes of markers.
const (
	RangeMarkerCode = 111
	PerfMarkerCode  = 112
)

// RangeMarker is the text of a reply that tells what the receiver has stored.
func RangeMarker(stored ranges.Set) string { return "Range Marker " + FormatRanges(stored) }

// PerfMarker is the lines of a reply that tells how much has moved.
func PerfMarker(now time.Time, bytes int64) []string {
	return []string{
		"Perf Marker",
		fmt.Sprintf("Timestamp:  %d.%d", now.Unix(), now.Nanosecond()/1e8),
		"Stripe Index: 0",
		fmt.Sprintf("Stripe Bytes Transferred: %d", bytes),
		"Total Stripe Count: 1",
		"End.",
	}
}
