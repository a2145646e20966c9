package integration

import (
	"bufio"
	"bytes"
	"context"
	"debug/buildinfo"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"haul/internal/lab"

	"golang.org/x/sys/unix"
)

// processLimit ends a process that hangs. It is no measure of speed.
var processLimit = 3 * time.Minute

// A test that writes data and serves a mount costs as much under the race detector as haul does. So "make check"
// builds only haul with the detector, and names it here.
var prebuilt = flag.String("haul", "", "test the haul at this absolute `path`, instead of building one")

// binary is the haul under test, in a directory that any user can reach.
var binary string

func TestMain(m *testing.M) {
	flag.DurationVar(&processLimit, "process-limit", processLimit, "how long a process of a test may run")
	flag.Parse()
	// A test that wants a socket for tokens names one. No other may use the host's.
	_ = os.Setenv("HAUL_TOKEN_SOCKET", "none")
	os.Exit(installAndRun(m))
}

func installAndRun(m *testing.M) int {
	dir, err := os.MkdirTemp("", "haul-binary-")
	if err == nil {
		defer func() { _ = os.RemoveAll(dir) }()
		err = os.Chmod(dir, 0o755)
	}
	if err == nil {
		binary = filepath.Join(dir, "haul")
		err = install(binary)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "installing haul:", err)
		return 1
	}
	return m.Run()
}

// install copies the prebuilt haul to path, or builds one there, with the race detector if the tests have it.
func install(path string) error {
	cmd := exec.Command("install", *prebuilt, path)
	if *prebuilt == "" {
		cmd = exec.Command("go", "build", raceFlag(), "-ldflags=-w", "-o", path, "haul/cmd/haul")
	}
	cmd.Stderr = os.Stderr
	return cmd.Run()
}

// raceFlag makes the go command build as it built these tests, so that it finds their packages in its cache.
func raceFlag() string {
	info, _ := debug.ReadBuildInfo()
	return fmt.Sprintf("-race=%t", hasRaceDetector(info))
}

// binaryHasRaceDetector may differ from how the tests were built.
func binaryHasRaceDetector(t testing.TB) bool {
	t.Helper()
	info, err := buildinfo.ReadFile(binary)
	must(t, err)
	return hasRaceDetector(info)
}

func hasRaceDetector(info *debug.BuildInfo) bool {
	return slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// tempDir is t.TempDir that any user can reach and write, and that is removed
// whatever modes a test leaves in it.
func tempDir(t testing.TB) string {
	t.Helper()
	return tempDirIn(t, "")
}

// memoryDir is a tempDir that no disk slows.
func memoryDir(t testing.TB) string {
	t.Helper()
	return tempDirIn(t, "/dev/shm")
}

// tempDirsAreOn reports whether a tempDir lies on one of these types of file system.
func tempDirsAreOn(t testing.TB, types ...int64) bool {
	t.Helper()
	var volume unix.Statfs_t
	must(t, unix.Statfs(os.TempDir(), &volume))
	return slices.Contains(types, volume.Type)
}

func tempDirIn(t testing.TB, parent string) string {
	t.Helper()
	dir, err := os.MkdirTemp(parent, "haul-test-")
	must(t, err)
	must(t, os.Chmod(dir, 0o777))
	t.Cleanup(func() {
		if err := os.RemoveAll(dir); err == nil {
			return
		}
		_ = exec.Command("chmod", "-R", "u+rwx", dir).Run()
		if out, err := exec.Command("rm", "-rf", dir).CombinedOutput(); err != nil {
			t.Errorf("removing %s: %v: %s", dir, err, out)
		}
	})
	return dir
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// launcher makes the command for haul's arguments, to choose its user or site.
type launcher func(args ...string) *exec.Cmd

func direct(args ...string) *exec.Cmd { return exec.Command(binary, args...) }

// unprivileged runs haul as nobody if the tests run as root, so that permissions count.
func unprivileged(args ...string) *exec.Cmd {
	cmd := direct(args...)
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: lab.Nobody, Gid: lab.Nobody}}
	}
	return cmd
}

type lockedBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}

// process is a running haul. It is killed when the test ends, if it still runs.
type process struct {
	t              testing.TB
	cmd            *exec.Cmd
	stdout, stderr lockedBuffer
	exited         chan struct{}
}

func start(t testing.TB, cmd *exec.Cmd) *process {
	t.Helper()
	p := &process{t: t, cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &p.stdout, &p.stderr
	cmd.Env = append(cmd.Environ(), "GORACE=atexit_sleep_ms=0")
	must(t, cmd.Start())
	limit, cancel := context.WithTimeout(context.Background(), processLimit)
	context.AfterFunc(limit, func() { _ = cmd.Process.Kill() })
	go func() {
		_ = cmd.Wait()
		close(p.exited)
	}()
	t.Cleanup(func() {
		cancel()
		<-p.exited
		if log := p.stderr.String(); strings.Contains(log, "DATA RACE") || strings.Contains(log, "panic") {
			t.Errorf("%v:\n%s", cmd.Args, log)
		}
	})
	return p
}

// line is any object that --json prints.
type line struct {
	Type, Path, Cause, Message, Kind string

	Files     int64  `json:"files"`
	Skipped   int64  `json:"files_skipped"`
	Failed    int64  `json:"files_failed"`
	Deleted   int64  `json:"files_deleted"`
	Differing int64  `json:"files_differing"`
	Growing   int64  `json:"files_growing"`
	Bytes     int64  `json:"bytes"`
	BytesSent int64  `json:"bytes_sent"`
	LimitedBy string `json:"limited_by"`
	Transport string
	Works     bool
	RoundTrip float64 `json:"round_trip_seconds"`
	Rate      float64 `json:"bytes_per_second"`
	InFlight  float64 `json:"bandwidth_delay_bytes"`
	Lanes     int
	Seconds   float64
	Paths     []struct {
		Address string
		Share   float64
	}
	Verified bool
	Durable  bool
	Push     *line
}

// result is how a client command ended. Its embedded line is the summary.
type result struct {
	line
	t      testing.TB
	code   int
	lines  []line
	stderr string
}

// wait returns the result of a client that was started with --json.
func (p *process) wait() *result {
	p.t.Helper()
	<-p.exited
	r := &result{t: p.t, code: p.cmd.ProcessState.ExitCode(), stderr: p.stderr.String()}
	for decoder := json.NewDecoder(strings.NewReader(p.stdout.String())); ; {
		var l line
		if err := decoder.Decode(&l); err == io.EOF {
			return r
		} else if err != nil {
			p.t.Fatalf("%v printed bad JSON: %v\n%s", p.cmd.Args, err, p.stdout.String())
		}
		r.lines = append(r.lines, l)
		if l.Type == "summary" {
			r.line = l
		}
	}
}

// want fails the test unless the command ended with code and said each of texts.
func (r *result) want(code int, texts ...string) *result {
	r.t.Helper()
	if r.code != code {
		r.t.Fatalf("exit code %d, want %d\n%s%+v", r.code, code, r.stderr, r.line)
	}
	for _, text := range texts {
		if !strings.Contains(r.stderr, text) {
			r.t.Fatalf("standard error does not say %q:\n%s", text, r.stderr)
		}
	}
	return r
}

func (r *result) ofType(kind string) []line {
	return slices.DeleteFunc(slices.Clone(r.lines), func(l line) bool { return l.Type != kind })
}

// run runs a client command with --json to its end.
func run(t testing.TB, launch launcher, args ...string) *result {
	t.Helper()
	return start(t, launch(append(args, "--json")...)).wait()
}

// server is a running `haul serve`.
type server struct {
	*process
	dir, address, tokenFile string
}

// serve serves dir on a free loopback port, unless flags hold a --listen.
func serve(t testing.TB, launch launcher, dir string, flags ...string) *server {
	t.Helper()
	s := &server{dir: dir, tokenFile: filepath.Join(tempDir(t), "token")}
	args := append([]string{"serve", dir, "--listen", "127.0.0.1:0", "--token-file", s.tokenFile}, flags...)
	s.process = start(t, launch(args...))
	s.awaitListening(t)
	_ = os.Chmod(s.tokenFile, 0o644) // clients may run as another user
	return s
}

func (s *server) awaitListening(t testing.TB) {
	t.Helper()
	eventually(t, "the server listens", func() bool {
		select {
		case <-s.exited:
			t.Fatalf("the server ended: %s", s.stderr.String())
		default:
		}
		banner, err := bufio.NewReader(strings.NewReader(s.stdout.String())).ReadString('\n')
		_, s.address, _ = strings.Cut(strings.TrimSpace(banner), "listening on ")
		return err == nil
	})
}

func (s *server) url(path string) string { return "haul://" + s.address + "/" + path }

// client adds the server's token to a launcher.
func (s *server) client(launch launcher) launcher {
	return func(args ...string) *exec.Cmd { return launch(append(args, "--token-file", s.tokenFile)...) }
}

// eventually waits for a condition that must come true.
func eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(processLimit); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

// route is one of the three ways in which a job can run.
type route string

const (
	push  route = "push"
	pull  route = "pull"
	local route = "local"
)

// eachRoute runs a test for a push, a pull and a local copy, in parallel.
func eachRoute(t *testing.T, test func(t *testing.T, r route)) {
	onRoutes(t, []route{push, pull, local}, test)
}

// onRoutes is eachRoute for a slow test whose logic is also tested on the memory back end.
func onRoutes(t *testing.T, routes []route, test func(t *testing.T, r route)) {
	for _, r := range routes {
		t.Run(string(r), func(t *testing.T) {
			t.Parallel()
			test(t, r)
		})
	}
}

// link is a source and a destination directory as a client names them.
type link struct {
	t      testing.TB
	launch launcher
	// from and to end in a slash. One is a URL unless the route is local.
	from, to string
	server   *server
}

// connect serves one of two directories, as the route needs.
func (r route) connect(t testing.TB, launch launcher, source, dest string, serverFlags ...string) *link {
	t.Helper()
	l := &link{t: t, launch: launch, from: source + "/", to: dest + "/"}
	switch r {
	case push:
		l.server = serve(t, launch, dest, serverFlags...)
		l.to, l.launch = l.server.url(""), l.server.client(launch)
	case pull:
		l.server = serve(t, launch, source, serverFlags...)
		l.from, l.launch = l.server.url(""), l.server.client(launch)
	}
	return l
}

func (l *link) run(args ...string) *result {
	l.t.Helper()
	return run(l.t, l.launch, args...)
}

func (l *link) sync(flags ...string) *result {
	l.t.Helper()
	return l.run(append([]string{"sync", l.from, l.to}, flags...)...)
}
