package chmod_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"haul/internal/chmod"
	"haul/internal/lab"
	"haul/internal/lab/check"
)

const allBits = 0o7777

func TestApply(t *testing.T) {
	for _, c := range []struct {
		list                string
		mode, asFile, asDir uint32
	}{
		{"Dg+s,ug+rw,Fo-x", 0o501, 0o760, 0o2761},
		{"D2775,F664", 0o4700, 0o664, 0o2775},
		{"ugo=rwX", 0o600, 0o666, 0o777},
		{"a-x,go+X", 0o700, 0o611, 0o611},
		{"+w", 0o444, 0o644, 0o644},
		{"g=u, o=", 0o2745, 0o770, 0o770},
		{"o-g", 0o657, 0o652, 0o652},
	} {
		changes, err := chmod.Parse(c.list, 0o022)
		check.Must(t, err)
		if file, dir := changes.Apply(c.mode, false), changes.Apply(c.mode, true); file != c.asFile || dir != c.asDir {
			t.Errorf("%s turns %o into %o and %o, want %o and %o", c.list, c.mode, file, dir, c.asFile, c.asDir)
		}
	}
}

func TestMalformedListsAreRefused(t *testing.T) {
	for _, list := range []string{"", "u+w,", "ug", "DF644", "u644", "648", "17777", "u+q", "u+rg", "u+r-w", "d755", "u+é", strings.Repeat("u+w,", 300) + "u+w"} {
		if _, err := chmod.Parse(list, 0); err == nil {
			t.Errorf("%q is accepted", list)
		}
	}
}

func randomList(r *rand.Rand) string {
	pick := func(choices ...string) string { return choices[r.IntN(len(choices))] }
	var items []string
	for range 1 + r.IntN(3) {
		item := pick("", "u", "g", "o", "a", "ug", "go") + pick("+", "-", "=") + pick("", "r", "w", "x", "X", "rw", "rwX", "s", "t", "rxs")
		if r.IntN(6) == 0 || item[0] == 'a' && strings.HasSuffix(item, "s") {
			item = fmt.Sprintf("%o", r.IntN(0o10000))
		}
		items = append(items, pick("", "", "D", "F")+item)
	}
	return strings.Join(items, ",")
}

// The lists have no copies such as g=u, and no a+s, since versions of rsync differ in those.
func TestChangesAgreeWithRsync(t *testing.T) {
	lab.NeedRoot(t) // Some of the modes shut out the owner.
	lab.NeedProgram(t, "rsync")
	r, source := rand.New(rand.NewPCG(1, 2)), t.TempDir()
	modes := map[string]uint32{"dir/": 0o1750, "plain": 0o640, "program": 0o6751, "odd": 0o027}
	check.Must(t, os.Mkdir(filepath.Join(source, "dir"), 0o700))
	for name, mode := range modes {
		if name != "dir/" {
			check.Must(t, os.WriteFile(filepath.Join(source, name), nil, 0o600))
		}
		check.Must(t, syscall.Chmod(filepath.Join(source, name), mode))
	}
	for range 40 {
		list, dest := randomList(r), t.TempDir()
		t.Run(list, func(t *testing.T) {
			t.Parallel()
			changes, err := chmod.Parse(list, 0o027)
			check.Must(t, err)
			check.Must(t, exec.Command("sh", "-c", `umask 027; exec rsync -rp "$@"`, "sh", "--chmod="+list, source+"/", dest).Run())
			for name, mode := range modes {
				var made syscall.Stat_t
				check.Must(t, syscall.Stat(filepath.Join(dest, name), &made))
				if got := changes.Apply(mode, name == "dir/"); uint64(got) != uint64(made.Mode)&allBits {
					t.Errorf("%s gets %o, and %o from rsync", name, got, made.Mode&allBits)
				}
			}
		})
	}
}

func FuzzParse(f *testing.F) {
	f.Add("Dg+s,ug+rwX,Fo-x,F644,g=u", uint32(0o022), uint32(0o4755))
	f.Fuzz(func(t *testing.T, list string, umask, mode uint32) {
		changes, err := chmod.Parse(list, umask)
		if err != nil {
			return
		}
		mode &= allBits
		if file, dir := changes.Apply(mode, false), changes.Apply(mode, true); file|dir > allBits {
			t.Fatalf("%q gives the modes %o and %o", list, file, dir)
		}
		forDirs, err := chmod.Parse("D"+strings.ReplaceAll(list, ",", ",D"), umask)
		if err == nil && forDirs.Apply(mode, false) != mode {
			t.Fatalf("%q changes a file although each item has a D", list)
		}
	})
}
