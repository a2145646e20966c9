package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
)

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"haul": main}) }

// TestScripts runs testdata/script. A script that calls "route" runs three
// times: as a push, as a pull and as a local copy.
func TestScripts(t *testing.T) {
	files, err := filepath.Glob("testdata/script/*.txtar")
	if err != nil {
		t.Fatal(err)
	}
	byRoute := make(map[string][]string)
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		routes := []string{"once"}
		if slices.Contains(strings.Split(string(text), "\n"), "route") {
			routes = []string{"push", "pull", "local"}
		}
		for _, route := range routes {
			byRoute[route] = append(byRoute[route], file)
		}
	}
	for route, files := range byRoute {
		t.Run(route, func(t *testing.T) { testscript.Run(t, scriptParams(route, files)) })
	}
}

func scriptParams(route string, files []string) testscript.Params {
	return testscript.Params{
		Files:              files,
		RequireUniqueNames: true,
		Setup: func(env *testscript.Env) error {
			env.Setenv("ROUTE", route)
			env.Setenv("HAUL_TOKEN_SOCKET", "none") // It keeps the scripts from the host's own server.
			env.Setenv("HOME", filepath.Join(env.WorkDir, "home"))
			env.Setenv("GORACE", "atexit_sleep_ms=0 halt_on_error=1")
			env.Values[serversKey{}] = new([]*exec.Cmd)
			return nil
		},
		Condition: func(name string) (bool, error) {
			switch name {
			case "local":
				return route == name, nil
			case "ipv6":
				listener, err := net.Listen("tcp", "[::1]:0")
				return err == nil && listener.Close() == nil, nil
			}
			return false, fmt.Errorf("unknown condition %q", name)
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"exits":     scriptCommand(2, exitsCommand),
			"serve":     scriptCommand(1, serveCommand),
			"route":     scriptCommand(0, routeCommand),
			"terminate": scriptCommand(0, terminateCommand),
			"holds":     scriptCommand(1, holdsCommand),
			"snapshot":  scriptCommand(1, snapshotCommand),
			"summary":   scriptCommand(1, summaryCommand),
			"write":     scriptCommand(2, writeCommand),
			"fill":      scriptCommand(2, fillCommand),
		},
	}
}

func scriptCommand(minArgs int, run func(*testscript.TestScript, []string)) func(*testscript.TestScript, bool, []string) {
	return func(ts *testscript.TestScript, negated bool, args []string) {
		if negated || len(args) < minArgs {
			ts.Fatalf("this command takes at least %d arguments, and no !", minArgs)
		}
		run(ts, args)
	}
}

// exits CODE PROGRAM ARG... runs a program that must end with that status.
func exitsCommand(ts *testscript.TestScript, args []string) {
	code, err := 0, ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		code, err = exit.ExitCode(), nil
	}
	ts.Check(err)
	if strconv.Itoa(code) != args[0] {
		ts.Fatalf("exit status %d, want %s", code, args[0])
	}
}

// serversKey finds a script's servers, the newest last.
type serversKey struct{}

// serve DIR FLAG... starts a server on a free loopback port, prints its banner,
// and sets $ADDRESS and $URL.
func serveCommand(ts *testscript.TestScript, args []string) {
	cmd := exec.Command("haul", append([]string{"serve", "--listen", "127.0.0.1:0"}, args...)...)
	var log strings.Builder
	cmd.Dir, cmd.Stderr, cmd.Env = ts.MkAbs("."), &log, []string{"PWD=" + ts.MkAbs(".")}
	for _, name := range []string{"HOME", "XDG_CONFIG_HOME", "GORACE", "GOCOVERDIR"} {
		cmd.Env = append(cmd.Env, name+"="+ts.Getenv(name))
	}
	stdout, err := cmd.StdoutPipe()
	ts.Check(err)
	ts.Check(cmd.Start())
	servers := ts.Value(serversKey{}).(*[]*exec.Cmd)
	*servers = append(*servers, cmd)
	ts.Defer(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})

	var banner string
	for lines := bufio.NewScanner(stdout); !strings.Contains(banner, "haul cp"); banner += lines.Text() + "\n" {
		if !lines.Scan() {
			err := cmd.Wait()
			ts.Fatalf("the server ended (%v): %s", err, &log)
		}
	}
	first, _, _ := strings.Cut(banner, "\n")
	_, address, _ := strings.Cut(first, "listening on ")
	ts.Setenv("ADDRESS", address)
	ts.Setenv("URL", "haul://"+address)
	fmt.Fprint(ts.Stdout(), banner)
}

// route sets $FROM and $TO, which both stand for the working directory. One is
// a URL unless the route is local.
func routeCommand(ts *testscript.TestScript, _ []string) {
	ts.Setenv("FROM", ".")
	ts.Setenv("TO", ".")
	if remote, ok := map[string]string{"push": "TO", "pull": "FROM"}[ts.Getenv("ROUTE")]; ok {
		serveCommand(ts, []string{"."})
		ts.Setenv(remote, ts.Getenv("URL"))
	}
}

// terminate sends SIGTERM to the newest server, which must exit with 0, and prints its log.
func terminateCommand(ts *testscript.TestScript, _ []string) {
	servers := *ts.Value(serversKey{}).(*[]*exec.Cmd)
	cmd := servers[len(servers)-1]
	ts.Check(cmd.Process.Signal(syscall.SIGTERM))
	err := cmd.Wait()
	fmt.Fprint(ts.Stderr(), cmd.Stderr)
	ts.Check(err)
}

func walkScriptDir(ts *testscript.TestScript, dir string, visit func(name string, info fs.FileInfo)) {
	top := ts.MkAbs(dir)
	ts.Check(filepath.Walk(top, func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			visit(strings.TrimPrefix(path[len(top):], "/"), info)
		}
		return err
	}))
}

// holds DIR NAME... asserts all that lies below DIR. As in ls -F, a directory
// ends in / and a symlink in @.
func holdsCommand(ts *testscript.TestScript, args []string) {
	var got []string
	walkScriptDir(ts, args[0], func(name string, info fs.FileInfo) {
		if name != "" {
			got = append(got, name+map[fs.FileMode]string{fs.ModeDir: "/", fs.ModeSymlink: "@"}[info.Mode().Type()])
		} else if !info.IsDir() {
			ts.Fatalf("%s is not a directory", args[0])
		}
	})
	slices.Sort(got)
	if want := slices.Sorted(slices.Values(args[1:])); !slices.Equal(got, want) {
		ts.Fatalf("%s holds %q, want %q", args[0], got, want)
	}
}

// snapshot DIR prints each name with its mode, time and contents.
func snapshotCommand(ts *testscript.TestScript, args []string) {
	walkScriptDir(ts, args[0], func(name string, info fs.FileInfo) {
		path := ts.MkAbs(filepath.Join(args[0], name))
		contents, _ := os.Readlink(path)
		if info.Mode().IsRegular() {
			contents = ts.ReadFile(path)
		}
		fmt.Fprintf(ts.Stdout(), "%q %v %d %q\n", name, info.Mode(), info.ModTime().UnixNano(), contents)
	})
}

// summary FIELD=VALUE... asserts that standard output is one typed JSON object
// a line, and that the last is a summary with these values.
func summaryCommand(ts *testscript.TestScript, args []string) {
	var last map[string]json.RawMessage
	for line := range strings.Lines(ts.ReadFile("stdout")) {
		last = nil
		if err := json.Unmarshal([]byte(line), &last); err != nil || last["type"] == nil {
			ts.Fatalf("not an object with a type (%v): %s", err, line)
		}
	}
	for _, arg := range append([]string{"type=summary"}, args...) {
		field, want, _ := strings.Cut(arg, "=")
		if got := strings.Trim(string(last[field]), `"`); got != want {
			ts.Fatalf("%s is %q, want %q", field, got, want)
		}
	}
}

// write FILE TEXT [DATE] makes a file. FILE and TEXT may hold Go's escapes.
func writeCommand(ts *testscript.TestScript, args []string) {
	unescape := func(s string) string {
		s, err := strconv.Unquote(`"` + s + `"`)
		ts.Check(err)
		return s
	}
	path := ts.MkAbs(unescape(args[0]))
	ts.Check(os.MkdirAll(filepath.Dir(path), 0o755))
	ts.Check(os.WriteFile(path, []byte(unescape(args[1])), 0o644))
	if len(args) > 2 {
		date, err := time.Parse(time.DateOnly, args[2])
		ts.Check(err)
		ts.Check(os.Chtimes(path, date, date))
	}
}

// fill DIR N makes empty files named 1 to N.
func fillCommand(ts *testscript.TestScript, args []string) {
	n, err := strconv.Atoi(args[1])
	ts.Check(err)
	for i := range n {
		writeCommand(ts, []string{filepath.Join(args[0], strconv.Itoa(i+1)), ""})
	}
}
