package integration

import (
	"cmp"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// confusion is a way in which a server takes one name, asked, for another, the neighbour.
type confusion struct {
	asked, neighbour string
	change           func(name string) string
}

func replacing(pattern, with string) func(string) string {
	odd := regexp.MustCompile(pattern)
	return func(name string) string { return odd.ReplaceAllString(name, with) }
}

func unescaped(name string) string {
	decoded, _ := url.PathUnescape(name) // It is empty for a name that is not well formed.
	return cmp.Or(decoded, name)
}

var confusions = map[string]confusion{
	"trailing space": {"data ", "data_", replacing(` $`, "_")},
	"trailing blank": {"data ", "data_", replacing(`\s$`, "_")},
	"trimming":       {"data ", "data", strings.TrimSpace},
	"trailing dot":   {"data.", "data", replacing(`([^.])\.+$`, "$1")},
	"not ASCII":      {"dataé", "data", replacing(`[^ -~]`, "")},
	"odd character":  {"a?b", "a_b", replacing(`[?:]`, "_")},
	"escape":         {"a%20b", "a b", unescaped},
	"semicolon":      {"data;1", "data", replacing(`;.*`, "")},
	"case":           {"Data", "data", strings.ToLower},
	"length":         {strings.Repeat("n", 70) + "1", strings.Repeat("n", 70), replacing(`^(.{70}).*`, "$1")},
}

// start returns a server with this confusion in the given commands, or else in all.
func (c confusion) start(t *testing.T, verbs ...string) *foreign {
	return startMockFTP(t, mockFTP{renamesOver: true, resolve: c.resolver(verbs)})
}

// resolver returns a mockFTP's resolve for start.
func (c confusion) resolver(verbs []string) func(verb, path string) string {
	return func(verb, path string) string {
		if len(verbs) > 0 && !slices.Contains(verbs, verb) {
			return path
		}
		names := strings.Split(path, "/")
		for i, name := range names {
			names[i] = c.change(name)
		}
		return strings.Join(names, "/")
	}
}

func eachConfusion(t *testing.T, test func(t *testing.T, c confusion)) {
	t.Parallel()
	for name, c := range confusions {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, c)
		})
	}
}

func TestFTPClientReplacesNoNeighbour(t *testing.T) {
	eachConfusion(t, func(t *testing.T, c confusion) {
		for _, verbs := range [][]string{nil, {"MKD", "STOR", "RNTO"}} {
			f := c.start(t, verbs...)
			for _, name := range []string{"files/%s", "dirs/%s/inside"} {
				write(t, filepath.Join(f.near, strings.Replace(name, "%s", c.asked, 1)), []byte("new"))
				write(t, filepath.Join(f.far, strings.Replace(name, "%s", c.neighbour, 1)), []byte("precious"))
			}
			write(t, filepath.Join(f.near, "alone", c.asked), []byte("new"))
			write(t, filepath.Join(f.near, "good"), []byte("good"))
			f.settle(f.near)
			before := snapshot(t, f.far, false)
			for _, job := range [][]string{
				{"sync", f.near, f.url(""), "--exclude", "alone"},
				{"cp", f.near + "/good", f.url("files/" + c.asked)},
				{"sync", "--delete", f.near + "/alone", f.url("dirs/" + c.asked)},
				{"sync", f.near + "/alone", f.url("empty")},
			} {
				if got := f.run(job...); got.code == 0 {
					t.Errorf("with %q confused, %q succeeded", verbs, job)
				}
			}
			after := snapshot(t, f.far, false)
			for name, was := range before {
				if after[name] != was {
					t.Errorf("with %q confused, %q has become %q", verbs, name, after[name])
				}
			}
			if left, _ := filepath.Glob(f.far + "/*/.haul-*"); after["good"] == "" || len(left) > 0 {
				t.Errorf("with %q confused, the server has %q", verbs, after)
			}
		}
	})
}

// The server has both names, which were made by other means, with equal sizes and times.
func TestFTPClientReadsAndDeletesNoNeighbour(t *testing.T) {
	eachConfusion(t, func(t *testing.T, c confusion) {
		f := c.start(t)
		for _, name := range []string{c.asked, c.neighbour} {
			write(t, filepath.Join(f.far, "files", name), []byte(map[bool]string{true: "own", false: "not"}[name == c.asked]))
			write(t, filepath.Join(f.far, "dirs", name, "inside"), []byte(name))
		}
		f.settle(f.far)
		f.run("sync", f.url(""), f.near).want(3, "rename")
		if one := f.run("cp", f.url("files/"+c.asked), f.near+"/one"); one.code == 0 {
			t.Error("the name passed as an operand")
		}
		got, want := snapshot(t, f.near, false), snapshot(t, f.far, false)
		for name := range got {
			if got[name] != want[name] {
				t.Errorf("%q arrived as %q, want %q", name, got[name], want[name])
			}
		}
		if got["files/"+c.neighbour] == "" || got["dirs/"+c.neighbour+"/inside"] == "" {
			t.Errorf("the neighbours did not arrive: %q", got)
		}
		f.run("sync", "--delete", f.near, f.url(""))
		wantSnapshot(t, snapshot(t, f.far, false), want)
	})
}

// Only the commands that open a file are confused, so no size, time or checksum gives the neighbour away.
func TestFTPClientDownloadsNoNeighbourWhereLookupsAreExact(t *testing.T) {
	eachConfusion(t, func(t *testing.T, c confusion) {
		if c.change("data ") == "data_" && c.change("data\t") != "data_" {
			t.Skip("with no third spelling to ask for, this server answers as a sound one with two equal files does")
		}
		f := c.start(t, "RETR", "HASH")
		for name, text := range map[string]string{c.asked: "own", c.neighbour: "not"} {
			write(t, filepath.Join(f.far, "files", name), []byte(text))
			write(t, filepath.Join(f.far, "dirs", name, "inside"), []byte(text))
		}
		write(t, f.far+"/files/good", []byte("good"))
		f.settle(f.far)
		list := filepath.Join(tempDir(t), "list")
		write(t, list, []byte("files/"+c.asked+"\n"))
		for _, job := range [][]string{
			{"sync", f.url(""), f.near},
			{"sync", "--files-from", list, f.url(""), f.near},
			{"cp", f.url("files/" + c.asked), f.near + "/one"},
			{"cp", f.url("dirs/" + c.asked + "/inside"), f.near + "/one"},
		} {
			f.run(job...).want(3, "may send a neighbour")
		}
		got, want := snapshot(t, f.near, false), snapshot(t, f.far, false)
		for name := range got {
			if got[name] != want[name] {
				t.Errorf("%q arrived as %q, want %q", name, got[name], want[name])
			}
		}
		if got["files/good"] == "" {
			t.Errorf("the sound file did not arrive: %q", got)
		}
	})
}

func TestFTPClientResumesNothingThatCameFromANeighbour(t *testing.T) {
	t.Parallel()
	var mended atomic.Bool
	confused := confusions["trimming"].resolver([]string{"RETR"})
	f := startMockFTP(t, mockFTP{answer: refusing("HASH"), resolve: func(verb, path string) string {
		if mended.Load() {
			return path
		}
		return confused(verb, path)
	}})
	write(t, f.far+"/data ", randomBytes(1, 3<<20))
	write(t, f.far+"/data", randomBytes(2, 3<<20))
	f.settle(f.far)
	f.run("sync", f.url(""), f.near).want(3, "may send a neighbour")
	if left, _ := filepath.Glob(f.near + "/.haul-*"); len(left) > 0 {
		t.Errorf("it keeps %q for a rerun", left)
	}
	mended.Store(true)
	f.run("sync", f.url(""), f.near).want(0)
	wantContents(t, f.far, f.near)
}

func TestFTPClientSeesARewriteWithinAListingsMinute(t *testing.T) {
	t.Parallel()
	minute := time.Now().UTC().Add(-time.Hour).Format("Jan 2 15:04")
	f := startMockFTP(t, mockFTP{
		listing: func(string) string {
			return "-rw-r--r-- 1 u g 3 " + minute + " fresh\r\n-rw-r--r-- 1 u g 3 Jan 1 2020 old\r\n"
		},
		answer: func(verb, _ string) string { return map[string]string{"FEAT": "211 none", "MDTM": "502 unknown"}[verb] },
	})
	write(t, f.far+"/old", []byte("old"))
	for round, text := range []string{"one", "two"} {
		write(t, f.far+"/fresh", []byte(text))
		if got := f.run("sync", f.url(""), f.near).want(0); int(got.Skipped) != round {
			t.Errorf("round %d: %+v", round, got.line)
		}
		wantContents(t, f.far, f.near)
	}
}

func TestFTPClientTakesNoBackslashForASlash(t *testing.T) {
	t.Parallel()
	f := confusion{change: replacing(`\\`, "/")}.start(t)
	write(t, f.near+`/dir\file`, []byte("new"))
	write(t, f.far+"/dir/file", []byte("old"))
	f.settle(f.near)
	before := snapshot(t, f.far, false)
	f.run("sync", f.near, f.url("")).want(3, "backslash")
	f.run("cp", f.url(`dir\file`), f.near+"/copy").want(2, "backslash")
	wantSnapshot(t, snapshot(t, f.far, false), before)
}

func TestFTPClientKeepsLookalikesApartWhereTheServerDoes(t *testing.T) {
	t.Parallel()
	eachForeignRoute(t, "vsftpd proftpd proftpd-tls haul-tls", func(t *testing.T, f *foreign, r route) {
		source, dest, from, to := f.ends(r)
		for kind, c := range confusions {
			write(t, filepath.Join(source, kind, c.asked), []byte("own"))
			write(t, filepath.Join(source, kind, c.neighbour), []byte("not"))
		}
		f.settle(source)
		f.run("sync", from, to).want(0)
		wantContents(t, source, dest)
		for kind, c := range confusions {
			must(t, os.Remove(filepath.Join(source, kind, c.asked)))
		}
		f.run("sync", "--delete", from, to).want(0)
		wantContents(t, source, dest)
	})
}

func TestFTPClientAndTheNamesThatPureFTPdChanges(t *testing.T) {
	t.Parallel()
	f := startPureFTPd(newForeign(t), false)
	for asked, neighbour := range map[string]string{"a ": "a_", "b\tc": "b_c", "d /f": "d_/f"} {
		write(t, filepath.Join(f.near, asked), []byte("new"))
		write(t, filepath.Join(f.far, neighbour), []byte("precious"))
	}
	f.settle(f.near)
	f.settle(f.far)
	before := snapshot(t, f.far, false)
	f.run("sync", f.near, f.url("")).want(3, `would store this name as "a_"`, `"b_c"`, `"d_"`)
	wantSnapshot(t, snapshot(t, f.far, false), before)
}

func TestFTPClientTrustsNoListingThatIsCutShort(t *testing.T) {
	t.Parallel()
	f := startPureFTPd(newForeign(t), false, "--limitrecursion=6:5")
	for _, name := range strings.Fields("a b c d e f g h") {
		write(t, filepath.Join(f.near, name), []byte(name))
	}
	f.settle(f.near)
	f.run("sync", f.near, f.url("")).want(0)
	if again := f.run("sync", f.near, f.url("")).want(0); again.Files != 0 {
		t.Errorf("a rerun: %+v", again.line)
	}
	f.run("sync", "--delete", f.url(""), f.near).want(3, "lists only a part")
	wantContents(t, f.far, f.near)
}

func TestFTPClientDeletesNothingThroughALinkThatHaulServes(t *testing.T) {
	t.Parallel()
	f := foreignHaul(t)
	write(t, f.far+"/archive/precious", []byte("precious"))
	write(t, f.near+"/kept/new", []byte("new"))
	must(t, os.Mkdir(f.far+"/copy", 0o755))
	must(t, os.Symlink("../archive", f.far+"/copy/extra"))
	must(t, os.Symlink("../archive", f.far+"/copy/kept"))
	f.settle(f.near)
	f.settle(f.far)
	before := snapshot(t, f.far+"/archive", false)
	f.run("sync", "--delete", f.near, f.url("copy")).want(0)
	wantContents(t, f.near, f.far+"/copy")
	wantSnapshot(t, snapshot(t, f.far+"/archive", false), before)
}
