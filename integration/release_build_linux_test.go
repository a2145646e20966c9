package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"haul/internal/lab"
)

// releaseCommit is the oldest haul that must work with today's, and whose stored data must open.
const releaseCommit = "688e0d9"

// release is built once, by the first test that needs it.
var release struct {
	once   sync.Once
	binary string
	err    error
}

// released returns a launcher for the release. It skips the test in a clone
// that lacks the commit, such as a shallow one, but fails it in CI.
func released(t *testing.T) launcher {
	t.Helper()
	top := lab.ModuleDir(t)
	out, err := git(top, "cat-file", "-e", releaseCommit+"^{commit}").CombinedOutput()
	if err != nil {
		lab.Lacking(t, fmt.Sprintf("the commit %s; try 'git fetch --unshallow' (%v: %s)", releaseCommit, err, out))
	}
	release.once.Do(func() {
		release.binary = filepath.Join(filepath.Dir(binary), "haul-"+releaseCommit)
		release.err = buildRelease(top, t.TempDir(), release.binary)
	})
	must(t, release.err)
	return func(args ...string) *exec.Cmd { return exec.Command(release.binary, args...) }
}

// git also reads a clone that is not root's when the tests run under sudo.
func git(top string, args ...string) *exec.Cmd {
	return exec.Command("git", append([]string{"-c", "safe.directory=" + top, "-C", top}, args...)...)
}

func buildRelease(top, scratch, output string) error {
	archive := filepath.Join(scratch, "source.tar")
	build := exec.Command("go", "build", "-C", scratch, "-buildvcs=false", "-o", output, "./cmd/haul")
	// Without the race detector's compiler flags, the libraries come from the build cache.
	flags := slices.DeleteFunc(strings.Fields(os.Getenv("GOFLAGS")), func(flag string) bool { return strings.HasPrefix(flag, "-gcflags") })
	build.Env = append(build.Environ(), "CGO_ENABLED=0", "GOWORK=off", "GOFLAGS="+strings.Join(flags, " "))
	for _, step := range []*exec.Cmd{
		git(top, "archive", "--output", archive, releaseCommit),
		exec.Command("tar", "-xf", archive, "-C", scratch),
		build,
	} {
		if out, err := step.CombinedOutput(); err != nil {
			return fmt.Errorf("building the release: %v: %w\n%s", step.Args, err, out)
		}
	}
	return nil
}

// eachMix runs a test with the release as the client, and with it as the server.
func eachMix(t *testing.T, test func(t *testing.T, client, server launcher)) {
	old := released(t)
	for name, ends := range map[string][2]launcher{"old client": {old, direct}, "old server": {direct, old}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, ends[0], ends[1])
		})
	}
}

// connectMixed is connect for a client and a server of different versions.
func (r route) connectMixed(t *testing.T, client, server launcher, source, dest string) *link {
	t.Helper()
	l := r.connect(t, server, source, dest)
	l.launch = l.server.client(client)
	return l
}
