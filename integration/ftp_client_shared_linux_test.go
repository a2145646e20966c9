package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"haul/internal/lab"
)

// elsewhere launches the client under another host's name.
func (f *foreign) elsewhere(args ...string) *exec.Cmd {
	lab.NeedRoot(f.t)
	cmd := f.launch(args...)
	cmd.Path = "/bin/sh"
	cmd.Args = append([]string{"sh", "-c", `echo elsewhere >/proc/sys/kernel/hostname && exec "$@"`, "sh"}, cmd.Args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUTS}
	return cmd
}

func stagedOnFTP(dir string) []string {
	names, _ := filepath.Glob(dir + "/.haul-*.part")
	return names
}

func TestFTPClientLeavesALiveJobsFilesAlone(t *testing.T) {
	t.Parallel()
	lab.NeedRoot(t)
	// The first job is held before its first rename, so its file is whole and does not change.
	var holding atomic.Bool
	held, proceed := make(chan struct{}), make(chan struct{})
	release := sync.OnceFunc(func() { close(proceed) })
	f := startMockFTP(t, mockFTP{renamesOver: true, answer: func(verb, _ string) string {
		if (verb == "MFMT" || verb == "RNFR") && holding.CompareAndSwap(true, false) {
			close(held)
			<-proceed
		}
		return ""
	}})
	defer release()
	other := tempDir(t)
	write(t, f.near+"/old", []byte("older than a day"))
	write(t, other+"/other", []byte("other"))
	f.settle(f.near)
	f.settle(other)
	holding.Store(true)
	first := start(t, f.launch("sync", "--json", f.near, f.url("")))
	select {
	case <-held:
	case <-first.exited:
		t.Fatal(first.stderr.String())
	}
	staged := stagedOnFTP(f.far)
	if got := run(t, f.elsewhere, "sync", other, f.url("")).want(0); !strings.Contains(fmt.Sprint(got.ofType("notice")), "another host") {
		t.Errorf("the notices are %+v", got.ofType("notice"))
	}
	run(t, f.elsewhere, "sync", f.near, f.url("")).want(0)
	// Not even an old time makes it pass for abandoned.
	must(t, os.Chtimes(staged[0], time.Time{}, time.Now().Add(-72*time.Hour)))
	run(t, f.elsewhere, "sync", other, f.url("")).want(0)
	if now := stagedOnFTP(f.far); !slices.Equal(now, staged) {
		t.Errorf("of %q there is %q", staged, now)
	}
	release()
	first.wait().want(0)
	if left, _ := filepath.Glob(f.far + "/.haul-*"); len(left) > 0 {
		t.Errorf("%q are left", left)
	}
}

func TestFTPClientGivesAStagedFileNoOldTime(t *testing.T) {
	t.Parallel()
	f := foreignVsftpd(t)
	writeCollection(t, f.near+"/flow.pvd", "slow.vtu")
	write(t, f.near+"/slow.vtu", randomBytes(1, 1<<20))
	f.settle(f.near)
	p := start(t, f.launch("sync", "--bwlimit", "100KB/s", f.near, f.url("")))
	eventually(t, "the root has been checked", func() bool { return f.count("SITE CHMOD") > 0 && len(stagedOnFTP(f.far)) == 2 })
	must(t, p.cmd.Process.Kill())
	for _, name := range stagedOnFTP(f.far) {
		if info, err := os.Stat(name); err != nil || time.Since(info.ModTime()) > time.Hour {
			t.Errorf("%s looks abandoned: %v", name, err)
		}
	}
}

func TestFTPClientResumesFromAnotherHost(t *testing.T) {
	t.Parallel()
	lab.NeedRoot(t)
	eachForeign(t, "vsftpd haul", func(t *testing.T, f *foreign) {
		p := f.beginSlowly(push)
		must(t, p.cmd.Process.Kill())
		<-p.exited
		if rerun := run(t, f.elsewhere, "sync", f.near, f.url("")).want(0); rerun.BytesSent > foreignLarge-4<<20 {
			t.Errorf("the rerun sent %d bytes", rerun.BytesSent)
		}
		wantContents(t, f.near, f.far)
	})
}

func TestFTPClientAndAFullServer(t *testing.T) {
	t.Parallel()
	lab.NeedRoot(t)
	const size = 6 << 20
	eachForeign(t, "vsftpd pure-ftpd globus", func(t *testing.T, f *foreign) {
		must(t, syscall.Mount("tmpfs", f.far, "tmpfs", 0, "size=5m"))
		t.Cleanup(func() { must(t, syscall.Unmount(f.far, syscall.MNT_DETACH)) })
		write(t, f.near+"/a large", randomBytes(1, size))
		write(t, f.near+"/sub/small", randomBytes(2, 100_000))
		f.settle(f.near)
		// In one session, the large file has filled the disk before the small one begins.
		if got := f.run("sync", "--lanes", "1", f.near, f.url("")).want(3, "free some space"); got.Failed != 1 || got.Files != 1 {
			t.Errorf("the summary is %+v", got.line)
		}
		f.run("sync", f.near, f.url("")).want(3, "free some space")
		f.run("sync", f.near, f.url("")).want(3, "free some space")
		must(t, syscall.Mount("", f.far, "", syscall.MS_REMOUNT, "size=8m"))
		if rerun := f.run("sync", f.near, f.url("")).want(0); rerun.BytesSent > size/2 {
			t.Errorf("the rerun sent %d bytes", rerun.BytesSent)
		}
		wantContents(t, f.near, f.far)
	})
}

func TestFTPClientNoticesADestinationThatIsRenamed(t *testing.T) {
	t.Parallel()
	for name, disturb := range map[string]func(top string){
		"renamed":            func(top string) { _ = os.Rename(top, top+".old") },
		"made anew":          func(top string) { _ = os.Rename(top, top+".old"); _ = os.MkdirAll(top+"/sub", 0o755) },
		"a directory in it":  func(top string) { _ = os.Rename(top+"/sub", top+".old") },
		"a file is replaced": func(top string) { _ = os.WriteFile(top+"/sub/file", nil, 0o644) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var top atomic.Pointer[string]
			f := startMockFTP(t, mockFTP{hangUp: func(verb string) bool {
				if _, err := os.Stat(*top.Load() + "/sub/file"); verb == "RNTO" && err == nil {
					disturb(*top.Load())
				}
				return false
			}})
			top.Store(new(f.far + "/copy"))
			write(t, f.near+"/sub/file", []byte("data"))
			f.settle(f.near)
			f.run("sync", f.near, f.url("copy")).want(1, "moved or changed")
		})
	}
}

func TestFTPClientDamagesNoSourceThatTheServerShares(t *testing.T) {
	t.Parallel()
	eachForeignRoute(t, "vsftpd haul", func(t *testing.T, f *foreign, r route) {
		for name, c := range map[string]struct{ source, dest string }{
			"same": {"a", "a"}, "destination inside": {"a", "a/b/c"}, "source inside": {"a/b", "a"},
		} {
			top := filepath.Join(f.far, name)
			for _, file := range []string{"a/f", "a/b/f", "a/b/c/f", "a/b/c/only", "a/b/b/f"} {
				write(t, filepath.Join(top, file), []byte(file))
			}
			f.settle(f.far)
			before := snapshot(t, filepath.Join(top, c.source), false)
			from, to := filepath.Join(top, c.source), f.url(name+"/"+c.dest)
			if r == pull {
				from, to = f.url(name+"/"+c.source), filepath.Join(top, c.dest)
			}
			if got := f.run("sync", "--delete", from, to); got.code == 0 && name != "same" {
				t.Errorf("%s: it succeeded", name)
			}
			after := snapshot(t, filepath.Join(top, c.source), false)
			for file, was := range before {
				if after[file] != was {
					t.Errorf("%s: %s has become %q", name, file, after[file])
				}
			}
		}
	})
}
