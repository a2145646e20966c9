package integration

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// randomBytes is incompressible and the same for the same seed.
func randomBytes(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

// write makes a file that anyone can read, and the directories above it.
func write(t testing.TB, path string, data []byte) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, data, 0o644))
}

// snapshot describes each name in a tree: its type and content and, if exact,
// its mode, its time and the first name of the same file.
func snapshot(t testing.TB, top string, exact bool) map[string]string {
	t.Helper()
	tree := make(map[string]string)
	firstNames := make(map[uint64]string)
	must(t, filepath.Walk(top, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		name, _ := filepath.Rel(top, path)
		description := info.Mode().Type().String()
		if info.Mode().IsRegular() {
			var data []byte
			data, err = os.ReadFile(path)
			description += fmt.Sprintf(" %d bytes %.8x", len(data), sha256.Sum256(data))
		} else if info.Mode()&fs.ModeSymlink != 0 {
			var target string
			target, err = os.Readlink(path)
			description += fmt.Sprintf(" -> %q", target)
		}
		if exact {
			description += fmt.Sprint(" ", info.Mode(), " ", info.ModTime().UnixNano())
			inode := info.Sys().(*syscall.Stat_t).Ino
			if first, ok := firstNames[inode]; ok && info.Mode().IsRegular() {
				description += fmt.Sprintf(" = %q", first)
			} else {
				firstNames[inode] = name
			}
		}
		tree[name] = description
		return err
	}))
	return tree
}

func wantSnapshot(t testing.TB, got, want map[string]string) {
	t.Helper()
	all := maps.Clone(got)
	maps.Copy(all, want)
	var differences []string
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if got[name] != want[name] {
			differences = append(differences, fmt.Sprintf("%q: got [%s], want [%s]", name, got[name], want[name]))
		}
	}
	if len(differences) > 0 {
		t.Fatalf("%d names differ:\n%s", len(differences), strings.Join(differences[:min(len(differences), 20)], "\n"))
	}
}

// wantMirror compares names, contents, modes, times and hard links. A staged
// file that was left behind is a difference too.
func wantMirror(t testing.TB, source, dest string) {
	t.Helper()
	wantSnapshot(t, snapshot(t, dest, true), snapshot(t, source, true))
}

// wantContents compares only names and contents.
func wantContents(t testing.TB, source, dest string) {
	t.Helper()
	wantSnapshot(t, snapshot(t, dest, false), snapshot(t, source, false))
}
