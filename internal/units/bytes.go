package units

import (
	"errors"
	"math"
	"regexp"
	"strings"
	"time"
)

// dataUnit is a unit of data as it was typed, such as MB, Mibit or G.
type dataUnit struct {
	// prefix is one letter or empty, and word is what follows it and any "i".
	prefix, word string
	binary       bool
}

var dataUnitPattern = regexp.MustCompile(`(?i)^(?:([kmgtpe])(i)?)?(|b|bytes?|bits?)$`)

func parseDataUnit(text string) (dataUnit, error) {
	match := dataUnitPattern.FindStringSubmatch(text)
	if match == nil {
		return dataUnit{}, errUnit
	}
	return dataUnit{prefix: match[1], binary: match[2] != "", word: match[3]}, nil
}

func (u dataUnit) spellsBits() bool { return strings.HasPrefix(strings.ToLower(u.word), "bit") }

// factor is the value of the prefix. A bare letter is binary, as in ls, du and rsync.
func (u dataUnit) factor() float64 {
	if u.prefix == "" {
		return 1
	}
	base := 1000.0
	if u.binary || u.word == "" {
		base = 1024
	}
	return math.Pow(base, float64(1+strings.Index("kmgtpe", strings.ToLower(u.prefix))))
}

func toInteger(value float64) (int64, error) {
	if value >= math.MaxInt64 {
		return 0, errTooLarge
	}
	return int64(math.Round(value)), nil
}

// ParseSize reads a number of bytes such as 4096, 50MB, "1 GiB" or 2G.
func ParseSize(text string) (int64, error) {
	size, err := parseSize(text)
	if err != nil {
		return 0, refusal(text, err, "size", "write one such as 512MiB or 1.5GB")
	}
	return size, nil
}

func parseSize(text string) (int64, error) {
	t, err := soleTerm(text)
	if err != nil {
		return 0, err
	}
	unit, err := parseDataUnit(t.unit)
	if err != nil || unit.spellsBits() {
		return 0, errUnit
	}
	return toInteger(t.number * unit.factor())
}

// ParseRate reads a rate such as 50MB/s, 50MB, 400Mbit/s or 1TB/d, and returns bytes a second. Zero is no cap.
// Mistaking bits for bytes is an error of eight times, so it never guesses between those.
func ParseRate(text string) (int64, error) {
	rate, err := parseRate(text)
	if err != nil {
		return 0, refusal(text, err, "rate", "write bytes as in 50MB/s or bits as in 400Mbit/s, or 0 for no cap")
	}
	return rate, nil
}

func parseRate(text string) (int64, error) {
	t, err := soleTerm(text)
	if err != nil {
		return 0, err
	}
	unit, period, saysBits, err := parseRateUnit(t.unit)
	if t.number == 0 && !errors.Is(err, errUnit) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	rate := t.number * unit.factor() / period.Seconds()
	if saysBits {
		rate /= 8
	}
	if rate < 1 {
		return 0, errors.New("is less than a byte a second")
	}
	return toInteger(rate)
}

var errBitsOrBytes = errors.New("could mean bits or bytes")

// parseRateUnit reads an amount of data with an optional period, which is a second by default.
func parseRateUnit(text string) (unit dataUnit, period time.Duration, saysBits bool, err error) {
	amount, per, hasPeriod := strings.Cut(text, "/")
	period = time.Second
	if hasPeriod {
		if period, err = timeUnit(per); err != nil {
			return unit, 0, false, errUnit
		}
	}
	isBPS := !hasPeriod && strings.HasSuffix(strings.ToLower(amount), "bps")
	if isBPS {
		amount = amount[:len(amount)-len("ps")]
	}
	if unit, err = parseDataUnit(amount); err != nil {
		return unit, 0, false, err
	}
	switch {
	case unit.word == "" && unit.prefix == "":
		err = errNoUnit
	case unit.word == "", isBPS && strings.HasSuffix(text, "BPS"):
		err = errBitsOrBytes
	case unit.word != "b":
		saysBits = unit.spellsBits()
	case isBPS, unit.prefix != strings.ToLower(unit.prefix):
		// A small b means bits in "bps", and from someone who has used a capital for the prefix.
		saysBits = true
	case !unit.binary:
		err = errBitsOrBytes
	}
	return unit, period, saysBits, err
}
