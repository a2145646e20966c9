package integration

import (
	"os/exec"
	"slices"
)

func checkLongTransfer(r *manualReader) {
	asReader := func(args ...string) *exec.Cmd { return r.command("/far", slices.Concat([]string{binary}, args)...) }
	near := serve(r.t, asReader, r.path("/scratch"), peerFlags...)
	r.server = serve(r.t, asReader, r.path("/backup"))
	r.standIns = append(r.standIns, "near.example.org", near.address)
	r.shell(`haul token add "$1"; haul token add "$2"`, near.tokenFile, r.server.tokenFile)

	r.followThrough("--detach")
	// The reader comes back after the job's end, to a host that knows nothing of it.
	r.shell(`haul jobs wait -q results; rm -r .local/state results.sha256`)
	r.followThrough("haul sum --check")
	r.wantMirror("/scratch/results", "/backup/results")
}
