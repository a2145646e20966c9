package integration

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"haul/internal/lab"
)

var withSlurm = flag.Bool("slurm", false, "run the test that starts a one-node Slurm")

const slurmConfig = `ClusterName=haul
SlurmctldHost=HOST(127.0.0.1)
SlurmUser=root
AuthInfo=socket=DIR/munge.socket
StateSaveLocation=DIR/state
SlurmdSpoolDir=DIR/spool
SlurmctldPidFile=DIR/slurmctld.pid
SlurmdPidFile=DIR/slurmd.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/pgid
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
ReturnToService=2
NodeName=HOST NodeAddr=127.0.0.1 CPUs=4
PartitionName=all Nodes=HOST Default=YES State=UP
`

// startSlurm runs a cluster of one node at a site, and returns how to run its commands there.
func startSlurm(t *testing.T, site *lab.Site) launcher {
	dir := tempDir(t)
	must(t, os.Chmod(dir, 0o755)) // munged refuses one that others can write
	host, err := os.Hostname()
	must(t, err)
	host, _, _ = strings.Cut(host, ".")
	at := func(name string) string { return filepath.Join(dir, name) }
	write(t, at("slurm.conf"), []byte(strings.NewReplacer("HOST", host, "DIR", dir).Replace(slurmConfig)))
	must(t, os.WriteFile(at("munge.key"), randomBytes(1, 128), 0o600))
	command := func(args ...string) *exec.Cmd {
		cmd := site.Command(t.Context(), args[0], args[1:]...)
		cmd.Env = append(os.Environ(), "SLURM_CONF="+at("slurm.conf"))
		return cmd
	}
	var daemons []*process
	await := func(what string, condition func() bool, daemon ...string) {
		lab.NeedProgram(t, daemon[0])
		daemons = append(daemons, start(t, command(daemon...)))
		eventually(t, what, func() bool {
			for _, d := range daemons {
				select {
				case <-d.exited:
					t.Fatalf("%v ended: %s", d.cmd.Args, d.stderr.String())
				default:
				}
			}
			return condition()
		})
	}
	await("munged listens", func() bool { _, err := os.Stat(at("munge.pid")); return err == nil },
		"munged", "--foreground", "--socket="+at("munge.socket"), "--key-file="+at("munge.key"), "--pid-file="+at("munge.pid"), "--seed-file="+at("munge.seed"))
	await("slurmctld answers", func() bool { return command("sinfo").Run() == nil }, "slurmctld", "-D")
	await("the node is idle", func() bool {
		state, _ := command("sinfo", "--noheader", "--format=%t").Output()
		return string(state) == "idle\n"
	}, "slurmd", "-D")
	return command
}

func TestShardsUnderSrun(t *testing.T) {
	if !*withSlurm {
		t.Skip("make check-slurm runs this")
	}
	wan := lab.Start(t, lab.Config{})
	slurm := startSlurm(t, wan.A)
	for _, r := range []route{push, pull, local} {
		t.Run(string(r), func(t *testing.T) {
			s := newShardRig(t, r)
			s.connect(func(args ...string) *exec.Cmd { return wan.A.Command(t.Context(), binary, args...) })
			s.wantLikeOneProcess(func(shard []string) *exec.Cmd {
				return slurm(append([]string{"srun", fmt.Sprint("--ntasks=", shardCount)}, shard...)...)
			})
		})
	}
}
