package config

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"haul/internal/job"
)

var validRates = map[string]int64{
	"0": 0, "0MB/s": 0, "0mb/s": 0,
	"50MB/s": 50e6, "50 MB/S": 50e6, "50MBps": 50e6, "50mbytes/s": 50e6, "100B/s": 100, "1.5kB/s": 1500,
	"400Mbit/s": 50e6, "400MBIT/S": 50e6, "400Mb/s": 50e6, "400Mbps": 50e6, "400mbps": 50e6,
	"2.5Gbit/s": 312.5e6, ".5TB/s": 5e11, "8bps": 1,
	"1MiB/s": 1 << 20, "1mib/s": 1 << 20, "1GIB/S": 1 << 30, "8Mibit/s": 1 << 20, "8Mib/s": 1 << 20,
}

// invalidRates maps each to a part of its message.
var invalidRates = map[string]string{
	"": "not a rate", "fast": "not a rate", "-1MB/s": "not a rate", "1e3B/s": "not a rate", "1,5MB/s": "not a rate",
	"50": "no unit", "50M": "no unit", "50MB": "unknown unit", "50MB/h": "unknown unit", "5iB/s": "unknown unit",
	"50mb/s": "bits or bytes", "50b/s": "bits or bytes", "50MBPS": "bits or bytes",
	"1bit/s": "less than a byte", "9999999999TB/s": "too large",
}

func TestParseRate(t *testing.T) {
	for in, want := range validRates {
		if got, err := ParseRate(in); err != nil || got != want {
			t.Errorf("ParseRate(%q) = %d, %v; want %d", in, got, err, want)
		}
	}
	for in, want := range invalidRates {
		_, err := ParseRate(in)
		if !errors.Is(err, job.ErrUsage) || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "400Mbit/s") {
			t.Errorf("ParseRate(%q) = %v; want a usage error with %q and the remedy", in, err, want)
		}
	}
}

func FuzzParseRate(f *testing.F) {
	for in := range validRates {
		f.Add(in)
	}
	for in := range invalidRates {
		f.Add(in)
	}
	f.Fuzz(func(t *testing.T, in string) {
		rate, err := ParseRate(in)
		if err != nil {
			if !errors.Is(err, job.ErrUsage) {
				t.Fatalf("not a usage error: %v", err)
			}
			return
		}
		if rate < 0 {
			t.Fatalf("the rate is %d", rate)
		}
		if again, err := ParseRate(fmt.Sprintf("%dB/s", rate)); err != nil || again != rate {
			t.Fatalf("%d reads back as %d, %v", rate, again, err)
		}
	})
}
