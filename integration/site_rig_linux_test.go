package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	haulserver "haul/server"
)

// site is a running `haul serve --config`. Its dir holds the settings.
type site struct {
	*server
	config string
}

// newSite makes the directory for a site's settings, with a directory for each name that anyone may write.
func newSite(t testing.TB, dirs ...string) *site {
	s := &site{server: &server{dir: tempDir(t)}}
	for _, name := range dirs {
		must(t, os.Mkdir(s.path(name), 0))
		must(t, os.Chmod(s.path(name), 0o777))
	}
	s.config = s.path("haul.toml")
	return s
}

func (s *site) path(name string) string { return filepath.Join(s.dir, name) }

func (s *site) configure(t testing.TB, settings string) {
	write(t, s.config, []byte("listen = \"127.0.0.1:0\"\n"+settings))
}

func (s *site) start(t testing.TB, launch launcher, settings string) *site {
	t.Helper()
	s.configure(t, settings)
	s.process = start(t, launch("serve", "--config", s.config))
	s.awaitListening(t)
	return s
}

// reload returns once the server has logged the outcome.
func (s *site) reload(settings string) {
	before := strings.Count(s.stderr.String(), "reloaded")
	s.configure(s.t, settings)
	must(s.t, s.cmd.Process.Signal(syscall.SIGHUP))
	eventually(s.t, "the server has reloaded", func() bool { return strings.Count(s.stderr.String(), "reloaded") > before })
}

func printed(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	p := start(t, cmd)
	<-p.exited
	if !p.cmd.ProcessState.Success() {
		t.Fatalf("%v: %s", cmd.Args, p.stderr.String())
	}
	return strings.TrimSpace(p.stdout.String())
}

// token makes one, and returns the server as its holder sees it.
func (s *site) token(flags ...string) *server {
	held := *s.server
	held.tokenFile = filepath.Join(tempDir(s.t), "token")
	write(s.t, held.tokenFile, []byte(printed(s.t, direct(append([]string{"token", "new", "--config", s.config}, flags...)...))))
	return &held
}

func (s *server) run(args ...string) *result {
	s.t.Helper()
	return run(s.t, s.client(direct), args...)
}

func (s *server) begin(args ...string) *process {
	return start(s.t, s.client(direct)(append(args, "--json")...))
}

func statusOf(t testing.TB, o haulserver.Options) haulserver.Status {
	t.Helper()
	all, err := haulserver.ReadStatus(t.Context(), o)
	must(t, err)
	return all[0]
}

// awaitJobs returns the status once so many jobs have moved data.
func awaitJobs(t testing.TB, o haulserver.Options, n int) (status haulserver.Status) {
	t.Helper()
	eventually(t, fmt.Sprint(n, " jobs run"), func() bool {
		status = statusOf(t, o)
		return len(status.Jobs) == n && (n == 0 || status.Jobs[n-1].BytesSent > 0)
	})
	return status
}

func (s *site) options() haulserver.Options { return haulserver.Options{Config: s.config} }

type auditRecord struct {
	User, Login, Client, Protocol, Action, Path, Result string
	Bytes                                               int64
}

// auditRecords leaves out the records about tokens.
func auditRecords(t testing.TB, file string, n int) (records []auditRecord) {
	eventually(t, fmt.Sprint(n, " audit records are written"), func() bool {
		text, _ := os.ReadFile(file)
		records = nil
		for line := range strings.Lines(string(text)) {
			var record auditRecord
			must(t, json.Unmarshal([]byte(line), &record))
			if !strings.HasPrefix(record.Action, "token ") {
				records = append(records, record)
			}
		}
		return len(records) >= n
	})
	return records
}

// alive is false for a process that has ended, also if nobody has waited for it.
func alive(pid int) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return err == nil && !strings.Contains(string(stat), ") Z ")
}

// slowSource is a directory whose copy lasts until a test's limit on its rate is lifted.
func slowSource(t testing.TB) string {
	dir := tempDir(t)
	write(t, filepath.Join(dir, "large"), randomBytes(1, 24<<20))
	return dir
}
