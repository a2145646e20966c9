package units

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"haul/internal/job"
)

// parser is one of the package's functions with its cases. Invalid maps each text to a part of its message.
type parser struct {
	parse   func(string) (int64, error)
	valid   map[string]int64
	invalid map[string]string
	// format writes a value so that it reads back.
	format, remedy string
}

const (
	second, minute = int64(time.Second), int64(time.Minute)
	hour, oneDay   = int64(time.Hour), int64(day)
)

var parsers = map[string]parser{
	"duration": {
		parse: func(text string) (int64, error) {
			span, err := ParseDuration(text)
			return int64(span), err
		},
		valid: map[string]int64{
			"0": 0, "0s": 0, "90s": 90 * second, "+5s": 5 * second, "1.s": second, ".5s": second / 2, "300ms": 3e8, "2µs": 2000, "1h30m": 90 * minute,
			"2d": 2 * oneDay, "1.5D": 36 * hour, "1,5d": 36 * hour, "1d12h": 36 * hour, "12h1d": 36 * hour, " 1 day 12 hours ": 36 * hour,
			"1w": 7 * oneDay, "2 Weeks": 14 * oneDay, "10 mins": 10 * minute, "1y": 365 * oneDay, "01:30:00": 90 * minute, "2-00:00:01": 2*oneDay + second,
		},
		invalid: map[string]string{
			"": "no length of time", "d": "no length of time", "soon": "no length of time", "1d-1h": "no length of time", "1..5d": "no length of time",
			"1:30": "no length of time", "30": "no unit", "1d12": "no unit", "-1d": "negative", "3x": "unknown unit", "1mss": "unknown unit",
			"1 month": "differ in length", "1,500s": "thousands or decimals", "40000d": "too large", "36500d1h": "too large",
		},
		format: "%dns", remedy: "12h",
	},
	"size": {
		parse: ParseSize,
		valid: map[string]int64{
			"0": 0, "4096": 4096, "10 bytes": 10, "50MB": 50e6, "50mb": 50e6, "1 GB": 1e9, "1\u00a0GB": 1e9, "1GiB": 1 << 30, "1gi": 1 << 30, "2G": 2 << 30,
			"1k": 1024, "1.5kB": 1500, "1,5GiB": 3 << 29, "0,125KiB": 128, "1,000,000": 1e6, "1,000.5kB": 1000500,
		},
		invalid: map[string]string{
			"": "no size", "lots": "no size", "1G 2M": "no size", "1 000": "no size", "-1": "negative", "5Mbit": "unknown unit", "5MB/s": "unknown unit",
			"1,500MB": "thousands or decimals", "9EiB": "too large",
		},
		format: "%d", remedy: "512MiB",
	},
	"rate": {
		parse: ParseRate,
		valid: map[string]int64{
			"0": 0, "0MB/s": 0, "0mb/s": 0,
			"50MB/s": 50e6, "50 MB/S": 50e6, "50MBps": 50e6, "50mbytes/s": 50e6, "100B/s": 100, "1.5kB/s": 1500, "50MB": 50e6, "1 GB": 1e9, "1,5MB/sec": 15e5,
			"400Mbit/s": 50e6, "400MBIT/S": 50e6, "400Mb/s": 50e6, "400Mbps": 50e6, "400mbps": 50e6, "400Mbit": 50e6,
			"2.5Gbit/s": 312.5e6, ".5TB/s": 5e11, "8bps": 1, "36GB/h": 1e7,
			"1MiB/s": 1 << 20, "1mib/s": 1 << 20, "1GIB/S": 1 << 30, "8Mibit/s": 1 << 20, "8Mib/s": 1 << 20,
		},
		invalid: map[string]string{
			"": "no rate", "fast": "no rate", "-1MB/s": "negative", "1e3B/s": "no rate", "50": "no unit", "50MB/x": "unknown unit", "5iB/s": "unknown unit",
			"50M": "bits or bytes", "50M/s": "bits or bytes", "50mb/s": "bits or bytes", "50b/s": "bits or bytes", "50MBPS": "bits or bytes",
			"1bit/s": "less than a byte", "9999999999TB/s": "too large",
		},
		format: "%dB/s", remedy: "400Mbit/s",
	},
}

func TestTextsAsPeopleTypeThem(t *testing.T) {
	for name, p := range parsers {
		for text, want := range p.valid {
			if got, err := p.parse(text); err != nil || got != want {
				t.Errorf("the %s %q is %d, %v; want %d", name, text, got, err, want)
			}
		}
		for text, want := range p.invalid {
			_, err := p.parse(text)
			if !errors.Is(err, job.ErrUsage) || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), p.remedy) {
				t.Errorf("the %s %q gives %v; want a usage error with %q and the remedy", name, text, err, want)
			}
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, p := range parsers {
		for text := range p.valid {
			f.Add(text)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		for name, p := range parsers {
			value, err := p.parse(text)
			if value < 0 || err != nil && !errors.Is(err, job.ErrUsage) {
				t.Fatalf("as a %s it gives %d, %v", name, value, err)
			}
			// Larger numbers lose their last digits in a float64.
			if again, err := p.parse(fmt.Sprintf(p.format, value)); value < 1<<53 && (err != nil || again != value) {
				t.Fatalf("the %s %d reads back as %d, %v", name, value, again, err)
			}
		}
	})
}
