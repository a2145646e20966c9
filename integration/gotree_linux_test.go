package integration

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestGoSourceTreeSurvivesARoundTrip(t *testing.T) {
	goroot, err := exec.Command("go", "env", "GOROOT").Output()
	must(t, err)
	source, err := filepath.EvalSymlinks(filepath.Join(strings.TrimSpace(string(goroot)), "src"))
	must(t, err)
	s := serve(t, direct, tempDir(t))
	back := tempDir(t)

	for _, ends := range [][2]string{{source, s.url("src")}, {s.url("src"), back}} {
		first := run(t, s.client(direct), "sync", ends[0], ends[1]).want(0)
		// A few of its files have runs of zeros, which are not sent.
		if unsent := first.Bytes - first.BytesSent; first.Files < 1000 || unsent < 0 || unsent > first.Bytes/100 || !first.Verified || !first.Durable {
			t.Errorf("first run: %+v", first.line)
		}
		if again := run(t, s.client(direct), "sync", ends[0], ends[1]).want(0); again.BytesSent != 0 || again.Skipped != first.Files {
			t.Errorf("rerun: %+v", again.line)
		}
	}
	wantMirror(t, source, back)
}
