package background

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"haul/internal/job"
	"haul/internal/lab"
	"haul/internal/lab/check"
)

func TestThePackagedUnitIsTheOneThatIsInstalled(t *testing.T) {
	packaged, err := os.ReadFile(filepath.Join(lab.ModuleDir(t), "packaging", UnitName))
	check.Must(t, err)
	if want := unitText("/usr/bin/haul", func(string) string { return "" }); string(packaged) != want {
		t.Errorf("the packaged unit should be\n%s", want)
	}
}

// standIns leaves only these scripts in PATH. It returns a function that gives the command lines they have been run with.
func standIns(t *testing.T, scripts map[string]string) (calls func() string) {
	dir := t.TempDir()
	for name, script := range scripts {
		text := "#!/bin/sh\necho " + name + ` "$@" >>'` + dir + "/calls'\n" + script + "\n"
		check.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o755))
	}
	t.Setenv("PATH", dir)
	t.Setenv("HOME", dir)
	t.Setenv("SLURM_JOB_ID", "")
	t.Setenv("XDG_CONFIG_HOME", "")
	t.Setenv("XDG_STATE_HOME", dir+"/100% state")
	return func() string {
		text, _ := os.ReadFile(dir + "/calls")
		return string(text)
	}
}

func TestEnableInstallsTheUnit(t *testing.T) {
	calls := standIns(t, map[string]string{"systemctl": ""})
	file, err := Enable(t.Context(), "/opt/my tools/haul")
	check.Must(t, err)
	unit, err := os.ReadFile(file)
	check.Must(t, err)
	if text := string(unit); !strings.Contains(text, `ExecStart="/opt/my tools/haul" jobs run`) || !strings.Contains(text, `100%% state"`) ||
		calls() != "systemctl --user enable "+UnitName+"\n" {
		t.Errorf("the calls are %q, and the unit is\n%s", calls(), unit)
	}

	standIns(t, map[string]string{"systemctl": "echo no bus; exit 1"})
	_, err = Enable(t.Context(), "/bin/haul")
	check.Error(t, err, job.ErrFailed, "no bus", "@reboot")
}

func TestTheUserIsToldIfALogoutEndsTheProcess(t *testing.T) {
	for _, c := range []struct {
		kills, lingers string
		isTold         bool
	}{{"no", "no", false}, {"yes", "yes", false}, {"yes", "no", true}} {
		standIns(t, map[string]string{"loginctl": "case $1 in show-session) echo KillUserProcesses=" + c.kills + ";; *) echo Linger=" + c.lingers + ";; esac"})
		t.Setenv("XDG_SESSION_ID", "7")
		if caveat := Caveat(t.Context()); strings.Contains(caveat, "enable-linger") != c.isTold || logoutKills(t.Context()) != (c.kills == "yes") {
			t.Errorf("for %+v the caveat is %q", c, caveat)
		}
	}
}
