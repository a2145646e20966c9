package perf

import (
	"context"
	"io"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"haul/client"
	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/server"
)

func TestFindingsOutliveAFailedPush(t *testing.T) {
	token := filepath.Join(t.TempDir(), "token")
	srv, err := server.Listen(server.Options{Dir: t.TempDir(), Listen: "127.0.0.1:0", TokenFile: token, Log: io.Discard})
	check.Must(t, err)
	ctx, stop := context.WithCancel(t.Context())
	var serving sync.WaitGroup
	defer serving.Wait()
	defer stop()
	serving.Go(func() { _ = srv.Serve(ctx) })

	d, err := Diagnose(ctx, client.Location{Host: srv.Addr().String()}, Options{Credentials: client.Credentials{TokenFiles: []string{token}}, Transport: "rdma"})
	check.Error(t, err, job.ErrConnection, "cannot use rdma")
	if len(d.Probes) != 1 || !slices.ContainsFunc(d.Findings, func(f Finding) bool { return f.End == Server }) {
		t.Errorf("the diagnosis is %+v", d)
	}
}
