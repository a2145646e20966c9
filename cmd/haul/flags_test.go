package main

import (
	"cmp"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"haul/internal/auth"
	"haul/internal/job"
	"haul/internal/run"
	"haul/internal/sshlaunch"
)

func TestFlagsBecomeOptions(t *testing.T) {
	t.Setenv("HAUL_TOKEN", " one\n\ntwo\r\n")
	var f clientFlags
	cmd := &cobra.Command{Use: "sync"}
	fs := cmd.Flags()
	f.addDeletion(fs)
	f.addTransfer(fs)
	err := fs.Parse(strings.Fields(`--exclude {a,b} SRC --include *.h5 --exclude * -ncuvLogXA0 --files-from - DST
		--delete --max-delete 0 --numeric-ids --allow-privileged --no-fsync --clear --transport TCP --rdma-device rxe0
		--rdma-traffic-class 106 --rdma-service-level 0 --lanes 8 --bwlimit 8Mbit/s --token-file x,y --token-file z`))
	if err != nil {
		t.Fatal(err)
	}
	err = cmp.Or(f.finish(fs), f.readRules(cmd, fs.Args()))
	wantCaller := run.Caller{
		SSH:         sshlaunch.Options{Stderr: os.Stderr},
		Credentials: auth.Credentials{TokenFiles: []string{"x,y", "z"}, Tokens: []string{"one", "two"}},
	}
	if !reflect.DeepEqual(f.caller, wantCaller) {
		t.Errorf("got %+v\nwant %+v", f.caller, wantCaller)
	}
	got, want := f.job, run.Job{
		Rules:    []job.Rule{{Pattern: "{a,b}"}, {Include: true, Pattern: "*.h5"}, {Pattern: "*"}},
		Preserve: job.Preserve{Owner: true, Group: true, NumericIDs: true, Xattrs: true, ACLs: true},
		Follow:   true, Selected: true, From0: true, AllowPrivileged: true, Delete: true, MaxDelete: new(int64),
		DryRun: true, Checksum: true, Update: true, NoFsync: true, Clear: true, Itemize: true,
		Transport: "tcp", RDMADevice: "rxe0", Lanes: 8, RetryFor: run.DefaultRetryFor, BytesPerSecond: 1e6,
		RDMATrafficClass: new(106), RDMAServiceLevel: new(0),
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v\nwant %+v", got, err, want)
	}
}
