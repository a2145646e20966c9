package integration

import (
	"fmt"
	"strings"

	"haul/internal/lab"
)

// These stand in for the far host's programs, so that its accounts are files in the test's directory.
const (
	getentStandIn = `#!/bin/sh
cd "$TOP/etc" || exit
database=$1; shift
for key; do
	case $database in
	passwd) awk -F: -v key="$key" '$1 == key || $3 == key' passwd ;;
	group) [ "$key" != hpc ] || echo 'hpc:x:61010:' ;;
	initgroups) [ ! -e "hpc/$key" ] || echo "$key 61010" ;;
	esac
done
`
	gpasswdStandIn = `#!/bin/sh
case $1 in
--add) touch "$TOP/etc/$3/$2" && echo "Adding user $2 to group $3" ;;
--delete) rm "$TOP/etc/$3/$2" && echo "Removing user $2 from group $3" ;;
*) exit 2 ;;
esac
`
)

func checkUsers(r *manualReader) {
	lab.NeedRoot(r.t)
	r.saveProgram("/tools/getent", getentStandIn)
	r.saveProgram("/tools/gpasswd", gpasswdStandIn)
	r.shell(`mkdir -p "$TOP/etc/hpc"; ln -s "$1" "$TOP/tools/haul"`, binary) // A package puts haul into every login's PATH.
	r.save("/etc/passwd", fmt.Sprintf("haul:x:61999:61999::/:/bin/false\nann:x:%d:%[1]d::%s:/bin/sh\n", lab.Nobody, r.path("/far")))
	r.save("/etc/haul/haul.toml", "listen = \"127.0.0.1:0\"\naccount = \"haul\"\n[exports.home]\npath = \"{home}\"\nwrite = [\"*\"]\n")
	r.tokenSocket = tempDir(r.t) + "/socket"
	r.server = &server{process: start(r.t, r.rootCommand(`exec haul serve --config "$TOP/etc/haul/haul.toml"`))}
	r.server.awaitListening(r.t)
	r.saveProgram("/tools/systemctl", fmt.Sprintf("#!/bin/sh\n[ \"$*\" = 'reload haul' ] && kill -HUP %d\n", r.server.cmd.Process.Pid))

	r.followThrough("systemctl reload")
	eventually(r.t, "the server has reloaded", func() bool { return strings.Contains(r.server.stderr.String(), "reloaded the settings") })
	r.shell(`haul token new 2>&1 | grep -q "in no group"`)
	r.followThrough("haul sync")
	r.wantMirror("/scratch/results", "/far/results")
	r.followThrough("echo $?")

	const join, leave = `touch "$TOP/etc/hpc/ann"; `, `; rm "$TOP/etc/hpc/ann"`
	r.shell(join+`haul ls "$1"`+leave, r.server.url("home"))
	r.followThrough("token revoke")
	r.shell(join+`haul ls "$1" 2>&1 | grep -q revoked`+leave, r.server.url("home"))
}
