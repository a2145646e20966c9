package main

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// layers orders the packages from the top down. A package may import its own layer and those below.
// A name also stands for the packages below it, unless one of those is listed itself.
var layers = [][]string{
	{"cmd", "internal/ui", "internal/rsync"},
	{"client", "server", "perf"},
	{"internal/detach"},
	{"internal/run", "internal/replicate", "internal/backends"},
	{"internal/remote", "internal/sshlaunch", "internal/ftp", "internal/door", "internal/worker", "internal/config"},
	{"internal/queue", "internal/derived", "internal/sets", "internal/shard", "internal/settle", "internal/sums", "internal/record", "internal/access", "internal/wildcard", "internal/fileops"},
	{
		"internal/engine", "internal/overlap", "internal/recheck", "internal/listing", "internal/extras", "internal/reorder",
		"internal/compare", "internal/hardlink", "internal/reuse", "internal/report", "internal/room",
	},
	{"internal/session", "internal/rpc", "internal/storage", "internal/host", "internal/ftp/ftpwire"},
	{"internal/transport", "internal/wire"},
	{"pipeline", "zerocopy", "negotiate", "fileset", "prefork"},
	{
		"internal/job", "internal/ranges", "internal/spill", "internal/filter", "internal/auth", "internal/async", "internal/retry",
		"internal/takeover", "internal/chmod", "internal/units", "internal/wording",
	},
}

// layerOf returns the index of a package's layer, or -1 if it has none.
func layerOf(name string) int {
	for {
		if layer := slices.IndexFunc(layers, func(names []string) bool { return slices.Contains(names, name) }); layer >= 0 {
			return layer
		}
		end := strings.LastIndexByte(name, '/')
		if end < 0 {
			return -1
		}
		name = name[:end]
	}
}

// isForTests reports whether a package is outside the product. The linter says who may import those.
func isForTests(name string) bool {
	return strings.HasPrefix(name, "internal/lab") || strings.HasPrefix(name, "integration")
}

func TestImportsRunOneWay(t *testing.T) {
	listing, err := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "haul/...").Output()
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(listing)) {
		paths := strings.Fields(line)
		name := strings.TrimPrefix(paths[0], "haul/")
		if isForTests(name) {
			continue
		}
		if layerOf(name) < 0 {
			t.Errorf("%s is in no layer", name)
		}
		for _, path := range paths[1:] {
			imported, isOurs := strings.CutPrefix(path, "haul/")
			if isOurs && !isForTests(imported) && layerOf(imported) < layerOf(name) {
				t.Errorf("%s imports %s, which is in a higher layer", name, imported)
			}
		}
	}
}
