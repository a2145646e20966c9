//go:build linux

package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"haul/internal/lab"
)

// diskDir returns a directory on a disk, which must end up empty.
func diskDir(t *testing.T) string {
	t.Helper()
	const parent = "/var/tmp"
	if err := checkDisk(parent); err != nil {
		t.Skip(err)
	}
	dir, err := makeOpenDir(parent)
	check(t, err)
	t.Cleanup(func() { check(t, os.Remove(dir)) })
	return dir
}

// bytesFetched reads a file, and returns how much of it had to come from the disk.
func bytesFetched(t *testing.T, path string) int64 {
	t.Helper()
	var before, after unix.Rusage
	check(t, unix.Getrusage(unix.RUSAGE_SELF, &before))
	_, err := os.ReadFile(path)
	check(t, err)
	check(t, unix.Getrusage(unix.RUSAGE_SELF, &after))
	return (after.Inblock - before.Inblock) * 512
}

func TestAColdSourceComesFromTheDiskInEachRun(t *testing.T) {
	rows, err := chooseRows([]string{"copy/small:1/cold"}, "", "cp")
	check(t, err)
	runner, err := newRunner(options{memoryDir: t.TempDir(), diskDir: diskDir(t)}, rows, io.Discard)
	check(t, err)
	defer func() { check(t, runner.close()) }()
	src, err := runner.writeSource(t.Context(), rows[0])
	check(t, err)
	_, size := lab.Small(1).Size()
	for run := range 2 {
		check(t, prepareDisk(runConfig{row: rows[0], src: src}))
		if fetched := bytesFetched(t, filepath.Join(src, "step000", "rank000000.dat")); fetched < size {
			t.Errorf("run %d fetched %d of %d bytes", run, fetched, size)
		}
	}
}

// The programs here are scripts that note their turn. Those for haul stand for two builds with the same name.
func TestALocalCopyTakesTurnsWithAnOldHaulAndCp(t *testing.T) {
	turns := filepath.Join(t.TempDir(), "turns")
	script := func(name, turn, command string) string {
		path := filepath.Join(t.TempDir(), name)
		check(t, os.WriteFile(path, []byte("#!/bin/sh\necho "+turn+" >>'"+turns+"'\n"+command), 0o755))
		return path
	}
	const copying = `cp -R "$2." "$3"`
	t.Setenv("PATH", filepath.Dir(script("sync", "sync", ""))+":"+os.Getenv("PATH"))
	out, err := bench(t, "-disk", diskDir(t), "-haul", script("haul", "new", copying), "-old", script("haul", "old", copying), "copy/small:5/cold")
	check(t, err)
	wantLines(t, out, `cold +haul +\d.* -$`, `cold +old-haul +\d.* - +[\d.]+x$`, `cold +cp +\d.* - +[\d.]+x$`)
	noted, err := os.ReadFile(turns)
	check(t, err)
	if got := strings.Join(strings.Fields(string(noted)), " "); got != "new old sync" {
		t.Errorf("the turns were: %s", got)
	}
}
