// Package check holds the assertions that property tests and plain ones share.
package check

import (
	"errors"
	"flag"
	"os"
	"strings"
	"testing"

	"haul/internal/job"
)

// Seeded runs a package's tests with a fixed seed for rapid, unless one is asked for.
func Seeded(m *testing.M) {
	Seed()
	m.Run()
}

// Seed is Seeded for a package that runs its tests in another way.
func Seed() {
	if os.Getenv("RAPID_SEED") == "" {
		if err := flag.Set("rapid.seed", "1"); err != nil {
			panic(err)
		}
	}
}

// T is what testing.TB and rapid.T share.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
}

// Must ends the test on an error.
func Must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Error checks that err is meant for users and mentions each of words.
func Error(t T, err error, code job.Code, words ...string) {
	t.Helper()
	e, ok := errors.AsType[*job.Error](err)
	if !ok || e.Code != code || e.Remedy == "" {
		t.Fatalf("got %v, want a %q error with a remedy", err, code)
	}
	for _, word := range words {
		if !strings.Contains(e.Error(), word) {
			t.Fatalf("%q does not mention %q", e, word)
		}
	}
}
