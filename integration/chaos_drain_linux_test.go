package integration

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// chaosBackups is where a drain keeps the versions that it replaces.
const chaosBackups = "haul-backup"

// chaosLogs are appended to, and made again once they have been drained.
var chaosLogs = []string{"run.log", "data/probe.log"}

// fileVersion is what a file or symlink once held. The name is only for messages.
type fileVersion struct {
	name string
	data []byte
}

func isBackup(name string) bool {
	return name == chaosBackups || strings.HasPrefix(name, chaosBackups+"/")
}

// readVersions returns all files and symlinks in some trees, under hidden names too.
func (c *chaosTrees) readVersions(tops ...string) (versions []fileVersion) {
	for _, top := range slices.DeleteFunc(tops, func(top string) bool { return top == "" }) {
		must(c.t, filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			var data []byte
			if entry.Type().IsRegular() {
				data, err = os.ReadFile(path)
			} else {
				var target string
				target, err = os.Readlink(path)
				data = fmt.Appendf(nil, "a symlink to %q", target)
			}
			versions = append(versions, fileVersion{path, data})
			return err
		}))
	}
	return versions
}

// logLine is like no other, so that its loss shows.
func (c *chaosTrees) logLine() []byte { return fmt.Appendf(nil, "step %016x\n", c.Uint64()) }

// wrote notes a new version in the source, which may arrive and must not be lost.
func (c *chaosTrees) wrote(name string, data []byte) {
	c.precious = append(c.precious, fileVersion{name, data})
	c.allow(name, describeFile(data))
}

// writeAgain is a writer that destroys nothing itself. It may run beside a job.
func (c *chaosTrees) writeAgain() {
	for _, name := range chaosLogs {
		c.appendTo(name)
	}
	for _, name := range c.large {
		data, scratch := slices.Concat(c.logLine(), randomBytes(0, c.IntN(3<<19))), filepath.Join(c.t.TempDir(), "new")
		write(c.t, scratch, data)
		must(c.t, os.Chtimes(scratch, time.Time{}, c.tick()))
		if err := os.Link(scratch, filepath.Join(c.source, name)); !errors.Is(err, fs.ErrExist) {
			must(c.t, err)
			c.wrote(name, data)
		}
		must(c.t, os.Remove(scratch))
	}
}

func (c *chaosTrees) appendTo(name string) {
	must(c.t, os.MkdirAll(filepath.Dir(filepath.Join(c.source, name)), 0o755))
	f, err := os.OpenFile(filepath.Join(c.source, name), os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o644)
	must(c.t, err)
	defer f.Close()
	data, err := io.ReadAll(f)
	must(c.t, err)
	c.allow(name, describeFile(data)) // a job may see it empty
	line := c.logLine()
	_, err = f.Write(line)
	must(c.t, err)
	c.wrote(name, append(data, line...))
}

// writeBetweenRuns also writes the sets again, once all of the last ones have gone.
func (c *chaosTrees) writeBetweenRuns() {
	c.writeAgain()
	if dir := filepath.Join(c.source, chaosSetDir); len(c.outputs) > 0 && len(c.readVersions(dir)) == 0 {
		c.nextOutput().save(c.t, dir)
		c.precious = append(c.precious, c.readVersions(dir)...)
	}
	c.fresh = snapshot(c.t, c.source, false)
}

// wantNothingLost looks for each version that ever was, whole or as the beginning
// of a later one. No process may be at work on a source.
func (c *chaosTrees) wantNothingLost() {
	c.t.Helper()
	held := c.readVersions(c.source, c.rivalSource, c.dest)
	for _, v := range c.precious {
		if !slices.ContainsFunc(held, func(h fileVersion) bool { return bytes.HasPrefix(h.data, v.data) }) {
			c.t.Fatalf("a version of %q is lost: [%s], which begins %.30q", v.name, describeFile(v.data), v.data)
		}
	}
}

// wantDrained checks that what the source had as the job began is under its names at the destination, and only there.
func (c *chaosTrees) wantDrained() {
	c.t.Helper()
	seen := c.wantSound()
	for name, is := range c.fresh {
		if seen[name] != is && !isSetAside(name) {
			c.t.Fatalf("%q is [%s], want [%s]", name, seen[name], is)
		}
	}
	for name := range seen {
		if c.isStaged(name) {
			c.t.Fatalf("%q was left behind", name)
		}
	}
	for name, is := range snapshot(c.t, c.source, false) {
		if strings.HasPrefix(is, "-") {
			c.t.Fatalf("%q is still in the source", name)
		}
	}
	c.wantNothingLost()
}

// isSetAside tells a source file that a drain had renamed for its last check when it died.
func isSetAside(name string) bool { return strings.HasPrefix(filepath.Base(name), ".haul-removing-") }
