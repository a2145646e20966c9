package integration

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	haulserver "haul/server"
)

func TestAPullWhoseLastReportIsLostIsNotRecordedAsAFailure(t *testing.T) {
	t.Parallel()
	source, dest := tempDir(t), tempDir(t)
	write(t, filepath.Join(source, "file"), []byte("data"))
	l := pull.connect(t, direct, source, dest)
	var fromServer sync.Map
	clientGone := make(chan struct{})
	// The control connection delivers nothing that the client sends once the file is there, and is then cut.
	lossy := l.relayed(t, func(f *flow, chunk []byte) bool {
		greeted, _ := fromServer.LoadOrStore(f, bytes.HasPrefix(chunk, []byte("220")))
		_, err := os.Stat(filepath.Join(dest, "file"))
		if f.lane || greeted.(bool) || err != nil {
			return true
		}
		<-clientGone
		return false
	})
	outcome := lossy.sync()
	close(clientGone)
	outcome.want(0)
	wantNoFailureLogged(t, l.server, 1)
	if log := l.server.stderr.String(); !strings.Contains(log, "result=unconfirmed") {
		t.Errorf("the log is\n%s", log)
	}
}

func TestAPullThatIsCutHalfWayIsRecordedAsAFailure(t *testing.T) {
	t.Parallel()
	source := tempDir(t)
	write(t, filepath.Join(source, "large"), randomBytes(1, 64<<20))
	s, dest := serve(t, direct, source), tempDir(t)
	job := s.begin("sync", "--bwlimit=1MB/s", s.url(""), dest)
	awaitJobs(t, haulserver.Options{TokenFile: s.tokenFile}, 1)
	must(t, job.cmd.Process.Kill())
	eventually(t, "it is recorded", func() bool { return strings.Contains(s.stderr.String(), "result=") })
	if log := s.stderr.String(); !strings.Contains(log, "result=connection") {
		t.Errorf("the log is\n%s", log)
	}
}
