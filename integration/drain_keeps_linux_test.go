package integration

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"haul/internal/lab/faultfs"
)

// textsBelow returns the contents of all files in a tree, sorted.
func textsBelow(t *testing.T, top string) (texts []string) {
	must(t, filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			var data []byte
			data, err = os.ReadFile(path)
			texts = append(texts, string(data))
		}
		return err
	}))
	slices.Sort(texts)
	return texts
}

func wantTexts(t *testing.T, top string, want ...string) {
	t.Helper()
	if got := textsBelow(t, top); !slices.Equal(got, want) {
		t.Errorf("%s holds %q, want %q", top, got, want)
	}
}

func TestAWatchThatDrainsKeepsEachVersionOfALog(t *testing.T) {
	t.Parallel()
	source, dest := tempDir(t), tempDir(t)
	job := push.connect(t, direct, source, dest).startWatch("--settle", "0", "--remove-source-files")
	var steps []string
	for i := range 3 {
		steps = append(steps, fmt.Sprint("step ", i))
		next := tempDir(t) + "/log"
		write(t, next, []byte(steps[i]))
		must(t, os.Rename(next, source+"/log"))
		eventually(t, "the log is drained", func() bool {
			entries, _ := os.ReadDir(source)
			return len(entries) == 0
		})
	}
	job.endWatch()
	wantTexts(t, dest, steps...)
}

func TestEachCopyOfAPlanKeepsWhatWasDrainedBefore(t *testing.T) {
	t.Parallel()
	r := newPlanRig(t, nil)
	r.write("", "")
	for _, text := range []string{"first", "second"} {
		write(t, r.source+"/log", []byte(text))
		r.begin("--remove-source-files").wait().want(0)
	}
	for host := range r.hosts {
		wantTexts(t, r.copyAt(host), "first", "second")
	}
}

func TestAnOldVersionIsKeptOnAnyStorageOrStays(t *testing.T) {
	t.Parallel()
	noLinks := storageFailing(faultfs.OpLink, syscall.EPERM, func(string) bool { return true })
	for name, c := range map[string]struct {
		faults faultfs.Faults
		flags  func(t *testing.T) (flags []string, backups string)
		code   int
	}{
		"without hard links": {faults: noLinks},
		"on another file system": {flags: func(t *testing.T) ([]string, string) {
			dir := tempDir(t)
			return []string{"--backup-dir", dir}, dir
		}},
		"where the backup cannot be flushed": {code: 3, faults: storageFailing(faultfs.OpFsyncDir, syscall.EIO, func(path string) bool {
			return strings.HasSuffix(path, "Z/deep")
		})},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			source, dest := tempDir(t), tempDir(t)
			write(t, source+"/deep/log", []byte("new"))
			write(t, dest+"/deep/log", []byte("old"))
			flags, backups := []string(nil), dest+"/haul-backup"
			if c.flags != nil {
				flags, backups = c.flags(t)
			}
			local.connect(t, direct, source, faultfs.Mount(t, dest, c.faults)).sync(append(flags, "--remove-source-files")...).want(c.code)
			if c.code != 0 {
				wantTexts(t, source, "new")
				wantTexts(t, dest+"/deep", "old")
				return
			}
			wantTexts(t, dest+"/deep", "new")
			wantTexts(t, backups, "old")
		})
	}
}

func TestAWatchDrainsSharedStorageOnlyWithASettleTime(t *testing.T) {
	t.Parallel()
	eachRoute(t, func(t *testing.T, r route) {
		source, dest := tempDir(t), tempDir(t)
		write(t, source+"/output", []byte("data"))
		l := r.connect(t, direct, fuseView(t, source), dest)
		l.sync("--watch", "--remove-source-files").want(2, "open for writing", "--settle")
		wantTexts(t, dest)
		job := l.startWatch("--settle", "0", "--remove-source-files")
		eventually(t, "the file is drained", func() bool { return strings.Contains(job.stdout.String(), `"files_removed":1`) })
		job.endWatch()
		wantTexts(t, dest, "data")
	})
}

func TestARemovalThatIsKilledIsFinishedUnderTheRightName(t *testing.T) {
	t.Parallel()
	source, dest := tempDir(t), tempDir(t)
	write(t, source+"/deep/output", []byte("data"))
	gate := newStorageGate(t)
	view := faultfs.Mount(t, source, faultfs.Faults{Before: func(op faultfs.Op, path string) syscall.Errno {
		if op != faultfs.OpRemove || !strings.Contains(path, ".haul-removing-") {
			return 0
		}
		gate.hold()
		return syscall.EIO
	}})
	job := start(t, direct("sync", "--remove-source-files", view, dest))
	gate.await(job)
	must(t, job.cmd.Process.Kill())
	gate.open()
	<-job.exited

	// Only its name tells where the file belongs once its copy has gone.
	must(t, os.Remove(dest+"/deep/output"))
	run(t, direct, "sync", "--remove-source-files", source, dest).want(0)
	wantFiles(t, dest+"/deep", "output")
	wantTexts(t, source)
}
