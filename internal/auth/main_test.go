package auth

import (
	"errors"
	"flag"
	"os"
	"strings"
	"testing"

	"haul/internal/job"
)

// TestMain fixes the seed of the property tests, unless one is asked for.
func TestMain(m *testing.M) {
	if os.Getenv("RAPID_SEED") == "" {
		if err := flag.Set("rapid.seed", "1"); err != nil {
			panic(err)
		}
	}
	m.Run()
}

// tester is what testing.TB and rapid.T share.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
}

func must(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// wantError checks that err is meant for users and mentions each of words.
func wantError(t tester, err error, code job.Code, words ...string) {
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
