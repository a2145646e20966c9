package config

import (
	"testing"
	"time"
)

func TestDaysComeFirstInADuration(t *testing.T) {
	for text, want := range map[string]time.Duration{"0": 0, "90s": 90 * time.Second, "30d": 720 * time.Hour, "1.5D": 36 * time.Hour, "1d12h": 36 * time.Hour} {
		if got, err := ParseDuration(text); err != nil || got != want {
			t.Errorf("%s is %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "d", "12h1d", "30m1d", "1d1d", "1d12", "1d-1h", "-1d", "1,5d", "1..d", "40000d", "36500d1h", "2562047d"} {
		if got, err := ParseDuration(text); err == nil {
			t.Errorf("%q is %v", text, got)
		}
	}
}
