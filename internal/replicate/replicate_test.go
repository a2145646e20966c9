package replicate_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"haul/internal/backends"
	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/replicate"
	"haul/server"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// prepare makes a working directory with a source, "output", that holds one file.
func prepare(t *testing.T) {
	t.Chdir(t.TempDir())
	check.Must(t, os.Mkdir("output", 0o755))
	check.Must(t, os.WriteFile("output/file", []byte("text"), 0o644))
}

// serve returns the location of a served directory, and the file with its token.
func serve(t *testing.T, dir string) (location, tokenFile string) {
	check.Must(t, os.MkdirAll(dir, 0o755))
	s, err := server.Listen(server.Options{Dir: dir, Listen: "127.0.0.1:0", TokenFile: filepath.Join(t.TempDir(), "token"), Peers: []string{"127.0.0.1"}})
	check.Must(t, err)
	served := make(chan error)
	go func() { served <- s.Serve(t.Context()) }()
	t.Cleanup(func() { check.Must(t, <-served) })
	return "haul://" + s.Addr().String() + "/", s.TokenFile()
}

func runPlan(t *testing.T, plan string, o replicate.Options) ([]job.CopyReport, error) {
	check.Must(t, os.WriteFile("plan.toml", []byte(plan), 0o644))
	o.Backends = backends.All()
	return replicate.Run(t.Context(), "plan.toml", o)
}

func wantStates(t *testing.T, reports []job.CopyReport, want string) {
	t.Helper()
	var states []string
	for _, report := range reports {
		states = append(states, string(report.State))
	}
	if got := strings.Join(states, " "); got != want {
		t.Errorf("the copies are %s, want %s: %+v", got, want, reports)
	}
}

func wantText(t *testing.T, want string, names ...string) {
	t.Helper()
	for _, name := range names {
		if got, err := os.ReadFile(name); string(got) != want {
			t.Errorf("%s holds %q, want %q: %v", name, got, want, err)
		}
	}
}

const twoCopies = "sources.run.path = 'output'\nsites.here.destinations = ['first', 'second']"

func TestDataLeavesTheSourceOnceForEachSite(t *testing.T) {
	prepare(t)
	reports, err := runPlan(t, twoCopies, replicate.Options{DryRun: true})
	check.Must(t, err)
	wantStates(t, reports, "behind behind")
	if _, err := os.Stat("first"); err == nil {
		t.Error("a dry run has made a destination")
	}

	reports, err = runPlan(t, twoCopies, replicate.Options{})
	check.Must(t, err)
	wantStates(t, reports, "current current")
	wantText(t, "text", "first/run/file", "second/run/file")
	if head, branch := reports[0], reports[1]; head.BytesSent != 4 || branch.BytesSent != 0 || branch.BytesRelayed != 4 || branch.Via != head.Location {
		t.Errorf("%+v", reports)
	}
}

func TestAVerificationFindsDamageAndKeepsTheRecordedTimes(t *testing.T) {
	prepare(t)
	copied, err := runPlan(t, twoCopies, replicate.Options{})
	check.Must(t, err)
	check.Must(t, os.WriteFile("second/run/file", []byte("tExt"), 0o644))

	verified, err := runPlan(t, twoCopies, replicate.Options{Verify: true})
	check.Error(t, err, job.ErrDiffers, "1 of 2 copies")
	wantStates(t, verified, "current differs")
	wantText(t, "tExt", "second/run/file")
	if at := verified[1].CurrentAt; at.IsZero() || !at.Equal(copied[1].CurrentAt) {
		t.Errorf("it was current at %v, and now at %v", copied[1].CurrentAt, at)
	}
}

func TestAFailedHeadGivesWayAndKeepsTheSource(t *testing.T) {
	prepare(t)
	check.Must(t, os.WriteFile("first", nil, 0o644)) // No directory can be made there.
	reports, err := runPlan(t, twoCopies, replicate.Options{RemoveSourceFiles: true})
	check.Error(t, err, job.ErrPartial, "1 of 2 copies")
	wantStates(t, reports, "failed current")
	wantText(t, "text", "second/run/file", "output/file")
}

func TestEachServerGetsItsOwnTokenInEveryStep(t *testing.T) {
	prepare(t)
	source, sourceToken := serve(t, "output")
	first, firstToken := serve(t, "first")
	second, secondToken := serve(t, "second")
	plan := fmt.Sprintf("sources.run = { path = %q, token_files = [%q] }\nsites.far = { destinations = [%q, %q], token_files = [%q, %q] }",
		source, sourceToken, first, second, firstToken, secondToken)
	reports, err := runPlan(t, plan, replicate.Options{RemoveSourceFiles: true})
	check.Must(t, err)
	wantText(t, "text", "first/run/file", "second/run/file")
	if _, err := os.Stat("output/file"); err == nil || reports[0].Removed != 1 {
		t.Errorf("the source has stayed: %+v", reports)
	}
}

func TestASecondRunIsKeptOut(t *testing.T) {
	prepare(t)
	var second error
	_, err := runPlan(t, twoCopies, replicate.Options{OnCopy: func(job.CopyReport) {
		_, second = replicate.Run(t.Context(), "plan.toml", replicate.Options{Backends: backends.All()})
	}})
	check.Must(t, err)
	check.Error(t, second, job.ErrRunning)
}

func TestRefusalsUseTheCallersNames(t *testing.T) {
	prepare(t)
	names := job.SettingNames{"Settle": "the quiet time", "TokenFiles": "the key ring"}
	_, err := runPlan(t, twoCopies, replicate.Options{Settle: -1, Names: names})
	check.Error(t, err, job.ErrUsage, "the quiet time is negative")
	_, err = runPlan(t, "sources.run.path = 'output'\nsites.far.destinations = ['haul://ann:secret@127.0.0.1/']", replicate.Options{Names: names})
	check.Error(t, err, job.ErrUsage, "a token with the key ring")
}
