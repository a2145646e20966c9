package integration

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// dropBoxes are the commands that a server refuses in an upload directory.
var dropBoxes = map[string][]string{
	"no listing":     {"MLSD"},
	"no directories": {"MKD"},
	"neither":        {"MLSD", "MKD"},
}

func refusing(verbs ...string) func(verb, argument string) string {
	return func(verb, _ string) string {
		if slices.Contains(verbs, verb) {
			return "550 Permission denied"
		}
		return ""
	}
}

func TestFTPClientUploadsLookalikesToADropBox(t *testing.T) {
	t.Parallel()
	for box, verbs := range dropBoxes {
		t.Run(box, func(t *testing.T) {
			t.Parallel()
			f := startMockFTP(t, mockFTP{answer: refusing(verbs...)})
			names := []string{"数据.txt", "结果.txt", "x (1).txt", "x 1.txt", "plain"}
			if !slices.Contains(verbs, "MKD") {
				names = append(names, "README", "readme", "α/f", "β/f")
			}
			for _, name := range names {
				write(t, filepath.Join(f.near, name), []byte(name))
			}
			f.settle(f.near)
			f.run("sync", f.near, f.url("")).want(0)
			wantContents(t, f.near, f.far)
		})
	}
}

func TestFTPClientReplacesNoNeighbourInADropBox(t *testing.T) {
	eachConfusion(t, func(t *testing.T, c confusion) {
		for box, refused := range dropBoxes {
			for _, confused := range [][]string{nil, {"MKD", "STOR", "RNTO"}} {
				f := startMockFTP(t, mockFTP{renamesOver: true, answer: refusing(refused...), resolve: c.resolver(confused)})
				write(t, filepath.Join(f.near, c.asked), []byte("new"))
				write(t, filepath.Join(f.far, c.neighbour), []byte("precious"))
				f.settle(f.near)
				before := snapshot(t, f.far, false)
				if got := f.run("sync", f.near, f.url("")); got.code != 3 {
					t.Errorf("%s, with %q confused: exit %d", box, confused, got.code)
				}
				wantSnapshot(t, snapshot(t, f.far, false), before)
			}
		}
	})
}

func TestFTPClientKeepsCasesApartInADropBoxThatIgnoresCase(t *testing.T) {
	t.Parallel()
	f := startMockFTP(t, mockFTP{renamesOver: true, answer: refusing("MLSD"), resolve: confusions["case"].resolver(nil)})
	for _, name := range []string{"Data", "data", "数据.txt", "结果.txt"} {
		write(t, filepath.Join(f.near, name), []byte(name))
	}
	f.settle(f.near)
	f.run("sync", f.near, f.url("")).want(3)
	for _, name := range []string{"数据.txt", "结果.txt"} {
		_, err := os.Stat(filepath.Join(f.far, name))
		must(t, err)
	}
}

// The server has no MLST, so it never tells how a name is spelt.
func TestFTPClientReplacesNothingOfUnknownSpelling(t *testing.T) {
	t.Parallel()
	for box, listing := range map[string]string{"no listing": "550 Permission denied", "empty listing": ""} {
		t.Run(box, func(t *testing.T) {
			t.Parallel()
			f := startMockFTP(t, mockFTP{
				renamesOver: true,
				resolve:     confusions["case"].resolver(nil),
				listing:     func(string) string { return "" },
				answer: func(verb, _ string) string {
					return map[string]string{"FEAT": "211-features\r\n SIZE\r\n MFMT\r\n211 end", "LIST": listing}[verb]
				},
			})
			write(t, f.far+"/data", []byte("precious"))
			for _, name := range []string{"Data", "Fresh"} {
				write(t, filepath.Join(f.near, name), []byte("new"))
			}
			f.settle(f.near)
			before := snapshot(t, f.far, false)
			got := f.run("sync", f.near, f.url("")).want(3, "does not show its spelling")
			if after := snapshot(t, f.far, false); got.Failed != 1 || after["data"] != before["data"] || after["fresh"] == "" {
				t.Errorf("%d failed, and the server has %q", got.Failed, after)
			}
		})
	}
}

// Each of the two names finds the one file there, which has the size and the time of both.
func TestFTPClientTakesNoFileInADropBoxForTwo(t *testing.T) {
	t.Parallel()
	f := startMockFTP(t, mockFTP{resolve: confusions["case"].resolver(nil), answer: func(verb, _ string) string {
		return map[string]string{"FEAT": "211-features\r\n SIZE\r\n MFMT\r\n211 end", "LIST": "550 Permission denied"}[verb]
	}})
	for file, text := range map[string]string{f.near + "/Data": "one", f.near + "/data": "two", f.far + "/data": "one"} {
		write(t, file, []byte(text))
		must(t, os.Chtimes(file, time.Time{}, time.Unix(1e9, 0)))
	}
	f.run("sync", f.near, f.url("")).want(3, "two sources map to one name")
}

func TestFTPClientReplacesAFileInADropBoxThatTellsItsSpelling(t *testing.T) {
	t.Parallel()
	for _, refused := range dropBoxes {
		f := startMockFTP(t, mockFTP{renamesOver: true, answer: refusing(refused...), resolve: confusions["case"].resolver(nil)})
		write(t, f.near+"/data", []byte("newer"))
		write(t, f.far+"/data", []byte("old"))
		f.settle(f.near)
		f.run("sync", f.near, f.url("")).want(0)
		wantContents(t, f.near, f.far)
	}
}

func TestFTPClientReportsWhatItMayNotRemove(t *testing.T) {
	t.Parallel()
	f := startMockFTP(t, mockFTP{answer: refusing("DELE", "RMD")})
	write(t, filepath.Join(f.near, "a name to try"), []byte("data"))
	f.settle(f.near)
	notices := f.run("sync", f.near, f.url("")).want(0).ofType("notice")
	if !slices.ContainsFunc(notices, func(l line) bool { return strings.Contains(l.Message, "cannot remove its temporary files") }) {
		t.Errorf("the notices are %v", notices)
	}
}

func TestFTPClientUploadsToADropBoxThatShowsNothing(t *testing.T) {
	t.Parallel()
	f := startMockFTP(t, mockFTP{
		listing: func(string) string { return "" },
		answer: func(verb, _ string) string {
			return map[string]string{"FEAT": "211 none", "SIZE": "502 unknown", "MDTM": "502 unknown"}[verb]
		},
	})
	write(t, filepath.Join(f.near, "file"), []byte("data"))
	f.settle(f.near)
	f.run("cp", f.near+"/file", f.url("")).want(0)
	wantContents(t, f.near, f.far)
}
