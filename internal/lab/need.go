// Package lab gives tests and the benchmark an emulated wide-area network and
// seeded data sets to move across it.
package lab

import (
	"os"
	"os/exec"
	"testing"
)

// NeedRoot skips the test for an ordinary user. Under CI it fails the test
// instead, so that a misconfigured runner cannot pass by skipping. With -short
// it always skips, so that "make test" runs the same tests on every machine.
func NeedRoot(tb testing.TB) {
	tb.Helper()
	if testing.Short() || os.Geteuid() != 0 {
		unavailable(tb, "root")
	}
}

// NeedProgram skips the test if the named program is not on PATH. Under CI it
// fails the test instead.
func NeedProgram(tb testing.TB, name string) {
	tb.Helper()
	if _, err := exec.LookPath(name); err != nil || testing.Short() {
		unavailable(tb, "the program "+name)
	}
}

// NeedFile is NeedProgram for a file that a package installs.
func NeedFile(tb testing.TB, path string) {
	tb.Helper()
	if _, err := os.Stat(path); err != nil || testing.Short() {
		unavailable(tb, "the file "+path)
	}
}

func unavailable(tb testing.TB, what string) {
	tb.Helper()
	if testing.Short() {
		tb.Skipf("this test needs %s, so -short leaves it out", what)
	} else {
		Lacking(tb, what)
	}
}

// Lacking skips a test that cannot run without what. Under CI it fails the test instead.
func Lacking(tb testing.TB, what string) {
	tb.Helper()
	if os.Getenv("CI") != "" {
		tb.Fatalf("this test needs %s, and may not skip in CI", what)
	} else {
		tb.Skipf("this test needs %s", what)
	}
}
