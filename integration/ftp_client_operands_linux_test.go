package integration

import (
	"os"
	"testing"
)

func TestFTPClientMergesSourcesAndKeepsTheirPaths(t *testing.T) {
	t.Parallel()
	f := startMockFTP(t, mockFTP{renamesOver: true})
	for _, file := range []string{"a/sub/x", "a/sub/unwanted", "b/sub/y"} {
		write(t, f.far+"/"+file, []byte(file))
	}
	f.run("cp", "-r", "--exclude", "/sub/unwanted", f.url("a/."), f.url("b/."), f.near+"/merged").want(0)
	start(t, f.launch("rsync", "-rR", f.url("a/./sub/x"), f.url("missing"), f.url("b/sub"), f.near+"/kept")).wait().want(23, "missing")
	start(t, f.launch("rsync", "-rpt", f.near+"/kept", f.url("no/parent/"))).wait().want(11, "does not exist")
	f.run("sync", "--exclude", "/copy", f.far+"/b", f.url("b/copy")).want(0)
	f.run("sync", "--exclude", "/copy", f.url("b"), f.far+"/b/copy").want(0)
	f.run("sync", "-x", f.url("b"), f.near).want(2, "--one-file-system")
	for path, want := range map[string]string{
		f.near + "/merged/sub/x": "a/sub/x", f.near + "/merged/sub/y": "b/sub/y", f.near + "/merged/sub/unwanted": "",
		f.near + "/kept/sub/x": "a/sub/x", f.near + "/kept/b/sub/y": "b/sub/y", f.near + "/kept/sub/unwanted": "",
		f.far + "/b/copy/sub/y": "b/sub/y", f.far + "/b/copy/copy/sub/y": "",
	} {
		if got, _ := os.ReadFile(path); string(got) != want {
			t.Errorf("%s holds %q, and should hold %q", path, got, want)
		}
	}
}

func TestFTPClientMergesNoTwoVersionsOfASet(t *testing.T) {
	t.Parallel()
	f := startMockFTP(t, mockFTP{})
	writeTwoPieceSet(t, f.far+"/whole", "new", secondVersion)
	write(t, f.far+"/patch/a.vtu", []byte("a third version"))
	write(t, f.far+"/patch/other", []byte("other"))
	writeTwoPieceSet(t, f.near+"/existing", "old", firstVersion)
	for _, dest := range []string{"existing", "fresh"} {
		start(t, f.launch("rsync", "-rt", f.url("patch/"), f.url("whole/"), f.near+"/"+dest)).wait().want(23, "different files of this name")
	}
	f.run("cp", "-r", f.url("patch/."), f.url("whole/."), f.near+"/copied").want(3, "different files of this name")
	for path, want := range map[string]string{
		"existing/a.vtu": "old a", "existing/b.vtu": "old b", "existing/other": "other",
		"fresh/flow.pvd": "", "fresh/other": "other", "copied/flow.pvd": "", "copied/other": "other",
	} {
		if got, _ := os.ReadFile(f.near + "/" + path); string(got) != want {
			t.Errorf("%s holds %q, and should hold %q", path, got, want)
		}
	}
}
