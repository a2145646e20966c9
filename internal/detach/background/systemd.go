package background

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"haul/internal/job"
)

// UnitName is that of the systemd user unit which carries on with the jobs after a reboot.
const UnitName = "haul-jobs.service"

// askLimit is how long one of systemd's programs may take.
const askLimit = 10 * time.Second

// placeVariables are those of the environment that say where the user's jobs and settings are.
var placeVariables = []string{"XDG_STATE_HOME", "XDG_CONFIG_HOME"}

func askSystemd(ctx context.Context, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, askLimit)
	defer cancel()
	output, err := exec.CommandContext(ctx, program, args...).CombinedOutput()
	return strings.TrimSpace(string(output)), err
}

// logoutKills reports whether this process is in a login session whose processes systemd kills at its end.
func logoutKills(ctx context.Context) bool {
	if os.Getenv("XDG_SESSION_ID") == "" {
		return false
	}
	// Without a session's name, it shows the properties of the login manager itself.
	answer, _ := askSystemd(ctx, "loginctl", "show-session", "--property=KillUserProcesses")
	return answer == "KillUserProcesses=yes"
}

// Lingers reports whether the user's service manager starts at boot, and stays after the last logout.
func Lingers(ctx context.Context) bool {
	answer, _ := askSystemd(ctx, "loginctl", "show-user", strconv.Itoa(os.Getuid()), "--property=Linger")
	return answer == "Linger=yes"
}

// Caveat says why the background process may not outlive this session. It returns nothing if no reason is known.
func Caveat(ctx context.Context) string {
	switch {
	case os.Getenv("SLURM_JOB_ID") != "":
		return "Slurm ends the background process with this allocation, and the job then waits for the next `haul jobs` on this host; submit it on a login or transfer node instead"
	case logoutKills(ctx) && !Lingers(ctx):
		return "this host ends your processes at your last logout, and the job then waits for the next `haul jobs` here; run `loginctl enable-linger` to prevent that"
	}
	return ""
}

// startAsService has the user's service manager start the process, which puts it outside the session.
// The unit has no fixed name, since starting one that is about to end would do nothing.
func startAsService(ctx context.Context, program string, log *os.File) error {
	args := []string{"--user", "--quiet", "--collect", "--description=haul's detached jobs", "--property=StandardError=append:" + log.Name()}
	for _, name := range append([]string{"HOME", "PATH"}, placeVariables...) {
		if value := os.Getenv(name); value != "" {
			args = append(args, "--setenv="+name+"="+value)
		}
	}
	_, err := askSystemd(ctx, "systemd-run", append(append(args, "--", program), runArguments...)...)
	return err
}

// unitText returns the user unit for the haul at a path.
func unitText(program string, getenv func(string) string) string {
	// In a unit, % begins a specifier.
	quote := func(text string) string { return strconv.Quote(strings.ReplaceAll(text, "%", "%%")) }
	environment := ""
	for _, name := range placeVariables {
		if value := getenv(name); value != "" {
			environment += "Environment=" + quote(name+"="+value) + "\n"
		}
	}
	return fmt.Sprintf(`# Carries on with a user's detached jobs after a reboot, and ends when none is left.
# "haul jobs enable" installs and enables it. To have it start without a login, run "loginctl enable-linger".

[Unit]
Description=haul's detached jobs

[Service]
%sExecStart=%s %s
Restart=on-failure
RestartSec=10

[Install]
WantedBy=default.target
`, environment, quote(program), strings.Join(runArguments, " "))
}

// Enable installs and enables the user unit for the haul at a path, and returns the unit's file.
func Enable(ctx context.Context, program string) (string, error) {
	// The service manager has its own environment, in which XDG_CONFIG_HOME is rarely set.
	home, err := os.UserHomeDir()
	file := filepath.Join(home, ".config", "systemd", "user", UnitName)
	if err == nil {
		err = os.MkdirAll(filepath.Dir(file), 0o755)
	}
	if err == nil {
		err = os.WriteFile(file, []byte(unitText(program, os.Getenv)), 0o644)
	}
	if err != nil {
		return "", &job.Error{Code: job.ErrFailed, Cause: "cannot write the unit: " + err.Error(), Remedy: "check HOME"}
	}
	if output, err := askSystemd(ctx, "systemctl", "--user", "enable", UnitName); err != nil {
		_ = os.Remove(file)
		return "", &job.Error{
			Code: job.ErrFailed, Cause: "systemd does not enable the unit: " + strings.TrimSpace(output+" ("+err.Error()+")"),
			Remedy: "on a host without a systemd user manager, put `@reboot " + program + " jobs run` in your crontab",
		}
	}
	return file, nil
}
