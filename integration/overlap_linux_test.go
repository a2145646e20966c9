package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"haul/internal/lab"
	"haul/internal/lab/faultfs"
)

// view shows a directory under another name, by a route that inode numbers or ".." do not reveal.
type view func(t *testing.T, dir string) string

func bindMount(t *testing.T, dir string) string {
	at := tempDir(t)
	bindMountAt(t, dir, at)
	return at
}

func bindMountAt(t *testing.T, dir, at string) {
	lab.NeedRoot(t)
	must(t, syscall.Mount(dir, at, "", syscall.MS_BIND, ""))
	t.Cleanup(func() { must(t, syscall.Unmount(at, syscall.MNT_DETACH)) })
}

func fuseView(t *testing.T, dir string) string { return faultfs.Mount(t, dir, faultfs.Faults{}) }

// rcloneView invents inode numbers, answers lookups from listings that it keeps, and passes new files on late.
func rcloneView(t *testing.T, dir string) string {
	lab.NeedRoot(t)
	lab.NeedProgram(t, "rclone")
	lab.NeedProgram(t, "fusermount3")
	at, home := tempDir(t), tempDir(t)
	cmd := exec.Command("rclone", "mount", dir, at, "--vfs-cache-mode", "writes", "--cache-dir", home, "--config", home+"/none")
	start(t, cmd)
	t.Cleanup(func() { _ = syscall.Unmount(at, syscall.MNT_DETACH) })
	eventually(t, "rclone has mounted", func() bool {
		entries, _ := os.ReadDir(at)
		return len(entries) > 0
	})
	return at
}

func writeTree(t *testing.T, top string, files map[string]string) {
	for name, text := range files {
		write(t, filepath.Join(top, name), []byte(text))
		must(t, os.Chtimes(filepath.Join(top, name), time.Time{}, time.Unix(1e9, int64(len(text)))))
	}
}

func wantTree(t *testing.T, top string, files map[string]string) {
	t.Helper()
	for name, text := range files {
		if got, err := os.ReadFile(filepath.Join(top, name)); err != nil || string(got) != text {
			t.Errorf("%s holds %q (%v), want %q", name, got, err, text)
		}
	}
}

func TestAJobNeverDamagesASourceThatItReachesByAnotherRoute(t *testing.T) {
	t.Parallel()
	// The view is of the whole tree or of "in", and is the source or the destination. The other end is the tree.
	cases := map[string]struct {
		of       string
		isSource bool
		flags    []string
	}{
		"the destination lies in the source": {"in", false, nil},
		"the source lies in the destination": {"in", true, []string{"--delete"}},
		"draining into a view of itself":     {".", false, []string{"--remove-source-files"}},
		"draining a view into itself":        {".", true, []string{"--remove-source-files"}},
	}
	views := map[string]struct {
		view   view
		routes []route
	}{"bind": {bindMount, []route{local, push}}, "fuse": {fuseView, []route{local, pull}}, "rclone": {rcloneView, []route{local}}}
	for viewName, v := range views {
		for name, c := range cases {
			for _, r := range v.routes {
				t.Run(viewName+"/"+name+"/"+string(r), func(t *testing.T) {
					t.Parallel()
					tree, files := tempDir(t), map[string]string{"f": "top", "in/f": "only copy", "in/g": "another only copy"}
					writeTree(t, tree, files)
					source, dest := tree, v.view(t, filepath.Join(tree, c.of))
					if c.isSource {
						source, dest = dest, source
					}
					if c.isSource && c.of != "." && viewName != "bind" {
						delete(files, "f") // It is no part of the source, and may be replaced before the job comes to the overlap.
					}
					r.connect(t, direct, source, dest).sync(c.flags...).want(2, "one lies inside the other")
					wantTree(t, tree, files)
				})
			}
		}
	}
}

func TestOverlapsOfOtherShapesAreFound(t *testing.T) {
	t.Parallel()
	files := map[string]string{"a/b/f": "only copy", "a/b/set.visit": "f\nb/f\n", "a/b/b/f": "a member", "src/f": "another file"}
	for name, c := range map[string]struct {
		code int
		args func(t *testing.T, tree string) []string
	}{
		"a source that is a view, deep in the destination, is replaced": {2, func(t *testing.T, tree string) []string {
			write(t, tree+"/a/b/a/b/f", []byte("would replace it"))
			return []string{"sync", bindMount(t, tree+"/a/b"), tree}
		}},
		"a mount inside the source shows a part of the destination": {2, func(t *testing.T, tree string) []string {
			must(t, os.Mkdir(tree+"/src/mount", 0o755))
			bindMountAt(t, tree+"/a/b/b", tree+"/src/mount")
			return []string{"sync", "--delete", tree + "/src", tree + "/a"}
		}},
		"cp -r into a view of a directory in the source": {2, func(t *testing.T, tree string) []string {
			return []string{"cp", "-r", tree + "/a", fuseView(t, tree+"/a/b")}
		}},
		"a set is copied into a view of a directory of its own": {3, func(t *testing.T, tree string) []string {
			return []string{"cp", "--set", fuseView(t, tree+"/a") + "/b/set.visit", tree + "/a/b/b"}
		}},
		"one file is drained onto itself": {3, func(t *testing.T, tree string) []string {
			return []string{"cp", "--remove-source-files", tree + "/a/b/b/f", rcloneView(t, tree+"/a/b/b") + "/"}
		}},
		"a listed file lies where another would go": {3, func(t *testing.T, tree string) []string {
			list := tempDir(t) + "/list"
			write(t, list, []byte("f\nb/f\n"))
			return []string{"sync", "--files-from", list, tree + "/a/b", fuseView(t, tree+"/a/b/b")}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tree := tempDir(t)
			writeTree(t, tree, files)
			run(t, direct, c.args(t, tree)...).want(c.code)
			wantTree(t, tree, files)
		})
	}
}

func TestTwoServersOnOneDirectoryAreFoundOut(t *testing.T) {
	t.Parallel()
	for _, flags := range [][]string{nil, {"--relay"}} {
		tree, files := tempDir(t), map[string]string{"f": "top", "in/f": "only copy"}
		writeTree(t, tree, files)
		from, to := serve(t, direct, tree, "--peer", "127.0.0.1"), serve(t, direct, fuseView(t, tree+"/in"))
		pairOf(t, from, to, direct).sync(flags...).want(2, "one lies inside the other")
		wantTree(t, tree, files)
	}
}

// A copy of the source inside the destination resembles it, and must not be taken for it.
func TestALookAlikeIsNoOverlap(t *testing.T) {
	t.Parallel()
	eachRoute(t, func(t *testing.T, r route) {
		source, dest := tempDir(t), tempDir(t)
		writeTree(t, source, map[string]string{"f": "new", "sub/f": "new too", "sub/sub/f": "and this"})
		writeTree(t, dest, map[string]string{"f": "o", "sub/f": "o", "sub/sub/f": "o", "old/f": "new", "old/sub/f": "new too"})
		r.connect(t, direct, fuseView(t, source), dest).sync("--delete").want(0)
		wantContents(t, source, dest)
	})
}

func TestAJobWhoseDestinationIsRenamedFails(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		moved    string
		recreate bool
		code     int
	}{
		"the top is rotated":       {"top", true, 1},
		"the top goes":             {"top", false, 1},
		"a directory is rotated":   {"top/deep", true, 3},
		"what is above is rotated": {".", true, 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eachRoute(t, func(t *testing.T, r route) {
				source, dest := tempDir(t), filepath.Join(tempDir(t), "above")
				must(t, os.Mkdir(dest, 0o755))
				write(t, source+"/deep/first", nil)
				write(t, source+"/deep/slow", []byte("data"))
				gate := newStorageGate(t)
				l := r.connect(t, direct, faultfs.Mount(t, source, faultfs.Faults{Before: func(op faultfs.Op, _ string) syscall.Errno {
					if op == faultfs.OpRead {
						gate.hold()
					}
					return 0
				}}), dest)
				job := start(t, l.launch("sync", "--json", l.from, l.to+"top"))
				gate.await(job)
				job.awaitFile(dest + "/top/deep/first")
				moved := filepath.Join(dest, c.moved)
				must(t, os.Rename(moved, moved+".old"))
				if c.recreate {
					must(t, os.Mkdir(moved, 0o755))
				}
				gate.open()
				job.wait().want(c.code, "renamed")
			})
		})
	}
}

func TestAPlanWhoseCopyOverlapsAnotherSourceIsRefused(t *testing.T) {
	t.Parallel()
	// The server shows the tree, and the copy of "one" goes to its "mirror". A plan cannot see that from its text.
	for name, c := range map[string]struct {
		other string
		code  int
	}{
		"the copy holds the source": {"mirror/one/precious", 2},
		"the source holds the copy": {"mirror", 2},
		"they are apart":            {"apart", 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tree, files := tempDir(t), map[string]string{"one/f": "new", "mirror/one/f": "o", c.other + "/only": "only copy"}
			writeTree(t, tree, files)
			s := serve(t, direct, tree)
			write(t, tree+"/plan.toml", fmt.Appendf(nil, `
[sources.one]
path = "one"
delete = true
sites = ["far"]
[sources.other]
path = %q
sites = ["near"]
[sites.far]
destinations = [%q]
[sites.near]
destinations = [%q]
`, c.other, s.url("mirror"), tempDir(t)))
			r := run(t, s.client(direct), "replicate", tree+"/plan.toml").want(c.code)
			if c.code == 0 {
				wantMirror(t, tree+"/one", tree+"/mirror/one")
				return
			}
			r.want(2, "overlaps the source other")
			wantTree(t, tree, files)
		})
	}
}

func TestAPlanDoesNotCountOneCopyAsTwo(t *testing.T) {
	t.Parallel()
	// The server shows the tree, so both destinations lie in it. Neither exists before the run.
	for name, c := range map[string]struct {
		served string
		code   int
	}{
		"they are one directory": {"mirror", 2},
		"one holds the other":    {"mirror/run/inner", 2},
		"they are apart":         {"apart", 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tree, files := tempDir(t), map[string]string{"run/f": "data"}
			writeTree(t, tree, files)
			s := serve(t, direct, tree)
			write(t, tree+"/plan.toml", fmt.Appendf(nil, `
sources.run.path = "run"
sites.near.destinations = ["mirror"]
sites.far.destinations = [%q]
`, s.url(c.served)))
			r := run(t, s.client(direct), "replicate", "--remove-source-files", tree+"/plan.toml").want(c.code)
			if c.code != 0 {
				r.want(2, "overlaps the copy of run")
				wantTree(t, tree, files)
				return
			}
			if _, err := os.Stat(tree + "/run/f"); err == nil {
				t.Error("the source was not drained")
			}
		})
	}
}

func TestAPlanDoesNotDrainOneDirectoryAsTwoSources(t *testing.T) {
	t.Parallel()
	for _, served := range []string{"run", "run/sub"} {
		tree, files := tempDir(t), map[string]string{"run/sub/f": "data"}
		writeTree(t, tree, files)
		s := serve(t, direct, tree)
		write(t, tree+"/plan.toml", fmt.Appendf(nil, `
sources.a.path = "run"
sources.b.path = %q
sites.near.destinations = ["mirror"]
`, s.url(served)))
		run(t, s.client(direct), "replicate", "--remove-source-files", tree+"/plan.toml").want(2, "overlaps the source")
		wantTree(t, tree, files)
	}
}

func TestAPlanDoesNotDrainToCopiesThatItCannotCheck(t *testing.T) {
	t.Parallel()
	tree, files := tempDir(t), map[string]string{"run/f": "data"}
	writeTree(t, tree, files)
	s := serve(t, released(t), tree)
	write(t, tree+"/plan.toml", fmt.Appendf(nil, `
sources.run.path = "run"
sites.near.destinations = ["mirror"]
sites.far.destinations = [%q]
`, s.url("mirror")))
	run(t, s.client(direct), "replicate", "--remove-source-files", "--overwrite", tree+"/plan.toml").want(2, "could not be checked")
	wantTree(t, tree, files)
}

func TestAPlanDeletesNothingWhileAnotherSourceIsDown(t *testing.T) {
	t.Parallel()
	tree := tempDir(t)
	writeTree(t, tree, map[string]string{"one/f": "new", "mirror/one/precious/only": "only copy"})
	s := serve(t, direct, tree)
	write(t, tree+"/plan.toml", fmt.Appendf(nil, `
sources.one = { path = "one", delete = true, sites = ["near"] }
sources.other = { path = %q, sites = ["beside"] }
sites.near.destinations = ["mirror"]
sites.beside.destinations = ["beside"]
`, s.url("mirror/one/precious")))
	s.stop()
	run(t, s.client(direct), "replicate", tree+"/plan.toml").want(3, "nothing was deleted")
	wantTree(t, tree, map[string]string{"mirror/one/f": "new", "mirror/one/precious/only": "only copy"})
}
