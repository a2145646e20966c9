package remote

import (
	"fmt"
	"testing"

	"haul/internal/job"
	"haul/internal/wire"
)

// A request may set the fields of several kinds. Which one wins decides the rights that it needs, so each row is part of the server's security.
func TestEachRequestHasItsNameAndItsRights(t *testing.T) {
	type (
		request = wire.Request
		spec    = job.Spec
	)
	link, storage, host := &wire.Measure{}, &wire.Measure{Kind: wire.MeasureStorage}, &wire.Measure{Kind: wire.MeasureHost}
	sets, watch := &job.Sets{Roots: []string{"root"}, Base: "base"}, new(wire.Watch)
	for _, c := range []struct {
		request request
		want    string
	}{
		{request{}, "pull /src: read [src]"},
		{request{Spec: spec{DryRun: true}}, "pull (dry run) /src: read [src]"},
		{request{Spec: spec{Mode: job.Sync, Delete: true, RemovesSources: true}}, "pull /src: read [src]"},
		{request{Spec: spec{Sets: sets}}, "pull /src: read [src root base]"},
		{request{Grant: true}, "pull /src: read [src]"},
		{request{Push: true}, "push /dst, receiving: write [dst]"},
		{request{Push: true, Peer: new(wire.Peer)}, "push /dst, receiving: write [dst]"},
		{request{Push: true, Spec: spec{DryRun: true}}, "push (dry run) /dst: write [dst]"},
		{request{Push: true, Spec: spec{Sets: sets}}, "push /dst, receiving: write [dst]"},
		{request{Push: true, Spec: spec{Mode: job.Sync, Delete: true}}, "push /dst, receiving: write,delete [dst]"},
		{request{Push: true, Spec: spec{Shard: &job.Shard{Deletes: true}}}, "push /dst, receiving: write,delete [dst]"},
		{request{Spec: spec{Mode: job.Verify}}, "verify /src: read [src]"},
		{request{Push: true, Spec: spec{Mode: job.Verify}}, "verify /dst: read [dst]"},
		{request{Spec: spec{Confirm: true, DryRun: true}}, "confirm /src: read [src]"},
		{request{Push: true, Spec: spec{Confirm: true, DryRun: true, Delete: true}}, "confirm /dst: read,write [dst]"},
		{request{Push: true, Spec: spec{Confirm: true, DryRun: true, Mode: job.Verify}}, "confirm /dst: read [dst]"},
		{request{Spec: spec{Mode: job.List}}, "list /src: read [src]"},
		{request{Spec: spec{Mode: job.List, Algorithm: "md5"}}, "sum /src: read [src]"},
		{request{Push: true, Spec: spec{Algorithm: "md5"}}, "push /dst, receiving: write [dst]"},
		{request{Spec: spec{Mode: job.List, Clean: true, Algorithm: "md5"}}, "clean /src: read,delete [src]"},
		{request{Spec: spec{Mode: job.List, Clean: true, DryRun: true}}, "clean (dry run) /src: read [src]"},
		{request{Push: true, Mark: true, Spec: spec{Mode: job.Sync}}, "check overlap /dst: write [dst]"},
		{request{Push: true, Mark: true, Spec: spec{Mode: job.Sync, Delete: true}}, "check overlap /dst: write,delete [dst]"},
		{request{Search: new(job.Search), Spec: spec{Mode: job.Sync, Confirm: true, DryRun: true}}, "check overlap /src: read [src]"},
		{request{Watch: watch, Grant: true}, "watch /src: read [src]"},
		{request{Watch: watch, Spec: spec{Mode: job.List, Clean: true}}, "watch /src: read,delete [src]"},
		{request{RemoveSources: true, Watch: watch}, "remove sources /src: read,delete [src]"},
		{request{RemoveSources: true, Spec: spec{DryRun: true}}, "remove sources (dry run) /src: read,delete [src]"},
		{request{OnSets: job.InspectSets, Push: true, Spec: spec{Sets: sets}}, "set check /dst, receiving: read [src root base]"},
		{request{OnSets: job.InspectSets, RemoveSources: true}, "set check /src: read,delete [src]"},
		{request{OnSets: job.InspectSets, Spec: spec{Mode: job.List, Clean: true}}, "set check /src: read [src]"},
		{request{OnSets: job.RemoveSets, Watch: watch, Spec: spec{Sets: sets}}, "set rm /src: read,delete [src root base]"},
		{request{OnSets: job.RemoveSets, Push: true}, "set rm /dst, receiving: read,delete [src]"},
		{request{OnSets: job.MoveSets, Spec: spec{Sets: sets}}, "set mv /src: read,write,delete [dst src root base]"},
		{request{OnFiles: &job.FileRequest{Operation: job.RemoveFiles}, OnSets: job.MoveSets}, "rm /src: delete [src]"},
		{request{OnFiles: &job.FileRequest{Operation: job.MoveFiles}}, "mv /src -> /dst: read,write,delete [dst src]"},
		{request{OnFiles: &job.FileRequest{Operation: job.MakeDirs}, Spec: spec{DryRun: true}}, "mkdir (dry run) /src: write [src]"},
		{request{Measure: link, Push: true}, "measure /dst:  []"},
		{request{Measure: host, OnSets: job.RemoveSets, RemoveSources: true}, "measure /dst:  []"},
		{request{Measure: storage, OnSets: job.MoveSets}, "measure /dst: write [dst]"},
	} {
		r := &c.request
		r.Spec.Operands, r.Spec.Dest = []job.Operand{{Path: "src"}}, "dst"
		kind := kindOf(r)
		activity, need := kind.describe(r), kind.needs(r)
		if activity.Receiving {
			activity.Path += ", receiving"
		}
		var names []string
		for _, p := range need.paths(&r.Spec) {
			names = append(names, *p)
		}
		if got := fmt.Sprintf("%s %s: %v %v", activity.Action, activity.Path, need.rights, names); got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}
