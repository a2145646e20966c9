package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"haul/internal/lab"
)

func TestASiteFollowsPAM(t *testing.T) {
	t.Parallel()
	lab.NeedRoot(t)
	lab.NeedProgram(t, "unshare")
	packaged, err := os.ReadFile("../packaging/haul.pam")
	must(t, err)
	// Each module reads the file whose path completes its line, and refuses ann once that has the text.
	for name, c := range map[string]struct{ module, text string }{
		"an access list":  {"pam_access.so accessfile=", "-:ann:ALL\n"},
		"a list of users": {"pam_listfile.so item=user sense=deny onerr=fail file=", "ann\n"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			y, s := system{t, tempDir(t)}, newSite(t, "data")
			y.set("passwd", "nobody:x:65534:65534::/:/bin/false\nann:x:61001:61001::/:/bin/sh\nbob:x:61002:61002::/:/bin/sh\n")
			for _, empty := range []string{"shadow", "group", "barred"} {
				y.set(empty, "")
			}
			services := tempDir(t)
			write(t, filepath.Join(services, "haul"), []byte(string(packaged)+"account required "+c.module+filepath.Join(y.dir, "barred")+"\n"))
			launch := func(args ...string) *exec.Cmd {
				const script = `mount --bind "$0" /etc/pam.d && exec "$@"`
				return exec.Command("unshare", append([]string{"--mount", "sh", "-c", script, services}, y.launch(args...).Args...)...)
			}
			s.start(t, launch, slowUsers+"[users.ann]\n[users.bob]\n[exports.data]\npath = \"data\"\nwrite = [\"*\"]\n")
			as := func(user string) *server {
				held := *s.server
				held.tokenFile = s.path(user)
				write(t, held.tokenFile, []byte(printed(t, launch("token", "new", "--config", s.config, "--user", user))))
				return &held
			}
			hers, his := as("ann"), as("bob")
			job := hers.begin("cp", endless(t, tempDir(t)), s.url("data/"))
			awaitJobs(t, s.options(), 1)
			y.set("barred", c.text)
			job.wait().want(5, "refused by PAM")
			hers.run("ls", s.url("data")).want(5, "refused by PAM")
			his.run("ls", s.url("data")).want(0)

			y.set("barred", "")
			hers.runUntil(0, "ls", s.url("data"))
		})
	}
}
