package lab

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"haul/internal/lab/check"
)

// startDir is the directory of the package under test, read before any test can change it.
var startDir, _ = os.Getwd()

// ModuleDir returns the top of haul's source tree.
func ModuleDir(tb testing.TB) string {
	tb.Helper()
	for dir := startDir; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
	}
	tb.Fatalf("no go.mod above %s", startDir)
	return ""
}

// NeedFTPServer is NeedProgram for "vsftpd", "pure-ftpd" or "proftpd". It returns
// a directory that every user can read, with the program at usr/sbin/NAME and the
// rest of its package around it. That is a copy of what scripts/ftp-servers has
// unpacked, or else "/".
func NeedFTPServer(tb testing.TB, name string) string {
	tb.Helper()
	unpacked := filepath.Join(ModuleDir(tb), ".tools", "ftp", name)
	if _, err := os.Stat(unpacked); err != nil || testing.Short() {
		NeedFile(tb, "/usr/sbin/"+name)
		return "/"
	}

	// The source tree may be in a home directory that the server's user cannot enter.
	root, err := os.MkdirTemp("", name)
	check.Must(tb, err)
	tb.Cleanup(func() { check.Must(tb, os.RemoveAll(root)) })
	// Another process copies, because a program that this one had open for writing
	// while a parallel test forked could not be started (ETXTBSY).
	check.Must(tb, exec.Command("cp", "-R", filepath.Join(unpacked, "usr"), root).Run())
	check.Must(tb, exec.Command("chmod", "-R", "a+rX", root).Run())
	return root
}
