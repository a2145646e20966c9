package storagetest

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"haul/internal/job"
	"haul/internal/storage"
)

// This file has what a test does to a Memory, as another program would. None of it counts as an operation,
// and what it changes is durable at once. A path that cannot be changed is a mistake in the test, and panics.

// Files maps paths to contents. The path of an empty directory ends in a slash,
// and a symlink has SymlinkTo and its target. Other directories are implied.
type Files map[string]string

// SymlinkTo begins the contents of a symlink in Files.
const SymlinkTo = "-> "

// String shows the start of each file.
func (f Files) String() string {
	var text strings.Builder
	for _, path := range slices.Sorted(maps.Keys(f)) {
		fmt.Fprintf(&text, "\n\t%s: %.24q", path, f[path])
	}
	return text.String()
}

// Visible leaves out haul's own files.
func (f Files) Visible() Files {
	visible := maps.Clone(f)
	maps.DeleteFunc(visible, func(path, _ string) bool { return slices.ContainsFunc(strings.Split(path, "/"), isHidden) })
	return visible
}

// TimeOf returns the modification time that Put gives to a version.
func TimeOf(version int) job.Time {
	return job.Time{Sec: earlier.Sec + 60*int64(version), Nsec: 123_456_789}
}

// Put writes files that look as if they had been written long ago, and returns the Memory.
func (m *Memory) Put(version int, files Files) *Memory {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, path := range slices.Sorted(maps.Keys(files)) {
		if dir, isDir := strings.CutSuffix(path, "/"); isDir {
			must(m.makeDirs(dir))
			continue
		}
		n := m.newNode(job.File)
		if target, isSymlink := strings.CutPrefix(files[path], SymlinkTo); isSymlink {
			n.kind, n.target = job.Symlink, target
		} else {
			n.data, n.synced.data = []byte(files[path]), []byte(files[path])
		}
		n.mode, n.modTime = 0o644, TimeOf(version)
		m.linkLongAgo(path, n)
	}
	return m
}

// Link gives a file a further name.
func (m *Memory) Link(first, name string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.linkLongAgo(name, m.find(first))
}

func (m *Memory) linkLongAgo(path string, n *node) {
	parent, _ := job.Split(path)
	must(m.makeDirs(parent))
	must(m.link(path, n))
	m.find(parent).sync()
	n.changeTime = job.Time{Sec: later.Sec, Nsec: int64(m.nextSerial())}
}

// Remove removes a file, or a directory that is empty.
func (m *Memory) Remove(path string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	must(m.unlink(path))
	parent, _ := job.Split(path)
	m.find(parent).sync()
}

// Describe returns what is at a path, or nil.
func (m *Memory) Describe(path string) *storage.Info {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.find(path).describe(path)
}

// Files returns all that the storage holds, with haul's own files.
func (m *Memory) Files() Files {
	m.mu.Lock()
	defer m.mu.Unlock()
	files := make(Files)
	m.collect(files, ".", m.nodes[rootInode])
	return files
}

func (m *Memory) collect(files Files, path string, n *node) {
	switch {
	case n.kind == job.Symlink:
		files[path] = SymlinkTo + n.target
	case n.kind == job.File:
		files[path] = string(n.data)
	case len(n.names) == 0 && path != ".":
		files[path+"/"] = ""
	}
	for name, id := range n.names {
		m.collect(files, job.Join(path, name), m.nodes[id])
	}
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}
