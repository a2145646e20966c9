package integration

import (
	"os"
	"testing"
)

func TestRecordsOppositeTheRelease(t *testing.T) {
	t.Parallel()
	source, dest, records := tempDir(t), tempDir(t), tempDir(t)
	write(t, source+"/good", []byte("good"))
	write(t, source+"/blocked", []byte("blocked"))
	must(t, os.MkdirAll(dest+"/blocked/inside", 0o755))
	l := push.connectMixed(t, direct, released(t), source, dest)

	before := snapshot(t, dest, true)
	l.sync("--manifest", records+"/manifest").want(2, "upgrade")
	wantSnapshot(t, snapshot(t, dest, true), before)

	l.sync("--failed-list", records+"/failed", "--log-file", records+"/log").want(3)
	if failed, err := os.ReadFile(records + "/failed"); string(failed) != "blocked\n" {
		t.Errorf("the failed list has %q, %v", failed, err)
	}
}
