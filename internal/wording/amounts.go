package wording

import (
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
)

// Size writes a number of bytes with a decimal prefix.
func Size(n int64) string { return Scaled(float64(n), "B") }

// Rates writes a rate in bytes and in bits, since storage is measured in the one and links in the other.
func Rates(bytesPerSecond float64) string {
	return fmt.Sprintf("%s (%s)", Scaled(bytesPerSecond, "B/s"), Scaled(8*bytesPerSecond, "bit/s"))
}

// Scaled writes v with a decimal prefix and at most one decimal place.
func Scaled(v float64, unit string) string {
	if v < 1000 {
		return fmt.Sprintf("%.0f %s", v, unit)
	}
	v, prefix := humanize.ComputeSI(v)
	if v >= 99.95 {
		return fmt.Sprintf("%.0f %s%s", v, prefix, unit)
	}
	return fmt.Sprintf("%.1f %s%s", v, prefix, unit)
}

// Duration rounds a time to what a reader cares about.
func Duration(d time.Duration) string {
	switch {
	case d < time.Second:
		return d.Round(time.Millisecond).String()
	case d < time.Minute:
		return d.Round(100 * time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}

// Plural writes a count with a noun whose plural ends in s.
func Plural(n int64, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
