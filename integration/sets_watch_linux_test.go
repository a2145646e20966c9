package integration

import (
	byteorder "encoding/binary"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// output is one version of a simulation's files: a VTK series whose steps share
// a mesh, and a Sidre dump.
type output struct {
	contents map[string]string
	// names has what each root names, at any depth.
	names map[string][]string
}

var outputDirs = []string{".", "dump", "step0", "step1"}

const outputPieces = 12

// newOutput marks each member with its version, and so each root unless sameRoots.
func newOutput(version, pieces int, sameRoots bool) *output {
	o := &output{contents: make(map[string]string), names: make(map[string][]string)}
	member := func(name string, roots ...string) {
		o.contents[name] = strings.Repeat(fmt.Sprintln(name, "of version", version), 50+version)
		for _, root := range roots {
			o.names[root] = append(o.names[root], name)
		}
	}
	mark := strings.Repeat("\n", version)
	if sameRoots {
		mark = ""
	}
	var steps string
	for _, step := range outputDirs[2:] {
		root, sources := step+"/data.pvtu", `<Piece Source="../mesh.vtu"/>`
		member("mesh.vtu", root, "flow.pvd")
		for i := range pieces {
			member(fmt.Sprintf("%s/p%d.vtu", step, i), root, "flow.pvd")
			sources += fmt.Sprintf(`<Piece Source="p%d.vtu"/>`, i)
		}
		member(root, "flow.pvd")
		o.contents[root] = `<VTKFile type="PUnstructuredGrid"><PUnstructuredGrid>` + sources + `</PUnstructuredGrid></VTKFile>` + mark
		steps += `<DataSet file="` + root + `"/>`
	}
	o.contents["flow.pvd"] = `<VTKFile type="Collection"><Collection>` + steps + `</Collection></VTKFile>` + mark
	for i := range pieces {
		member(fmt.Sprintf("dump/d_%07d.json", i), "dump.root")
	}
	o.contents["dump.root"] = fmt.Sprintf(`{"number_of_files":%d,"file_pattern":"dump/d_%%07d.json","number_of_trees":%[1]d,`+
		`"tree_pattern":"datagroup_%%07d","protocol":{"name":"json","version":"0.0"}}`, pieces) + mark
	return o
}

// save gives files times that follow from their contents, so that equal ones are skipped.
func (o *output) save(t testing.TB, top string) {
	t.Helper()
	for name := range readOutput(t, top) {
		must(t, os.Remove(filepath.Join(top, name)))
	}
	for name, text := range o.contents {
		write(t, filepath.Join(top, name), []byte(text))
		must(t, os.Chtimes(filepath.Join(top, name), time.Time{}, storageLongAgo.Add(time.Duration(len(text))*time.Minute)))
	}
}

// readOutput returns the files that a reader can see.
func readOutput(t testing.TB, top string) map[string]string {
	t.Helper()
	seen := make(map[string]string)
	for _, dir := range outputDirs {
		must(t, os.MkdirAll(filepath.Join(top, dir), 0o755))
		entries, err := os.ReadDir(filepath.Join(top, dir))
		must(t, err)
		for _, entry := range entries {
			if name := path.Join(dir, entry.Name()); !entry.IsDir() && !storageIsStaged(name) {
				text, err := os.ReadFile(filepath.Join(top, name))
				must(t, err)
				seen[name] = string(text)
			}
		}
	}
	return seen
}

// orphan returns a root that stands without the members of any version that has it.
func orphan(seen map[string]string, versions ...*output) string {
	for root := range versions[0].names {
		text, stands := seen[root]
		if stands && !slices.ContainsFunc(versions, func(o *output) bool {
			return o.contents[root] == text && !slices.ContainsFunc(o.names[root], func(name string) bool { return seen[name] != o.contents[name] })
		}) {
			return root
		}
	}
	return ""
}

// watcher follows every change of a name at a destination, in the kernel's order,
// and so sees each state that a reader could.
type watcher struct {
	t      testing.TB
	top    string
	events *os.File
	dirs   map[uint32]string
	seen   map[string]string
	// versions may stand there. The first is the one that arrives.
	versions []*output
	changes  int
}

func watch(t testing.TB, top string, versions ...*output) *watcher {
	t.Helper()
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	must(t, err)
	w := &watcher{t: t, top: top, events: os.NewFile(uintptr(fd), "inotify"), dirs: make(map[uint32]string), seen: readOutput(t, top), versions: versions}
	t.Cleanup(func() { w.events.Close() })
	for _, dir := range outputDirs {
		id, err := unix.InotifyAddWatch(fd, filepath.Join(top, dir), unix.IN_CREATE|unix.IN_DELETE|unix.IN_MOVE)
		must(t, err)
		w.dirs[uint32(id)] = dir
	}
	return w
}

// poll takes the changes so far, and fails the test at one that leaves a root without its members.
func (w *watcher) poll() {
	w.t.Helper()
	buffer := make([]byte, 1<<20)
	raw, err := w.events.SyscallConn()
	must(w.t, err)
	var n int
	must(w.t, raw.Control(func(fd uintptr) { n, _ = unix.Read(int(fd), buffer) }))
	for rest := buffer[:max(n, 0)]; len(rest) > 0; {
		id, mask, end := byteorder.NativeEndian.Uint32(rest), byteorder.NativeEndian.Uint32(rest[4:]), unix.SizeofInotifyEvent+byteorder.NativeEndian.Uint32(rest[12:])
		name := path.Join(w.dirs[id], strings.TrimRight(string(rest[unix.SizeofInotifyEvent:end]), "\x00"))
		rest = rest[end:]
		if storageIsStaged(name) || mask&(unix.IN_ISDIR|unix.IN_IGNORED) != 0 {
			continue
		}
		w.changes++
		if mask&(unix.IN_MOVED_TO|unix.IN_CREATE) != 0 {
			w.seen[name] = w.versions[0].contents[name]
		} else {
			delete(w.seen, name)
		}
		if root := orphan(w.seen, w.versions...); root != "" {
			w.t.Fatalf("after change %d, to %s, %s stands without its own members", w.changes, name, root)
		}
	}
}

// finish also checks that the watcher has missed nothing. No process may be at work.
func (w *watcher) finish() {
	w.t.Helper()
	w.poll()
	if !maps.Equal(w.seen, readOutput(w.t, w.top)) {
		w.t.Fatalf("the destination is not what its %d changes made it", w.changes)
	}
}
