package integration

import (
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// writeTwoPieceSet writes a version of a set, whose files all have one time.
func writeTwoPieceSet(t *testing.T, top, version string, modified time.Time) {
	write(t, top+"/flow.pvd", []byte(`<VTKFile type="Collection"><Collection><DataSet file="a.vtu"/><DataSet file="b.vtu"/></Collection></VTKFile>`))
	write(t, top+"/a.vtu", []byte(version+" a"))
	write(t, top+"/b.vtu", []byte(version+" b"))
	for _, name := range []string{"flow.pvd", "a.vtu", "b.vtu"} {
		must(t, os.Chtimes(top+"/"+name, time.Time{}, modified))
	}
}

var firstVersion, secondVersion = time.Unix(1e9, 0), time.Unix(11e8, 0)

func TestFTPClientReplacesASetWithItsTimesOrWithout(t *testing.T) {
	t.Parallel()
	for _, refusal := range []string{"", "550 no"} {
		f := startMockFTP(t, mockFTP{answer: func(verb, _ string) string { return map[string]string{"MFMT": refusal}[verb] }})
		writeTwoPieceSet(t, f.far, "old", firstVersion)
		writeTwoPieceSet(t, f.near, "new", secondVersion)
		f.run("sync", f.near, f.url("")).want(0)
		wantContents(t, f.near, f.far)
		if again := f.run("sync", f.near, f.url("")).want(0); (again.Files == 0) != (refusal == "") {
			t.Errorf("a rerun, where MFMT gets %q: %+v", refusal, again.line)
		}
	}
}

func TestFTPClientWithdrawsAnUnchangedRootOfAnyName(t *testing.T) {
	t.Parallel()
	var withdrawn atomic.Bool
	f := startMockFTP(t, mockFTP{renamesOver: true, answer: func(verb, argument string) string {
		if verb == "RNFR" && strings.HasSuffix(argument, "index") {
			withdrawn.Store(true)
		}
		return ""
	}})
	writeTwoPieceSet(t, f.near, "old", firstVersion)
	must(t, os.Rename(f.near+"/flow.pvd", f.near+"/index"))
	f.run("sync", f.near, f.url("")).want(0)
	write(t, f.near+"/a.vtu", []byte("a new version"))
	write(t, f.near+"/b.vtu", []byte("a new version too"))
	f.run("sync", f.near, f.url("")).want(0)
	wantContents(t, f.near, f.far)
	if !withdrawn.Load() {
		t.Error("the root stood while its members were replaced")
	}
}

// One member has crossed and been checked. Then it changes, while the other is on its way.
func TestFTPClientPutsNoRootOverAMemberThatHasChanged(t *testing.T) {
	t.Parallel()
	for _, end := range []string{"source", "destination"} {
		t.Run(end, func(t *testing.T) {
			eachRemoteRoute(t, func(t *testing.T, r route) {
				var disturb atomic.Pointer[func()]
				f := startMockFTP(t, mockFTP{renamesOver: true, tamper: func(_ string, data []byte) []byte {
					if strings.HasSuffix(string(data), " b") {
						(*disturb.Load())()
					}
					return data
				}})
				source, dest, from, to := f.ends(r)
				writeTwoPieceSet(t, source, "old", firstVersion)
				changed := map[string]string{"source": source, "destination": dest}[end]
				disturb.Store(new(func() {
					for limit := time.Now().Add(processLimit); time.Now().Before(limit); time.Sleep(10 * time.Millisecond) {
						if _, err := os.Stat(dest + "/a.vtu"); err == nil {
							break
						}
					}
					_ = os.WriteFile(changed+"/a.vtu", []byte("a newer one"), 0o644)
				}))
				if got := f.run("sync", "--retry-for", "0", from, to); got.code == 0 {
					wantContents(t, source, dest)
				} else if _, err := os.Stat(dest + "/flow.pvd"); err == nil {
					t.Errorf("the root stands: %s", got.stderr)
				}
			})
		})
	}
}

func TestFTPClientKeepsTheOldSetIfAParkedMemberIsTaken(t *testing.T) {
	t.Parallel()
	var far atomic.Pointer[string]
	var checked atomic.Int32
	f := startMockFTP(t, mockFTP{renamesOver: true, answer: func(verb, argument string) string {
		if verb == "SITE" && checked.Add(1) == 3 { // The last file is being checked.
			for _, name := range stagedOnFTP(*far.Load()) {
				if !strings.HasSuffix(argument, strings.TrimPrefix(name, *far.Load())) {
					_ = os.Remove(name)
				}
			}
		}
		return ""
	}})
	far.Store(&f.far)
	writeTwoPieceSet(t, f.far, "old", firstVersion)
	writeTwoPieceSet(t, f.near, "new", secondVersion)
	before := snapshot(t, f.far, false)
	if got := f.run("sync", f.near, f.url("")); got.code == 0 {
		wantContents(t, f.near, f.far)
		return
	}
	after := snapshot(t, f.far, false)
	for name, was := range before {
		if after[name] != was {
			t.Errorf("%s has become %q", name, after[name])
		}
	}
}
