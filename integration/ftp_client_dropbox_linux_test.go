package integration

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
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
		if isPlainName := !strings.ContainsAny(c.asked, " .é?%;"); isPlainName {
			return // Only a listing shows that such a name has a lookalike.
		}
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
