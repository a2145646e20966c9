// Package units reads durations, sizes and rates as people type them, for all flags and files.
// It refuses only text that has no meaning, or more than one.
package units

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"haul/internal/job"
)

// term is a number with the unit that follows it, which may be empty.
type term struct {
	number float64
	unit   string
}

var (
	termPattern = regexp.MustCompile(`^([\d.]*\d(?:[\d.,]*\d)?\.?)[\s\p{Zs}]*([\pL/]*)[\s\p{Zs}]*`)
	// thousands matches a number whose commas can only separate thousands.
	thousands = regexp.MustCompile(`^[1-9]\d{0,2}((,\d{3}){2,}|(,\d{3})+\.\d+)$`)
	// eitherComma matches a number whose comma may separate thousands or decimals.
	eitherComma = regexp.MustCompile(`^[1-9]\d{0,2},\d{3}$`)

	errMalformed = errors.New("is malformed")
	errTooLarge  = errors.New("is too large")
	errNoUnit    = errors.New("has no unit")
	errUnit      = errors.New("has an unknown unit")
)

// splitTerms splits a text such as "1d 12h" into its terms. It returns at least one, or an error.
func splitTerms(text string) (terms []term, err error) {
	rest := strings.TrimPrefix(strings.TrimSpace(text), "+")
	if strings.HasPrefix(rest, "-") {
		return nil, errors.New("is negative")
	}
	for len(terms) == 0 || rest != "" {
		match := termPattern.FindStringSubmatch(rest)
		if match == nil {
			return nil, errMalformed
		}
		number, err := parseNumber(match[1])
		if err != nil {
			return nil, err
		}
		terms, rest = append(terms, term{number, match[2]}), rest[len(match[0]):]
	}
	return terms, nil
}

// soleTerm is splitTerms for a text that may have only one.
func soleTerm(text string) (term, error) {
	terms, err := splitTerms(text)
	if err != nil {
		return term{}, err
	}
	if len(terms) > 1 {
		return term{}, errMalformed
	}
	return terms[0], nil
}

func parseNumber(text string) (float64, error) {
	switch {
	case eitherComma.MatchString(text):
		return 0, errors.New("has a comma that could mark thousands or decimals")
	case thousands.MatchString(text):
		text = strings.ReplaceAll(text, ",", "")
	default:
		text = strings.ReplaceAll(text, ",", ".")
	}
	number, err := strconv.ParseFloat(text, 64)
	if errors.Is(err, strconv.ErrRange) {
		return 0, errTooLarge
	}
	if err != nil {
		return 0, errMalformed
	}
	return number, nil
}

// refusal words an error of this package for the user. Noun is what the text should have been.
func refusal(text string, err error, noun, remedy string) error {
	if errors.Is(err, errMalformed) {
		return job.Usage(fmt.Sprintf("%q is no %s", text, noun), remedy)
	}
	return job.Usage(fmt.Sprintf("%q %v", text, err), remedy)
}
