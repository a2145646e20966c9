package integration

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	haulserver "haul/server"
)

// wantNoFailureLogged waits for so many audit records.
func wantNoFailureLogged(t *testing.T, s *server, records int) {
	t.Helper()
	eventually(t, "all jobs are recorded", func() bool { return strings.Count(s.stderr.String(), "msg=audit") >= records })
	for line := range strings.Lines(s.stderr.String()) {
		if !strings.Contains(line, "level=INFO") {
			t.Errorf("the server logged %s", line)
		}
	}
}

func TestAJobBetweenServersIsRecordedOnceWhicheverDials(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ source, dest []string }{"the source": {source: peerFlags}, "the destination": {dest: peerFlags}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			source, dest := serve(t, direct, tempDir(t), c.source...), serve(t, direct, tempDir(t), c.dest...)
			write(t, filepath.Join(source.dir, "file"), []byte("data"))
			pairOf(t, source, dest, direct).sync().want(0)
			for _, s := range []*server{source, dest} {
				awaitIdle(t, s)
				wantNoFailureLogged(t, s, 1)
				if log := s.stderr.String(); strings.Count(log, "msg=audit") != 1 {
					t.Errorf("the log is\n%s", log)
				}
			}
		})
	}
}

func TestARequestThatFailsIsNotRecordedAsASuccess(t *testing.T) {
	t.Parallel()
	s := serve(t, direct, tempDir(t))
	s.run("set", "rm", s.url("missing.visit")).want(6)
	eventually(t, "it is recorded", func() bool { return strings.Contains(s.stderr.String(), "result=") })
	if log := s.stderr.String(); strings.Contains(log, "result=ok") {
		t.Errorf("the log is\n%s", log)
	}
}

func awaitIdle(t *testing.T, s *server) {
	t.Helper()
	eventually(t, "the server has no session", func() bool { return statusOf(t, haulserver.Options{TokenFile: s.tokenFile}).Sessions == 0 })
}

func TestStoppingAWatchIsRecordedAsASuccess(t *testing.T) {
	t.Parallel()
	s := serve(t, direct, tempDir(t))
	watch := s.begin("sync", "--watch", s.url(""), tempDir(t))
	eventually(t, "it waits for changes", func() bool {
		jobs := statusOf(t, haulserver.Options{TokenFile: s.tokenFile}).Jobs
		return len(jobs) == 1 && jobs[0].Action == "watch" && time.Since(jobs[0].Started) > time.Second
	})
	must(t, watch.cmd.Process.Signal(os.Interrupt))
	<-watch.exited
	awaitIdle(t, s)
	wantNoFailureLogged(t, s, 2)
}
