package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestAProgramOfAnotherModuleCopiesASet(t *testing.T) {
	t.Parallel()
	repository, err := filepath.Abs("..")
	must(t, err)
	module, source := tempDir(t), tempDir(t)
	for name, from := range map[string]string{"main.go": "testdata/copyset.go.txt", "go.mod": "../go.mod", "go.sum": "../go.sum"} {
		text, err := os.ReadFile(from)
		must(t, err)
		if name == "go.mod" { // with haul's own requirements, as `go mod tidy` would leave it
			text = fmt.Appendf(nil, "%s\nrequire haul v0.0.0\nreplace haul => %q\n", strings.Replace(string(text), "module haul", "module example.org/copyset", 1), repository)
		}
		write(t, filepath.Join(module, name), text)
	}
	o, s := newOutput(1, 2, false), serve(t, direct, tempDir(t))
	o.save(t, source)
	program := exec.Command("go", "run", raceFlag(), ".", s.tokenFile, source+"/dump.root", s.url("sets/"))
	program.Dir = module
	if said := printed(t, program); said != "3 true" {
		t.Errorf("it says %q", said)
	}
	if seen := readOutput(t, s.dir+"/sets"); len(seen) != 3 || orphan(seen, o) != "" {
		t.Errorf("the server has %v", seen)
	}
}
