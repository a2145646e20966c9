package lab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"haul/internal/lab/check"
)

// verdict records how a test would have ended.
type verdict struct {
	testing.TB
	said string
}

func (v *verdict) Skipf(format string, args ...any) { v.said = "skip: " + fmt.Sprintf(format, args...) }
func (v *verdict) Fatalf(format string, args ...any) {
	v.said = "fail: " + fmt.Sprintf(format, args...)
}

func TestMissingProgramSkipsExceptInCI(t *testing.T) {
	if testing.Short() {
		t.Skip("with -short every need skips")
	}
	const absent = "haul-no-such-program"
	for ci, want := range map[string]string{"": "skip: ", "true": "fail: "} {
		t.Setenv("CI", ci)
		v := &verdict{TB: t}
		NeedProgram(v, os.Args[0])
		if v.said != "" {
			t.Errorf("CI=%q, program present: %s", ci, v.said)
		}
		NeedProgram(v, absent)
		if !strings.HasPrefix(v.said, want) || !strings.Contains(v.said, absent) {
			t.Errorf("CI=%q: got %q, want %q and the program's name", ci, v.said, want)
		}
	}
}

func TestPackagesForTheTestsAreInstalledWithoutTheirServices(t *testing.T) {
	// This apt-get installs nothing. It prints the programs that a package's script would find.
	const aptGet = `#!/bin/sh
for word; do
	case $word in DPkg::Path=*)
		PATH=${word#*=}
		for program in deb-systemd-helper deb-systemd-invoke invoke-rc.d update-rc.d; do command -v $program; done
	esac
done
`
	fakes, scripts := t.TempDir(), filepath.Join(ModuleDir(t), "scripts")
	for name, text := range map[string]string{"apt-get": aptGet, "id": "#!/bin/sh\necho 0\n"} {
		check.Must(t, os.WriteFile(filepath.Join(fakes, name), []byte(text), 0o755))
	}
	need := exec.Command(filepath.Join(scripts, "need"), "haul-absent-server")
	need.Env = []string{"PATH=" + fakes + ":/usr/bin:/bin"}
	found, err := need.Output()
	check.Must(t, err)
	if strings.Count(string(found), filepath.Join(scripts, "no-services")) != 4 {
		t.Errorf("a package's script would run\n%s", found)
	}
}
