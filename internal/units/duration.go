package units

import (
	"errors"
	"math"
	"regexp"
	"strings"
	"time"
)

const (
	day  = 24 * time.Hour
	year = 365 * day
)

// timeUnits has each unit of time in lower case. A name of three letters or more may also be plural.
var timeUnits = map[string]time.Duration{
	"ns": time.Nanosecond, "us": time.Microsecond, "µs": time.Microsecond, "μs": time.Microsecond,
	"ms": time.Millisecond, "msec": time.Millisecond, "millisecond": time.Millisecond,
	"s": time.Second, "sec": time.Second, "second": time.Second,
	"m": time.Minute, "min": time.Minute, "minute": time.Minute,
	"h": time.Hour, "hr": time.Hour, "hrs": time.Hour, "hour": time.Hour,
	"d": day, "day": day,
	"w": 7 * day, "wk": 7 * day, "week": 7 * day,
	"y": year, "yr": year, "year": year,
}

// clockPattern matches a time as batch systems write it: [DAYS-]HH:MM:SS.
var clockPattern = regexp.MustCompile(`^\s*(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)\s*$`)

// ParseDuration reads a length of time such as 90s, 2d, "1 week", 1d12h or 01:30:00. Only 0 needs no unit.
func ParseDuration(text string) (time.Duration, error) {
	span, err := parseDuration(clockPattern.ReplaceAllString(text, "0${1}d ${2}h ${3}m ${4}s"))
	if err != nil {
		return 0, refusal(text, err, "length of time", "write one such as 90s, 12h, 2d or 1w")
	}
	return span, nil
}

func parseDuration(text string) (time.Duration, error) {
	terms, err := splitTerms(text)
	if err != nil {
		return 0, err
	}
	if len(terms) == 1 && terms[0] == (term{}) {
		return 0, nil
	}
	var total time.Duration
	for _, t := range terms {
		unit, err := timeUnit(t.unit)
		if err != nil {
			return 0, err
		}
		span := math.Round(t.number * float64(unit))
		if span > float64(100*year-total) {
			return 0, errTooLarge
		}
		total += time.Duration(span)
	}
	return total, nil
}

func timeUnit(name string) (time.Duration, error) {
	name = strings.ToLower(name)
	if singular := strings.TrimSuffix(name, "s"); len(singular) >= 3 {
		name = singular
	}
	switch unit, known := timeUnits[name]; {
	case known:
		return unit, nil
	case name == "":
		return 0, errNoUnit
	case name == "mo" || name == "month":
		return 0, errors.New("counts months, which differ in length")
	}
	return 0, errUnit
}
